"""Thousands of compiled moves under the surrogate, and one exact likelihood to accept or reject
them all (Christen and Fox, 2005).

The run is reversible for the surrogate's posterior. So the exact density over the surrogate's, new
against old, is the whole acceptance ratio.

The surrogate's noise takes up the terms that it leaves out, so its σ is the larger. The two σ are
kept in the ratio of the two likelihoods' best values. That is a shear of the logs of the scales.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kit._engines.horseshoe.surrogate_run import SurrogateRun
from kit._engines.horseshoe.target import Point, Profile
from kit._engines.latent import Redraw
from kit._model.problem import GaussianData
from kit._model.scales import Globals


class Known(NamedTuple):
    """Of a point's `Profile`, so that the next sweep need not factorise it again."""

    log_likelihood: float = np.nan
    noise: float = np.nan


class Proposed(NamedTuple):
    point: Point
    known: Known
    log_odds: float  # of accepting it
    run: SurrogateRun  # its `observed` are the working data at the point

    @property
    def chance(self) -> float:
        return float(np.exp(min(self.log_odds, 0)))


def propose(
    rng: np.random.Generator,
    run: SurrogateRun,
    rounds: float,
    point: Point,
    known: Known,
    profile_at: Callable[[Point, GaussianData], Profile],
    moved_to: Callable[[Globals, np.ndarray], Point],
    redraw: Redraw | None,
) -> Proposed:
    """The `run` starts at the point. A family's working data are redrawn after each round."""
    prior = run.surrogate.prior
    if np.isnan(known.log_likelihood):
        profile = profile_at(point, run.observed)
        known = Known(profile.log_density(point.scales.sigma), profile.noise)
    has_shear, rough = "sigma" in prior.sampled and not np.isnan(known.noise), run.marginal()
    run.sigma *= rough.noise / known.noise if has_shear else 1
    before = known.log_likelihood + prior.log_density(point.scales)
    before -= rough.log_density(run.sigma) + run.log_prior()

    run.coefficients = rough.draw(rng, run.sigma)
    stretches = max(round(rounds), 2) if redraw else 1
    for turn in range(stretches):
        if turn and redraw:
            run.weigh(redraw(rng, run.fitted, run.sigma))
        run.move(rng, rounds / stretches)

    end, rough = moved_to(run.scales, run.local(rng)), run.marginal()
    profile = profile_at(end, run.observed)
    sigma = run.sigma * (profile.noise / rough.noise if has_shear else 1)
    end = replace(end, scales=end.scales.with_noise(sigma))
    known = Known(profile.log_density(sigma), profile.noise)
    after = known.log_likelihood + prior.log_density(end.scales) + run.log_odds_of_others()
    after -= rough.log_density(run.sigma) + run.log_prior()
    return Proposed(end, known, after - before if np.isfinite(after - before) else -np.inf, run)
