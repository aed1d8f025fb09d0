"""Closed forms for sparse linear regression, in the symbols of docs/model.md.

They take arrays as they are: nothing is centred or scaled, and there is no intercept.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.linalg import solve_triangular

from kit._errors import InputError
from kit._model.qr import first_dependent, scaled_qr

__all__ = ["conjugate_posterior", "effective_nonzeros", "global_scale", "qr", "shrinkage_factor"]

_SHAPE, _RATE = 2.0, 2.0  # of the inverse-gamma prior on σ²


@dataclass(frozen=True)
class _Posterior:
    """Of the coefficients: Gaussian if σ is given, and otherwise Student's t."""

    mean: Float[np.ndarray, " d"]
    covariance: Float[np.ndarray, "d d"]
    df: float  # infinite for the Gaussian
    noise_variance: float  # the posterior mean of σ²

    @property
    def sd(self) -> Float[np.ndarray, " d"]:
        return np.sqrt(self.covariance.diagonal())


def conjugate_posterior(
    X: Any, y: Any, *, tau: float = 1.0, local: Any = 1.0, sigma: float | str = 1.0
) -> _Posterior:
    """The posterior of β, for y ~ N(Xβ, σ²) and β_i ~ N(0, σ²τ²λ_i²).

    Args:
        X: Rows by columns. There may be more columns than rows.
        y: A value for each row.
        tau: The global scale τ.
        local: The local scales λ: one for each column, or one for all.
        sigma: The noise sd, or "inverse_gamma" for σ² ~ IG(2, 2).

    Returns:
        An object with β's `mean`, `sd` and `covariance`; `df`, the degrees of freedom of its
        Student's t, which are infinite if σ is given; and `noise_variance`, the mean of σ².
    """
    X, y, local = _matrix(X), _numbers("y", y), _numbers("local", local, least=0)
    (n, d), is_free = X.shape, isinstance(sigma, str) and sigma == "inverse_gamma"
    if y.shape != (n,) or local.shape not in ((), (d,)):
        raise InputError(
            f"X has shape {X.shape}, y {y.shape} and local {local.shape}. Pass a y for each row, "
            "and a local scale for each column or one for all."
        )
    scales = np.broadcast_to(_positive("tau", tau) * local, d)
    # The prior is d more rows of data, so one QR gives the mean, the covariance and the misfit.
    stacked = np.vstack([np.column_stack([X * scales, y]), np.eye(d, d + 1)])
    triangle = np.asarray(np.linalg.qr(stacked, "r"))
    root = scales[:, None] * solve_triangular(triangle[:d, :d], np.eye(d))
    if is_free:
        df = 2 * _SHAPE + n
        variance = (2 * _RATE + triangle[d, d] ** 2) / (df - 2)
    else:
        df, variance = np.inf, _positive("sigma", sigma, ' or "inverse_gamma"') ** 2
    return _Posterior(root @ triangle[:d, d], variance * root @ root.T, df, float(variance))


def shrinkage_factor(n: Any, tau: Any, local: Any = 1.0, *, variance: Any = 1.0) -> np.ndarray:
    """κ = 1 / (1 + n τ² λ² v), for n rows and a column of variance v. The arguments broadcast.

    With uncorrelated columns, a posterior mean is 1 − κ times the least-squares estimate.
    """
    named = {"n": n, "tau": tau, "local": local, "variance": variance}
    n, tau, local, variance = (_numbers(*each, least=0) for each in named.items())
    try:
        return 1 / (1 + n * (tau * local) ** 2 * variance)
    except ValueError as error:
        raise InputError(
            f"n, tau, local and variance have the shapes {n.shape}, {tau.shape}, {local.shape} and "
            f"{variance.shape}, which do not broadcast. For one tau a row, pass tau[:, None]."
        ) from error


def effective_nonzeros(n: Any, tau: Any, local: Any, *, variance: Any = 1.0) -> np.ndarray:
    """m_eff = Σ (1 − κ), over the last axis. The arguments are those of `shrinkage_factor`."""
    return np.atleast_1d(1 - shrinkage_factor(n, tau, local, variance=variance)).sum(-1)


def global_scale(n: float, d: float, expected: float) -> float:
    """τ₀: the τ at which the horseshoe's mean m_eff is `expected`, for n rows and d columns."""
    n, d, expected = _positive("n", n), _positive("d", d), _positive("expected", expected)
    if expected >= d:
        raise InputError(f"expected={expected:g} is not below d={d:g}. Give a smaller number.")
    return expected / (d - expected) / n**0.5


def qr(X: Any) -> tuple[Float[np.ndarray, "n d"], Float[np.ndarray, "d d"]]:
    """Q and R with X = QR and QᵀQ = nI. R is upper triangular, with a positive diagonal.

    Coefficients θ of Q are β = R⁻¹θ of X. If X is centred, Q's columns have variance 1.
    """
    X = _matrix(X)
    if len(X) < X.shape[1]:
        raise InputError(
            f"X has shape {X.shape}, so R has no inverse. Keep no more columns than rows."
        )
    Q, R = scaled_qr(X)
    if (column := first_dependent(R)) is not None:
        raise InputError(
            f"column {column} of X is not linearly independent of those before it, so R has no "
            "inverse. Drop it."
        )
    return Q, R


def _numbers(name: str, value: Any, least: float = -np.inf, remedy: str = "") -> np.ndarray:
    try:
        array = np.asarray(value, float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if not (np.isfinite(array) & (array >= least)).all():
        bound = f" from {least:g} up" if np.isfinite(least) else ""
        raise InputError(f"{name}={value!r:.60} is not valid. Give finite numbers{bound}{remedy}.")
    return array


def _positive(name: str, value: Any, remedy: str = "") -> float:
    array = _numbers(name, value, 0, remedy)
    if array.ndim or not array:
        raise InputError(f"{name}={value!r:.60} is not valid. Give one number above 0{remedy}.")
    return float(array)


def _matrix(X: Any) -> Float[np.ndarray, "n d"]:
    X = _numbers("X", X)
    if X.ndim != 2 or not X.size:
        raise InputError(f"X has shape {X.shape}. Give rows by columns, with at least one of each.")
    return X
