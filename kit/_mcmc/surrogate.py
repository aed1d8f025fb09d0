"""A cheap stand-in for the likelihood: the few terms of largest prior variance, in weight space.

The other terms count as extra noise. Under a horseshoe they say so little that the two log
likelihoods differ by a nearly constant amount. The surrogate is a fixed function of the scales, and
only ever proposes: the exact likelihood accepts or rejects.
"""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float

from kit._mcmc import config
from kit._mcmc.gram_cache import GramCache
from kit._model.covariance import prior_variances
from kit._model.covariance.unpenalised import UNPENALISED_VARIANCE
from kit._model.parameters import Globals
from kit._model.problem import DesignMatrix, GaussianData
from kit._model.structure import TermStructure
from kit._model.terms import NO_FACTOR, Terms
from kit._search.scores import Scorer
from kit._solvers.base import Likelihood
from kit._solvers.factors import GramStatistics, Statistics
from kit._solvers.function_space import FunctionSpace
from kit._solvers.weight_space import ExplicitDensity, Regression, WeightSpace
from kit._util.arrays import Array, materialised, padded
from kit._util.pytree import pytree, static


@pytree
class FromFeatures(ExplicitDensity):
    """Chooses among all terms of the padded problem, without listing them."""

    rows: DesignMatrix
    observed: GaussianData
    mean_square: Float[Array, " d"]
    structure: TermStructure
    size: int = static()
    excess: Array = 0.0  # see `excess_misfit`

    @property
    def width(self) -> int:
        return len(self.rows.features)

    def with_data_of(self, likelihood: FunctionSpace) -> "FromFeatures":
        return replace(self, observed=likelihood.observed)

    def blank_memo(self) -> GramCache | None:
        terms, rows = len(self.rows.unpenalised) + self.size, self.rows.size
        return GramCache.blank(terms, rows) if terms**2 * rows > config.GRAM_CACHE_COST else None

    def regression(self, local: Array, scales: Globals, memo: GramCache | None) -> Regression:
        features, unpenalised = self.rows.features, self.rows.unpenalised
        d, f, precision = len(features), len(unpenalised), self.observed.precision
        shrunk, variances, left_out = self._strongest_terms(local, scales)
        first = jnp.concatenate([d + jnp.arange(f), shrunk.first])
        second = jnp.concatenate([jnp.full(f, NO_FACTOR), shrunk.second])
        root, n = jnp.sqrt(precision), (precision > 0).sum()
        response = root * self.observed.response

        def columns_of(at: Array) -> Array:
            one, other = first[at], second[at]
            own = jnp.where((one < d)[:, None], features[one], unpenalised[one - d])
            return root * own * jnp.where((other == NO_FACTOR)[:, None], 1.0, features[other])

        if memo is None:
            columns = materialised(columns_of(slice(None)))
            gram, cross = columns @ materialised(columns.T), columns @ response
        else:
            memo, at = memo.fetch(first * (d + 1) + second + 1, columns_of, response)
            gram, cross = materialised(memo.gram[at])[:, at], memo.cross[at]
        statistics = GramStatistics(
            terms=Terms.of(first, second),
            gram=gram,
            cross=cross,
            total=response @ response,
            rows=n,
        )
        variances = jnp.concatenate([jnp.full(f, UNPENALISED_VARIANCE), variances])
        sigma = jnp.sqrt(scales.sigma**2 + left_out * precision.sum() / n)
        return Regression(statistics, variances, sigma, _excused(self.excess, sigma, scales), memo)

    def _strongest_terms(
        self, local: Array, scales: Globals
    ) -> tuple[Terms, Float[Array, " p"], Array]:
        """With their prior variances, and the variance that the others add to a row."""
        structure, sigma, tau, rho = self.structure, scales.sigma, scales.tau, scales.rho
        strength = local**2 * self.mean_square
        top, hubs = _top(strength, self.size), self.size // config.FEATURES_PER_HUB
        own, role, rank = tau**2 * strength[top], structure.role[top], jnp.arange(len(top))
        has_main, allowed = jnp.array(structure.has_main), jnp.array(structure.pairs_with)
        exists = structure.exists(top[:hubs, None], top) & (rank[:hubs, None] <= rank)
        ratio = jnp.where(rank[:hubs, None] == rank, scales.square, rho)
        products = own[:hubs, None] * own * exists * ratio**2
        # Row 0 holds the main effects, and row h + 1 the products with hub h.
        candidates = jnp.vstack([own * has_main[role], products]).ravel()
        best, kept = _strongest(candidates, self.size)
        row, column = jnp.divmod(best, len(top))
        first, second, is_main = top[column], top[row - 1], row == 0
        terms = Terms.of(
            jnp.where(is_main, first, jnp.minimum(first, second)).astype(int),
            jnp.where(is_main, NO_FACTOR, jnp.maximum(first, second)).astype(int),
        )

        roles = jnp.arange(len(has_main))[:, None]
        by_role = (role == roles) * own
        beyond = tau**2 * ((structure.role == roles) * strength).sum(1) - by_role.sum(1)
        in_hubs, outside = by_role[:, :hubs].sum(1), by_role[:, hubs:].sum(1) + beyond
        pairs = (allowed * (in_hubs[:, None] * beyond + outside[:, None] * outside / 2)).sum()
        left_out = candidates.sum() - kept.sum() + (has_main * beyond).sum() + rho**2 * pairs
        return terms, sigma**2 * kept / terms.product_of(self.mean_square), sigma**2 * left_out


