"""The surrogate: a regression on the few terms of large prior variance, for the compiled moves.

Under a horseshoe the other terms say so little that the two log likelihoods differ by a nearly
constant amount. `compiled/layout.py` defines the words.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from kit._engines.horseshoe.compiled import layout
from kit._engines.horseshoe.compiled.layout import Source
from kit._engines.horseshoe.surrogate_tuning import typical_mean_square
from kit._model.parameters import NOISE_FLOOR, Globals
from kit._model.problem import GaussianData, Problem
from kit._model.scale_prior import ScalePrior
from kit._model.terms import Terms
from kit._search.scores import Scorer
from kit._solvers.factors import GramStatistics, QRStatistics, Statistics
from kit._solvers.linalg import root_of
from kit._solvers.mixed import Absorption
from kit._solvers.whitening import Whitening


@dataclass(frozen=True, kw_only=True)
class Surrogate:
    """What all of a fit's runs share. In weight space it has `statistics`, and works on as many
    rows as there are terms."""

    prior: ScalePrior
    problem: Problem
    source: Source
    is_always_in: Bool[np.ndarray, " d"]  # as in the source
    information: float
    noise: float  # a rough σ, to put the unpenalised columns' wide prior in units of σ
    statistics: Statistics | None
    whitening: Whitening | None  # for random terms, unless the statistics have them

    @classmethod
    def build(
        cls, prior: ScalePrior, scorer: Scorer, noise: float, statistics: Statistics | None
    ) -> "Surrogate":
        problem, whitening = scorer.problem, None
        rows, precision = problem.rows, problem.observed.precision
        if rows.random and statistics is None:
            whitening = Whitening.of(rows, precision, np.ones(len(rows.random)))
        source = _source(scorer, statistics)
        return cls(
            prior=prior,
            problem=problem,
            source=source,
            is_always_in=source.columns["is_always_in"].copy(),
            information=float(precision.sum()),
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


def _source(scorer: Scorer, statistics: Statistics | None) -> Source:
    problem, structure = scorer.problem, scorer.problem.structure
    d = len(problem.rows.features)
    columns = np.zeros(d, layout.COLUMN)
    columns["mean_square"] = scorer.information / problem.observed.precision.sum()
    columns["width"], columns["block"] = structure.scales.width, structure.blocks.start
    columns["role"], columns["has_square"] = structure.role, structure.squared
    columns["is_always_in"] = typical_mean_square(scorer)[1]
    columns["has_main"] = np.array(structure.has_main)[structure.role]
    values, codes, term_rows = (
        np.zeros((0, 0)),
        np.zeros((0, 0), np.int8),
        np.zeros((0, 0), np.int32),
    )
    stored, coding, uncoded = problem.rows.features.with_padding().storage  # which is contiguous
    if coding is None:
        values, columns["place"], columns["spread"] = stored, np.arange(d), 1.0
    else:
        codes, columns["place"] = stored, -1 if uncoded is None else uncoded.place[:d]
        values = values if uncoded is None else uncoded.values
        for name in ("center", "spread", "fill"):
            columns[name] = getattr(coding, name)[:d]
    if statistics is not None:
        term_rows = _term_rows(statistics, d)
    return Source(columns, values, codes, np.array(structure.pairs_with), term_rows)


def _term_rows(statistics: Statistics, d: int) -> Int[np.ndarray, "d+1 d+1"]:
    """The shrunk terms come last in the table."""
    shrunk: Terms = statistics.terms.take(statistics.terms.first < d)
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
