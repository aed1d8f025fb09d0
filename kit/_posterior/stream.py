"""Passes over the kept draws. Each conditions on the data once a draw and reads what is asked."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from kit._model.families.base import Family
from kit._model.problem import DesignMatrix, GaussianData, Problem
from kit._model.qr import Rotation
from kit._model.scales import Globals
from kit._model.terms import Terms
from kit._model.trace import Draw, Trace
from kit._model.variables import Variables
from kit._options import Solver
from kit._posterior.inclusion import Inclusion
from kit._posterior.mixture import Mixture
from kit._posterior.sandwich import Sandwich, Sandwiched
from kit._search.scores import largest
from kit._setup import Model, Route
from kit._solvers.base import Conditioner, Functional
from kit._solvers.contrasts import Contrasts
from kit._solvers.kernel_conditioner import KernelConditioner
from kit._solvers.running_covariance import Start
from kit._solvers.whitening import Whitening
from kit._util.arrays import chunks
from kit._util.place import Unsent
from kit._util.threads import map_in_threads

TABLE_DRAWS = 4_000  # over all chains; a longer run is thinned evenly
MATCHING_DRAWS = 64  # over which a family's slope and curvature are averaged
MEAN_DRAWS, CHECKED_DRAWS = 32, 16  # of `Fitted`
ROWS_PER_PASS = 5_000
# The sandwich is of the terms that the data free from their prior by this share, on average.
SANDWICH_FREEDOM, SANDWICH_TERMS, SANDWICH_ELEMENTS, SANDWICH_DRAWS = 0.02, 300, 2**25, 200
T = TypeVar("T")
Ask = Callable[[Conditioner], Functional]


class Reading(NamedTuple):
    """`start` takes a chain's number and conditioner, and gives what reads each of its draws."""

    start: Callable[[int, Conditioner], Callable[[Draw], Any]]
    limit: int | None


class Fitted(NamedTuple):
    """The terms' sum at the training rows."""

    mean: Float[np.ndarray, " n"]
    draws: Float[np.ndarray, "draws n"]


