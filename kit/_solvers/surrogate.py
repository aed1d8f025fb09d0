"""A cheap stand-in for the likelihood: the few terms of largest prior variance, in weight space.

The other terms count as extra noise. Under a horseshoe they say so little that the two log
likelihoods differ by a nearly constant amount. The surrogate is a fixed function of the scales, and
only ever proposes: the exact likelihood accepts or rejects.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float

from kit._model.parameters import Globals
from kit._model.scale_prior import prior_variances
from kit._model.terms import MAIN, UNPENALISED_VARIANCE, Array, Observed, TermList, TermStructure
from kit._search.scores import Scorer
from kit._solvers.base import Likelihood
from kit._solvers.gram_cache import GramCache
from kit._solvers.weight_conditional import GramStatistics, QRStatistics
from kit._solvers.weight_space import WeightSpaceLikelihood, weight_log_density

SIZES = (160, 400)  # terms; warm-up goes on to the next if too many proposals are rejected
FEATURES_PER_HUB = 5  # the largest fifth of the features are paired with all the others


class Chosen(NamedTuple):
    products: GramStatistics
    variances: Float[Array, " p"]
    left_out: Array  # the variance that the other terms add to a row of precision 1
    gram_cache: GramCache | None


class FromFeatures(NamedTuple):
    """Chooses among all terms, without listing them."""

    features: Float[Array, "d n"]
    fixed: Float[Array, "f n"]
    observed: Observed
    mean_square: Float[Array, " d"]
    structure: TermStructure

    def choose(
        self, local: Array, scales: Globals, size: int, gram_cache: GramCache | None
    ) -> Chosen:
        (d, n), f = self.features.shape, len(self.fixed)
        shrunk, variances, left_out = self._strongest_terms(local, scales, size)
        first = jnp.concatenate([d + jnp.arange(f), shrunk.first])
        second = jnp.concatenate([jnp.full(f, MAIN), shrunk.second])
        root = jnp.sqrt(self.observed.precision)
        response = root * self.observed.response

        def columns_of(at: Array) -> Array:
            one, other = first[at], second[at]
            own = jnp.where((one < d)[:, None], self.features[one], self.fixed[one - d])
            return root * own * jnp.where((other == MAIN)[:, None], 1.0, self.features[other])

        assert gram_cache is not None
        gram_cache, at = gram_cache.fetch(first * (d + 1) + second + 1, columns_of, response)
        gram = lax.optimization_barrier(gram_cache.gram[at])[:, at]
        return Chosen(
            GramStatistics(
                TermList(first, second), gram, gram_cache.cross[at], response @ response, n
            ),
            jnp.concatenate([jnp.full(f, UNPENALISED_VARIANCE), variances]),
            left_out * self.observed.precision.mean(),
            gram_cache,
        )

    def _strongest_terms(
        self, local: Array, scales: Globals, size: int
    ) -> tuple[TermList, Float[Array, " p"], Array]:
        """With their prior variances, and the variance that the others add to a row."""
        structure, sigma, tau = self.structure, scales.sigma, scales.tau
        rho, square = scales.rho, scales.square
        strength = local**2 * self.mean_square
        top = _top(strength, size)
        own, kind, hubs = tau**2 * strength[top], structure.kind[top], size // FEATURES_PER_HUB
        has_main, allowed = jnp.array(structure.has_main), jnp.array(structure.pairs_with)
        rank = jnp.arange(len(top))
        paired = allowed[kind[:hubs, None], kind] & (rank[:hubs, None] < rank)
        paired &= (structure.siblings[top[:hubs], :, None] != top).all(1)
        squared = (rank[:hubs, None] == rank) & structure.squared[top]
        products = own[:hubs, None] * own * (rho**2 * paired + square**2 * squared)
        # Row 0 holds the main effects, and row h + 1 the products with hub h.
        candidates = jnp.vstack([own * has_main[kind], products]).ravel()
        best, kept = _strongest(candidates, size)
        row, column = jnp.divmod(best, len(top))
        first, second, is_main = top[column], top[row - 1], row == 0
        column_size = self.mean_square[first] * jnp.where(is_main, 1.0, self.mean_square[second])

        kinds = jnp.arange(len(has_main))[:, None]
        beyond = tau**2 * ((structure.kind == kinds) * strength.at[top].set(0.0)).sum(1)
        by_kind = (kind == kinds) * own
        in_hubs, outside = by_kind[:, :hubs].sum(1), by_kind[:, hubs:].sum(1) + beyond
        pairs = (allowed * (in_hubs[:, None] * beyond + outside[:, None] * outside / 2)).sum()
        left_out = candidates.at[best].add(-kept).sum() + (has_main * beyond).sum() + rho**2 * pairs
        terms = TermList(
            jnp.where(is_main, first, jnp.minimum(first, second)).astype(int),
            jnp.where(is_main, MAIN, jnp.maximum(first, second)).astype(int),
        )
        return terms, sigma**2 * kept / column_size, sigma**2 * left_out


class FromList(NamedTuple):
    """Chooses among terms whose inner products are all known."""

    reduced: QRStatistics | GramStatistics

    def choose(
        self, local: Array, scales: Globals, size: int, gram_cache: GramCache | None
    ) -> Chosen:
        data = self.reduced
        mean_square = data.gram.diagonal() / data.rows
        strength = prior_variances(data.terms, local, scales) * mean_square
        best, kept = _strongest(strength, size)
        gram = lax.optimization_barrier(data.gram[best])[:, best]
        total = data.residual_sum(jnp.zeros(len(strength)))
        return Chosen(
            GramStatistics(data.terms.take(best), gram, data.cross[best], total, data.rows),
            kept / mean_square[best].clip(min=1e-300),
            strength.at[best].add(-kept).sum(),
            None,
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Surrogate:
    """A `Density` whose cache is the local scales."""

    source: FromFeatures | FromList
    size: int = field(metadata={"static": True})
    gram_cache: GramCache | None = None

    @classmethod
    def build(cls, likelihood: Likelihood, scorer: Scorer, size: int) -> "Surrogate":
        if isinstance(likelihood, WeightSpaceLikelihood):
            return cls(FromList(likelihood.reduced), size)
        (features, fixed), observed, structure = scorer.problem
        mean_square = scorer.information / observed.precision.sum()
        return cls(FromFeatures(features, fixed, observed, mean_square, structure), size)

    def with_data(self, likelihood: Any) -> "Surrogate":
        """For the same terms, with this likelihood's data."""
        if isinstance(self.source, FromList):
            return replace(self, source=FromList(likelihood.reduced))
        return replace(self, source=self.source._replace(observed=likelihood.observed))

    def blank_cache(self) -> GramCache | None:
        if isinstance(self.source, FromList):
            return None
        fixed, rows = self.source.fixed.shape
        return GramCache.blank(fixed + self.size, rows)

    def cache_without(self, local: np.ndarray, head: np.ndarray) -> np.ndarray:
        """The tail's cache. `head` may be padded with d."""
        tail = np.append(local, 0.0)
        tail[head] = 0.0
        return tail[:-1]

    def with_cache(self, gram_cache: GramCache | None) -> "Surrogate":
        return replace(self, gram_cache=gram_cache)

    def change(self, cache: Array, local: Array, index: Array, new: Array) -> Array:
        return cache.at[index].set(new, mode="drop")

    def add_head(self, tail: Array, local: Array, index: Array, new: Array) -> Array:
        return self.change(tail, local, index, new)

    def log_density(self, cache: Array, scales: Globals) -> Array:
        return self.evaluate(cache, scales)[0]

    def head_log_density(
        self, tail: Array, local: Array, index: Array, new: Array, scales: Globals
    ) -> Array:
        return self.evaluate(self.change(tail, local, index, new), scales, with_gradient=True)[0]

    def evaluate(
        self, local: Array, scales: Globals, with_gradient: bool = False
    ) -> tuple[Array, GramCache | None]:
        """The log density, and a cache that makes it quick at similar scales."""
        products, variances, left_out, gram_cache = self.source.choose(
            local, scales, self.size, self.gram_cache
        )
        noise = scales.sigma**2 + left_out
        relative_sd = jnp.sqrt((variances / noise).clip(min=1e-200))
        return weight_log_density(products, relative_sd, jnp.sqrt(noise), with_gradient), gram_cache


