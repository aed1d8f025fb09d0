"""A cheap stand-in for the likelihood: the few terms of largest prior variance, in weight space.

The other terms count as extra noise. Under a horseshoe they say so little that the two log
likelihoods differ by a nearly constant amount. The screen is a fixed function of the scales, and
only ever proposes: the exact likelihood accepts or rejects.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float

from kit._model.hierarchy import Globals, prior_variances
from kit._model.likelihood import Likelihood
from kit._model.terms import WIDE_VARIANCE, Array, Structure, TermList
from kit._model.weight_conditional import Reduced
from kit._model.weight_space import WeightSpaceLikelihood, weight_log_density
from kit._sampling.scores import Scorer

SIZES = (160, 400)  # terms; warm-up goes on to the next if too many proposals are rejected
FEATURES_PER_HUB = 5  # the largest fifth of the features are paired with all the others
UNLISTED = TermList.mains(np.arange(0))  # a density needs its terms' columns, but not their names


class Chosen(NamedTuple):
    columns: Float[Array, "p n"]
    variances: Float[Array, " p"]
    left_out: Array  # the variance that the other terms add to a row


class FromFeatures(NamedTuple):
    """Chooses among all terms, without listing them."""

    features: Float[Array, "d n"]
    fixed: Float[Array, "f n"]
    root_precision: Float[Array, " n"]
    response: Float[Array, " n"]  # times `root_precision`
    mean_square: Float[Array, " d"]
    structure: Structure
    rss: Array
    rows: Array

    def choose(self, local: Array, scales: Globals, size: int) -> Chosen:
        structure, (sigma, tau, rho, square, _) = self.structure, scales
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
        columns = self.features[first] * jnp.where(is_main[:, None], 1.0, self.features[second])
        column_size = self.mean_square[first] * jnp.where(is_main, 1.0, self.mean_square[second])

        kinds = jnp.arange(len(has_main))[:, None]
        beyond = tau**2 * ((structure.kind == kinds) * strength.at[top].set(0.0)).sum(1)
        by_kind = (kind == kinds) * own
        in_hubs, outside = by_kind[:, :hubs].sum(1), by_kind[:, hubs:].sum(1) + beyond
        pairs = (allowed * (in_hubs[:, None] * beyond + outside[:, None] * outside / 2)).sum()
        left_out = candidates.at[best].add(-kept).sum() + (has_main * beyond).sum() + rho**2 * pairs
        fixed = jnp.full(len(self.fixed), WIDE_VARIANCE)
        return Chosen(
            jnp.vstack([self.fixed, columns]) * self.root_precision,
            jnp.concatenate([fixed, sigma**2 * kept / column_size]),
            sigma**2 * left_out,
        )


class FromList(NamedTuple):
    """Chooses among terms whose rows have been reduced."""

    terms: TermList
    columns: Float[Array, "p p"]
    response: Float[Array, " p"]
    mean_square: Float[Array, " p"]
    rss: Array
    rows: Array

    def choose(self, local: Array, scales: Globals, size: int) -> Chosen:
        strength = prior_variances(self.terms, local, scales) * self.mean_square
        best, kept = _strongest(strength, size)
        left_out = strength.at[best].add(-kept).sum()
        return Chosen(self.columns[best], kept / self.mean_square[best].clip(min=1e-300), left_out)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Screen:
    """Serves the moves as a `Likelihood` does. Its cache is the local scales."""

    source: FromFeatures | FromList
    size: int = field(metadata={"static": True})

    @classmethod
    def build(cls, likelihood: Likelihood, scorer: Scorer, size: int) -> "Screen":
        (features, fixed), (response, precision), structure = scorer.problem
        n, root = len(response), np.sqrt(precision)
        if isinstance(likelihood, WeightSpaceLikelihood):
            terms, factor, gram, projected, rss, rows = likelihood.reduced
            columns = factor.T.copy()
            return cls(FromList(terms, columns, projected, gram.diagonal() / n, rss, rows), size)
        weighted, mean_square = response * root, scorer.information / n
        return cls(
            FromFeatures(features, fixed, root, weighted, mean_square, structure, 0.0, n), size
        )

    def change(self, cache: Array, local: Array, index: Array, new: Array) -> Array:
        return cache.at[index].set(new, mode="drop")

    def add_head(self, tail: Array, local: Array, index: Array, new: Array) -> Array:
        return self.change(tail, local, index, new)

    def log_density(self, cache: Array, scales: Globals) -> Array:
        return self._log_density(cache, scales, with_gradient=False)

    def head_log_density(
        self, tail: Array, local: Array, index: Array, new: Array, scales: Globals
    ) -> Array:
        return self._log_density(self.change(tail, local, index, new), scales, with_gradient=True)

    def _log_density(self, local: Array, scales: Globals, with_gradient: bool) -> Array:
        source = self.source
        columns, variances, left_out = source.choose(local, scales, self.size)
        columns, factor = lax.optimization_barrier((columns, columns.T))
        reduced = Reduced(
            UNLISTED, factor, columns @ factor, source.response, source.rss, source.rows
        )
        noise = scales.sigma**2 + left_out
        relative_sd = jnp.sqrt((variances / noise).clip(min=1e-200))
        return weight_log_density(reduced, relative_sd, jnp.sqrt(noise), with_gradient)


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