@pytree
class FromList(ExplicitDensity):
    """Chooses among terms whose inner products are all known."""

    statistics: Statistics
    feature_count: int = static()
    size: int = static()
    excess: Array = 0.0

    @property
    def width(self) -> int:
        return self.feature_count

    def with_data_of(self, likelihood: WeightSpace) -> "FromList":
        return replace(self, statistics=likelihood.statistics)

    def regression(self, local: Array, scales: Globals, memo: Any) -> Regression:
        data, count, random = self.statistics, self.statistics.terms.size, self.statistics.random
        mean_square = data.gram.diagonal()[:count] / data.rows
        strength = prior_variances(data.terms, local, scales) * mean_square
        best, kept = _strongest(strength, self.size)
        used = jnp.concatenate([best, jnp.arange(count, len(data.gram))])  # and all random columns
        statistics = GramStatistics(
            terms=data.terms.take(best),
            gram=materialised(data.gram[used])[:, used],
            cross=data.cross[used],
            total=data.residual_sum(jnp.zeros(len(data.gram))),
            rows=data.rows,
            random=random and random._replace(with_columns=random.with_columns[..., used]),
        )
        sigma = jnp.sqrt(scales.sigma**2 + strength.at[best].add(-kept).sum())
        variances = kept / mean_square[best].clip(min=1e-300)
        return Regression(statistics, variances, sigma, _excused(self.excess, sigma, scales))


Surrogate = FromFeatures | FromList


def surrogate(likelihood: Likelihood, scorer: Scorer, size: int) -> Surrogate:
    """Of this many shrunk terms."""
    if isinstance(likelihood, WeightSpace):
        return FromList(statistics=likelihood.statistics, feature_count=likelihood.width, size=size)
    assert isinstance(likelihood, FunctionSpace)
    problem, interactions = scorer.problem, likelihood.covariance.interactions
    mean_square = scorer.information / problem.observed.precision.sum()
    return FromFeatures(
        # With the likelihood's own arrays, so that a device holds them once.
        rows=replace(problem.padded().rows, features=interactions.left),
        observed=likelihood.observed,
        mean_square=padded(mean_square, likelihood.width, 1.0),
        structure=interactions.structure,
        size=size,
    )


