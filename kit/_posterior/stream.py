"""Passes over the kept draws. Each conditions on the data once a draw and reads what is asked."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import count
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float

from kit._model.families.base import Family
from kit._model.parameters import Globals
from kit._model.problem import DesignMatrix, GaussianData, Problem
from kit._model.trace import Trace
from kit._model.variables import Variables
from kit._options import Solver
from kit._posterior.mixture import Mixture
from kit._setup import Model, Route
from kit._solvers.base import Conditioner, LinearFunctional, Sampleable, mean_of
from kit._solvers.centred_levels import CentredConditioner
from kit._solvers.function_conditional import FunctionConditioner
from kit._solvers.qr import RotatedConditioner, Rotation
from kit._solvers.running_covariance import Start
from kit._util.parallel import in_threads
from kit._util.place import Unsent

TABLE_DRAWS = 4_000  # over all chains; a longer run is thinned evenly
BACKGROUND_DRAWS = 800  # to read a draw over a background costs about as much as to make it
MATCHING_DRAWS = 64  # over which a family's slope and curvature are averaged
MEAN_DRAWS, CHECKED_DRAWS = 32, 16  # of `Fitted`
ROWS_PER_PASS = 5_000
T = TypeVar("T")
Ask = Callable[[Conditioner], LinearFunctional]


class Reading(NamedTuple):
    """`start` takes a chain's number and conditioner, and gives what reads each conditional."""

    start: Callable[[int, Conditioner], Callable[[Any], Any]]
    limit: int | None


class Fitted(NamedTuple):
    """The terms' sum at the training rows."""

    mean: Float[np.ndarray, " n"]
    draws: Float[np.ndarray, "draws n"]


