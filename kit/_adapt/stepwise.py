"""Stepwise least squares among a few hundred candidates, each of which is a block of columns."""

from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import solve_triangular

from kit._solvers.whitening import Whitening
from kit._util.arrays import TINY

RIDGE = 1e-8  # of a column's length, so that one which repeats others adds nothing
PASSES = 4  # of adding and then dropping
LEAST_SPARE, FEW_COLUMNS = 4, 10  # rows; a small design may use all the others for so many columns
LEAST_RESIDUAL = 1e-6  # of the response's sum of squares: less is rounding, and shows no flaw


class Kind(Enum):
    TERM = auto()  # the model has it already
    CURVE = auto()
    COVARIATE_PAIR = auto()
    GAP = auto()


class Key(NamedTuple):
    kind: Kind
    columns: tuple[int, ...]  # that it is a function of, and first the one that it would change
    part: int = 0  # which of several such candidates


class Candidate(NamedTuple):
    values: Float[np.ndarray, "k n"]
    bar: float  # the fall in deviance that it must bring


class Estimate(NamedTuple):
    margins: dict[Key, float]  # of those in the model: the deviance that each saves, over its bar
    fitted: Float[np.ndarray, " n"]  # without the random terms
    residual: Float[np.ndarray, " n"]  # from those too, times the root of the row's precision
    leverage: Float[np.ndarray, " n"]
    cost: float  # the deviance and the bars, by which any two models of these data compare
    sigma: float
    is_exact: bool  # nothing is left over


