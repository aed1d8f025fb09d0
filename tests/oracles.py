"""The model of docs/model.md, one explicit column a term. It shares no algebra with `kit`."""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import jax
import numpy as np
from hypothesis import settings
from scipy import stats

import kit
from kit._engines.choice import build_sampler
from kit._model.features import Features
from kit._model.problem import DesignMatrix, GaussianData, Problem
from kit._model.scales import Globals
from kit._model.structure import TermStructure
from kit._model.terms import NO_FACTOR, Terms
from kit._options import Options
from kit._setup import Model, Setup
from kit._util.jax_settings import own_settings

WIDE_SD = 10.0
MAX_Z = 4.5  # a correct sampler exceeds it once in 150,000 statistics
DESIGNS = ("plain", "mains", "squares", "between", "factors", "study")

quick = settings(derandomize=True, deadline=None, database=None, max_examples=15)


def scales_of(sigma, tau, rho=1.0, square=1.0, slab=1.0):
    return Globals.of(sigma=sigma, tau1=tau, rho=rho, q=square, slab=slab)


def values_of(scales):
    """The arguments of `scales_of`."""
    return scales.sigma, scales.tau, scales.rho, scales.square, scales.slab


def rows_of(features, unpenalised=None):
    """By default with an intercept alone."""
    unpenalised = np.ones((1, features.shape[1])) if unpenalised is None else unpenalised
    return DesignMatrix(features=Features.of(features), unpenalised=unpenalised)


def arrays_of(rows):
    return rows.features[:], rows.unpenalised


def cache_of(likelihood, local):
    with own_settings():
        return jax.device_get(likelihood.moved(likelihood.empty(), 0 * local, local))


def sampler_for(problem, prior=None, method="auto", warmup=0, outcome=None):
    options = Options(
        prior=prior or kit.Horseshoe(), method=method, chains=1, warmup=warmup, draws=1
    )
    setup = Setup.decide(options, problem, outcome)
    return build_sampler(options, Model.build(setup, problem, outcome))


class Layout(NamedTuple):
    """The role of each feature, as in `TermStructure.build`."""

    left: np.ndarray
    right: np.ndarray
    main: np.ndarray
    squared: np.ndarray
    block: np.ndarray
    scale: np.ndarray | None = None

    @classmethod
    def of(cls, design, d):
        at, yes, no = np.arange(d), np.full(d, True), np.full(d, False)
        factor = np.where(at < 3, 0, np.where(at < 5, 1, at))  # three indicators, then two
        return {
            "plain": cls(yes, yes, yes, no, at),
            "mains": cls(no, no, yes, no, at),
            "squares": cls(yes, yes, yes, yes, at),
            # Left only, both, both, right only (a paired covariate), right only, then neither.
            "between": cls(at < 3, (at > 0) & (at < 5), at != 3, no, at),
            "factors": cls(yes, yes, yes, no, factor),
            "study": cls(at < 6, (at < 3) | (at > 4), at != 6, (at == 5) | (at > 6), factor),
        }[design]

    def products(self):
        left, right, _, squared, factor, _ = self
        pairs = [
            (i, j)
            for i, j in combinations(range(len(left)), 2)
            if ((left[i] and right[j]) or (left[j] and right[i])) and factor[i] != factor[j]
        ]
        return pairs + [(i, i) for i in np.flatnonzero(squared)]


