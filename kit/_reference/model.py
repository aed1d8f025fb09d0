"""The reference: the model written out, with a sampled coefficient for every term.

It shares no algebra with the kernel or with `ScalePrior`'s densities, so agreement means something.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Float

from kit._model.families.base import Outcome
from kit._model.families.student_t import NU_RATE, NU_SHAPE
from kit._model.parameters import NOISE_FLOOR
from kit._model.scale_prior import ScalePrior
from kit._model.terms import MAIN, UNPENALISED_VARIANCE, Array, Observed, TermList


def explicit_model(
    prior: ScalePrior,
    ones: Float[Array, " d"],
    terms: TermList,
    columns: Float[Array, "p n"],
    data: Observed | Outcome,
) -> None:
    free = prior.free
    sigma = _noise(prior) if free.sigma else prior.pinned.sigma
    tau1 = prior.pinned.tau
    if free.tau:
        tau1 = numpyro.sample("tau1", dist.HalfCauchy(prior.tau0))
        numpyro.factor("tau_ceiling", -((tau1 / prior.tau_ceiling) ** 2))
    d, local = len(ones), ones
    if prior.has_locals:
        local = numpyro.sample("lambda", dist.HalfCauchy(local))

    slab_prior = dist.InverseGamma(prior.slab_df / 2, prior.slab_df * prior.slab_scale**2 / 2)
    slab: Array = 1.0
    if prior.regularized:
        slab = jnp.sqrt(numpyro.sample("slab_squared", slab_prior))
        local = local * slab / jnp.sqrt(slab**2 + sigma**2 * tau1**2 * local**2)

    def product_scale(name: str, present: bool) -> Array:
        if not present:
            return tau1**2
        if prior.regularized:
            return tau1**2 * sigma * jnp.sqrt(numpyro.sample(name, slab_prior)) / slab**2
        return tau1**prior.coupling * numpyro.sample(name, dist.HalfCauchy(1.0))

    tau2, tau_square = product_scale("pairs", free.rho), product_scale("squares", free.square)
    product = jnp.where(terms.first == terms.second, tau_square, tau2) * local[terms.second]
    sd = sigma * local[terms.first.clip(max=d - 1)] * jnp.where(terms.second == MAIN, tau1, product)
    # The data pin the unshrunk coefficients down, so those mix best on their own scale.
    unit_sd = jnp.where(terms.first >= d, UNPENALISED_VARIANCE**0.5, 1.0)
    coefficients = numpyro.sample("z", dist.Normal(0.0, unit_sd)) * jnp.where(
        terms.first >= d, 1, sd
    )
    if isinstance(data, Observed):
        noise = dist.Normal(coefficients @ columns, sigma / jnp.sqrt(data.precision))
        numpyro.sample("y", noise, obs=data.response)
    else:
        numpyro.sample("y", _law(data, data.shift + coefficients @ columns, sigma), obs=data.values)

    scales = [sigma, tau1, tau2 / tau1**2, tau_square / tau1**2, slab]
    numpyro.deterministic("scales", jnp.array(scales))
    numpyro.deterministic("local", local)
    numpyro.deterministic("coefficients", coefficients)


def _law(outcome: Outcome, eta: Float[Array, " n"], sigma: Array) -> dist.Distribution:
    if outcome.family == "binomial":
        return dist.BinomialLogits(eta, outcome.trials, validate_args=False)
    if outcome.family == "poisson":
        return dist.Poisson(jnp.exp(eta), validate_args=False)
    if outcome.family == "student_t":
        return dist.StudentT(numpyro.sample("nuisance", dist.Gamma(NU_SHAPE, NU_RATE)), eta, sigma)
    dispersion = numpyro.sample("nuisance", dist.Chi2(1.0))
    return dist.NegativeBinomial2(jnp.exp(eta), 1 / dispersion, validate_args=False)


def _noise(prior: ScalePrior) -> Array:
    if prior.inverse_gamma_noise:
        return jnp.sqrt(numpyro.sample("sigma_squared", dist.InverseGamma(2.0, 2.0)))
    sigma = numpyro.sample("sigma", dist.HalfNormal(1.0))
    numpyro.factor("noise_floor", -((NOISE_FLOOR / sigma) ** 2))
    return sigma
