"""Leaving out a whole level of a random effect, such as all the visits of one patient.

Given the scales, a level's rows are Gaussian given all the others, in closed form. For a family the
other rows count through Gaussian data that match their likelihood, which is an approximation, and
the level's own likelihood is integrated by importance sampling.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import logsumexp

from kit._errors import InputError
from kit._model.families.base import Outcome
from kit._model.families.continuous import clipped_mean
from kit._model.problem import Problem
from kit._model.trace import Draw
from kit._posterior import predictive
from kit._posterior.loo import LOO_ELEMENTS, MIN_LOO_DRAWS, LeftOut, Limits, total_density
from kit._posterior.mixture import Mixture
from kit._posterior.stream import Stream
from kit._solvers.base import Conditioner, Joint

GROUP_DRAWS, PARTICLES = 400, 64
BATCH_ROWS, MAX_GROUP_ROWS = 256, 2_000  # a batch's rows get their joint covariance at each draw


class _Batch(NamedTuple):
    rows: Int[np.ndarray, " m"]
    # For each size of level: the levels' numbers, and their rows' places in the batch.
    by_size: list[tuple[Int[np.ndarray, " g"], Int[np.ndarray, "g size"]]]


class _Held(NamedTuple):
    mean: Float[np.ndarray, "g size"]  # of each row, from the other levels
    log_density: Float[np.ndarray, " g"]
    kept_in: Float[np.ndarray, " g"]  # the same with no level left out


def left_out_groups(
    stream: Stream, group: Int[np.ndarray, " n"], limit: int, limits: Limits = None
) -> LeftOut:
    """`group` numbers each row's level, from 0 and without gaps."""
    if (largest := np.bincount(group).max()) > MAX_GROUP_ROWS:
        raise InputError(
            f"a level can be left out if it has at most {MAX_GROUP_ROWS:,} rows, and one has "
            f"{largest:,}. Fit again without that level, and predict it."
        )
    outcome, gaussian, batches = stream.model.outcome, stream.gaussian, _batches(group)
    problem, rows = gaussian.problem, gaussian.problem.rows

    def reader(conditioner: Conditioner) -> Callable[[Draw], _Held]:
        parts = [conditioner.rows(rows.take(batch.rows)) for batch in batches]

        def read(draw: Draw) -> _Held:
            found = _Held(np.empty(len(group)), *np.empty((2, group.max() + 1)))
            rng = np.random.default_rng(0)  # the same at each draw, so the weights vary smoothly
            for batch, part in zip(batches, parts, strict=True):
                mean, covariance = part.joint(draw)
                for levels, at in batch.by_size:
                    joint = Joint(mean[at], covariance[at[:, :, None], at[:, None]])
                    own = batch.rows[at]
                    held = _held_out(joint, own, problem, outcome, limits, draw, rng)
                    found.mean[own], found.log_density[levels], found.kept_in[levels] = held
            return found

        return read

    limit = max(min(limit, GROUP_DRAWS, LOO_ELEMENTS // 8 // rows.size), 4 * MIN_LOO_DRAWS)
    chains = gaussian.read(reader, limit)
    mean, density, kept_in = (
        np.array([[draw[field] for draw in chain] for chain in chains]).transpose(2, 0, 1)
        for field in range(len(_Held._fields))
    )
    return LeftOut(mean, density, total_density(kept_in), group, problem.counts)


def _batches(group: Int[np.ndarray, " n"]) -> list[_Batch]:
    sizes = np.bincount(group)
    order = np.argsort(sizes, kind="stable")
    members = np.split(np.argsort(group, kind="stable"), sizes.cumsum()[:-1])
    batch_of = (sizes[order].cumsum() - 1) // BATCH_ROWS
    batches = []
    for levels in np.split(order, np.flatnonzero(np.diff(batch_of)) + 1):
        own, starts = sizes[levels], sizes[levels].cumsum() - sizes[levels]
        by_size = [
            (levels[own == s], starts[own == s, None] + np.arange(s)) for s in np.unique(own)
        ]
        batches.append(_Batch(np.concatenate([members[level] for level in levels]), by_size))
    return batches


def _held_out(
    joint: Joint,
    rows: Int[np.ndarray, "g size"],
    problem: Problem,
    outcome: Outcome | None,
    limits: Limits,
    draw: Draw,
    rng: np.random.Generator,
) -> _Held:
    """With H the levels' posterior covariance in units of the noise, and e their residuals, the
    errors of the left-out predictions are (I − H)⁻¹e, with covariance (I − H)⁻¹."""
    observed, powers = problem.observed, problem.counts[rows]
    response, sd = observed.response[rows], draw.scales.sigma / np.sqrt(observed.precision[rows])
    leverage, axes = np.linalg.eigh(joint.covariance / sd[:, :, None] / sd[:, None])
    leverage = leverage.clip(0, 1 - 1e-12)
    residual = np.einsum("gs,gsa->ga", (response - joint.mean) / sd, axes)
    constant = (powers * np.log(2 * np.pi * powers * sd**2)).sum(1)
    mean = response - sd * np.einsum("gsa,ga->gs", axes, residual / (1 - leverage))
    density = -((residual**2 / (1 - leverage) - np.log1p(-leverage)).sum(1) + constant) / 2
    variance = sd**2 * np.einsum("gsa,ga->gs", axes**2, leverage / (1 - leverage))
    if limits is not None:
        noise = powers * sd**2
        if outcome is not None:
            noise = draw.scales.sigma**2 / outcome.take(rows).weights
        mean = clipped_mean(mean, np.sqrt(variance + noise), *limits[:, rows])
    if outcome is None:
        kept_in = -((residual**2 / (1 + leverage) + np.log1p(leverage)).sum(1) + constant) / 2
        return _Held(mean, density, kept_in)

    own = outcome.take(rows)
    distribution = own.distribution(draw.parameter, draw.scales.sigma)
    white = rng.standard_normal((PARTICLES, *rows.shape)) * np.sqrt(leverage)
    latent = joint.mean + sd * np.einsum("gsa,pga->pgs", axes, white)
    exact = own.log_likelihood(distribution, latent)
    gaussian = -((((response - latent) / sd) ** 2).sum(2) + constant) / 2
    return _Held(
        predictive.expected(distribution.mean, Mixture(own.shift + mean, variance)),
        density + logsumexp(exact - gaussian, axis=0) - np.log(PARTICLES),
        logsumexp(exact, axis=0) - np.log(PARTICLES),
    )
