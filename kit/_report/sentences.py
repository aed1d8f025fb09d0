"""Effects in plain sentences, in the user's units."""

import math
from typing import NamedTuple

import numpy as np

from kit._data.loci import loci
from kit._data.values import level_name
from kit._model.families.base import Family
from kit._model.families.censored import CensoredGaussian
from kit._model.families.ordinal import Ordinal
from kit._model.families.survival import Survival
from kit._results.contribution import Axis
from kit._results.fit import Fit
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
    def of(cls, fit: Fit, column: int) -> "Step":
        """For a number, a power of ten between a fifth of its sd and twice it: per gram, an
        odds ratio would read 1.00."""
        axis = Axis.of(fit._encoding, fit._stream.problem.rows, column)
        if axis.levels is not None:
            return cls(1.0, f"{axis.name} being {axis.levels[1]} rather than {axis.levels[0]}")
        for marker in loci(fit._encoding, [column]).itertuples():
            # Haploid and inbred calls are 0 or 2. Only an imputed mean lies between them.
            between = np.count_nonzero(np.abs(axis.values - 1) < 1 - 1e-6)
            if between <= (fit._encoding.imputed or {}).get(axis.name, 0):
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
    reading: str = ""  # what a reader must know to take the numbers the right way

    @classmethod
    def of(cls, fit: Fit) -> "Scale":
        name, family = str(fit._encoding.response_name), fit._record.design.family
        if family is Survival:
            reading = (
                "The hazard is the rate of the event among those who have not had it yet. A hazard "
                f"ratio above 1 means that the event comes sooner, at lower values of {name}. The "
                "model takes each ratio to be the same at all times."
            )
            return cls("the hazard", family.ratio, "the event", reading)
        if family is Ordinal:
            reading = (
                f"An odds ratio above 1 means higher grades of {name}. It multiplies the odds of "
                "being above any given grade, and the model takes it to be the same for each."
            )
            return cls(name, family.ratio, f"a higher grade of {name}", reading)
        if family is CensoredGaussian:
            reading = f"The effects are on {name} as it would be if it were measured with no limit."
            return cls(name, family.ratio, reading=reading)
        event = "" if fit.event is None else f" being {level_name(fit.event)}"
        return cls(name + event, family.ratio)

    @property
    def heading(self) -> str:
        return self.ratio.capitalize() or f"Change in {self.response}"

    def on_link(self, family: type[Family]) -> str:
        """What the effects add up to."""
        if not family.link:
            return self.response
        return f"the {family.link} of {self.outcome if family.is_relative else self.response}"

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

    def of_number(self, names: list[str], steps: list[Step], per_unit: Estimate) -> str:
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
            what = f"that interaction, measured for {inner[0]} and {inner[1]},"
        return f"{self.dependence(names)} {_opening(last)} {verb} {what} by {amount}."

    def of_shape(self, names: list[str], shape: str, is_category: bool) -> str:
        """One whose effect is no single number."""
        if names[1:]:
            return f"{self.dependence(names)} No single number describes how."
        if is_category:
            return f"The levels of {names[0]} differ in their effect on {self.response}."
        is_what = "a curve" if shape == "curve" else "no single number"
        return f"The effect of {names[0]} on {self.response} is {is_what}."

    def dependence(self, names: list[str]) -> str:
        *inner, last = names
        noun = "interaction" if inner[1:] else "effect"
        return f"The {noun} of {' and '.join(inner)} on {self.response} depends on {last}."


def plain(value: float) -> str:
    """With an exponent only if it is very large or small. A year gets no separator."""
    return format(value, "z,.10g" if abs(value) >= 10_000 else "z.10g").replace("-", "−")


def _opening(words: str) -> str:
    """A user's name keeps its case."""
    return (
        words[0].upper() + words[1:]
        if words.startswith(("an increase of ", "one more copy of "))
        else words
    )
