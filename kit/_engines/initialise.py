"""Dispersed starting points, around what forward selection found."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from kit._engines.base import Engine
from kit._engines.position import Position
from kit._model.problem import Problem
from kit._model.scale_prior import NOISE_FLOOR, ScalePrior
from kit._model.scales import Globals, declared, random_names
from kit._model.terms import NO_FACTOR
from kit._search.forward_selection import Selection
from kit._search.scores import Scorer

SURE_Z = 50  # every start has a term with this z, or warm-up would be spent on climbing back to it
THRESHOLD_Z = 2.0  # a local scale is on above this many standard errors of its main effect


@dataclass(frozen=True, kw_only=True)
class GuidedEngine(Engine):
    """One that takes its starts, and the pairs to propose, from forward selection."""

    prior: ScalePrior
    scorer: Scorer
    selection: Selection

    @property
    def problem(self) -> Problem:
        return self.scorer.problem

    def first_terms(
        self, rng: np.random.Generator, share: float | None = None
    ) -> tuple[Bool[np.ndarray, " t"], Globals]:
        """A `share` of the terms that were found, by default over half, and global scales."""
        prior, rows, found = self.prior, self.problem.rows, self.selection
        share = share or rng.uniform(0.5, 1)
        is_beyond_doubt = np.abs(found.effects) * rows.size**0.5 > SURE_Z * found.noise
        kept = (rng.random(found.terms.size) < share) | is_beyond_doubt
        left_out = rows.combine(found.terms, found.effects * ~kept)
        noise = np.sqrt(found.noise**2 + left_out.var() + NOISE_FLOOR**2)
        sds = dict(zip(random_names(len(rows.random)), found.random_sds, strict=True))

        def scattered(name: str) -> float:
            factor = np.exp(rng.uniform(-1, 1) * declared(name).start_spread)
            return factor * prior.start(name, sds.get(name, noise))

        scales = Globals(values={name: scattered(name) for name in prior.sampled})
        return kept, prior.with_fixed(scales).map(np.float64)

    def first_scales(
        self, rng: np.random.Generator, at: Position | None, share: float | None = None
    ) -> tuple[Globals, Float[np.ndarray, " d"]]:
        """Those of the position; or else with the `first_terms` on, at scattered sizes."""
        if at is not None:
            assert at.scales is not None
            return at.scales.map(np.float64), at.local
        (kept, scales), information = self.first_terms(rng, share), self.scorer.information
        if not self.prior.has_locals:
            return scales, np.ones(len(information))

        found, shared = self.selection, self.problem.structure.scales
        on = THRESHOLD_Z / np.sqrt(information) / scales.tau
        raw = np.tan(np.arctan(on) * (1 - rng.random(len(on))))  # the prior below `on`
        first, second = found.terms.take(kept).factors.T
        size = np.abs(found.effects[kept]) / scales.sigma * np.exp(rng.uniform(-1, 1, len(first)))
        is_product = second != NO_FACTOR
        ratio = np.where(first == second, scales.square, scales.rho)
        size[is_product] = np.sqrt(size / ratio)[is_product]
        np.maximum.at(raw, shared.start[first], size / scales.tau)
        np.maximum.at(raw, shared.start[second[is_product]], size[is_product] / scales.tau)
        return scales, self.prior.effective(raw[shared.start], scales)
