"""A chain's kept draws. A sweep changes few local scales, so only the changes are stored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter

import numpy as np
from jaxtyping import Bool, Float, Int

from kit._model.covariance import prior_variances, slab_variances
from kit._model.problem import GaussianData
from kit._model.scales import Globals
from kit._model.terms import Terms
from kit._util import stopping

_BY_DRAW = ("change_counts", "coefficients", "diverging", "steps", "observed", "parameter")


@dataclass(frozen=True, kw_only=True)
class Draw:
    """One state of a chain."""

    scales: Globals
    local: Float[np.ndarray, " d"]
    coefficients: Float[np.ndarray, " p"] = field(default_factory=lambda: np.zeros(0))  # if sampled
    observed: GaussianData | None = None  # working data, in place of the problem's
    parameter: float | np.ndarray | None = None  # of the family
    # Under spike and slab: the terms that are in, and their coefficients if those are sampled.
    included: Terms | None = None
    effects: Float[np.ndarray, " t"] = field(default_factory=lambda: np.zeros(0))
    number: int = 0  # in its trace

    def variances(self, terms: Terms) -> Float[np.ndarray, " t"]:
        """Of each term's coefficient, before the data."""
        variances = prior_variances(terms, self.local, self.scales)
        if self.included is not None:
            is_in = np.flatnonzero(self.included.locate(terms) >= 0)
            variances[is_in] += slab_variances(terms.take(is_in), self.scales)
        return variances


@dataclass(frozen=True, kw_only=True)
class IncludedTerms:
    """Under spike and slab: those of each draw in turn."""

    counts: Int[np.ndarray, " draws"]
    terms: Terms
    effects: Float[np.ndarray, " t"]  # empty unless they are sampled

    @classmethod
    def join(cls, each: Sequence["IncludedTerms"]) -> "IncludedTerms":
        return cls(
            counts=np.concatenate([one.counts for one in each]),
            terms=Terms(factors=np.concatenate([one.terms.factors for one in each])),
            effects=np.concatenate([one.effects for one in each]),
        )

    @cached_property
    def starts(self) -> Int[np.ndarray, " draws+1"]:
        return np.append(0, self.counts.cumsum())

    def of_draws(self, start: int, end: int) -> "IncludedTerms":
        own = slice(*self.starts[[start, min(end, len(self.counts))]])
        return IncludedTerms(
            counts=self.counts[start:end], terms=self.terms.take(own), effects=self.effects[own]
        )


@dataclass(frozen=True, kw_only=True)
class Trace:
    before: Float[np.ndarray, " d"]  # the local scales that the first draw's changes apply to
    scales: Globals  # each an array over the draws
    change_counts: Int[np.ndarray, " draws"]
    changed: Int[np.ndarray, " changes"]
    changed_to: Float[np.ndarray, " changes"]
    coefficients: Float[np.ndarray, "draws p"]
    diverging: Bool[np.ndarray, " draws"]
    steps: Int[np.ndarray, " draws"]
    observed: Float[np.ndarray, "draws 2 n"] | None = None
    parameter: Float[np.ndarray, "draws ..."] | None = None
    included: IncludedTerms | None = None

    @staticmethod
    def join(traces: Sequence["Trace | None"]) -> "Trace | None":
        """Consecutive stretches of one chain as one; None stands for no draws."""
        kept = [trace for trace in traces if trace is not None]
        if not kept:
            return None
        joined = {
            name: np.concatenate([getattr(trace, name) for trace in kept])
            for name in (*_BY_DRAW, "changed", "changed_to")
            if getattr(kept[0], name) is not None
        }
        scales = Globals.combined(np.concatenate, [trace.scales for trace in kept])
        included = kept[0].included and IncludedTerms.join([t.included for t in kept if t.included])
        return replace(kept[0], scales=scales, included=included, **joined)

    def after(self, earlier: "Trace") -> "Trace":
        """With its first draw stored as changes from the last of `earlier`."""
        last = earlier.before.copy()
        last[earlier.changed] = earlier.changed_to  # of repeated indices, the last holds
        moved = np.flatnonzero(last != self.before).astype(np.int32)
        return replace(
            self,
            before=last,
            change_counts=self.change_counts + len(moved) * (np.arange(self.size) == 0),
            changed=np.concatenate([moved, self.changed]),
            changed_to=np.concatenate([self.before[moved], self.changed_to]),
        )

    @property
    def size(self) -> int:
        return len(self.change_counts)

    def first(self, count: int) -> "Trace":
        """The first `count` draws, without a copy."""
        changes = self.change_counts[:count].sum()
        arrays = {name: getattr(self, name) for name in _BY_DRAW}
        return replace(
            self,
            scales=self.scales.map(lambda values: values[:count]),
            included=self.included and self.included.of_draws(0, count),
            changed=self.changed[:changes],
            changed_to=self.changed_to[:changes],
            **{name: array[:count] for name, array in arrays.items() if array is not None},
        )

    def draws(self, every: int = 1) -> Iterator[Draw]:
        """Replay the chain. Each draw's `local` is overwritten by the next."""
        local, ends = self.before.copy(), np.cumsum(self.change_counts)
        for at, (start, end) in enumerate(zip(ends - self.change_counts, ends, strict=True)):
            local[self.changed[start:end]] = self.changed_to[start:end]
            if at % every == 0:
                stopping.check()  # every pass over the draws comes through here
                included = self.included and self.included.of_draws(at, at + 1)
                yield Draw(
                    scales=self.scales.map(itemgetter(at)),
                    local=local,
                    coefficients=self.coefficients[at],
                    observed=None if self.observed is None else GaussianData(*self.observed[at]),
                    parameter=None if self.parameter is None else self.parameter[at],
                    included=included.terms if included else None,
                    effects=included.effects if included else np.zeros(0),
                    number=at,
                )


class Recorder:
    """Gathers draws into a `Trace`."""

    def __init__(self) -> None:
        self._stretches: list[Trace] = []
        self._last: np.ndarray | None = None

    def add(self, draw: Draw, diverging: bool, steps: int) -> None:
        last = draw.local if self._last is None else self._last
        changed = np.flatnonzero(draw.local is not last and draw.local != last).astype(np.int32)
        one = Trace(
            before=self._stretches[0].before if self._stretches else last,
            scales=draw.scales.map(lambda value: np.array([value], float)),
            change_counts=np.array([len(changed)]),
            changed=changed,
            changed_to=draw.local[changed],
            coefficients=draw.coefficients[None],
            diverging=np.array([diverging], bool),
            steps=np.array([steps], int),
            observed=None if draw.observed is None else np.array([draw.observed]),
            parameter=None if draw.parameter is None else np.array([draw.parameter], float),
            included=None
            if draw.included is None
            else IncludedTerms(
                counts=np.array([draw.included.size]), terms=draw.included, effects=draw.effects
            ),
        )
        self._stretches.append(one)
        self._last = draw.local

    def trace(self) -> Trace | None:
        return Trace.join(self._stretches)
