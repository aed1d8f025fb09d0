"""kit's messages name Python's arguments and calls. This puts them in terms of a command's flags.

Errors, warnings, the summary and the report all go through one `Advice`.
"""

import re
from collections.abc import Collection, Mapping

from kit._command.options import PRIORS

_NAME = r"""'[^'\n]*'|"[^"\n]*\""""
_CHOICES = "missing|method|family|contrasts|unseen|sigma"
_NUMBERS = "seed|chains|warmup|draws|expected|tau1|sigma|coupling"
_LISTS = (
    "features|covariates|trials|offset|missing|warmup|decimal|thousands|curves|squares|triples"
    "|random|expected|tau1|family|event|contrasts|qr|censored"
)
_END = r"(?=[\s.,;]|$)"
_SUCH_AS = r"Pass(?: true and false instead, such as|, for example,)"
_STATUS = r"censored=\(frame.*? is the event"
_SIDES = r'censored=numpy\.where\([^"]*"left", "none"\)'
# A category's level is written column=level, so a value without quotes counts only before these.
_JUDGED = r"(?= is not| ran out| is too short|, not |, but )"

# Where several match at one place, the first wins.
IN_FLAGS = {
    # Stopping, and going on.
    r"give checkpoint= a new path": "give --out a new folder",
    r"\bRepeat the call that wrote it": "Repeat the command that wrote it",
    r"call fit\.extend\(draws\), or repeat the call with the same checkpoint=": (
        "repeat the command"
    ),
    r"repeat the call to kit\.fit with the same checkpoint=": "repeat the command that wrote it",
    r"repeat the call, with any time_limit": "repeat the command, with any --time-limit",
    r"start a new fit with more time": "give a larger --time-limit and a new --out",
    r"With checkpoint=, a later call goes on from where this one stops\.": "",
    r"fit\.extend\(draws\)": "a larger --draws and a new --out",
    r"The fit is returned all the same: keep it with fit\.save\(path\)": (
        "To keep the fit, make room or give another --out, and repeat the command"
    ),
    r"that fit\.save\(\) wrote": "that 'kit fit' wrote",
    r"(?<=seconds above 0), or None for no limit": "",
    rf"\btime_limit=(?=\S+{_JUDGED})": "--time-limit ",
    r"(?<=Raise )time_limit|(?<=Give )time_limit": "--time-limit",
    r"\bn_jobs=": "--jobs ",
    # Reading the data.
    r'Convert it with pandas\.to_numeric\(\.\.\., errors="coerce"\) and pass missing="drop"': (
        "Name them in --na-values and pass --missing drop if they are gaps, or else correct them"
    ),
    r"Convert it with pandas\.to_numeric\.": (
        "Save them as numbers. If rows without a response hold text, name it in --na-values."
    ),
    r'convert it with astype\("category"\), or in Polars to Categorical': "name it in --categories",
    r"Drop it or leave it out of features=": "Leave it out with --exclude",
    r"Drop it from X, or leave it out of features= and covariates=": (
        "Leave it out with --exclude, and out of --covariates"
    ),
    r"(?<=since a start, or )drop it": "leave it out with --exclude",
    r"Check X and features=": "Check --features, --match and --exclude",
    r"\bas a column name or one value for each row": "with a column's name",
    r"\bX(?= has | lacks | does not have)|(?<=every row of )X\b": "the table",
    r"(?<=values of )X\b": "the features",
    # Grades and censoring.
    r"Give their order, lowest first, with pandas\.Categorical\(.*? with whole numbers": (
        "Replace them with whole numbers that rise with the grade, in a column that --categories "
        "does not name"
    ),
    rf"{_SUCH_AS} {_STATUS}": (
        "Give --censored a column that has false where the event was seen, and true in the other "
        "rows. If a status of 1 in cell B2 is the event, a spreadsheet's formula is =B2<>1"
    ),
    rf"{_SUCH_AS} {_SIDES}": (
        "Give --censored a column that has left where the true value is lower than the response, "
        "right where it is higher, and none in the other rows"
    ),
    rf"pass {_SIDES}": "write left in those rows, and none in the others",
    r"\bpass its opposite": "swap its true and false",
    r"\bcensored(?= holds | is true | is for | means that )|(?<=leave out )censored": "--censored",
    r"(?<=takes no )event\b": "--event",
    # Genotypes.
    r"\bkit\.read_plink\b": "--plink",
    r"\bselect\(markers=\.\.\.\)": "--match or --exclude",
    r"\bmin_maf=": "--min-maf ",
    r"\bthe frame\b": "the table",
    r"(?<=in common with the genotypes: )its index": "the column of --id",
    r"Make the ids its index, as with set_index\('sample'\)": "Name the column of ids in --id",
    # The model.
    r"(?:prior=)?kit\.SpikeAndSlab\(background=True\)": "--prior spike-and-slab --background",
    **{
        rf"(?:prior=)?kit\.{name}\b(?:\(\))?": f"--prior {choice}"
        for choice, name in PRIORS.items()
    },
    rf"random=kit\.Random\(({_NAME}), slopes=\[": r"--slopes \1 ",
    rf"({_NAME}),(?=(?: (?:{_NAME}),?)+\]\))": r"\1",  # the slopes, and then the last of them
    rf"({_NAME})\]\)": r"\1",
    **{
        rf"\b(?:prior=)?{name}(\(\w+=[^)]*\))": rf"--prior {choice} \1"
        for choice, name in PRIORS.items()
    },
    r"\b(draws|warmup)=None(?=, not )": r"the default --\1",
    r"Give kit\.Kinship a matrix": "Give --kinship a matrix",
    r"(?:random=)?(?:kit\.)?Kinship\(\)": "--kinship",
    r"(?<=its labels with )by=": "--id",
    r"pairs=kit\.Between\(left, right\)": "--between and --and",
    r"\bBetween(?= names )": "--between",
    r"\bLeave pairs=True": "Leave out --no-pairs and --between,",
    r"\bpairs=False": "--no-pairs",
    rf"\bpairs={_END}": "--between",
    r"\bLeave standardize=True": "Leave out --no-standardize",
    r"\bother standardize=": "other --no-standardize",
    r"\b(squares|curves|triples|qr)=True\b": r"--\1",
    r"(?<=leave )(triples|qr|sigma)(?= out)": r"--\1",
    r"\boffset=log\(exposure\)": "the log of the exposure in --offset",
    rf"\bprecision_weights(?:={_END}|(?= divide))": "--precision-weights",
    rf"\bslab_(scale|df)=(?=\S+{_JUDGED})": r"--slab-\1 ",
    rf"""\b({_CHOICES})=["'](\w+)["']""": r"--\1 \2",
    rf"\b({_NUMBERS})=(?=\S+{_JUDGED})": r"--\1 ",
    r"(?:(?<=as in )|^)event=(?=\S)": "--event ",
    rf"\b({_LISTS})={_END}": r"--\1",
    # Results.
    r"\bfit\.(?:findings|groups)\(\)": "findings.csv",
    r"\bfit\.effect and kit\.plots\.effect show": "The report shows",
    r"\bkit\.plots\.predictions and kit\.plots\.pair\b": "the report's plots",
    r"\bkit\.plots\.effect and kit\.plots\.pair\b": r"In Python, \g<0>",
    r"\bkit\.plots\.pair\b": "the pair's plot in the report",
    r"\bfit\.(?:covariate_effects\(\)|effect(?= has)|loo\(.*?\)\.pareto_k)": r"\g<0> in Python",
}
_QUOTED = rf"(?<![\w=])(?:{_NAME})(?!\w)"  # a user's name or value, which stays as it is


class Advice:
    """Call it with a message.

    Args:
        own: Further rules, which come before the common ones.
        flags: Those of a script that has only some of the command's.
    """

    def __init__(
        self, own: Mapping[str, str] | None = None, flags: Collection[str] | None = None
    ) -> None:
        rules = [*(own or {}).items(), *IN_FLAGS.items(), (_QUOTED, r"\g<0>")]
        self._rules = [(re.compile(pattern), replacement) for pattern, replacement in rules]
        # In one pass, so that no rule sees inside quotes, or what another has written.
        self._any_rule = re.compile("|".join(f"(?:{pattern})" for pattern, _ in rules))
        self._flags = flags

    def __call__(self, message: object) -> str:
        return self._any_rule.sub(self._replacement, str(message))

    def _replacement(self, found: re.Match[str]) -> str:
        for rule, replacement in self._rules:
            if match := rule.match(found.string, found.start()):
                text = match.expand(replacement)
                is_lacking = self._flags is not None and not set(self._flags) >= flags_in(text)
                return found[0] if is_lacking else text
        raise AssertionError("one of the rules matched")


def flags_in(text: str) -> set[str]:
    return set(re.findall(r"(?<![\w-])--[a-z][a-z0-9-]*", text))


in_flags = Advice()
