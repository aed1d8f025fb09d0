"""The surrogate: a regression on the few terms of large prior variance, for the compiled moves.

Under a horseshoe the other terms say so little that the two log likelihoods differ by a nearly
constant amount. `compiled/layout.py` defines the words.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from kit._engines.horseshoe.compiled.layout import COLUMN, NAMES, Prior, Source
from kit._engines.horseshoe.surrogate_tuning import dwarfing, typical_mean_square
from kit._engines.primitives import Stored
from kit._model.problem import GaussianData, Problem
from kit._model.random_effects import Relatives
from kit._model.scale_prior import NOISE_FLOOR, ScalePrior
from kit._model.scales import Globals
from kit._search.scores import Scorer
from kit._solvers.basis import GramStatistics, QRStatistics, Statistics
from kit._solvers.linalg import root_of
from kit._solvers.regression import Regression
from kit._solvers.weight_factor import Absorption
from kit._solvers.whitening import Whitening


@dataclass(frozen=True, kw_only=True)
class Surrogate:
    """What all of a fit's runs share. In weight space it has `statistics`, and works on as many
    rows as there are terms."""

    prior: ScalePrior
    problem: Problem
    source: Source
    noise: float  # a rough σ, to put the unpenalised columns' wide prior in units of σ
    statistics: Statistics | None
    whitening: Whitening | None  # for random terms, unless the statistics have them

    @classmethod
    def build(
        cls, prior: ScalePrior, scorer: Scorer, noise: float, statistics: Statistics | None
    ) -> "Surrogate":
        problem, rows, whitening = scorer.problem, scorer.problem.rows, None
        if rows.random and statistics is None:
            whitening = Whitening.of(rows, problem.observed.precision)
        return cls(
            prior=prior,
            problem=problem,
            source=_source(prior, scorer, statistics),
            noise=prior.fixed.get("sigma", max(noise, NOISE_FLOOR)),
            statistics=statistics,
            whitening=whitening,
        )

    def with_data(self, observed: GaussianData, statistics: Statistics | None) -> "Surrogate":
        problem = replace(self.problem, observed=observed)
        return replace(self, problem=problem, statistics=statistics)

    @property
    def holds_random_terms(self) -> bool:
        """Whether a run leaves their sds as they are, in units of σ."""
        return self.statistics is not None and self.statistics.random is not None

    def table(self, scales: Globals) -> tuple[Float[np.ndarray, "p m"], Float[np.ndarray, " m"]]:
        """Columns and a response that have the inner products of the statistics."""
        assert self.statistics is not None
        if self.statistics.random is None:
            return self._table
        absorbed = Absorption.of(self.statistics, np.zeros(0), scales.random_sds, scales.sigma)
        return _table_of(absorbed.reduced, len(self.problem.rows.unpenalised))

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.statistics is not None
        return _table_of(self.statistics, len(self.problem.rows.unpenalised))


def _source(prior: ScalePrior, scorer: Scorer, statistics: Statistics | None) -> Source:
    rows, structure = scorer.problem.rows, scorer.problem.structure
    columns = np.zeros(len(rows.features), COLUMN)
    columns["mean_square"], columns["role"] = scorer.mean_square, structure.role
    columns["width"], columns["block"] = structure.scales.width, structure.blocks.start
    columns["has_main"] = np.array(structure.has_main)[structure.role]
    columns["has_square"] = structure.squared
    columns["is_always_in"] = dwarfing(scorer, typical_mean_square(scorer))
    return Source(
        prior=Prior(
            tau0=float(prior.tau0),
            tau_ceiling=float(prior.tau_ceiling),
            slab_scale=prior.slab_scale,
            slab_df=prior.slab_df,
            coupling=prior.coupling,
            inverse_gamma_noise=prior.inverse_gamma_noise,
            regularized=prior.regularized,
            is_sampled=np.isin(NAMES, prior.sampled),
            unpenalised=len(rows.unpenalised),
        ),
        stored=Stored.of(rows.features),
        columns=columns,
        features=np.flatnonzero(structure.scales.is_first),
        pairs_with=np.array(structure.pairs_with),
        term_rows=_term_rows(statistics, len(columns)),
        information=float(scorer.problem.observed.precision.sum()),
        rows=scorer.problem.effective_size,
        kinships=sum(isinstance(each, Relatives) for each in rows.random),
    )


def _term_rows(statistics: Statistics | None, d: int) -> Int[np.ndarray, "d+1 d+1"]:
    """The shrunk terms come last in the table."""
    if statistics is None:
        return np.zeros((0, 0), np.int32)
    shrunk = statistics.terms.take(statistics.terms.first < d)
    term_rows = np.zeros((d + 1, d + 1), np.int32)  # `NO_FACTOR` reads the last, which is `ONES`
    at = 1 + len(statistics.gram) - shrunk.size + np.arange(shrunk.size)
    term_rows[shrunk.first, shrunk.second] = term_rows[shrunk.second, shrunk.first] = at
    return term_rows


def _table_of(statistics: Statistics, unpenalised: int) -> tuple[np.ndarray, np.ndarray]:
    """Ones, the unpenalised columns, any dense random ones, then the shrunk terms'."""
    if isinstance(statistics, QRStatistics):
        columns = np.column_stack([statistics.triangle.T, np.zeros(len(statistics.gram))])
        response = np.append(statistics.projected, np.sqrt(statistics.rss))
    else:
        assert isinstance(statistics, GramStatistics)
        cross = statistics.cross[None]
        root = root_of(np.block([[statistics.gram, cross.T], [cross, statistics.total]]))
        columns, response = root[:-1], root[-1]
    first, shrunk, random = np.split(columns, [unpenalised, statistics.terms.size])
    table = np.vstack([np.ones_like(response), first, random, shrunk], dtype=np.float32)
    return np.ascontiguousarray(table), response


class Coefficients(NamedTuple):
    listed: Float[np.ndarray, " t"]  # in the order of the listing
    random: Float[np.ndarray, " q"]  # over their sds in units of σ


class SurrogateLikelihood:
    """The surrogate's likelihood, with its coefficients integrated out."""

    def __init__(
        self,
        columns: Float[np.ndarray, "t m"],
        response: Float[np.ndarray, " m"],
        variances: Float[np.ndarray, " t"],
        observed: GaussianData,
        whitening: Whitening | None,
        effective_size: int,
    ) -> None:
        """The columns and the response are weighted."""
        self._whitening, self._rows = whitening, len(observed.response)
        self._size = effective_size
        self._log_volume = -np.log(observed.precision).sum() / 2
        if whitening is not None:
            self._columns, self._response = columns / whitening.root, observed.response
            columns, response = whitening.apply(self._columns), whitening.apply(self._response)
            self._log_volume += whitening.log_determinant / 2
        self._regression = Regression(columns, response, variances)

    @property
    def noise(self) -> float:
        return self._regression.noise(self._rows)

    def log_density(self, sigma: float) -> float:
        volume = self._log_volume + self._regression.log_volume + self._size * np.log(sigma)
        return -self._regression.misfit / sigma**2 / 2 - volume

    def draw(self, rng: np.random.Generator, sigma: float) -> Coefficients:
        listed, whitening = self._regression.draw(rng, sigma), self._whitening
        if whitening is None:
            return Coefficients(listed, np.zeros(0))
        from_prior = rng.normal(0, sigma, whitening.loadings.shape[0])  # Matheron's rule
        rest = self._response - listed @ self._columns - from_prior @ whitening.loadings
        effects = whitening.effects(whitening.apply(rest - rng.normal(0, sigma / whitening.root)))
        return Coefficients(listed, from_prior + effects)
