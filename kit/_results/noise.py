"""The noise that the selected findings leave unexplained.

With few rows and many features, the terms that are not selected take up some of the noise, and σ
is then too small. So the covariates and the selected findings are fitted again without shrinkage.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy.linalg import orth
from scipy.optimize import minimize_scalar

from kit._checks.subject import leading_members
from kit._model.families.base import Family, Outcome
from kit._model.terms import Terms
from kit._posterior.posterior import Posterior
from kit._results.answer import Answer
from kit._solvers.glm import find_mode

MAX_ELEMENTS = 2**25  # terms × rows
# Draws of the random effects, which are subtracted from y. With many rows they differ little.
MOST_DRAWS, DRAWN_VALUES = 32, 2**15
SHAPE_DRAWS = 100
WIDEST_EFFECT = 100.0  # in y's sds, which keeps a level beyond a limit finite
TOLERANCE = 1e-3  # of the log density


def unexplained_sigma(posterior: Posterior, answer: Answer) -> float | None:
    """On σ's own scale: that of the standardised y, for a row of mean weight. None if the findings
    leave no rows to spare."""
    stream, outcome = posterior.stream, posterior.stream.model.outcome
    rows, (response, precision) = stream.problem.rows, stream.problem.observed
    root = np.sqrt(precision) if outcome is None else 1.0
    basis = orth((_columns(posterior, answer) * root).T, 1e-8).T
    measured = np.sum(stream.problem.counts * (outcome is None or outcome.censored == 0))
    if (spare := measured - len(basis)) < 1:
        return None
    effects = np.zeros((1, rows.size))
    if rows.random:
        count = min(DRAWN_VALUES // rows.size, MOST_DRAWS)
        effects = stream.fitted(rows.with_only(rows.random), count)
    if outcome is None or (draws := stream.distribution()) is None:
        white = (response - effects) * root
        squares = ((white - white @ basis.T @ basis) ** 2).sum(1)
    else:
        given = (replace(outcome, shift=outcome.shift + each) for each in effects)
        fitted = stream.at_training_rows.mean - effects.mean(0)
        sigmas = [_likeliest(each, draws.typical(), basis, basis @ fitted) for each in given]
        squares = measured * np.square(sigmas)
    return float(np.sqrt(squares.mean() / spare))


def _columns(posterior: Posterior, answer: Answer) -> Float[np.ndarray, "k n"]:
    """If the findings have too many terms to fit again, each keeps its shape, and is one column."""
    found, problem, rows = answer.found, posterior.stream.problem, posterior.stream.problem.rows
    index, always = answer.selected, problem.unpenalised_terms
    numbers, blocks = index[found.is_number[index]], index[~found.is_number[index]]
    own = [leading_members(problem, found.listed[at]) for at in numbers]
    tests = found.tests(blocks)
    terms = Terms.join(always, *own, *(each.terms for each in tests)).unique()
    if terms.size <= min(rows.size / 2, MAX_ELEMENTS / rows.size) or not len(index):
        return rows.columns(terms)
    shapes = [rows.combine(each.terms, each.mean) for each in tests]
    if own:
        every = Terms.join(*own).unique()
        means = posterior.stream.mean(lambda each: each.terms(every, None), SHAPE_DRAWS)
        shapes += [rows.combine(each, means[every.locate(each)]) for each in own]
    return np.vstack([rows.columns(always), *shapes])


def _likeliest(outcome: Outcome, law: Family, basis: np.ndarray, start: np.ndarray) -> float:
    """The σ of greatest likelihood. Student's t keeps its degrees of freedom."""

    def refitted(law: Family, latent: np.ndarray) -> Family:
        best = minimize_scalar(
            lambda log: -outcome.log_likelihood(replace(law, sigma=np.exp(log)), latent),
            bounds=np.log(law.sigma) + np.array([-2, 2]),
            options={"xatol": 1e-4},
        )
        return replace(law, sigma=np.exp(best.x))

    penalty = np.full(len(basis), WIDEST_EFFECT**-2 / basis.shape[1])
    mode = find_mode(outcome, law, basis, penalty, start, TOLERANCE, refitted=refitted)
    return float(mode.distribution.sigma)