def surrogates(likelihood: Likelihood, scorer: Scorer) -> tuple[Surrogate, ...]:
    """Those that cost well below the likelihood itself, smallest first."""
    rows = scorer.problem.rows
    side = min(rows.size, scorer.problem.term_count)
    if isinstance(likelihood, WeightSpaceLikelihood) and likelihood.weak_terms is not None:
        return ()
    # Ranking d scales costs about as much as factorising a matrix of this side.
    if side < (250 * len(rows.features)) ** (1 / 3):
        return ()
    sizes = [size for size in SIZES if 2.4 * (size + len(rows.fixed)) <= side]
    return tuple(Surrogate.build(likelihood, scorer, size) for size in sizes)


def _strongest(strength: Array, count: int) -> tuple[Array, Array]:
    """Where the largest are, and how much of each is kept.

    The weakest of them fades to nothing, so the surrogate is continuous as terms trade places.
    A jump there would shrink the steps of NUTS to nothing.
    """
    best = _top(strength, count)
    chosen = strength[best] + 1e-100
    return best, strength[best] * (1 - (chosen.min() / chosen) ** 4)


def _top(values: Array, count: int) -> Array:
    # top_k is a hundred times faster in float32.
    return lax.top_k(lax.stop_gradient(values).astype(jnp.float32), min(count, len(values)))[1]
