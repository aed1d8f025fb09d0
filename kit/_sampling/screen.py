"""A cheap stand-in for the likelihood: the few terms of largest prior variance, in weight space.

The other terms count as extra noise. Under a horseshoe they say so little that the two log
likelihoods differ by a nearly constant amount. The screen is a fixed function of the scales, and
only ever proposes: the exact likelihood accepts or rejects.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float

from kit._model.hierarchy import prior_variances
from kit._model.likelihood import Likelihood
from kit._model.parameters import Globals
from kit._model.terms import MAIN, WIDE_VARIANCE, Array, Observed, Structure, TermList
from kit._model.weight_conditional import Products, Reduced
from kit._model.weight_space import WeightSpaceLikelihood, weight_log_density
from kit._sampling.memo import Memo
from kit._sampling.scores import Scorer

SIZES = (160, 400)  # terms; warm-up goes on to the next if too many proposals are rejected
FEATURES_PER_HUB = 5  # the largest fifth of the features are paired with all the others


class Chosen(NamedTuple):
    products: Products
    variances: Float[Array, " p"]
    left_out: Array  # the variance that the other terms add to a row of precision 1
    memo: Memo | None


class FromFeatures(NamedTuple):
    """Chooses among all terms, without listing them."""

    features: Float[Array, "d n"]
    fixed: Float[Array, "f n"]
    observed: Observed
    mean_square: Float[Array, " d"]
    structure: Structure

    def choose(self, local: Array, scales: Globals, size: int, memo: Memo | None) -> Chosen:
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

        assert memo is not None
        memo, at = memo.holding(first * (d + 1) + second + 1, columns_of, response)
        gram = lax.optimization_barrier(memo.gram[at])[:, at]
        return Chosen(
            Products(TermList(first, second), gram, memo.cross[at], response @ response, n),
            jnp.concatenate([jnp.full(f, WIDE_VARIANCE), variances]),
            left_out * self.observed.precision.mean(),
            memo,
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

    reduced: Reduced | Products

    def choose(self, local: Array, scales: Globals, size: int, memo: Memo | None) -> Chosen:
        data = self.reduced
        mean_square = data.gram.diagonal() / data.rows
        strength = prior_variances(data.terms, local, scales) * mean_square
        best, kept = _strongest(strength, size)
        gram = lax.optimization_barrier(data.gram[best])[:, best]
        total = data.residual_sum(jnp.zeros(len(strength)))
        return Chosen(
            Products(data.terms.take(best), gram, data.cross[best], total, data.rows),
            kept / mean_square[best].clip(min=1e-300),
            strength.at[best].add(-kept).sum(),
            None,
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Screen:
    """A `Density` whose cache is the local scales."""

    source: FromFeatures | FromList
    size: int = field(metadata={"static": True})
    memo: Memo | None = None

    @classmethod
    def build(cls, likelihood: Likelihood, scorer: Scorer, size: int) -> "Screen":
        if isinstance(likelihood, WeightSpaceLikelihood):
            return cls(FromList(likelihood.reduced), size)
        (features, fixed), observed, structure = scorer.problem
        mean_square = scorer.information / observed.precision.sum()
        return cls(FromFeatures(features, fixed, observed, mean_square, structure), size)

    def following(self, likelihood: Any) -> "Screen":
        """For the same terms, with this likelihood's data."""
        if isinstance(self.source, FromList):
            return replace(self, source=FromList(likelihood.reduced))
        return replace(self, source=self.source._replace(observed=likelihood.observed))

    def blank_memo(self) -> Memo | None:
        if isinstance(self.source, FromList):
            return None
        fixed, rows = self.source.fixed.shape
        return Memo.blank(fixed + self.size, rows)

    def recalling(self, memo: Memo | None) -> "Screen":
        return replace(self, memo=memo)

    def change(self, cache: Array, local: Array, index: Array, new: Array) -> Array:
        return cache.at[index].set(new, mode="drop")

    def add_head(self, tail: Array, local: Array, index: Array, new: Array) -> Array:
        return self.change(tail, local, index, new)

    def log_density(self, cache: Array, scales: Globals) -> Array:
        return self.weigh(cache, scales)[0]

    def head_log_density(
        self, tail: Array, local: Array, index: Array, new: Array, scales: Globals
    ) -> Array:
        return self.weigh(self.change(tail, local, index, new), scales, with_gradient=True)[0]

    def weigh(
        self, local: Array, scales: Globals, with_gradient: bool = False
    ) -> tuple[Array, Memo | None]:
        """The log density, and a memo that makes it quick at similar scales."""
        products, variances, left_out, memo = self.source.choose(
            local, scales, self.size, self.memo
        )
        noise = scales.sigma**2 + left_out
        relative_sd = jnp.sqrt((variances / noise).clip(min=1e-200))
        return weight_log_density(products, relative_sd, jnp.sqrt(noise), with_gradient), memo


def screens(likelihood: Likelihood, scorer: Scorer) -> tuple[Screen, ...]:
    """Those that cost well below the likelihood itself, smallest first."""
    rows = scorer.problem.rows
    side = min(rows.size, scorer.problem.term_count)
    if isinstance(likelihood, WeightSpaceLikelihood) and likelihood.remainder is not None:
        return ()
    # Ranking d scales costs about as much as factorising a matrix of this side.
    if side < (250 * len(rows.features)) ** (1 / 3):
        return ()
    sizes = [size for size in SIZES if 2.4 * (size + len(rows.fixed)) <= side]
    return tuple(Screen.build(likelihood, scorer, size) for size in sizes)


def _strongest(strength: Array, count: int) -> tuple[Array, Array]:
    """Where the largest are, and how much of each is kept.

    The weakest of them fades to nothing, so the screen is continuous as terms trade places.
    A jump there would shrink the steps of NUTS to nothing.
    """
    best = _top(strength, count)
    chosen = strength[best] + 1e-100
    return best, strength[best] * (1 - (chosen.min() / chosen) ** 4)


def _top(values: Array, count: int) -> Array:
    # top_k is a hundred times faster in float32.
    return lax.top_k(lax.stop_gradient(values).astype(jnp.float32), min(count, len(values)))[1]