@dataclass(frozen=True)
class Stream:
    """Chains of equal length. `limit` is the most draws that a pass uses, over all chains."""

    model: Model
    traces: list[Trace]
    n_jobs: int | None
    variables: Variables
    rotation: Rotation | None = None  # if the model's columns are Q's
    # A later round of the same chains may take these over, which changes no result.
    starts: dict[int, tuple[np.ndarray, Start]] = field(default_factory=Unsent)

    @property
    def problem(self) -> Problem:
        """In the user's columns."""
        problem = self.model.problem
        return problem if self.rotation is None else replace(problem, rows=self.rotation.original)

    @property
    def has_coefficients(self) -> bool:
        """Whether the draws hold coefficients, not Gaussians, so that summaries need more."""
        return (
            self.traces[0].coefficients.shape[1] > 0
            and self.model.setup.solver is not Solver.KERNEL
        )

    @property
    def has_point_mass(self) -> bool:
        """Whether a term that is not included has an effect of exactly zero."""
        prior = self.model.setup.inclusion
        return prior is not None and not prior.has_background

    def unit_counts(self) -> Float[np.ndarray, "chain draw"]:
        """Under spike and slab: how many units are in."""
        prior, counts = self.model.setup.inclusion, []
        for included in (trace.included for trace in self.traces):
            assert prior is not None and included is not None
            is_unit = included.terms.product_of(prior.whole.is_first)
            counts.append(np.diff(np.append(0, is_unit.cumsum())[included.starts]))
        return np.array(counts)

    @property
    def is_gaussian(self) -> bool:
        """Whether the draws are of the scales alone."""
        return self.model.setup.route is Route.DIRECT and not self.traces[0].coefficients.size

    @cached_property
    def gaussian(self) -> "Stream":
        """The same draws of the scales, given which the coefficients have their whole posterior,
        as a Gaussian. A family's likelihood is replaced by the Gaussian one that has its mean
        slope and its mean curvature, which is an approximation."""
        model, outcome, observed = self.model, self.model.outcome, self.problem.observed
        if self.is_gaussian:
            return self
        if outcome is not None and (own := self.distribution(MATCHING_DRAWS)) is not None:
            own = own.flattened().of_draws(np.s_[:, None])
            latents = self.fitted(self.problem.rows, MATCHING_DRAWS)
            slope, curvature = outcome.score_and_weight(own, latents)
            response = latents.mean(0) + slope.mean(0) / curvature.mean(0)
            observed = GaussianData(response, (curvature * own.sigma**2).mean(0))
        traces = [
            replace(each, observed=None, coefficients=each.coefficients[:, :0])
            for each in self.traces
        ]
        return replace(self, model=model.with_gaussian_data(observed), traces=traces)

    def every(self, limit: int | None) -> int:
        if limit is None:
            return 1
        if (prior := self.model.setup.inclusion) is not None and prior.has_background:
            limit = min(limit, BACKGROUND_DRAWS)
        return self.stride(limit)

    def stride(self, limit: int) -> int:
        return -(-self.traces[0].size // max(limit // len(self.traces), 2))

    def scales(self, limit: int | None = None) -> Globals:
        """Each as an array (chain, draw)."""
        every, scales = self.every(limit), [trace.scales for trace in self.traces]
        return Globals.combined(lambda chains: np.stack(chains)[:, ::every], scales)

    def distribution(self, limit: int | None = None) -> Family | None:
        """The family, unless it is Gaussian, with σ and its parameter as arrays (chain, draw)."""
        outcome, sigma = self.model.outcome, self.scales(limit).sigma
        if outcome is None:
            return None
        kept = [each.parameter for each in self.traces if each.parameter is not None]
        parameter = np.array(kept)[:, :: self.every(limit)] if kept else outcome.parameter
        shape = sigma.shape + np.shape(outcome.parameter)
        return outcome.distribution(np.broadcast_to(parameter, shape), sigma)

    def observed(self, limit: int) -> GaussianData:
        """The Gaussian data that each draw is conditioned on, as arrays (row, chain, draw)."""
        kept = [each.observed for each in self.traces if each.observed is not None]
        if not kept:
            return GaussianData(*(each[:, None, None] for each in self.problem.observed))
        return GaussianData(
            *np.array([each[:: self.every(limit)] for each in kept]).transpose(2, 3, 0, 1)
        )

    def mixture(self, ask: Ask, limit: int = TABLE_DRAWS) -> Mixture:
        (chains,) = self.together(Reading(lambda _, each: ask(each).moments, limit))
        return Mixture.of_chains(chains)

    def mean(self, ask: Ask, limit: int) -> Float[np.ndarray, " t"]:
        return _overall(self.together(_means(ask, limit))[0])

    def sample(
        self, ask: Callable[[Conditioner], Sampleable], seed: Any, limit: int | None = None
    ) -> Float[np.ndarray, "chain draw t"]:
        return np.array(self.together(self._samples(ask, seed, limit))[0])

    def read(
        self, reader: Callable[[Conditioner], Callable[[int, Any], T]], limit: int
    ) -> list[list[T]]:
        """For each chain and draw, what the chain's reader makes of its number and conditional."""

        def start(at: int, conditioner: Conditioner) -> Callable[[Any], T]:
            read, counts = reader(conditioner), count()
            return lambda conditional: read(next(counts), conditional)

        return self.together(Reading(start, limit))[0]

    def together(self, *readings: Reading) -> list[list[list]]:
        """In one pass. For each reading, chain and draw, what it read."""
        strides = [self.every(each.limit) for each in readings]

        def one(at: int, trace: Trace) -> list[list]:
            conditioner = self._conditioner(trace)
            readers = [each.start(at, conditioner) for each in readings]
            found: list[list] = [[] for _ in readings]
            for draw in trace.draws(math.gcd(*strides)):
                due = [which for which, each in enumerate(strides) if draw.number % each == 0]
                conditional = conditioner.condition(draw) if due else None
                for which in due:
                    found[which].append(readers[which](conditional))
            return found

        return [list(chains) for chains in zip(*self.over_chains(one), strict=True)]

    @cached_property
    def at_training_rows(self) -> Fitted:
        """What the shortlist and the checks take residuals from. A pass that skips draws must
        still follow the scales through them, so the two share one."""
        ask = partial(at_rows, self.problem.rows)
        if not self._takes_all_rows(self.problem.rows):
            return Fitted(self.mean(ask, MEAN_DRAWS), self.fitted(self.problem.rows, CHECKED_DRAWS))
        means, draws = self.together(_means(ask, MEAN_DRAWS), self._samples(ask, 0, CHECKED_DRAWS))
        return Fitted(_overall(means), np.concatenate(draws))

    def fitted(self, rows: DesignMatrix, limit: int) -> Float[np.ndarray, "draws n"]:
        """Draws of the terms' sum. In weight space, one seed gives each pass the same
        coefficients."""
        starts = range(0, rows.size, ROWS_PER_PASS)
        parts = (rows.take(slice(at, at + ROWS_PER_PASS)) for at in starts)
        draws = [
            self.sample(partial(at_rows, part), 0, limit)
            for part in ([rows] if self._takes_all_rows(rows) else parts)
        ]
        return np.concatenate(draws, axis=2).reshape(-1, rows.size)

    def _takes_all_rows(self, rows: DesignMatrix) -> bool:
        """The kernel must draw its rows together."""
        return rows.size <= ROWS_PER_PASS or self.model.setup.solver is Solver.KERNEL

    def _samples(
        self, ask: Callable[[Conditioner], Sampleable], seed: Any, limit: int | None
    ) -> Reading:
        rngs = np.random.default_rng(seed).spawn(len(self.traces))
        return Reading(lambda at, each: partial(ask(each).sample, rng=rngs[at]), limit)

    def over_chains(self, work: Callable[[int, Trace], T]) -> list[T]:
        tasks = {at: partial(work, at, trace) for at, trace in enumerate(self.traces)}
        results: dict[int, T] = {}
        in_threads(tasks, self.n_jobs, results)
        return [results[at] for at in tasks]

    def _conditioner(self, trace: Trace) -> Conditioner:
        inner = self.model.conditioner(trace)
        if isinstance(inner, FunctionConditioner):
            # The array is kept beside its id, which would otherwise be given to another.
            own = self.starts.setdefault(id(trace.before), (trace.before, Start()))
            inner.training.start = own[1]
        if self.variables.is_centred.any():
            inner = CentredConditioner(inner, self.variables)
        return inner if self.rotation is None else RotatedConditioner(inner, self.rotation)


def _means(ask: Ask, limit: int) -> Reading:
    return Reading(lambda _, each: partial(mean_of, ask(each)), limit)


def _overall(means: list[list[np.ndarray]]) -> Float[np.ndarray, " t"]:
    """Added in the order of `Mixture.mean`, so that it has the same digits."""
    return np.moveaxis(np.array(means), 2, 0).copy().mean((1, 2))


def at_rows(rows: DesignMatrix, conditioner: Conditioner) -> LinearFunctional:
    return conditioner.rows(rows)
