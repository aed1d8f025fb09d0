"""A first fit of a family, and the Gaussian data that stand in for its likelihood there.

The exact samplers start from it and aim their proposals with it. `"active"` and `"map"` use it in
place of the likelihood.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize

from kit._model.covariance import UNPENALISED_VARIANCE
from kit._model.families.base import Family, Outcome
from kit._model.families.ordered import Ordered
from kit._model.problem import GaussianData, Problem
from kit._model.scale_prior import NOISE_FLOOR, SLAB_SCALE
from kit._model.terms import Terms
from kit._search.forward_selection import Selection, forward_selection
from kit._search.pair_scan import QUIET, Search
from kit._search.scores import Scorer
from kit._solvers.glm import STEP_SIZES, find_mode
from kit._solvers.whitening import Whitening

MAX_ROUNDS = 4  # of choosing terms on the working data, and fitting them
TOLERANCE = 1e-4  # of the log density that a step of Newton's method gains
RANDOM_ROUNDS = 3  # of estimating the random terms' sds, and fitting the effects given those


class InitialFit(NamedTuple):
    latent: Float[np.ndarray, " n"]
    observed: GaussianData
    parameter: float | np.ndarray

    def pearson(self, counts: Float[np.ndarray, " n"]) -> float:
        """The mean squared standardised residual, if the rows count so many times. No single row
        can make it large."""
        response, precision = self.observed
        squares = np.minimum(precision / counts * (response - self.latent) ** 2, 25)
        return float(np.average(squares, weights=counts))


class _Candidate(NamedTuple):
    initial_fit: InitialFit
    distribution: Family
    terms: Terms
    effects: Float[np.ndarray, " t"]
    merit: float  # the log density, less a price for each term


def fit_initial(
    problem: Problem, outcome: Outcome, search: Search = QUIET, scan: bool = True
) -> tuple[Selection, InitialFit]:
    """Only the last round scans all pairs, which can take longer than the others together."""
    distribution, ones = outcome.distribution(), np.ones(problem.rows.size)
    level = np.average(problem.observed.response, weights=problem.observed.precision)
    no_terms, flat = Terms.mains(np.arange(0)), GaussianData(level * ones, ones)
    starts = [_fit(problem, outcome, no_terms, distribution, flat)]
    if distribution.has_sigma:  # from there, a large effect of a few rows would look like outliers
        as_gaussian = GaussianData(outcome.values, problem.counts * outcome.weights)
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

    found, fit = refined(max(map(settled, starts), key=lambda each: each.merit), scan)
    latent, (response, precision), _ = fit.initial_fit
    noise, residual = float(fit.distribution.sigma), precision * (response - latent)
    return found._replace(effects=fit.effects, noise=noise, residual=residual), fit.initial_fit


def _fit(
    problem: Problem, outcome: Outcome, terms: Terms, distribution: Family, start: GaussianData
) -> _Candidate:
    """The mode under a ridge prior, which keeps it finite if the terms separate the classes.

    The search begins at the least-squares fit of `start`.
    """
    with_fixed = Terms.join(terms, problem.unpenalised_terms)
    columns = problem.rows.columns(with_fixed)
    penalty = 1 / np.where(
        np.arange(len(columns)) < terms.size, SLAB_SCALE**2, UNPENALISED_VARIANCE
    )
    if distribution.has_sigma:
        penalty *= 1e-8  # y may have any scale

    refitted = partial(_best_distribution, outcome)
    root = np.sqrt(start.precision)
    coefficients = np.linalg.lstsq((columns * root).T, start.response * root)[0]
    if distribution.has_sigma:
        distribution = refitted(distribution, coefficients @ columns)
    mode = find_mode(
        outcome, distribution, columns, penalty, coefficients, TOLERANCE, refitted=refitted
    )
    price = np.log(len(problem.rows.features) + 10) * (terms.size + (~terms.is_main).sum())
    merit = mode.log_density - price
    # Penalised quasi-likelihood (Breslow and Clayton, 1993): estimate the random terms' sds on the
    # working data, and fit the effects given those.
    for _ in range(RANDOM_ROUNDS if problem.rows.random else 0):
        distribution = mode.distribution
        working = replace(problem, observed=outcome.working_data(distribution, mode.latent))
        whitening = Whitening.estimated(working, with_fixed, not distribution.has_sigma)
        if distribution.has_sigma:
            white = whitening.least_squares(columns, working.observed.response)[1]
            sigma = np.sqrt(white @ white / max(problem.effective_size - len(columns), 1))
            distribution = replace(distribution, sigma=max(sigma, NOISE_FLOOR))
        random = whitening.with_ratios(whitening.ratios * distribution.sigma)
        mode = find_mode(
            outcome, distribution, columns, penalty, mode.coefficients, TOLERANCE, random
        )
        if not distribution.has_sigma:
            mode = mode._replace(distribution=refitted(distribution, mode.latent))
    observed = outcome.working_data(mode.distribution, mode.latent)
    initial_fit = InitialFit(mode.latent, observed, mode.distribution.parameter)
    return _Candidate(initial_fit, mode.distribution, terms, mode.coefficients[: terms.size], merit)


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