@dataclass(frozen=True)
class Stream(ABC):
    """The reader of an engine's draws, in chains of equal length. Each engine has a subclass, which
    answers what comes first here. A `limit` is the most draws that a pass uses, over all chains."""

    model: Model
    traces: list[Trace]
    n_jobs: int | None
    variables: Variables
    rotation: Rotation | None = None  # if the model's columns are Q's
    # Each chain's first sums cost N²D. A later round may take them over, which changes no result.
    starts: dict[int, tuple[np.ndarray, Start]] = field(default_factory=Unsent)
    has_sandwich: bool = True  # where the rows have sampling weights

    @abstractmethod
    def conditioner(self, trace: Trace) -> Conditioner:
        """What gives the coefficients' posterior at each draw of one chain."""

    @abstractmethod
    def shortlist(self) -> Terms:
        """The terms worth a look, found without listing all D²/2 of them."""

    @property
    def inclusion(self) -> Inclusion | None:
        """Which terms are in, if the engine says so."""
        return None

    @property
    def term_counts(self) -> Int[np.ndarray, "chain draw"] | None:
        """And how many features and products."""
        return None

    @property
    def max_terms(self) -> float:
        """And how many may be."""
        return math.inf

    @property
    def has_point_mass(self) -> bool:
        """Whether a term that is not included has an effect of exactly zero."""
        return False

    @property
    def has_frozen_scales(self) -> bool:
        """Whether a chain has left most of its local scales where they began."""
        return False

    def every(self, limit: int | None) -> int:
        """The stride of a pass."""
        if limit is None:
            return 1
        return math.ceil(self.traces[0].size / max(limit // len(self.traces), 2))

    @property
    def problem(self) -> Problem:
        """In the user's columns."""
        problem = self.model.problem
        return problem if self.rotation is None else replace(problem, rows=self.rotation.original)

    @property
    def uses_kernel(self) -> bool:
        return self.model.setup.solver is Solver.KERNEL

    @property
    def has_coefficients(self) -> bool:
        """Whether the draws hold coefficients, not Gaussians, so that summaries need more."""
        return self.traces[0].coefficients.size > 0 and not self.uses_kernel

    @property
    def diverging(self) -> Bool[np.ndarray, "chain draw"]:
        return np.array([trace.diverging for trace in self.traces])

    @cached_property
    def listed(self) -> Terms:
        """The `shortlist`, found once."""
        return self.shortlist() if self.plain is self else self.plain.listed

    @property
    def plain(self) -> "Stream":
        """The same draws as the model has them, without any sandwich."""
        return self._without_sandwich if self._is_sandwiched else self

    @property
    def _is_sandwiched(self) -> bool:
        return self.has_sandwich and self.model.problem.powers is not None

    @cached_property
    def _without_sandwich(self) -> "Stream":
        return replace(self, has_sandwich=False)

    @cached_property
    def _sandwich(self) -> Sandwich:
        """In the model's own columns, which `Contrasts` then turns into the user's."""
        problem, outcome = self.model.problem, self.model.outcome
        fitted = self.at_training_rows.mean
        rows, (response, weight), scales = problem.rows, problem.observed, self.scales()
        if outcome is None or (own := self.distribution()) is None:
            weight = weight / np.median(scales.sigma) ** 2
            score = weight * (response - fitted)
        else:
            score, weight = outcome.score_and_weight(own.typical(), fitted)
        terms, variances = self._freest(weight)
        columns = np.array(rows.columns(terms))
        variables = self.variables._replace(is_centred=self.variables.is_centred & False)
        bare = replace(self.plain, variables=variables, rotation=None)
        mean = bare.mean(lambda each: each.terms(terms), SANDWICH_DRAWS)
        sds = np.median(scales.random_sds, axis=(1, 2)) if rows.random else None
        whitening = Whitening.of(rows, weight, sds)
        if rows.random:  # a cluster's sum would magnify the Monte Carlo error of its effect
            score = whitening.solved(whitening.apply(fitted + score / weight - mean @ columns))
        if outcome is not None and np.ndim(stratum := outcome.stratum):
            for column in columns:  # the baselines take up what differs between the strata
                means = np.bincount(stratum, weight * column) / np.bincount(stratum, weight)
                column += np.average(column, weights=weight) - means[stratum]
        return Sandwich.of(terms, columns, mean, variances, score, whitening, self.has_point_mass)

    def _freest(self, weight: Float[np.ndarray, " n"]) -> tuple[Terms, np.ndarray]:
        """The terms that the data have most say in, and their prior variances in some draws."""
        rows, terms = self.model.problem.rows, self.listed
        parts = (rows.columns(terms.take(at)) ** 2 @ weight for at in chunks(terms.size, rows.size))
        variances = np.array([draw.variances(terms) for draw in self.draws(SANDWICH_DRAWS)])
        freedom = (1 - 1 / (1 + np.concatenate(list(parts)) * variances)).mean(0)
        is_always_in = terms.first >= len(rows.features)
        count = min(SANDWICH_TERMS, SANDWICH_ELEMENTS // rows.size) + is_always_in.sum()
        freedom[is_always_in] = np.inf
        at = np.sort(largest(freedom, min(count, (freedom > SANDWICH_FREEDOM).sum())))
        return terms.take(at), variances[:, at]

    @cached_property
    def gaussian(self) -> "Stream":
        """The same draws of the scales, given which the coefficients have their whole posterior,
        as a Gaussian. A family's likelihood is replaced by the Gaussian one that has its mean
        slope and its mean curvature, which is an approximation. It is `plain`."""
        if self._is_sandwiched:
            return self.plain.gaussian
        model, outcome, observed = self.model, self.model.outcome, self.problem.observed
        if model.setup.route is Route.DIRECT and not self.traces[0].coefficients.size:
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

    def draws(self, limit: int) -> Iterator[Draw]:
        """Chain after chain. Each draw's `local` is overwritten by the next."""
        return (draw for trace in self.traces for draw in trace.draws(self.every(limit)))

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
        thinned = np.array([each[:: self.every(limit)] for each in kept])
        return GaussianData(*thinned.transpose(2, 3, 0, 1))

    def terms(
        self, terms: Terms, limit: int = TABLE_DRAWS, weights: csr_array | None = None
    ) -> Mixture:
        """Each term's coefficient, or the sums `weights @ coefficients`."""
        return self.mixture(lambda each: each.terms(terms, weights), limit)

    def mixture(self, ask: Ask, limit: int = TABLE_DRAWS) -> Mixture:
        return Mixture.of_chains(self.read(lambda each: ask(each).moments, limit))

    def mean(self, ask: Ask, limit: int) -> Float[np.ndarray, " t"]:
        return _overall(self.read(lambda each: ask(each).mean, limit))

    def sample(
        self, ask: Ask, seed: Any, limit: int | None = None
    ) -> Float[np.ndarray, "chain draw t"]:
        return np.array(self.together(self.sampling(lambda at: ask(at).sample, seed, limit))[0])

    def read(
        self, reader: Callable[[Conditioner], Callable[[Draw], T]], limit: int
    ) -> list[list[T]]:
        """For each chain and draw, what the chain's reader makes of it."""
        return self.together(Reading(lambda _, conditioner: reader(conditioner), limit))[0]

    def sampling(
        self, sampler: Callable[[Conditioner], Callable[..., Any]], seed: Any, limit: int | None
    ) -> Reading:
        """Each chain's sampler gets an `rng` of its own."""
        rngs = np.random.default_rng(seed).spawn(len(self.traces))
        return Reading(lambda at, each: partial(sampler(each), rng=rngs[at]), limit)

    def together(self, *readings: Reading) -> list[list[list]]:
        """In one pass. For each reading, chain and draw, what it read."""
        strides = [self.every(each.limit) for each in readings]
        sandwich = self._sandwich if self._is_sandwiched else None

        def one(at: int, trace: Trace) -> list[list]:
            conditioner = self.conditioner(trace)
            if sandwich is not None:
                conditioner = Sandwiched(conditioner, sandwich, draws_whole=not self.uses_kernel)
            conditioner = Contrasts(conditioner, self.variables, self.rotation)
            readers = [each.start(at, conditioner) for each in readings]
            found: list[list] = [[] for _ in readings]
            for draw in trace.draws(math.gcd(*strides)):
                for read, stride, own in zip(readers, strides, found, strict=True):
                    if draw.number % stride == 0:
                        own.append(read(draw))
            return found

        return [list(chains) for chains in zip(*self.over_chains(one), strict=True)]

    def over_chains(self, work: Callable[[int, Trace], T]) -> list[T]:
        return map_in_threads(lambda each: work(*each), enumerate(self.traces), self.n_jobs)

    def kernel_conditioner(self, trace: Trace, small: float = np.inf) -> KernelConditioner:
        # The array is kept beside its id, which would otherwise be given to another.
        _, start = self.starts.setdefault(id(trace.before), (trace.before, Start()))
        return KernelConditioner(self.model.problem, small, start)

    @cached_property
    def at_training_rows(self) -> Fitted:
        """What the shortlist and the checks take residuals from. A pass that skips draws must
        still follow the scales through them, so the two share one. They are `plain`."""
        if self._is_sandwiched:
            return self.plain.at_training_rows
        ask = partial(at_rows, rows := self.problem.rows)
        if len(self._parts(rows)) > 1:
            return Fitted(self.mean(ask, MEAN_DRAWS), self.fitted(rows, CHECKED_DRAWS))
        means, draws = self.together(
            Reading(lambda _, each: ask(each).mean, MEAN_DRAWS),
            self.sampling(lambda each: ask(each).sample, 0, CHECKED_DRAWS),
        )
        return Fitted(_overall(means), np.concatenate(draws))

    def fitted(self, rows: DesignMatrix, limit: int) -> Float[np.ndarray, "draws n"]:
        """Draws of the terms' sum. In weight space, one seed gives each pass the same
        coefficients."""
        draws = [self.sample(partial(at_rows, part), 0, limit) for part in self._parts(rows)]
        return np.concatenate(draws, axis=2).reshape(-1, rows.size)

    def _parts(self, rows: DesignMatrix) -> list[DesignMatrix]:
        """The kernel must draw its rows together."""
        if rows.size <= ROWS_PER_PASS or self.uses_kernel:
            return [rows]
        return [
            rows.take(slice(at, at + ROWS_PER_PASS)) for at in range(0, rows.size, ROWS_PER_PASS)
        ]


def _overall(means: list[list[np.ndarray]]) -> Float[np.ndarray, " t"]:
    """Added in the order of `Mixture.mean`, so that it has the same digits."""
    return np.moveaxis(np.array(means), 2, 0).copy().mean((1, 2))


def at_rows(rows: DesignMatrix, conditioner: Conditioner) -> Functional:
    return conditioner.rows(rows)