@pytree
class Surrogates:
    """Those that a chain tries in turn, smallest first."""

    in_turn: tuple[Surrogate, ...] = ()
    cycles: int = config.CHEAP_CYCLES  # of the moves, for each exact likelihood
    least_acceptance: float = config.CHEAP_ACCEPTANCE

    @classmethod
    def worth_trying(cls, likelihood: Likelihood, scorer: Scorer, found: Terms) -> "Surrogates":
        """`found` are the terms of forward selection."""
        rows = scorer.problem.rows
        always, d = rows.dense_random_count, len(rows.features)
        side = min(rows.size, scorer.problem.term_count + always)
        is_approximate = isinstance(likelihood, WeightSpace) and likelihood.weak_terms is not None
        lacks_random = isinstance(likelihood, FunctionSpace) and bool(rows.random)
        if is_approximate or lacks_random or side**3 < config.RANKING_COST * d:
            return cls()
        is_cheap = side <= config.CHEAP_SIDE
        is_simple = d <= config.FEW_FEATURES and found.size <= config.FEW_EFFECTS
        small = [config.SMALL_SURROGATE] * (is_cheap and is_simple)
        most = side / config.SURROGATE_SAVING - len(rows.unpenalised) - always
        least = _terms_of_shared_scales(scorer.problem.structure, found)
        sizes = [size for size in (*small, *config.SURROGATE_SIZES) if least <= size <= most]
        return cls(
            in_turn=tuple(surrogate(likelihood, scorer, size) for size in sizes),
            cycles=config.CHEAP_CYCLES if is_cheap else config.COSTLY_CYCLES,
            least_acceptance=config.CHEAP_ACCEPTANCE if is_cheap else config.COSTLY_ACCEPTANCE,
        )

    def with_data_of(self, likelihood: Any, excess: float = 0.0) -> "Surrogates":
        in_turn = (replace(each.with_data_of(likelihood), excess=excess) for each in self.in_turn)
        return replace(self, in_turn=tuple(in_turn))


def excess_misfit(observed: GaussianData, fitted: Float[np.ndarray, " n"]) -> float:
    """The part of the weighted residual sum of squares that the terms left out cannot explain.

    Those terms add the same variance to every row, whereas a surrogate multiplies each row's noise
    by the same factor. Working data can have vast residuals where their precision is low, and the
    surrogate would then favour ever more terms.
    """
    response, precision = observed
    excess = (precision * (1 - precision / precision.mean())) @ (response - fitted) ** 2
    return max(float(excess), 0.0)  # below 0, it is signal that the fit has missed


def _excused(excess: Array, sigma: Array, scales: Globals) -> Array:
    """Takes back what the greater noise `sigma` gains on the excess."""
    return excess / 2 * (sigma**-2 - scales.sigma**-2)


def _terms_of_shared_scales(structure: TermStructure, found: Terms) -> int:
    """A scale that several columns share turns all their pairs on at once. A surrogate without
    room for those holds the chain among sparser fits, where warm-up sees nothing wrong with it."""
    columns = np.flatnonzero(
        np.isin(structure.scales.start, structure.scales.start[found.features])
    )
    is_shared = structure.scales.width > 1
    return int(is_shared[structure.products_among(columns).factors].any(1).sum())


def _strongest(strength: Array, count: int) -> tuple[Array, Array]:
    """Where the largest are, and how much of each is kept.

    The weakest of them fades to nothing, so the surrogate is continuous as terms trade places.
    A jump there would shrink the steps of NUTS to nothing.
    """
    best = _top(strength, count)
    chosen = strength[best] + 1e-100
    return best, strength[best] * (1 - (chosen.min() / chosen) ** 4)


def _top(values: Array, count: int) -> Array:
    # XLA sorts everything, many times slower, unless the values are float32 and it cannot see
    # that only a part of the result is used.
    rounded = lax.stop_gradient(values).astype(jnp.float32)
    return materialised(lax.top_k(rounded, min(count, len(values)))[1])
