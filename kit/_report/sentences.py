"""Coefficients in plain sentences, in the user's units."""

import math
from typing import NamedTuple

import numpy as np

from kit._data.values import level_name
from kit._model.families.ordinal import Ordinal
from kit._results.analysis import Analysis
from kit._results.contribution import Axis
from kit._results.summary import rounded

LARGEST_LOG = 700.0  # whose exponential is finite


class Estimate(NamedTuple):
    """On the link's scale, with its 99% interval."""

    mean: float
    sd: float
    lower: float
    upper: float

    def times(self, factor: float) -> "Estimate":
        lower, upper = sorted((self.lower * factor, self.upper * factor))
        return Estimate(self.mean * factor, self.sd * abs(factor), lower, upper)


class Step(NamedTuple):
    """A change of one feature that is natural to speak of."""

    size: float
    words: str

    @classmethod
    def of(cls, analysis: Analysis, column: int) -> "Step":
        """For a number, a power of ten between a fifth of its sd and twice it: per gram, an
        odds ratio would read 1.00."""
        encoding = analysis.data.encoding
        axis = Axis.of(encoding, analysis.stream.problem.rows, column)
        if axis.levels is not None:
            return cls(1.0, f"{axis.name} being {axis.levels[1]} rather than {axis.levels[0]}")
        for marker in encoding.loci([column]).itertuples():
            # Haploid and inbred calls are 0 or 2. Only an imputed mean lies between them.
            between = np.count_nonzero(np.abs(axis.values - 1) < 1 - 1e-6)
            if between <= (encoding.imputed or {}).get(axis.name, 0):
                alleles = f"allele {marker.allele} rather than {marker.other_allele}"
                return cls(2.0, f"{axis.name} having {alleles}")
            return cls(1.0, f"one more copy of allele {marker.allele} at {axis.name}")
        distinct = np.unique(axis.values)
        if len(distinct) == 2:
            low, high = map(plain, distinct)
            return cls(np.ptp(distinct), f"{axis.name} being {high} rather than {low}")
        size = 10.0 ** math.floor(math.log10(2 * axis.values.std()))
        if np.median(np.abs(axis.values - axis.values.round())) < 1e-9:  # but for imputed values
            size = max(size, 1.0)
        return cls(size, f"an increase of {plain(size)} in {axis.name}")


class Scale(NamedTuple):
    """How effects are spoken of: as differences, or as the family's ratios."""

    response: str
    ratio: str
    outcome: str = ""  # what a ratio is for, if not the response itself

    @classmethod
    def of(cls, analysis: Analysis) -> "Scale":
        y, ratio = analysis.data.y, analysis.data.family.ratio
        if y.family.is_relative:
            return cls("the hazard", ratio, "the event")
        if y.family is Ordinal:
            return cls(str(y.name), ratio, f"a higher grade of {y.name}")
        return cls(
            f"{y.name}" + ("" if y.event is None else f" being {level_name(y.event)}"), ratio
        )

    def numbers(self, estimate: Estimate) -> tuple[str, str]:
        """The value and its interval."""
        values = estimate.mean, estimate.lower, estimate.upper
        if not any(estimate):  # no draw has the term, so there is no sd to round by
            texts = ["1" if self.ratio else "0"] * 3
        elif self.ratio:
            ratios = (math.exp(np.clip(each, -LARGEST_LOG, LARGEST_LOG)) for each in values)
            texts = [rounded(each, each * min(estimate.sd, 1.0)) for each in ratios]
        else:
            texts = [rounded(each, estimate.sd).replace("-", "−") for each in values]
        return texts[0], f"{texts[1]} to {texts[2]}"

    def of_number(self, steps: list[Step], per_unit: Estimate) -> str:
        """A feature, a pair or a triple whose effect is one number."""
        estimate = per_unit.times(math.prod(step.size for step in steps))
        falls = estimate.mean < 0 and not self.ratio
        value, interval = self.numbers(estimate.times(-1) if falls else estimate)
        amount, (*inner, last) = f"{value} (99% interval {interval})", (s.words for s in steps)
        if not inner:
            change = f"a {'fall' if falls else 'rise'} in {self.response} of {amount}"
            if self.ratio:
                article = "an" if self.ratio[0] in "aeiou" else "a"
                change = f"{article} {self.ratio} of {amount} for {self.outcome or self.response}"
            return f"{_opening(last)} goes with {change}."
        verb = "multiplies" if self.ratio else "lowers" if falls else "raises"
        what = f"the {self.ratio or f'change in {self.response}'} that goes with {inner[0]}"
        if inner[1:]:
            what = f"the interaction of {inner[0]} and {inner[1]}"
        return f"{_opening(last)} {verb} {what} by {amount}."


def plain(value: float) -> str:
    """With an exponent only if it is very large or small. A year gets no separator."""
    return format(value, "z,.10g" if abs(value) >= 10_000 else "z.10g").replace("-", "−")


def _opening(words: str) -> str:
    """A user's name keeps its case."""
    is_ours = words.startswith(("an increase of ", "one more copy of "))
    return words[0].upper() + words[1:] if is_ours else words
