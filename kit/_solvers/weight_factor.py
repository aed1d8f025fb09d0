"""The coefficients' posterior in weight space, for the sampler and the results alike.

Nothing may cost N². The coefficients of the last grouping column meet only within a cluster. So
they are integrated out one cluster at a time, which leaves a regression on the other, dense columns
(Henderson's absorption).
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.scales import Globals
from kit._solvers import linalg
from kit._solvers.basis import GramStatistics, Statistics
from kit._util.arrays import Array, namespace, plus_diagonal


class Absorption(NamedTuple):
    """A cluster's k coefficients have the prior sds σu, and loadings Z. With L Lᵀ = I + u ZᵀWZ u,
    and T = L⁻¹u, they are Tᵀ(response − columns β + σε) given the other coefficients β.

    Each list runs over the k, which are few. So the algebra is written out, for all the clusters.
    """

    reduced: GramStatistics
    variances: Float[Array, " p"]  # of the terms, then of the dense random columns
    log_volume: Array
    transform: list[list[Float[Array, " c"]]]  # the lower triangle of T
    columns: list[Float[Array, "c p"]]  # T ZᵀWΦ
    response: list[Float[Array, " c"]]  # T ZᵀWy

    @classmethod
    def of(
        cls, statistics: GramStatistics, variances: Array, sds: Array, sigma: Array
    ) -> "Absorption":
        """`variances` are those of the terms, and `sds` those of the random terms."""
        random, xp = statistics.random, namespace(variances, sds, sigma)
        assert random is not None
        k = len(random.cross)
        u = [sds[len(sds) - k + i] / sigma for i in range(k)]
        lower: list[list[Array]] = [[] for _ in range(k)]
        transform: list[list[Array]] = []
        for i in range(k):
            for j in range(i + 1):
                value = u[i] * u[j] * random.gram[i, j] + (i == j)
                value = value - sum(lower[i][m] * lower[j][m] for m in range(j))
                lower[i].append(xp.sqrt(value) if i == j else value / lower[j][j])
            known = [sum(lower[i][m] * transform[m][j] for m in range(j, i)) for j in range(i)]
            transform.append([*(-each / lower[i][i] for each in known), u[i] / lower[i][i]])
        columns: list[Array] = [
            sum(each[:, None] * random.with_columns[j] for j, each in enumerate(row))
            for row in transform
        ]
        response: list[Array] = [
            sum(each * random.cross[j] for j, each in enumerate(row)) for row in transform
        ]
        reduced = statistics._replace(
            gram=statistics.gram - sum(each.T @ each for each in columns),
            cross=statistics.cross - sum(y @ x for x, y in zip(columns, response, strict=True)),
            total=statistics.total - sum(each @ each for each in response),
            random=None,
        )
        return cls(
            reduced=reduced,
            variances=xp.concatenate([variances, sds[random.scale_of] ** 2]),
            log_volume=sum(xp.log(lower[i][i]).sum() for i in range(k)),
            transform=transform,
            columns=columns,
            response=response,
        )

    def coefficients(self, white: list[Float[np.ndarray, "... c"]]) -> list[np.ndarray]:
        """Tᵀ white."""
        k = len(white)
        return [np.sum([self.transform[i][j] * white[i] for i in range(j, k)], 0) for j in range(k)]


class WeightFactor:
    """With the dense columns' prior sds σu, M = I + diag(u) ΦᵀWΦ diag(u) = lower lowerᵀ."""

    def __init__(
        self,
        statistics: Statistics,
        variances: Float[Array, " p"],
        sigma: Array,
        absorption: Absorption | None = None,
    ) -> None:
        self.statistics, self.sigma, self.absorption = statistics, sigma, absorption
        self._xp = xp = namespace(variances, sigma)
        self._u = u = xp.sqrt(variances) / sigma
        scaled = u[:, None] * statistics.gram
        scaled *= u
        self.lower = linalg.cholesky(plus_diagonal(scaled, 1.0))
        white = linalg.solve_lower(self.lower, u * statistics.cross)
        self._unit = linalg.solve_lower(self.lower, white, transposed=True)
        self.dense_mean = u * self._unit

    @classmethod
    def of(cls, statistics: Statistics, variances: Array, scales: Globals) -> "WeightFactor":
        """`variances` are those of the listed terms."""
        if statistics.random is None:
            return cls(statistics, variances, scales.sigma)
        absorption = Absorption.of(statistics, variances, scales.random_sds, scales.sigma)
        return cls(absorption.reduced, absorption.variances, scales.sigma, absorption)

    @cached_property
    def _misfit(self) -> Array:
        # It is minimal at the mean, so an error there counts only squared.
        return (
            self.statistics.residual_sum(self.dense_mean) + self._unit @ self._unit
        ) / self.sigma**2

    @property
    def log_density(self) -> Array:
        log = self._xp.log
        volume = log(self.lower.diagonal()).sum() + self.statistics.rows * log(self.sigma)
        return -self._misfit / 2 - volume - (self.absorption.log_volume if self.absorption else 0.0)

    @cached_property
    def variances(self) -> Float[np.ndarray, " p"]:
        inverse = linalg.invert_lower(self.lower)
        return (self.sigma * self._u) ** 2 * np.einsum("qp,qp->p", inverse, inverse)

    def spread(self, matrix: Float[Array, "t p"]) -> Float[np.ndarray, "t p"]:
        """A root of the covariance of `matrix @ coefficients`. The inverse costs p/3 solves."""
        if isinstance(matrix, np.ndarray) or 3 * matrix.shape[0] < len(self._u):
            dense = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
            return linalg.solve_lower(self.lower, (dense * (self.sigma * self._u)).T).T
        return (matrix * (self.sigma * self._u)) @ linalg.invert_lower(self.lower).T

    def gradient(self) -> tuple[Float[Array, " p"], Array]:
        """Of the log density: in the logs of the variances, and in σ while they stay."""
        inverse_diagonal = (linalg.invert_lower(self.lower) ** 2).sum(0)
        by_log_u = (self._unit / self.sigma) ** 2 + inverse_diagonal - 1
        return by_log_u / 2, (self._misfit - self.statistics.rows - by_log_u.sum()) / self.sigma

    def gradient_in_statistics(self) -> tuple[Array, Array, Array]:
        """In their `gram`, `cross` and `total`."""
        spread = self._u[:, None] * linalg.inverse_from(self.lower) * self._u
        scaled = self.dense_mean / self.sigma**2
        return -(spread + scaled[:, None] * self.dense_mean) / 2, scaled, -0.5 / self.sigma**2

    def dense_draws(self, rng: np.random.Generator, count: int) -> Float[np.ndarray, "count p"]:
        """They are centred."""
        white = rng.standard_normal((len(self._u), count))
        return linalg.solve_lower(self.lower, white, transposed=True).T * (self.sigma * self._u)

    @cached_property
    def mean(self) -> Float[np.ndarray, " size"]:
        """Of all the coefficients of the `Basis`, as are the draws below."""
        if (own := self.absorption) is None:
            return self.dense_mean
        white = [y - x @ self.dense_mean for x, y in zip(own.columns, own.response, strict=True)]
        return np.hstack([self.dense_mean, *own.coefficients(white)])

    def centred_draws(
        self, rng: np.random.Generator, count: int
    ) -> Float[np.ndarray, "count size"]:
        dense = self.dense_draws(rng, count)
        if (own := self.absorption) is None:
            return dense
        white = [rng.normal(0, self.sigma, (count, len(x))) - dense @ x.T for x in own.columns]
        return np.hstack([dense, *own.coefficients(white)])

    def draw(self, rng: np.random.Generator) -> Float[np.ndarray, " size"]:
        return self.mean + self.centred_draws(rng, 1)[0]
