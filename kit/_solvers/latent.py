"""Draws of the model's terms given Gaussian working data, for the families that need them.

A latent vector is the sum of the terms at each row, then some coefficients: the unpenalised
columns' in function space, and in weight space all those of the `Basis`, of which these come first.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.covariance import UNPENALISED_VARIANCE, prior_variances
from kit._model.problem import GaussianData
from kit._model.scales import Globals
from kit._solvers import linalg
from kit._solvers.basis import Basis, Statistics
from kit._solvers.function_space import KernelFactor
from kit._solvers.weight_factor import WeightFactor
from kit._util.arrays import Array, namespace, padded
from kit._util.compiled import compiled

JITTER, ROUNDING = 1e-8, 1e-11  # of the noise's variance, and of the largest in the covariance


class Latents(NamedTuple):
    """Of the posterior, given some working data."""

    mean: Float[np.ndarray, " n+p"]
    noise: Float[np.ndarray, "m n+p"]  # centred draws


class FunctionPrior(NamedTuple):
    """Its matrices are of the padded rows, and on JAX's device."""

    unpenalised: Float[np.ndarray, "f n"]
    covariance: Float[Array, "padded padded"]  # of the shrunk terms' sum
    root: Float[Array, "padded padded"]

    @classmethod
    def of(cls, unpenalised: np.ndarray, covariance: Array, noise: float) -> "FunctionPrior":
        """`noise` is a row's typical noise variance."""
        return cls(unpenalised, covariance, _root(covariance, np.float64(noise)))

    def given(
        self, rng: np.random.Generator, data: GaussianData, sigma: float, stretch: float, count: int
    ) -> Latents:
        """With the shrunk terms `stretch` times as large."""
        (f, n), size = self.unpenalised.shape, len(self.root)
        own = self._replace(unpenalised=padded(self.unpenalised, size))
        normals = [padded(rng.standard_normal((count, n)), size) for _ in range(2)]
        coefficients = rng.normal(0, UNPENALISED_VARIANCE**0.5, (count, f))
        sigma, stretch = np.float64(sigma), np.float64(stretch)
        found = _latents(own, data.padded(size), sigma, stretch, coefficients, *normals)
        found = np.delete(found, np.s_[n:size], axis=1)
        if not np.isfinite(found).all():
            raise np.linalg.LinAlgError("rounding has left the kernel without a factor")
        return Latents(found[0], found[1:])


@compiled()
def _root(covariance: Float[Array, "n n"], noise: Array) -> Float[Array, "n n"]:
    """It may be singular, so it gains a variance that is nothing beside the noise's."""
    jitter = JITTER * noise + ROUNDING * covariance.diagonal().max()
    return linalg.cholesky(covariance + jitter * namespace(covariance).eye(len(covariance)))


@compiled()
def _latents(
    prior: FunctionPrior,
    observed: GaussianData,
    sigma: Array,
    stretch: Array,
    coefficients: Float[Array, "m f"],
    of_terms: Float[Array, "m n"],
    of_noise: Float[Array, "m n"],
) -> Float[Array, "m+1 n+f"]:
    """The mean, then centred draws from those of the prior, by Matheron's rule."""
    xp, columns, shrunk = namespace(sigma), prior.unpenalised, stretch**2 * prior.covariance
    factor = KernelFactor(columns.T @ (UNPENALISED_VARIANCE * columns) + shrunk, observed, sigma)
    total = stretch * of_terms @ prior.root.T + coefficients @ columns
    noisy = total + sigma * of_noise / xp.sqrt(observed.precision).clip(min=1e-150)
    white = factor.whiten(xp.vstack([observed.response, -noisy]))
    weights = linalg.solve_lower(factor.lower, white, transposed=True).T
    unshrunk = UNPENALISED_VARIANCE * weights @ columns.T
    explained = xp.hstack([weights @ shrunk + unshrunk @ columns, unshrunk])
    return explained.at[1:].add(xp.hstack([total, coefficients]))


def weight_latents(
    rng: np.random.Generator,
    basis: Basis,
    statistics: Statistics,
    local: Float[np.ndarray, " d"],
    scales: Globals,
    count: int,
) -> Latents:
    factor = WeightFactor.of(statistics, prior_variances(basis.terms, local, scales), scales)
    found = np.vstack([factor.mean, factor.centred_draws(rng, count)])
    found = np.hstack([basis.combine(found), found])
    return Latents(found[0], found[1:])