class Explicit:
    """Linear regression on every term: fixed columns, main effects, then products."""

    def __init__(self, layout, rows, observed):
        self.layout, self.rows, self.observed = layout, rows, observed
        self.d, self.mains = len(rows.features), np.flatnonzero(layout.main)
        self.one, self.other = np.array(layout.products(), int).reshape(-1, 2).T
        counts = len(rows.unpenalised), len(self.mains), len(self.one)
        self.part = np.repeat([0, 1, 2], counts)
        self.terms = Terms.of(
            np.concatenate([self.d + np.arange(counts[0]), self.mains, self.one]),
            np.concatenate([np.full(counts[0] + counts[1], NO_FACTOR), self.other]),
        )
        structure = TermStructure.build(**layout._asdict())
        self.problem = Problem(rows=rows, observed=observed, structure=structure)
        self.matrix = self.design(rows)

    @classmethod
    def random(cls, rng, design, n, d, covariates=0, weighted=False):
        precision = rng.uniform(0.3, 3, n) if weighted else np.ones(n)
        observed = GaussianData(rng.normal(size=n), precision)
        return cls(Layout.of(design, d), random_rows(rng, n, d, covariates), observed)

    def given(self, response):
        return Explicit(self.layout, self.rows, self.observed._replace(response=response))

    def with_features(self, features):
        rows = replace(self.rows, features=Features.of(features))
        return Explicit(self.layout, rows, self.observed)

    def design(self, rows):
        x = rows.features[:]
        return np.vstack([rows.unpenalised, x[self.mains], x[self.one] * x[self.other]]).T

    def prior_sd(self, scales, local):
        """Of one draw, or of many along the first axis."""
        sigma, tau1, rho, square, _ = (np.asarray(each)[..., None] for each in values_of(scales))
        tau2 = np.where(self.one == self.other, square, rho) * tau1**2
        return np.hstack(
            [
                np.full((*local.shape[:-1], len(self.rows.unpenalised)), WIDE_SD),
                sigma * tau1 * local[..., self.mains],
                sigma * tau2 * local[..., self.one] * local[..., self.other],
            ]
        )

    def simulate(self, rng, scales, local):
        noise = rng.normal(0, scales.sigma / np.sqrt(self.observed.precision))
        return self.matrix @ rng.normal(0, self.prior_sd(scales, local)) + noise

    def _least_squares(self, scales, local):
        """The triangle of a QR of [whitened data; prior], with the response as last column."""
        (response, precision), sd = self.observed, self.prior_sd(scales, local)
        data = np.column_stack([self.matrix * sd, response]) * np.sqrt(precision)[:, None]
        stacked = np.vstack([data / scales.sigma, np.eye(len(sd), len(sd) + 1)])
        return sd, np.linalg.qr(stacked, mode="r")

    def log_likelihood(self, scales, local):
        """Up to a constant that depends on the precisions alone."""
        _, triangle = self._least_squares(scales, local)
        diagonal, n = np.abs(triangle.diagonal()), len(self.matrix)
        return -(diagonal[-1] ** 2) / 2 - np.log(diagonal[:-1]).sum() - n * np.log(scales.sigma)

    def posterior(self, scales, local):
        """The mean and covariance of the coefficients."""
        sd, triangle = self._least_squares(scales, local)
        root = sd[:, None] * np.linalg.inv(triangle[:-1, :-1])
        return root @ triangle[:-1, -1], root @ root.T


def random_rows(rng, n, d, covariates=0):
    """Correlated, and neither centred nor scaled, so that no term of a formula drops out."""
    features = (rng.normal(size=(d, n)) + 0.5 * rng.normal(size=n)) * rng.uniform(0.5, 1.5, (d, 1))
    return rows_of(features, np.vstack([np.ones(n), rng.normal(size=(covariates, n))]))


def random_scales(rng, d, dominant=None):
    """Globals with σ ≥ 0.1, and local scales of which one may have the size s = `dominant`."""
    sigma, tau, rho, square = np.exp(rng.uniform(np.log([0.1, 0.02, 0.05, 0.05]), np.log(2)))
    local = np.exp(rng.uniform(-5, 1, d)) / tau
    if dominant:
        local[rng.integers(d)] = dominant / tau
    return scales_of(sigma, tau, rho, square), local


def slopes(function, at, step=1e-2):
    """The gradient, by central differences of the eighth order."""
    weights = {1: 4 / 5, 2: -1 / 5, 3: 4 / 105, 4: -1 / 280}
    return np.array(
        [
            sum(w * (function(at + k * move) - function(at - k * move)) for k, w in weights.items())
            / step
            for move in step * np.eye(len(at))
        ]
    )


