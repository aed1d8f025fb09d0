"""A chain's kept draws. A sweep changes few local scales, so only the changes are stored."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from kit._model.parameters import Globals
from kit._model.terms import Observed
from kit._solvers.base import Draw
from kit._util import stopping


class Trace(NamedTuple):
    before: Float[np.ndarray, " d"]  # the local scales just before the first draw
    scales: Float[np.ndarray, "draws g"]
    change_counts: Int[np.ndarray, " draws"]
    changed: Int[np.ndarray, " changes"]
    changed_to: Float[np.ndarray, " changes"]
    coefficients: Float[np.ndarray, "draws p"]
    diverging: Bool[np.ndarray, " draws"]
    steps: Int[np.ndarray, " draws"]
    observed: Float[np.ndarray, "draws 2 n"] | None = None
    nuisance: Float[np.ndarray, " draws"] | None = None

    @classmethod
    def of_draw(cls, before: np.ndarray, draw: Draw, diverging: bool, steps: int) -> "Trace":
        changed = np.flatnonzero(draw.local != before).astype(np.int32)
        return cls(
            before,
            np.array([draw.scales], float),
            np.array([len(changed)]),
            changed,
            draw.local[changed],
            draw.coefficients[None],
            np.array([diverging], bool),
            np.array([steps], int),
            None if draw.observed is None else np.array([draw.observed]),
            None if draw.nuisance is None else np.array([draw.nuisance], float),
        )

    @staticmethod
    def join(traces: Sequence["Trace | None"]) -> "Trace | None":
        """Consecutive stretches of one chain as one; None stands for no draws."""
        kept = [trace for trace in traces if trace is not None]
        if not kept:
            return None
        parts = zip(*(trace[1:] for trace in kept), strict=True)
        joined: list[Any] = [None if part[0] is None else np.concatenate(part) for part in parts]
        return Trace(kept[0].before, *joined)

    def after(self, earlier: "Trace") -> "Trace":
        """With its first draw stored as changes from the last of `earlier`. A chain may have
        warmed up again between the two."""
        last = earlier.before.copy()
        last[earlier.changed] = earlier.changed_to  # of repeated indices, the last holds
        moved = np.flatnonzero(last != self.before).astype(np.int32)
        return self._replace(
            before=last,
            change_counts=self.change_counts + len(moved) * (np.arange(self.size) == 0),
            changed=np.concatenate([moved, self.changed]),
            changed_to=np.concatenate([self.before[moved], self.changed_to]),
        )

    @property
    def size(self) -> int:
        return len(self.scales)

    @property
    def globals(self) -> Globals:
        return Globals(*self.scales.T)

    def first(self, count: int) -> "Trace":
        """The first `count` draws, without a copy."""
        changes = self.change_counts[:count].sum()
        return self._replace(
            scales=self.scales[:count],
            change_counts=self.change_counts[:count],
            changed=self.changed[:changes],
            changed_to=self.changed_to[:changes],
            coefficients=self.coefficients[:count],
            diverging=self.diverging[:count],
            steps=self.steps[:count],
            observed=None if self.observed is None else self.observed[:count],
            nuisance=None if self.nuisance is None else self.nuisance[:count],
        )

    def draws(self, every: int = 1) -> Iterator[Draw]:
        """Replay the chain. Each draw's `local` is overwritten by the next."""
        local, ends = self.before.copy(), np.cumsum(self.change_counts)
        for at, (start, end) in enumerate(zip(ends - self.change_counts, ends, strict=True)):
            local[self.changed[start:end]] = self.changed_to[start:end]
            if at % every == 0:
                stopping.check()  # every pass over the draws comes through here
                observed = None if self.observed is None else Observed(*self.observed[at])
                nuisance = None if self.nuisance is None else self.nuisance[at]
                yield Draw(
                    Globals(*self.scales[at]), local, self.coefficients[at], observed, nuisance
                )