class Stepwise:
    """`fixed` is in every model. With `unit_noise`, the precisions say how large the noise is."""

    def __init__(
        self,
        fixed: Float[np.ndarray, "f n"],
        pool: Mapping[Key, Candidate],
        response: Float[np.ndarray, " n"],
        whitening: Whitening,
        unit_noise: bool,
        size: int,  # how many rows these count as
    ) -> None:
        self.pool, self.whitening, self.unit_noise = pool, whitening, unit_noise
        self.fixed, self.response = fixed, response
        _, sizes, directions = np.linalg.svd(whitening.apply(fixed), full_matrices=False)
        self.basis = directions[sizes > 1e-9 * sizes[0]]
        self.spare = size - len(self.basis)
        white = whitening.apply(np.vstack([*(each.values for each in pool.values()), response]))
        self.lengths = np.append(np.linalg.norm(white[:-1], axis=1).clip(min=TINY), 1.0)
        white /= self.lengths[:, None]
        white -= (white @ self.basis.T) @ self.basis
        self.white, self.gram = white, white @ white.T
        ends = np.cumsum([len(each.values) for each in pool.values()])
        self.places = {
            key: np.arange(end - len(pool[key].values), end)
            for key, end in zip(pool, ends, strict=True)
        }

    def best(self, start: Iterable[Key]) -> Estimate:
        """A pair that comes in first can keep the place of the curve that it imitates. And in a
        small design no one term may stand out until all are in. So there are several starts."""
        found = [self.settled(start := list(start))]
        pairs = {key for key in self.pool if key.kind is Kind.TERM and len({*key.columns}) > 1}
        if pairs.intersection(found[0].margins):
            without = self.settled((key for key in start if key not in pairs), pairs)
            found.append(self.settled(without.margins))
        if len(self.gram) - 1 <= min(self.spare - LEAST_SPARE, 3 * FEW_COLUMNS):
            found.append(self.settled(self.pool))
        return min(found, key=lambda each: round(each.cost, 6))

    def settled(self, start: Iterable[Key], barred: Iterable[Key] = ()) -> Estimate:
        model, dropped = list(start), set(barred)
        for _ in range(PASSES):
            while (key := self._best_to_add(model, dropped)) is not None:
                model.append(key)
            count = len(model)
            while min((margins := self._margins(model)).values(), default=1) < 1:
                model.remove(key := min(margins, key=margins.__getitem__))
                dropped.add(key)
            if len(model) == count:
                break
        return self.estimate(margins)

    def _index(self, model: Iterable[Key]) -> np.ndarray:
        return np.concatenate([np.arange(0), *(self.places[key] for key in model)])

    def _root(self, at: np.ndarray) -> Float[np.ndarray, "k k"]:
        """The inverse of the Cholesky factor of these columns' inner products."""
        factor = np.linalg.cholesky(self.gram[np.ix_(at, at)] + RIDGE * np.eye(len(at)))
        return solve_triangular(factor, np.eye(len(at)), lower=True) if len(at) else factor

    def _fall(self, explained: np.ndarray, rss: np.ndarray, used: np.ndarray) -> np.ndarray:
        """In deviance, as a block lowers the sum of squares to `rss`, with so many columns in."""
        if self.unit_noise:
            return explained
        rss = np.maximum(rss, LEAST_RESIDUAL * self.gram[-1, -1] + TINY)
        return np.maximum(self.spare - used - 0.5, 0) * np.log1p(explained / rss)

    def _best_to_add(self, model: list[Key], barred: set[Key]) -> Key | None:
        at, taken = self._index(model), barred.union(model)
        shared = self._root(at) @ self.gram[at]
        left = self.gram - shared.T @ shared
        room = max(self.spare // 3, min(self.spare - LEAST_SPARE, FEW_COLUMNS)) - len(at)
        best, most = None, 0.0
        for width in {len(each) for each in self.places.values() if len(each) <= room}:
            keys = [k for k, own in self.places.items() if len(own) == width and k not in taken]
            if not keys:
                continue
            own = np.array([self.places[key] for key in keys])
            inner = left[own[:, :, None], own[:, None, :]] + 100 * RIDGE * np.eye(width)
            score = left[own, -1]
            explained = (score * np.linalg.solve(inner, score[..., None])[..., 0]).sum(1)
            fall = self._fall(explained, left[-1, -1] - explained, np.array(len(at) + width))
            gains = fall - [self.pool[key].bar for key in keys]
            if gains.max() > most:
                best, most = keys[gains.argmax()], gains.max()
        return best

    def _solve(self, model: Iterable[Key]) -> tuple[np.ndarray, ...]:
        """The coefficients, their unscaled covariance, the residuals and the leverages."""
        root = self._root(at := self._index(model))
        directions = root @ self.white[at]
        along = directions @ self.white[-1]
        leverage = (directions**2).sum(0) + (self.basis**2).sum(0)
        return along @ root, root.T @ root, self.white[-1] - along @ directions, leverage

    def _margins(self, model: list[Key]) -> dict[Key, float]:
        """A change to the model must not rest on a few rows, so it is held to the variance that
        its rows' leave-one-out residuals give (HC3), if that is larger."""
        coefficients, inverse, residual, leverage = self._solve(model)
        rss, used, margins, first = residual @ residual, len(coefficients), {}, 0
        typical = 1.0 if self.unit_noise else rss / max(self.spare - used, 1)
        # Scaled so that even noise gives about the usual variance, however few the rows.
        squares = (residual * (1 - leverage.mean()) ** 0.5 / (1 - leverage).clip(min=1e-3)) ** 2
        for key in model:
            own = slice(first, first := first + len(self.places[key]))
            explained = coefficients[own] @ np.linalg.solve(inverse[own, own], coefficients[own])
            if key.kind is not Kind.TERM and typical > TINY:
                weights = inverse[own] @ self.white[self._index(model)]
                ratios = weights**2 @ squares / (typical * (weights**2).sum(1) + TINY)
                explained /= max(ratios.mean(), 1.0)
            margins[key] = float(self._fall(explained, rss, np.array(used)) / self.pool[key].bar)
        return margins

    def estimate(self, margins: dict[Key, float]) -> Estimate:
        coefficients, _, residual, leverage = self._solve(margins)
        n, whitening, rss = len(self.response), self.whitening, residual @ residual
        values = np.vstack([np.zeros((0, n)), *(self.pool[key].values for key in margins)])
        chosen = coefficients / self.lengths[self._index(margins)] @ values
        fixed = whitening.least_squares(self.fixed, self.response - chosen)[0] @ self.fixed
        misfit = rss if self.unit_noise else self.spare * np.log(rss + TINY)
        cost = misfit + whitening.log_determinant + sum(self.pool[key].bar for key in margins)
        is_exact = rss <= LEAST_RESIDUAL * self.gram[-1, -1]
        sigma = np.sqrt(rss / max(self.spare - len(coefficients), 1))
        return Estimate(margins, chosen + fixed, residual[:n], leverage[:n], cost, sigma, is_exact)
