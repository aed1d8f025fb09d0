"""Whether two printed results are the same but for Monte Carlo error.

Another processor gives other draws from the same seed. So words must be equal, numbers must be
close, and a finding near the threshold may be on either side of it.
"""

import re
from itertools import zip_longest
from typing import NamedTuple

NUMBER = r"(?<![\w.])-?\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?(?![\w.]*\w)"
SURE = 0.005  # a finding with a smaller p_false must be selected in both
# At 400 effective draws, the end of a 99% interval differs between runs by 0.07 of its width.
SHARE_OF_WIDTH = 0.2
SHARE_OF_VALUE, PERCENTAGE_POINTS = 0.1, 2
BY_CHANCE = re.compile(
    r"^Not selected, but next:\n(?:  .*\n)+"
    r"|(?<=^Converged):.*\n(?:  .*\n)*"
    r"|^(?:Terms in the model:|\(\+n\): |fit\.effect and ).*\n(?:  .*\n)*"
    r"| \(\+\d+\)"  # how many stand-ins
    r"|   see below$",
    re.MULTILINE,
)
RESPONSES = re.compile(r"(?:^.*: \d+ findings?, .*\n)+", re.MULTILINE)  # as they happen to finish
FINDINGS = re.compile(r"(^  term .* p_false.*\n)((?:  .*\n)+)", re.MULTILINE)
FINDING = re.compile(r"(  (?P<term>.+?)  .*%) +<?(?P<p_false>[01]\.\d+)(.*\n)")


class Token(NamedTuple):
    text: str
    slack: float | None  # how far another number may lie from this one; None for a word
    line: str

    def matches(self, other: "Token") -> bool:
        if self.slack is None or other.slack is None:
            return self.text == other.text
        return abs(_value(self.text) - _value(other.text)) <= self.slack


def first_difference(shown: str, printed: str) -> tuple[str, str] | None:
    """The two lines in which it lies."""
    texts = [BY_CHANCE.sub("", each) for each in (shown, printed)]
    texts = [RESPONSES.sub(lambda run: "".join(sorted(run[0].splitlines(True))), t) for t in texts]
    doubtful = {
        row["term"]
        for text in texts
        for table in FINDINGS.finditer(text)
        for row in FINDING.finditer(table[2])
        if float(row["p_false"]) >= SURE
    }

    def sure_rows(table: re.Match) -> str:
        rows = (row for row in FINDING.finditer(table[2]) if row["term"] not in doubtful)
        return table[1] + "".join(sorted(row[1] + row[4] for row in rows))

    tokens = (_tokens(FINDINGS.sub(sure_rows, each)) for each in texts)
    for ours, theirs in zip_longest(*tokens, fillvalue=Token("", None, "(the end)")):
        if not ours.matches(theirs):
            return ours.line, theirs.line
    return None


def _tokens(text: str) -> list[Token]:
    tokens, header = [], []
    for line in text.splitlines():
        if {"lower", "upper"} <= set(line.split()):
            header = line.split()
        width = _width(line, header)
        for token in re.finditer(rf"({NUMBER})(%?)|[\w.]*\w|\S", line):
            slack = None if token[1] is None else _slack(token[1], bool(token[2]), width)
            tokens.append(Token(token[1] or token[0], slack, line))
    return tokens


def _width(line: str, header: list[str]) -> float | None:
    """Of the interval in a line of a summary, or in a row of a frame that has this header."""
    if interval := re.search(rf"({NUMBER}) to ({NUMBER})", line):
        return _value(interval[2]) - _value(interval[1])
    cells = dict(zip(reversed(header), reversed(line.split()), strict=False))
    ends = [cells.get(name, "") for name in ("lower", "upper")]
    if all(re.fullmatch(NUMBER, each) for each in ends):
        return _value(ends[1]) - _value(ends[0])
    return None


def _slack(number: str, is_percentage: bool, width: float | None) -> float:
    decimals = len(number.partition("e")[0].partition(".")[2])
    rounding = 1.5 * 10**-decimals if decimals else 0
    if is_percentage and decimals:
        return max(PERCENTAGE_POINTS, SHARE_OF_VALUE * _value(number))
    if width is not None:
        return SHARE_OF_WIDTH * width + rounding
    return max(SHARE_OF_VALUE * abs(_value(number)), rounding) if decimals else 0


def _value(number: str) -> float:
    return float(number.replace(",", ""))
