"""The spike-and-slab chains for the other families. Both move on working data, and are exact."""

from dataclasses import dataclass, replace

import numpy as np

from kit._engines import working_data
from kit._engines.position import Position
from kit._engines.spike import config
from kit._engines.spike.chain import AfterSweep, InclusionSampler, InclusionState, Move
from kit._engines.spike.coefficients import Coefficients
from kit._engines.spike.marginal import Marginal, Point
from kit._model.families.base import Outcome
from kit._model.families.binomial import Binomial
from kit._model.parameters import Globals
from kit._model.problem import GaussianData
from kit._model.terms import Terms
from kit._model.trace import Draw
from kit._solvers.latent import LatentState


@dataclass(frozen=True, kw_only=True)
class FamilyInclusionSampler(InclusionSampler):
    outcome: Outcome

    def _first_working_data(
        self, rng: np.random.Generator, position: Position | None
    ) -> LatentState:
        if position is not None:
            return working_data.at_position(position)
        return working_data.first(rng, self.outcome, self.problem.observed, self.problem.rows.size)

    def _draw(self, rng: np.random.Generator, swept: AfterSweep, local: np.ndarray) -> Draw:
        working = _working(swept.state)
        return replace(
            super()._draw(rng, swept, local),
            parameter=working.parameter if self.outcome.parameter_name else None,
            observed=self._kept_data(rng, working) if self._is_dense else None,
        )

    def _kept_data(self, rng: np.random.Generator, working: LatentState) -> GaussianData:
        return working.observed


class AugmentedInclusionSampler(FamilyInclusionSampler):
    """For families that are Gaussian given random working data."""

    def _sweep(
        self, rng: np.random.Generator, state: InclusionState, marginal: Marginal, moves: list[Move]
    ) -> AfterSweep:
        state, marginal, latent = super()._sweep(rng, state, marginal, moves)
        working, outcome, n = _working(state), self.outcome, self.problem.rows.size
        columns = marginal.columns(terms := self.inclusion.terms(state.units))
        at_rows, random, listed = np.split(latent, [n, -len(columns)])
        rest = at_rows - listed @ columns
        if outcome.family is Binomial:
            has_averages, point = working.averages.size, Point(state.units, marginal)
            proposing = (
                working_data.matching(working.averages) if has_averages else self.problem.observed
            )
            (units, marginal), listed = self.term_moves.moved_as_binomial(
                rng, point, state.tuning, outcome, proposing, rest, listed
            )
            columns = marginal.columns(terms := self.inclusion.terms(units))
            state = replace(state, units=units)
        scales = marginal.scales
        # The precisions are integrated out of these moves, and so are drawn afresh after them.
        listed = Coefficients(
            outcome=outcome,
            distribution=outcome.distribution(working.parameter, scales.sigma),
            columns=columns,
            variances=marginal.variances(terms),
            rest=rest,
        ).moved(rng, listed)
        latent = np.concatenate([rest + listed @ columns, random, listed])
        working = replace(working, latent=latent[:n])
        working = working_data.move_parameter(rng, outcome, working, scales.sigma)
        unshrunk = listed[: len(self.problem.rows.unpenalised)]
        scales, by = working_data.move_globals(rng, outcome, self.prior, working, scales, unshrunk)
        working = working_data.stretched(outcome, working, by)
        observed = working_data.augmented(rng, outcome, working, scales.sigma)
        state = replace(state, working=replace(working, observed=observed), scales=scales)
        return AfterSweep(state, marginal.given(observed, scales), by * latent)

    def _adapt(
        self, rng: np.random.Generator, swept: AfterSweep, acceptance: dict[str, float]
    ) -> AfterSweep:
        state, marginal, latent = super()._adapt(rng, swept, acceptance)
        if self.outcome.family is Binomial:
            working = working_data.averaged(
                self.outcome, _working(state), state.sweeps, self.warmup
            )
            state = replace(state, working=working)
        return AfterSweep(state, marginal, latent)


