"""Random effects in weight space, where nothing may cost N².

The coefficients of the last grouping column meet only within a cluster. So they are integrated out
one cluster at a time, which leaves a regression on the other columns (Henderson's absorption).
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.parameters import Globals
from kit._solvers.factors import GramStatistics, Statistics, WeightFactor
from kit._util.arrays import Array, namespace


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


class MixedFactor:
    """As `WeightFactor`, over all the coefficients of a `Basis`."""

    def __init__(self, absorption: Absorption, sigma: Array) -> None:
        self.absorption, self.sigma = absorption, sigma
        self.dense = WeightFactor(absorption.reduced, absorption.variances, sigma)

    @property
    def log_density(self) -> Array:
        return self.dense.log_density - self.absorption.log_volume

    @cached_property
    def mean(self) -> Float[np.ndarray, " size"]:
        own, dense = self.absorption, self.dense.mean
        white = [y - x @ dense for x, y in zip(own.columns, own.response, strict=True)]
        return np.hstack([dense, *own.coefficients(white)])

    def centred_draws(
        self, rng: np.random.Generator, count: int
    ) -> Float[np.ndarray, "count size"]:
        own, dense = self.absorption, self.dense.centred_draws(rng, count)
        white = [rng.normal(0, self.sigma, (count, len(x))) - dense @ x.T for x in own.columns]
        return np.hstack([dense, *own.coefficients(white)])


def weight_factor(
    statistics: Statistics, variances: Float[Array, " p"], scales: Globals
) -> WeightFactor | MixedFactor:
    if statistics.random is None:
        return WeightFactor(statistics, variances, scales.sigma)
    absorption = Absorption.of(statistics, variances, scales.random_sds, scales.sigma)
    return MixedFactor(absorption, scales.sigma)
