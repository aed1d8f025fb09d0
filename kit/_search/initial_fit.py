"""A first fit of a family, and the Gaussian data that stand in for its likelihood there.

The exact samplers start from it and aim their proposals with it. `"active"` and `"map"` use it in
place of the likelihood.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize

from kit._model.covariance.unpenalised import UNPENALISED_VARIANCE
from kit._model.families.base import Family, Outcome
from kit._model.families.ordered import Ordered
from kit._model.parameters import NOISE_FLOOR
from kit._model.problem import GaussianData, Problem
from kit._model.scale_prior import SLAB_SCALE
from kit._model.terms import Terms
from kit._search.forward_selection import Selection, forward_selection
from kit._search.pair_scan import QUIET, Search
from kit._search.scores import Scorer
from kit._solvers.whitening import Whitening

MAX_ROUNDS = 4  # of choosing terms on the working data, and fitting them
MAX_STEPS, TOLERANCE = 100, 1e-4  # of Newton's method, and of the log density that it gains
RANDOM_ROUNDS = 3  # of estimating the random terms' sds, and fitting the effects given those
STEP_SIZES = 0.5 ** np.arange(20)


class InitialFit(NamedTuple):
    latent: Float[np.ndarray, " n"]
    observed: GaussianData
    parameter: float | np.ndarray

    @property
    def pearson(self) -> float:
        """The mean squared standardised residual. No single row can make it large."""
        response, precision = self.observed
        return float(np.minimum(precision * (response - self.latent) ** 2, 25).mean())


class _Candidate(NamedTuple):
    initial_fit: InitialFit
    distribution: Family
    terms: Terms
    effects: Float[np.ndarray, " t"]
    merit: float  # the log density, less a price for each term


def fit_initial(
    problem: Problem, outcome: Outcome, search: Search = QUIET
) -> tuple[Selection, InitialFit]:
    """Only the last round scans all pairs, which can take longer than the others together."""
    distribution, ones = outcome.distribution(), np.ones(problem.rows.size)
    level = np.average(problem.observed.response, weights=problem.observed.precision)
    no_terms, flat = Terms.mains(np.arange(0)), GaussianData(level * ones, ones)
    starts = [_fit(problem, outcome, no_terms, distribution, flat)]
    if distribution.has_sigma:  # from there, a large effect of a few rows would look like outliers
        as_gaussian = GaussianData(outcome.values, ones)
        scorer = Scorer.build(replace(problem, observed=as_gaussian))
        terms = forward_selection(scorer, scan=False).terms
        starts.append(_fit(problem, outcome, terms, distribution, as_gaussian))

    def refined(last: _Candidate, scan: bool) -> tuple[Selection, _Candidate]:
        latent, observed, _ = last.initial_fit
        is_known = outcome.has_hidden_values or not distribution.has_sigma
        precision = observed.precision / (last.distribution.sigma**2 if is_known else 1.0)
        scorer = Scorer.build(replace(problem, observed=observed._replace(precision=precision)))
        found = forward_selection(scorer, is_known, scan, search)
        return found, _fit(
            problem, outcome, found.terms, last.distribution, observed._replace(response=latent)
        )

    def settled(fit: _Candidate) -> _Candidate:
        for _ in range(MAX_ROUNDS):
            before, fit = set(fit.terms.keys), refined(fit, scan=False)[1]
            if set(fit.terms.keys) == before:
                break
        return fit

    found, fit = refined(max(map(settled, starts), key=lambda each: each.merit), scan=True)
    latent, (response, precision), _ = fit.initial_fit
    noise, residual = float(fit.distribution.sigma), precision * (response - latent)
    return found._replace(effects=fit.effects, noise=noise, residual=residual), fit.initial_fit


def _fit(
    problem: Problem, outcome: Outcome, terms: Terms, distribution: Family, start: GaussianData
) -> _Candidate:
    """The mode under a ridge prior, which keeps it finite if the terms separate the classes.

    The search begins at the least-squares fit of `start`.
    """
    columns = problem.rows.columns(Terms.join(terms, problem.unpenalised_terms))
    penalty = 1 / np.where(
        np.arange(len(columns)) < terms.size, SLAB_SCALE**2, UNPENALISED_VARIANCE
    )
    if distribution.has_sigma:
        penalty *= 1e-8  # y may have any scale

    def height(at: np.ndarray) -> float:
        return (
            outcome.log_likelihood(distribution, at @ columns)
            + distribution.log_prior()
            - penalty @ at**2 / 2
        )

    root = np.sqrt(start.precision)
    coefficients, last = np.linalg.lstsq((columns * root).T, start.response * root)[0], -np.inf
    if distribution.has_sigma:
        distribution = _best_distribution(outcome, distribution, coefficients @ columns)
    for _ in range(MAX_STEPS):
        slope, curvature = outcome.score_and_weight(distribution, coefficients @ columns)
        hessian = (columns * curvature) @ columns.T + np.diag(penalty)
        step = np.linalg.lstsq(hessian, columns @ slope - penalty * coefficients)[0]
        here, tries = height(coefficients), (coefficients + size * step for size in STEP_SIZES)
        coefficients = next((each for each in tries if height(each) >= here), coefficients)
        distribution = _best_distribution(outcome, distribution, coefficients @ columns)
        if (now := height(coefficients)) < last + TOLERANCE:
            break
        last = now
    latent = coefficients @ columns
    if problem.rows.random:
        coefficients, latent, distribution = _with_random_terms(
            problem, outcome, terms, distribution, coefficients, penalty
        )
    initial_fit = InitialFit(
        latent, outcome.working_data(distribution, latent), distribution.parameter
    )
    price = np.log(len(problem.rows.features) + 10) * (terms.size + (~terms.is_main).sum())
    return _Candidate(initial_fit, distribution, terms, coefficients[: terms.size], now - price)


def _with_random_terms(
    problem: Problem,
    outcome: Outcome,
    terms: Terms,
    distribution: Family,
    coefficients: np.ndarray,
    penalty: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, Family]:
    """The coefficients, the latent values and the family, by penalised quasi-likelihood (Breslow
    and Clayton, 1993), from a fit without the random terms."""
    terms = Terms.join(terms, problem.unpenalised_terms)
    columns = problem.rows.columns(terms)
    latent, count = coefficients @ columns, len(coefficients)
    for _ in range(RANDOM_ROUNDS):
        working = replace(problem, observed=outcome.working_data(distribution, latent))
        whitening = Whitening.estimated(working, terms, not distribution.has_sigma)
        if distribution.has_sigma:
            white = whitening.least_squares(columns, working.observed.response)[1]
            sigma = np.sqrt(white @ white / max(len(latent) - count, 1))
            distribution = replace(distribution, sigma=max(sigma, NOISE_FLOOR))
        loadings, variance = whitening.loadings, distribution.sigma**2
        weights = np.append(penalty, np.full(loadings.shape[0], 1 / variance))
        at, last = np.append(coefficients, np.zeros(loadings.shape[0])), -np.inf
        latent = coefficients @ columns
        for _ in range(MAX_STEPS):
            response, precision = outcome.working_data(distribution, latent)
            found = whitening.with_precision(precision)
            best, white = found.least_squares(columns, response, penalty * variance)
            tries = at + np.outer(STEP_SIZES, np.append(best, found.effects(white)) - at)
            latents = tries[:, :count] @ columns + tries[:, count:] @ loadings
            heights = outcome.log_likelihood(distribution, latents) - tries**2 @ weights / 2
            chosen = np.nanargmax(heights)
            at, latent = tries[chosen], latents[chosen]
            if heights[chosen] < last + TOLERANCE:
                break
            last = heights[chosen]
        coefficients = at[:count]
        if not distribution.has_sigma:
            distribution = _best_distribution(outcome, distribution, latent)
    return coefficients, latent, distribution


def _best_distribution(outcome: Outcome, distribution: Family, latent: np.ndarray) -> Family:
    own = distribution.own_parameter
    if isinstance(distribution, Ordered):
        return _best_steps(outcome, distribution, latent)
    bounds = {"parameter": own.bounds} if own else {}
    bounds |= {"sigma": (NOISE_FLOOR, 1e100)} if distribution.has_sigma else {}
    if not bounds:
        return distribution

    def at(logs: np.ndarray) -> Family:
        return replace(distribution, **dict(zip(bounds, np.exp(logs).tolist(), strict=True)))

    def loss(logs: np.ndarray) -> float:
        return -(outcome.log_likelihood(at(logs), latent) + at(logs).log_prior()) / len(latent)

    limits = np.log(list(bounds.values()))
    start = np.log([getattr(distribution, name) for name in bounds]).clip(*limits.T)
    return at(minimize(loss, start, bounds=limits, options={"maxiter": 10}).x)


def _best_steps(outcome: Outcome, distribution: Ordered, latent: np.ndarray) -> Family:
    """One step of Fisher scoring, since it takes turns with those for the effects."""
    assert distribution.levels is not None and distribution.own_parameter is not None
    posterior = distribution.parameter_posterior(outcome.values, outcome.shift + latent)
    logs, root = np.log(distribution.parameter), distribution.levels.root
    (here, gradient), bounds = posterior(logs), np.log(distribution.own_parameter.bounds)
    tries = ((logs + size * (root @ gradient) @ root).clip(*bounds) for size in STEP_SIZES)
    best = next((each for each in tries if posterior(each)[0] >= here), logs)
    return replace(distribution, parameter=np.exp(best))
