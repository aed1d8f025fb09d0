"""The reference: the model written out, with a sampled coefficient for every term.

It shares no algebra with the kernel or with `ScalePrior`'s densities, so agreement means something.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr
from jaxtyping import Float, Int

from kit._model.covariance import UNPENALISED_VARIANCE
from kit._model.families.base import Outcome
from kit._model.families.continuous import NU_RATE, NU_SHAPE
from kit._model.families.ordinal import CUT_RANGE, LOG_GAP_SD, Grades
from kit._model.families.survival import EventTimes
from kit._model.problem import GaussianData
from kit._model.scale_prior import NOISE_FLOOR, RANDOM_DF, RANDOM_SCALE, ScalePrior
from kit._model.scales import random_names
from kit._model.terms import NO_FACTOR, Terms
from kit._util.arrays import Array


def explicit_model(
    prior: ScalePrior,
    scale_of: Int[Array, " d"],
    terms: Terms,
    columns: Float[Array, "p n"],
    loadings: tuple[Float[Array, "q n"], ...],
    data: GaussianData | Outcome,
    powers: Float[Array, " n"] | float = 1.0,
) -> None:
    """Column c has the local scale of column `scale_of[c]`. Each random term has its `loadings`."""
    sigma = _noise(prior) if "sigma" in prior.sampled else prior.fixed["sigma"]
    tau1: Array = prior.fixed.get("tau1")
    if tau1 is None:
        tau1 = numpyro.sample("tau1", dist.HalfCauchy(prior.tau0))
        numpyro.factor("tau_ceiling", -((tau1 / prior.tau_ceiling) ** 2))
    d, local = len(scale_of), jnp.ones(len(scale_of))
    if prior.has_locals:
        local = numpyro.sample("lambda", dist.HalfCauchy(local))[scale_of]

    slab_prior = dist.InverseGamma(prior.slab_df / 2, prior.slab_df * prior.slab_scale**2 / 2)
    slab: Array = 1.0
    if prior.regularized:
        slab = jnp.sqrt(numpyro.sample("slab_squared", slab_prior))
        local = local * slab / jnp.sqrt(slab**2 + sigma**2 * tau1**2 * local**2)

    def product_scale(name: str) -> Array:
        if name not in prior.sampled:
            return tau1**2
        if prior.regularized:
            return tau1**2 * sigma * jnp.sqrt(numpyro.sample(name, slab_prior)) / slab**2
        return tau1**prior.coupling * numpyro.sample(name, dist.HalfCauchy(1.0))

    tau2, tau_square = product_scale("rho"), product_scale("q")
    product = jnp.where(terms.first == terms.second, tau_square, tau2) * local[terms.second]
    sd = (
        sigma
        * local[terms.first.clip(max=d - 1)]
        * jnp.where(terms.second == NO_FACTOR, tau1, product)
    )
    # The data pin the unshrunk coefficients down, so those mix best on their own scale.
    unit_sd = jnp.where(terms.first >= d, UNPENALISED_VARIANCE**0.5, 1.0)
    coefficients = numpyro.sample("z", dist.Normal(0.0, unit_sd)) * jnp.where(
        terms.first >= d, 1, sd
    )
    eta, random_sds = coefficients @ columns, {}
    for name, each in zip(random_names(len(loadings)), loadings, strict=True):
        # A half-t is a half-normal whose variance is inverse gamma.
        mixing = dist.InverseGamma(RANDOM_DF / 2, RANDOM_DF * RANDOM_SCALE**2 / 2)
        random_sds[name] = numpyro.sample(name, dist.HalfNormal(1.0))
        random_sds[name] *= jnp.sqrt(numpyro.sample(f"{name}_variance", mixing))
        own = random_sds[name] * numpyro.sample(f"{name}_z", dist.Normal(jnp.zeros(len(each))))
        eta, coefficients = eta + own @ each, jnp.concatenate([coefficients, own])
    if isinstance(data, GaussianData):
        noise = dist.Normal(eta, sigma / jnp.sqrt(data.precision / powers))
        numpyro.factor("y", powers * noise.log_prob(data.response))
    else:
        numpyro.factor("y", powers * _log_likelihood(data, data.shift + eta, sigma))

    scales = {"sigma": sigma, "tau1": tau1, "slab": slab} | random_sds
    scales |= {"rho": tau2 / tau1**2, "q": tau_square / tau1**2}
    numpyro.deterministic("scales", {name: scales[name] for name in (*prior.sampled, *prior.fixed)})
    numpyro.deterministic("local", local)
    numpyro.deterministic("coefficients", coefficients)


def _log_likelihood(outcome: Outcome, eta: Float[Array, " n"], sigma: Array) -> Float[Array, " n"]:
    if isinstance(outcome.levels, Grades):
        return _of_grades(outcome.levels, outcome.values, eta)
    if isinstance(outcome.levels, EventTimes):
        return _of_times(outcome.levels, outcome, eta)
    if outcome.family.name == "gaussian":
        sd = sigma / jnp.sqrt(outcome.weights)
        beyond = log_ndtr(outcome.censored * (eta - outcome.values) / sd)
        return jnp.where(outcome.censored, beyond, dist.Normal(eta, sd).log_prob(outcome.values))
    return _distribution(outcome, eta, sigma).log_prob(outcome.values)


def _centred_sums(steps: Array, weights: np.ndarray) -> Array:
    sums = jnp.append(0.0, jnp.cumsum(steps))
    return sums - sums @ weights / weights.sum()


def _of_grades(grades: Grades, y: Array, eta: Array) -> Array:
    count = len(grades.values)
    median = jnp.full(count - 2, np.log(CUT_RANGE / (count - 1)))
    gaps = numpyro.sample("parameter", dist.LogNormal(median, LOG_GAP_SD))
    cuts = _centred_sums(gaps, grades.centring_weights)
    law = dist.OrderedLogistic(eta, cuts, validate_args=False)
    return law.log_prob(jnp.searchsorted(jnp.asarray(grades.values), y))


def _of_times(times: EventTimes, outcome: Outcome, eta: Array) -> Array:
    ratios = numpyro.sample("parameter", dist.LogNormal(0.0, times.ratio_sds))
    rates = jnp.exp(_centred_sums(jnp.log(ratios), times.centring_weights))
    hazards = times.hazards * rates[times.period]
    is_event, cumulative = outcome.censored == 0, jnp.append(0.0, jnp.cumsum(hazards))

    def place(time: Array) -> Array:
        each = zip(times.bounds, np.split(times.values, times.bounds[1:-1]), strict=False)
        return sum(
            (outcome.stratum == at) * (first + jnp.searchsorted(jnp.asarray(own), time, "right"))
            for at, (first, own) in enumerate(each)
        )

    passed = place(outcome.values) - is_event
    survived = (cumulative[passed] - cumulative[place(outcome.entry)]) * jnp.exp(eta)
    fatal = hazards[passed.clip(max=len(hazards) - 1)] * jnp.exp(eta)
    return is_event * jnp.log(-jnp.expm1(-fatal)) - survived


def _distribution(outcome: Outcome, eta: Float[Array, " n"], sigma: Array) -> dist.Distribution:
    if outcome.family.name == "binomial":
        return dist.BinomialLogits(eta, outcome.trials, validate_args=False)
    if outcome.family.name == "poisson":
        return dist.Poisson(jnp.exp(eta), validate_args=False)
    if outcome.family.name == "student_t":
        nu = numpyro.sample("parameter", dist.Gamma(NU_SHAPE, NU_RATE))
        return dist.StudentT(nu, eta, sigma / jnp.sqrt(outcome.weights))
    assert outcome.family.name == "negative_binomial", "each family must be written out here"
    dispersion = numpyro.sample("parameter", dist.Chi2(1.0))
    return dist.NegativeBinomial2(jnp.exp(eta), 1 / dispersion, validate_args=False)


def _noise(prior: ScalePrior) -> Array:
    if prior.inverse_gamma_noise:
        return jnp.sqrt(numpyro.sample("sigma_squared", dist.InverseGamma(2.0, 2.0)))
    sigma = numpyro.sample("sigma", dist.HalfNormal(1.0))
    numpyro.factor("noise_floor", -((NOISE_FLOOR / sigma) ** 2))
    return sigma