class CorrectedInclusionSampler(FamilyInclusionSampler):
    """For counts and times. The working data are fixed after warm-up, and only propose.

    The chain keeps the normal numbers from which that model draws the latent values, as in Murray
    and Adams (2010). A move then shifts the latent values only as far as it must, and is accepted
    by the change in their weight: the likelihood over the Gaussian one.
    """

    runs = config.CORRECTED_RUNS

    def _untuned(
        self, rng: np.random.Generator, units: Terms, scales: Globals, position: Position | None
    ) -> InclusionState:
        state = super()._untuned(rng, units, scales, position)
        needed = self.marginal(scales, state.working).normals_needed(units)
        return replace(state, normals=rng.standard_normal(needed))

    def _sweep(
        self, rng: np.random.Generator, state: InclusionState, marginal: Marginal, moves: list[Move]
    ) -> AfterSweep:
        point, working, normals = Point(state.units, marginal), _working(state), state.normals
        assert normals is not None

        def log_weight(at: Point, own: np.ndarray) -> float:
            latents = at.marginal.latents(at.units, own[None])
            return working_data.log_weights(self.outcome, working, latents)[0]

        now = log_weight(point, normals)
        for move in moves:
            proposed = move(point)
            carried = self._carried(rng, normals, point.units, proposed.units)
            after = log_weight(proposed, carried)
            if np.log(rng.random()) < after - now or state.sweeps < self.warmup // 10:
                point, normals, now = proposed, carried, after
        normals, latent, working = self._rotate(rng, point, normals, working)
        scales = point.marginal.scales
        state = replace(state, units=point.units, scales=scales, working=working, normals=normals)
        return AfterSweep(state, point.marginal, latent)

    def _carried(
        self, rng: np.random.Generator, normals: np.ndarray, old: Terms, new: Terms
    ) -> np.ndarray:
        """A term that was out had a number too, which nothing depended on. It is drawn now."""
        before, after = self.inclusion.terms(old), self.inclusion.terms(new)
        first, at = len(normals) - before.size, before.locate(after)
        own = np.where(at >= 0, normals[first + at], rng.standard_normal(after.size))
        return np.append(normals[:first], own)

    def _rotate(
        self, rng: np.random.Generator, point: Point, normals: np.ndarray, working: LatentState
    ) -> tuple[np.ndarray, np.ndarray, LatentState]:
        """A turn towards other normal numbers keeps their density, so only the weights count."""
        others = rng.standard_normal((config.ROTATIONS, len(normals)))
        mean, latent, *ends = point.marginal.latents(
            point.units, np.vstack([0 * normals, normals, others])
        )
        for other, end in zip(others, ends, strict=True):
            angle, latent = working_data.rotated(
                rng, self.outcome, working, mean, latent, end - mean
            )
            normals = np.cos(angle) * normals + np.sin(angle) * other
            working = replace(working, latent=latent[: self.problem.rows.size])
            working = working_data.move_parameter(rng, self.outcome, working, 1.0)
        return normals, latent, working

    def _kept_data(self, rng: np.random.Generator, working: LatentState) -> GaussianData:
        return working_data.sharpened(rng, self.outcome, working)

    def _adapt(
        self, rng: np.random.Generator, swept: AfterSweep, acceptance: dict[str, float]
    ) -> AfterSweep:
        state, marginal, latent = super()._adapt(rng, swept, acceptance)
        if state.sweeps < self.warmup // 10:
            return AfterSweep(state, marginal, latent)
        working = working_data.averaged(self.outcome, _working(state), state.sweeps, self.warmup)
        if (state.sweeps + 1) % config.WINDOW == 0:
            working = replace(working, observed=working_data.matching(working.averages))
            marginal = marginal.given(working.observed, state.scales)
        return AfterSweep(replace(state, working=working), marginal, latent)


def _working(state: InclusionState) -> LatentState:
    assert state.working is not None
    return state.working