class OraclePrior:
    """The prior of the scales, for n rows and d features, from scipy's distributions."""

    def __init__(self, prior, n, d):
        self.d, self.regularized = d, isinstance(prior, kit.RegularizedHorseshoe)
        self.sigma, self.tau1 = getattr(prior, "sigma", "half_normal"), getattr(prior, "tau1", None)
        self.coupling = getattr(prior, "coupling", None)
        expected = getattr(prior, "expected", None) or min(5, d / 2)
        self.tau0 = expected / (d - expected) / np.sqrt(n)
        df, scale = getattr(prior, "slab_df", None) or 8, getattr(prior, "slab_scale", None) or 2
        self.slab_squared = stats.invgamma(df / 2, scale=df * scale**2 / 2)

    def sample(self, rng, count):
        """The globals, each of shape (count,), and the local scales (count, d)."""
        if self.sigma == "half_normal":
            sigma = np.abs(rng.normal(size=2 * count))
            sigma = sigma[rng.random(2 * count) < np.exp(-((1e-3 / sigma) ** 2))][:count]
        elif self.sigma == "inverse_gamma":
            sigma = stats.invgamma(2, scale=2).rvs(count, rng) ** 0.5
        else:
            sigma = np.full(count, self.sigma)
        cauchy = np.abs(rng.standard_cauchy((3 + self.d, count)))
        tau1 = np.full(count, self.tau1) if self.tau1 else self.tau0 * cauchy[0]
        local, slab = cauchy[3:], np.ones(count)
        if self.regularized:
            slab = self.slab_squared.rvs(count, rng) ** 0.5
            local = local * slab / np.sqrt(slab**2 + (sigma * tau1 * local) ** 2)
            ratios = sigma * self.slab_squared.rvs((2, count), rng) ** 0.5 / slab**2
        else:
            ratios = tau1**self.coupling * cauchy[1:3] / tau1**2
        return scales_of(sigma, tau1, *ratios, slab), local.T

    def raw(self, scales, local):
        """λ, with the features on the last axis."""
        if not self.regularized:
            return local
        bound = np.asarray(scales.slab / (scales.sigma * scales.tau))[..., None]
        return local / np.sqrt((1 - (local / bound) ** 2).clip(min=1e-16))

    def log_density(self, scales, raw, squares=False):
        """Of the logs of λ and of the free globals, up to a constant."""
        sigma, tau1, rho, square, slab = values_of(scales)

        def half_cauchy(value, scale=1.0):
            return stats.halfcauchy.logpdf(value, scale=scale) + np.log(value)

        def root_of_slab(value):
            return self.slab_squared.logpdf(value**2) + 2 * np.log(value)

        total = half_cauchy(raw).sum()
        if self.sigma == "half_normal":
            total += stats.halfnorm.logpdf(sigma) + np.log(sigma) - (1e-3 / sigma) ** 2
        elif self.sigma == "inverse_gamma":
            total += stats.invgamma.logpdf(sigma**2, 2, scale=2) + 2 * np.log(sigma)
        if not self.tau1:
            total += half_cauchy(tau1, self.tau0)
        ratios = np.array([rho, square] if squares else [rho])
        if self.regularized:
            return total + root_of_slab(slab) + root_of_slab(ratios * slab**2 / sigma).sum()
        return total + half_cauchy(ratios * tau1**2, tau1**self.coupling).sum()


def mean_z(differences):
    """How many standard errors each column's mean is from zero, for independent rows."""
    error = differences.std(0, ddof=1) / np.sqrt(len(differences))
    return differences.mean(0) / (error + 1e-12)  # a statistic that cannot move has z = 0


class Distribution(NamedTuple):
    frozen: object

    def log_density(self, y):
        return getattr(self.frozen, "logpmf", getattr(self.frozen, "logpdf", None))(y)


def distribution(family, eta, trials=1, parameter=1.0, sigma=1.0):
    """Of y, from SciPy."""
    if family == "gaussian":
        return Distribution(stats.norm(eta, sigma))
    if family == "student_t":
        return Distribution(stats.t(parameter, eta, sigma))
    if family == "binomial":
        return Distribution(stats.binom(trials, stats.logistic.cdf(eta)))
    if family == "poisson":
        return Distribution(stats.poisson(np.exp(eta)))
    return Distribution(stats.nbinom(1 / parameter, 1 / (1 + parameter * np.exp(eta))))
