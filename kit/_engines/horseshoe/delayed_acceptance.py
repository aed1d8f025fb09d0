"""Thousands of compiled moves under the surrogate, and one exact likelihood to accept or reject
them all (Christen and Fox, 2005).

The run is reversible for the surrogate's posterior. So the exact density over the surrogate's, new
against old, is the whole acceptance ratio.

The surrogate's noise takes up the terms that it leaves out, so its σ is the larger. The two σ are
kept in the ratio of the two likelihoods' best values. That is a shear of the logs of the scales.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._engines.horseshoe.exact import Profile
from kit._engines.horseshoe.point import Point
from kit._engines.horseshoe.surrogate import Surrogate
from kit._engines.horseshoe.surrogate_run import Run
from kit._engines.horseshoe.surrogate_tuning import SurrogateTuning
from kit._model.parameters import Globals
from kit._model.problem import GaussianData


class Known(NamedTuple):
    """Of a point's `Profile`, so that the next sweep need not factorise it again."""

    log_likelihood: float = np.nan
    noise: float = np.nan


class Proposed(NamedTuple):
    point: Point
    observed: GaussianData
    known: Known
    log_odds: float  # of accepting it
    run: Run

    @property
    def chance(self) -> float:
        return float(np.exp(min(self.log_odds, 0)))


# A family's hidden variables, given the fitted values and σ. They are redrawn after each round.
Redraw = Callable[[np.random.Generator, Float[np.ndarray, " n"], float], GaussianData]


@dataclass(frozen=True, kw_only=True)
class DelayedAcceptance:
    surrogate: Surrogate
    tuning: SurrogateTuning
    profile: Callable[[Point, GaussianData], Profile]
    moved: Callable[[Point, Globals, np.ndarray], Point]
    redraw: Redraw | None = None

    def propose(
        self, rng: np.random.Generator, point: Point, known: Known, rounds: float
    ) -> Proposed | None:
        """None if no run can start from here, in which case none could end here either."""
        prior, scales, observed = (
            self.surrogate.prior,
            point.scales,
            self.surrogate.problem.observed,
        )
        run = Run(self.surrogate, self.tuning, scales, point.local)
        if not run.has_room:
            return None
        if np.isnan(known.log_likelihood):
            profile = self.profile(point, observed)
            known = Known(profile.log_density(scales.sigma), profile.noise)
        has_shear = "sigma" in prior.sampled and not np.isnan(known.noise)
        rough = run.marginal()
        run.sigma *= rough.noise / known.noise if has_shear else 1
        before = known.log_likelihood + prior.log_density(scales)
        before -= rough.log_density(run.sigma) + run.log_prior()

        run.coefficients = rough.draw(rng, run.sigma)
        stretches = max(round(rounds), 2) if self.redraw else 1
        for turn in range(stretches):
            if turn and self.redraw:
                run.weigh(observed := self.redraw(rng, run.fitted, run.sigma))
            run.move(rng, rounds / stretches)

        end, rough = self.moved(point, run.scales, run.local(rng)), run.marginal()
        profile = self.profile(end, observed)
        sigma = run.sigma * (profile.noise / rough.noise if has_shear else 1)
        end = replace(end, scales=end.scales.with_noise(sigma))
        known = Known(profile.log_density(sigma), profile.noise)
        after = known.log_likelihood + prior.log_density(end.scales) + run.log_odds_of_others()
        after -= rough.log_density(run.sigma) + run.log_prior()
        log_odds = after - before if np.isfinite(after - before) else -np.inf
        return Proposed(end, observed, known, float(log_odds), run)
