"""All that is decided before the first sweep, and the sampler that follows from it."""

from dataclasses import replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from kit._methods import Settings, Solver
from kit._model.families.base import Outcome
from kit._model.hierarchy import Hierarchy
from kit._model.kernel_likelihood import KernelLikelihood
from kit._model.latent import inner_products
from kit._model.likelihood import Likelihood
from kit._model.terms import Problem
from kit._model.weight_space import WeightSpaceLikelihood
from kit._sampling.active import Split, active_likelihood, split_terms
from kit._sampling.chain import MarginalSampler
from kit._sampling.expansion import Expansion, expand
from kit._sampling.explicit_chain import ExplicitSampler
from kit._sampling.family_chain import AugmentedSampler, CorrectedSampler
from kit._sampling.pair_scan import Watch, unwatched
from kit._sampling.sampler import Sampler
from kit._sampling.scores import Scorer
from kit._sampling.screen import screens
from kit._sampling.survey import Survey, survey


class Route(Enum):
    """How the chain deals with the family. The values are part of the saved format."""

    DIRECT = "direct"  # it needs no latent values
    AUGMENTED = "augmented"
    CORRECTED = "corrected"


class Setup(NamedTuple):
    """It is saved, so that loading decides nothing anew: a later release might decide otherwise."""

    prior: Hierarchy
    solver: Solver
    route: Route
    warmup: int
    survey: Survey | None  # the explicit reference makes none
    split: Split | None  # for the active set
    expansion: Expansion | None  # unless y is Gaussian

    @classmethod
    def decide(
        cls,
        settings: Settings,
        problem: Problem,
        outcome: Outcome | None = None,
        watch: Watch = unwatched,
    ) -> "Setup":
        method, prior = settings.chosen_method, Hierarchy.resolve(settings.prior, problem, outcome)
        solver = method.solver_for(problem.rows.size, problem.term_count)
        found, expansion = (None, None) if outcome is None else expand(problem, outcome, watch)
        split = None
        if solver is Solver.EXPLICIT:
            found = None
        else:
            scorer = Scorer.build(_with_working_data(problem, expansion))
            found = found or survey(scorer, watch=watch)
            split = split_terms(scorer, found) if solver is Solver.ACTIVE else None
        return cls(
            prior=prior,
            solver=solver,
            route=_route(outcome) if method.has_latent_values else Route.DIRECT,
            warmup=method.warmup if settings.warmup is None else settings.warmup,
            survey=found,
            split=split,
            expansion=expansion,
        )


def build_sampler(
    settings: Settings, problem: Problem, outcome: Outcome | None = None, setup: Setup | None = None
) -> Sampler:
    setup = setup or Setup.decide(settings, problem, outcome)
    prior, problem = setup.prior, _with_working_data(problem, setup.expansion)
    if outcome is not None and setup.expansion is not None:
        outcome = replace(outcome, nuisance=setup.expansion.nuisance)
    if setup.survey is None:
        return ExplicitSampler(problem, prior, setup.warmup, outcome)
    d, scorer, columns = len(problem.rows.features), Scorer.build(problem), None
    likelihood: Likelihood
    if setup.split is not None:
        likelihood = active_likelihood(problem, setup.survey, setup.split)
    elif setup.solver is Solver.KERNEL:
        likelihood = KernelLikelihood.build(problem)
    elif setup.route is Route.DIRECT:
        likelihood = WeightSpaceLikelihood.build(problem, problem.all_terms())
    else:
        columns = problem.rows.columns(problem.all_terms())
        products = inner_products(problem.all_terms(), columns, problem.observed)
        likelihood = WeightSpaceLikelihood(products, np.zeros(d), None)
    plan = MarginalSampler.make_plan(prior, d, settings.chosen_method.plain_nuts)
    cheaper = screens(likelihood, scorer) if plan.local_moves else ()
    parts = likelihood, prior, scorer, setup.survey, plan, setup.warmup, cheaper
    if outcome is None or setup.route is Route.DIRECT:
        return MarginalSampler(*parts, outcome)
    kind = AugmentedSampler if setup.route is Route.AUGMENTED else CorrectedSampler
    return kind(*parts, outcome=outcome, columns=columns)


def _with_working_data(problem: Problem, expansion: Expansion | None) -> Problem:
    return problem if expansion is None else problem._replace(observed=expansion.observed)


def _route(outcome: Outcome | None) -> Route:
    if outcome is None:
        return Route.DIRECT
    return Route.AUGMENTED if outcome.kind.can_augment(outcome) else Route.CORRECTED
