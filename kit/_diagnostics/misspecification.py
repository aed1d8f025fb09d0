"""The checks of the model's assumptions that need its draws or its findings."""

from dataclasses import replace
from functools import partial

import numpy as np
from jaxtyping import Float

from kit._diagnostics.caveat import Caveat, Kind
from kit._diagnostics.dependence import dependence_caveats, residuals
from kit._diagnostics.pairs import MAX_ELEMENTS, leading_members, pair_caveats
from kit._diagnostics.refit import Refit, Response
from kit._diagnostics.response import noise_caveats, pile_caveats, tidy, with_pile_as_cause
from kit._io.record import Record
from kit._model.families.base import Family
from kit._model.problem import DesignMatrix, Problem
from kit._model.terms import Terms
from kit._posterior.pooling import GroupTerm
from kit._posterior.posterior import Posterior
from kit._posterior.stream import Stream
from kit._solvers.base import Conditioner, LinearFunctional

RESIDUAL_DRAWS = 16
FAINT_EFFECTS = 3  # that a refit adds to the findings, or alike rows would seem to share them
ROWS_PER_PASS = 5_000  # the most that the kernel takes, which must draw its rows together


def model_caveats(
    posterior: Posterior, record: Record, selected: list[GroupTerm], known: list[Caveat]
) -> list[Caveat]:
    """`known` are the caveats about the data and about σ."""
    stream, design = posterior.stream, record.design
    problem, distributions, latents = stream.problem, _distributions(stream), _latents(stream)
    response = Response(problem.observed, stream.model.outcome)
    given = [response._replace(distribution=distribution) for distribution in distributions] or [
        response
    ] * len(latents)
    drawn = list(map(residuals, given, latents))
    if distributions:
        typical = {
            name: np.median([getattr(distribution, name) for distribution in distributions])
            for name in ("parameter", "sigma")
        }
        response = response._replace(distribution=replace(distributions[0], **typical))
    refitted = _refitted(problem, response, selected, posterior.findings().pooled)
    # A known fault of the data can hide an effect, which alike rows would then seem to share.
    left_over = None if refitted is None or known else residuals(response, refitted)
    products = [each for each in selected if each.second]
    caveats = [
        *pile_caveats(design, distributions, latents, products),
        *pair_caveats(problem, response, selected),
    ]
    if all(each.kind is not Kind.SIGMA_AT_FLOOR for each in known):  # or there are no residuals
        y = tidy(design.response)
        caveats += dependence_caveats(problem.rows, y, np.array(drawn), left_over, selected)
    if record.setup.initial_fit is not None:
        caveats += noise_caveats(posterior, design, record.setup.initial_fit, refitted, selected)
    return with_pile_as_cause(caveats)


def _distributions(stream: Stream) -> list[Family]:
    """The family at each draw; none for a Gaussian y."""
    if (distribution := stream.distribution(RESIDUAL_DRAWS)) is None:
        return []
    draws = zip(distribution.parameter.ravel(), distribution.sigma.ravel(), strict=True)
    return [replace(distribution, parameter=parameter, sigma=sigma) for parameter, sigma in draws]


def _latents(stream: Stream) -> Float[np.ndarray, "draws n"]:
    """Draws of the terms' sum. In weight space, one seed gives each pass the same coefficients."""
    rows = stream.problem.rows
    parts = (rows.take(slice(at, at + ROWS_PER_PASS)) for at in range(0, rows.size, ROWS_PER_PASS))
    draws = [stream.sample(partial(_ask, part), 0, RESIDUAL_DRAWS) for part in parts]
    return np.concatenate(draws, axis=2).reshape(-1, rows.size)


def _ask(rows: DesignMatrix, conditioner: Conditioner) -> LinearFunctional:
    return conditioner.rows(rows)


def _refitted(
    problem: Problem, response: Response, selected: list[GroupTerm], listed: list[GroupTerm]
) -> np.ndarray | None:
    """The sum of the covariates, the findings and the best few others that are `listed`.

    None if there are no findings, or too many.
    """
    sure, near = (
        Terms.join(
            problem.unpenalised_terms, *(leading_members(problem, each) for each in findings)
        )
        for findings in (selected, listed)
    )
    terms, n = Terms.join(sure, near).unique(), problem.rows.size
    model = list(range(sure.unique().size))
    if not selected or len(model) + FAINT_EFFECTS > n / 2 or terms.size * n > MAX_ELEMENTS:
        return None
    refit = Refit(problem.rows.columns(terms), response)
    for _ in range(min(FAINT_EFFECTS, terms.size - len(model))):
        model = [*model, refit.best_to_add(model, sorted(set(range(terms.size)) - set(model)))]
    return refit.fitted(model, model)
