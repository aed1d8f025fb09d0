"""All that is decided before the first sweep, and the sampler that follows from it."""

from dataclasses import replace
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from kit._mcmc.chain import MarginalSampler
from kit._mcmc.family_chain import AugmentedSampler, CorrectedSampler
from kit._mcmc.sampler import Sampler
from kit._mcmc.schedule import Plan
from kit._methods import Settings, Solver
from kit._model.families.base import Outcome
from kit._model.scale_prior import ScalePrior
from kit._model.terms import Problem
from kit._search.active_set import Split, active_likelihood, split_terms
from kit._search.forward_selection import Selection, forward_selection
from kit._search.initial_fit import InitialFit, fit_initial
from kit._search.pair_scan import Watch, unwatched
from kit._search.scores import Scorer
from kit._solvers.base import Likelihood
from kit._solvers.kernel_likelihood import KernelLikelihood
from kit._solvers.latent import inner_products
from kit._solvers.surrogate import surrogates
from kit._solvers.weight_space import WeightSpaceLikelihood


class Route(Enum):
    """How the chain deals with the family. The values are part of the saved format."""

    DIRECT = "direct"  # it needs no latent values
    AUGMENTED = "augmented"
    CORRECTED = "corrected"


class Setup(NamedTuple):
    """It is saved, so that loading decides nothing anew: a later release might decide otherwise."""

    prior: ScalePrior
    solver: Solver
    route: Route
    warmup: int
    selection: Selection | None  # the explicit reference makes none
    split: Split | None  # for the active set
    initial_fit: InitialFit | None  # unless y is Gaussian

    @classmethod
    def decide(
        cls,
        settings: Settings,
        problem: Problem,
        outcome: Outcome | None = None,
        watch: Watch = unwatched,
    ) -> "Setup":
        method, prior = settings.chosen_method, ScalePrior.resolve(settings.prior, problem, outcome)
        solver = method.solver_for(problem.rows.size, problem.term_count)
        found, initial_fit = (
            (None, None) if outcome is None else fit_initial(problem, outcome, watch)
        )
        split = None
        if solver is Solver.EXPLICIT:
            found = None
        else:
            scorer = Scorer.build(_with_working_data(problem, initial_fit))
            found = found or forward_selection(scorer, watch=watch)
            split = split_terms(scorer, found) if solver is Solver.ACTIVE else None
        return cls(
            prior=prior,
            solver=solver,
            route=_route(outcome) if method.has_latent_values else Route.DIRECT,
            warmup=method.warmup if settings.warmup is None else settings.warmup,
            selection=found,
            split=split,
            initial_fit=initial_fit,
        )


def build_sampler(
    settings: Settings, problem: Problem, outcome: Outcome | None = None, setup: Setup | None = None
) -> Sampler:
    setup = setup or Setup.decide(settings, problem, outcome)
    prior, problem = setup.prior, _with_working_data(problem, setup.initial_fit)
    if outcome is not None and setup.initial_fit is not None:
        outcome = replace(outcome, nuisance=setup.initial_fit.nuisance)
    if setup.selection is None:
        from kit._reference.chain import ExplicitSampler

        return ExplicitSampler(problem, prior, setup.warmup, outcome)
    d, scorer, columns = len(problem.rows.features), Scorer.build(problem), None
    likelihood: Likelihood
    if setup.split is not None:
        likelihood = active_likelihood(problem, setup.selection, setup.split)
    elif setup.solver is Solver.KERNEL:
        likelihood = KernelLikelihood.build(problem)
    elif setup.route is Route.DIRECT:
        likelihood = WeightSpaceLikelihood.build(problem, problem.all_terms())
    else:
        columns = problem.rows.columns(problem.all_terms())
        products = inner_products(problem.all_terms(), columns, problem.observed)
        likelihood = WeightSpaceLikelihood(products, np.zeros(d), None)
    local_moves = prior.has_locals and not settings.chosen_method.plain_nuts
    parts: dict[str, Any] = {
        "likelihood": likelihood,
        "prior": prior,
        "scorer": scorer,
        "selection": setup.selection,
        "plan": Plan(local_moves, informed_flips=local_moves and setup.solver is Solver.KERNEL),
        "warmup": setup.warmup,
        "surrogates": surrogates(likelihood, scorer) if local_moves else (),
        "outcome": outcome,
    }
    if setup.route is Route.DIRECT:
        return MarginalSampler(**parts)
    kind = AugmentedSampler if setup.route is Route.AUGMENTED else CorrectedSampler
    return kind(**parts, columns=columns)


def _with_working_data(problem: Problem, initial_fit: InitialFit | None) -> Problem:
    return problem if initial_fit is None else problem._replace(observed=initial_fit.observed)


def _route(outcome: Outcome | None) -> Route:
    if outcome is None:
        return Route.DIRECT
    return Route.AUGMENTED if outcome.kind.can_augment(outcome) else Route.CORRECTED
