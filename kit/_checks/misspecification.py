"""The checks of the model's assumptions that need its draws or its findings."""

import numpy as np

from kit._checks.caveat import Caveat, Kind
from kit._checks.dependence import dependence_caveats, residuals
from kit._checks.pairs import MAX_ELEMENTS, leading_members, pair_caveats
from kit._checks.proportionality import proportionality_caveats
from kit._checks.refit import Refit, Response
from kit._checks.response import noise_caveats, pile_caveats, tidy, with_pile_as_cause
from kit._checks.slopes import slope_caveats
from kit._checks.subjects import Subjects
from kit._fitting.record import Record
from kit._model.families.base import Family
from kit._model.families.ordered import Ordered
from kit._model.problem import Problem
from kit._model.terms import Terms
from kit._naming import TermNames
from kit._posterior.pooling import GroupTerm
from kit._posterior.posterior import Posterior
from kit._posterior.stream import CHECKED_DRAWS
from kit._solvers.whitening import Whitening

FAINT_EFFECTS = 3  # that a refit adds to the findings, or alike rows would seem to share them


def model_caveats(
    posterior: Posterior, record: Record, subjects: Subjects, known: list[Caveat]
) -> list[Caveat]:
    """`known` are the caveats about the data and about σ."""
    stream, design, selected = posterior.stream, record.design, subjects.selected
    problem, of_draws = stream.problem, stream.distribution(CHECKED_DRAWS)
    distributions = [] if of_draws is None else _each(of_draws)
    latents = stream.at_training_rows.draws
    response = Response(problem.observed, stream.model.outcome)
    given = [response._replace(distribution=each) for each in distributions]
    drawn = np.array(list(map(residuals, given or [response] * len(latents), latents)))
    response = response._replace(distribution=of_draws and of_draws.typical())
    for_pairs = response
    if problem.rows.random:
        # A draw of the random effects has absorbed whatever a false pair leaves of its rival.
        scales, observed = stream.scales(), stream.gaussian.problem.observed
        ratios = np.median(scales.random_sds / scales.sigma, axis=(1, 2))
        whitening = Whitening.of(problem.rows, observed.precision, ratios)
        for_pairs = Response(observed, stream.model.outcome, whitening=whitening)
        response = response.given(stream.fitted(problem.rows.with_only(problem.rows.random), 1)[-1])
    refitted = _refitted(problem, response, subjects.terms, posterior.pooled())
    # A known fault of the data can hide an effect, which alike rows would then seem to share.
    left_over = None if refitted is None or known else residuals(response, refitted)
    products = [each for each in selected if each.second]
    caveats = [
        *pile_caveats(design, distributions, latents, products),
        *pair_caveats(problem, for_pairs, selected, subjects.blocks, stream.variables.has_curves),
    ]
    if all(each.kind is not Kind.SIGMA_AT_FLOOR for each in known):  # or there are no residuals
        caveats += slope_caveats(design, drawn, subjects)
        y = tidy(design.response)
        caveats += dependence_caveats(problem.rows, y, drawn, left_over, selected)
    if record.setup.initial_fit is not None:
        caveats += noise_caveats(posterior, design, record.setup.initial_fit, refitted, selected)
    if isinstance(typical := response.distribution, Ordered) and design.outcome is not None:
        namer, latent = TermNames(design.encoding, problem), latents.mean(0)
        caveats += proportionality_caveats(
            namer, design.outcome, typical.parameter, latent, subjects
        )
    return with_pile_as_cause(caveats)


def _each(of_draws: Family) -> list[Family]:
    return list(map(of_draws.of_draws, np.ndindex(of_draws.sigma.shape)))


def _refitted(
    problem: Problem, response: Response, selected: Terms, listed: list[GroupTerm]
) -> np.ndarray | None:
    """The sum of the covariates, the findings' terms and the best few others that are `listed`.

    None if there are no findings, or too many.
    """
    sure = Terms.join(problem.unpenalised_terms, selected)
    near = Terms.join(sure, *(leading_members(problem, each) for each in listed))
    terms, n = near.unique(), problem.rows.size
    model = list(range(sure.unique().size))
    if not selected.size or len(model) + FAINT_EFFECTS > n / 2 or terms.size * n > MAX_ELEMENTS:
        return None
    refit = Refit(problem.rows.columns(terms), response)
    for _ in range(min(FAINT_EFFECTS, terms.size - len(model))):
        model = [*model, refit.best_to_add(model, sorted(set(range(terms.size)) - set(model)))]
    return refit.fitted(model, model)
