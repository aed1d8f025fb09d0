"""A first fit of a family, and the Gaussian data that stand in for its likelihood there.

The exact samplers start from it and aim their proposals with it. `"active"` and `"map"` use it in
place of the likelihood.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize

from kit._model.families.base import Family, Outcome
from kit._model.parameters import NOISE_FLOOR
from kit._model.scale_prior import SLAB_SCALE
from kit._model.terms import UNPENALISED_VARIANCE, Observed, Problem, TermList
from kit._search.forward_selection import Selection, forward_selection
from kit._search.pair_scan import Watch, unwatched
from kit._search.scores import Scorer

MAX_ROUNDS = 4  # of choosing terms on the working data, and fitting them
MAX_STEPS, TOLERANCE = 100, 1e-4  # of Newton's method, and of the log density that it gains
STEP_SIZES = 0.5 ** np.arange(20)


class InitialFit(NamedTuple):
    latent: Float[np.ndarray, " n"]
    observed: Observed
    nuisance: float

    @property
    def pearson(self) -> float:
        """The mean squared standardised residual. No single row can make it large."""
        response, precision = self.observed
        return float(np.minimum(precision * (response - self.latent) ** 2, 25).mean())


class _Candidate(NamedTuple):
    initial_fit: InitialFit
    law: Family
    terms: TermList
    effects: Float[np.ndarray, " t"]
    merit: float  # the log density, less a price for each term


def fit_initial(
    problem: Problem, outcome: Outcome, watch: Watch = unwatched
) -> tuple[Selection, InitialFit]:
    """Only the last round scans all pairs, which can take longer than the others together."""
    law, ones = outcome.law(), np.ones(problem.rows.size)
    level = np.average(problem.observed.response, weights=problem.observed.precision)
    starts = [
        _fit(problem, outcome, TermList.mains(np.arange(0)), law, Observed(level * ones, ones))
    ]
    if law.has_sigma:  # from there, a large effect of a few rows would look like outliers
        plain = Observed(outcome.values, ones)
        terms = forward_selection(Scorer.build(problem._replace(observed=plain)), scan=False).terms
        starts.append(_fit(problem, outcome, terms, law, plain))

    def refined(last: _Candidate, scan: bool) -> tuple[Selection, _Candidate]:
        latent, observed, _ = last.initial_fit
        scorer = Scorer.build(problem._replace(observed=observed))
        found = forward_selection(scorer, not law.has_sigma, scan, watch)
        return found, _fit(
            problem, outcome, found.terms, last.law, observed._replace(response=latent)
        )

    def settled(fit: _Candidate) -> _Candidate:
        for _ in range(MAX_ROUNDS):
            before, fit = set(fit.terms.keys), refined(fit, scan=False)[1]
            if set(fit.terms.keys) == before:
                break
        return fit

    found, fit = refined(max(map(settled, starts), key=lambda each: each.merit), scan=True)
    latent, (response, precision), _ = fit.initial_fit
    noise, residual = float(fit.law.sigma), precision * (response - latent)
    return found._replace(effects=fit.effects, noise=noise, residual=residual), fit.initial_fit


def _fit(
    problem: Problem, outcome: Outcome, terms: TermList, law: Family, start: Observed
) -> _Candidate:
    """The mode under a ridge prior, which keeps it finite if the terms separate the classes.

    The search begins at the least-squares fit of `start`.
    """
    columns = problem.rows.columns(TermList.join(terms, problem.fixed_terms))
    penalty = 1 / np.where(
        np.arange(len(columns)) < terms.size, SLAB_SCALE**2, UNPENALISED_VARIANCE
    )
    if law.has_sigma:
        penalty *= 1e-8  # y may have any scale, and cannot be separated

    def height(at: np.ndarray) -> float:
        return outcome.log_likelihood(law, at @ columns) + law.log_prior() - penalty @ at**2 / 2

    root = np.sqrt(start.precision)
    coefficients, last = np.linalg.lstsq((columns * root).T, start.response * root)[0], -np.inf
    law = _best_law(outcome, law, coefficients @ columns) if law.has_sigma else law
    for _ in range(MAX_STEPS):
        slope, curvature = outcome.slopes(law, coefficients @ columns)
        hessian = (columns * curvature) @ columns.T + np.diag(penalty)
        step = np.linalg.lstsq(hessian, columns @ slope - penalty * coefficients)[0]
        here, tries = height(coefficients), (coefficients + size * step for size in STEP_SIZES)
        coefficients = next((each for each in tries if height(each) >= here), coefficients)
        law = _best_law(outcome, law, coefficients @ columns)
        if (now := height(coefficients)) < last + TOLERANCE:
            break
        last = now
    latent = coefficients @ columns
    initial_fit = InitialFit(latent, outcome.expanded(law, latent), float(law.nuisance))
    price = np.log(len(problem.rows.features) + 10) * (terms.size + (~terms.is_main).sum())
    return _Candidate(initial_fit, law, terms, coefficients[: terms.size], now - price)


def _best_law(outcome: Outcome, law: Family, latent: np.ndarray) -> Family:
    if law.own_nuisance is None:
        return law

    def at(logs: np.ndarray) -> Family:
        return replace(law, nuisance=np.exp(logs[0]), sigma=np.exp(logs[-1] * law.has_sigma))

    def loss(logs: np.ndarray) -> float:
        return -(outcome.log_likelihood(at(logs), latent) + at(logs).log_prior()) / len(latent)

    count = 1 + law.has_sigma
    bounds = np.log([law.own_nuisance.bounds, (NOISE_FLOOR, 1e100)])[:count]
    start = np.log([law.nuisance, law.sigma])[:count].clip(*bounds.T)
    return at(minimize(loss, start, bounds=bounds, options={"maxiter": 10}).x)
