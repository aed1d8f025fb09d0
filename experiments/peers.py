"""The model written plainly in NumPyro: what a user would run without kit.

All use the default prior and float32, NumPyro's default and its fastest setting.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import NUTS


def _scales(n: int, d: int) -> tuple[Any, Any, Any]:
    expected = min(5, d / 2)
    sigma = numpyro.sample("sigma", dist.HalfNormal(1.0))
    tau1 = numpyro.sample("tau1_unit", dist.HalfCauchy(1.0)) * expected / (d - expected) / n**0.5
    rho = numpyro.sample("rho", dist.HalfCauchy(1.0))
    s = tau1 * numpyro.sample("lambda", dist.HalfCauchy(jnp.ones(d)))
    numpyro.deterministic("watched", jnp.array([sigma, tau1, rho * tau1**2]))
    return sigma, rho, s


def _explicit_terms(X: Any, sigma: Any, rho: Any, s: Any) -> tuple[Any, Any]:
    """Every column, with its prior sd."""
    i, j = np.triu_indices(X.shape[1], 1)
    columns = jnp.hstack([jnp.ones((len(X), 1)), X, X[:, i] * X[:, j]])
    return columns, jnp.concatenate([jnp.array([10.0]), sigma * s, sigma * rho * s[i] * s[j]])


def _kernel(X: Any, rho: Any, s: Any) -> Any:
    scaled = X * s
    linear, quartic = scaled @ scaled.T, scaled**2 @ (scaled**2).T
    return linear + rho**2 * (linear**2 - quartic) / 2


def kernel_nuts(X: Any, y: Any) -> None:
    """Agrawal et al.'s sampler: the kernel, with NUTS over all D scales."""
    sigma, rho, s = _scales(*X.shape)
    covariance = 100.0 + sigma**2 * (_kernel(X, rho, s) + jnp.eye(len(X)))
    # In float32 a random start can be indefinite. Unvalidated, NumPyro tries another.
    numpyro.sample("y", dist.MultivariateNormal(0.0, covariance, validate_args=False), obs=y)


def explicit(X: Any, y: Any) -> None:
    """Every coefficient is sampled."""
    sigma, rho, s = _scales(*X.shape)
    columns, sd = _explicit_terms(X, sigma, rho, s)
    unit = numpyro.sample("unit", dist.Normal(jnp.zeros(len(sd))))
    numpyro.sample("y", dist.Normal(columns @ (sd * unit), sigma), obs=y)


def woodbury(X: Any, y: Any) -> None:
    """Explicit columns, with the coefficients integrated out through Woodbury's identity."""
    sigma, rho, s = _scales(*X.shape)
    columns, sd = _explicit_terms(X, sigma, rho, s)
    zeros = jnp.zeros(len(X))
    numpyro.sample(
        "y", dist.LowRankMultivariateNormal(zeros, columns * sd, zeros + sigma**2), obs=y
    )


class PeerRun(NamedTuple):
    watched: np.ndarray  # by kept draw: σ, τ₁ and τ₂
    sampling_seconds: float
    iterations: int  # with warm-up; fewer than asked for if time ran out
    gradients: int
    running_seconds: float  # over those iterations, without compiling


def run_peer(
    model: Callable,
    X: np.ndarray,
    y: np.ndarray,
    warmup: int,
    draws: int,
    cap: float,
) -> PeerRun:
    """One chain of NumPyro's default NUTS, stopped early after `cap` seconds."""
    y = (y - y.mean()) / y.std()
    data = tuple(jnp.asarray(v, jnp.float32) for v in ((X - X.mean(0)) / X.std(0), y))
    nuts = NUTS(model)
    state = nuts.init(jax.random.key(0), warmup, model_args=data, model_kwargs={})
    step = jax.jit(lambda state, data: nuts.sample(state, data, {})).lower(state, data).compile()
    kept, gradients, times = [], [], [time.perf_counter()]
    while len(times) <= warmup + draws and times[-1] - times[0] < cap:
        state = step(state, data)
        gradients.append(int(state.num_steps))
        times.append(time.perf_counter())
        if len(times) > warmup + 1:
            kept.append(state.z)
    watch = jax.jit(lambda z: nuts.postprocess_fn(data, {})(z)["watched"])
    return PeerRun(
        np.array([watch(z) for z in kept]),
        times[-1] - times[warmup] if kept else 0.0,
        len(times) - 1,
        sum(gradients),
        times[-1] - times[0],
    )
