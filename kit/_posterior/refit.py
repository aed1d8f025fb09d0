"""Least squares on any subset of a few hundred columns, from one Gram matrix."""

import numpy as np
from jaxtyping import Float

RIDGE = 1e-9  # so that a column which others can replace gets a t near zero


class Refit:
    """A model is a list of the columns' numbers."""

    def __init__(
        self, columns: Float[np.ndarray, "m n"], response: Float[np.ndarray, " n"]
    ) -> None:
        lengths = np.linalg.norm(columns, axis=1, keepdims=True)
        self.columns = columns / np.where(lengths > 0, lengths, 1)
        self.response = response / np.linalg.norm(response)
        self.gram = self.columns @ self.columns.T + RIDGE * np.eye(len(columns))
        self.products = self.columns @ self.response

    def _solve(self, model: list[int]) -> tuple[np.ndarray, np.ndarray, float]:
        """The inverse Gram matrix, the coefficients and the noise variance."""
        inverse = np.linalg.inv(self.gram[np.ix_(model, model)])
        coefficients = inverse @ self.products[model]
        rss = max(1 - coefficients @ self.products[model], 0) + 1e3 * RIDGE  # above rounding
        return inverse, coefficients, rss / (len(self.response) - len(model))

    def deviance(self, model: list[int]) -> float:
        n = len(self.response)
        return n * np.log(self._solve(model)[2] * (n - len(model)))

    def fitted(self, model: list[int], part: list[int]) -> Float[np.ndarray, " n"]:
        """What the columns in `part` contribute."""
        return self._solve(model)[1][[model.index(at) for at in part]] @ self.columns[part]

    def t(self, model: list[int]) -> Float[np.ndarray, " k"]:
        inverse, coefficients, noise = self._solve(model)
        return np.abs(coefficients) / np.sqrt(noise * inverse.diagonal())

    def robust_t(self, model: list[int]) -> Float[np.ndarray, " k"]:
        """With each row's variance from its own leave-one-out residual (HC3). A row that alone
        sets a coefficient has none, and counts as very noisy."""
        (inverse, coefficients, noise), columns = self._solve(model), self.columns[model]
        weights, residual = inverse @ columns, self.response - coefficients @ columns
        free_share = (1 - np.einsum("kn,kn->n", columns, weights)).clip(min=RIDGE)
        variances = (residual**2 + 1e-6 * noise) / free_share**2
        return np.abs(coefficients) / np.sqrt(weights**2 @ variances).clip(min=RIDGE)

    def best_to_add(self, model: list[int], candidates: list[int]) -> int:
        inverse, coefficients, _ = self._solve(model)
        shared = self.gram[np.ix_(candidates, model)]
        outside = self.gram[candidates, candidates] - ((shared @ inverse) * shared).sum(1)
        gains = (self.products[candidates] - shared @ coefficients) ** 2 / outside.clip(min=1e-6)
        return candidates[gains.argmax()]
