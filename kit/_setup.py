"""All that is decided before the first sweep, and the model that follows from it."""

from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from kit._model.families.base import Outcome
from kit._model.inclusion import InclusionPrior
from kit._model.priors import SpikeAndSlab
from kit._model.problem import GaussianData, Problem
from kit._model.scale_prior import ScalePrior
from kit._model.terms import Terms
from kit._model.variables import Variables
from kit._options import Options, Solver
from kit._search.active_set import Split, active_likelihood, split_terms
from kit._search.forward_selection import Selection, forward_selection
from kit._search.initial_fit import InitialFit, fit_initial
from kit._search.pair_scan import QUIET, Search
from kit._search.scores import Scorer
from kit._solvers.basis import Basis
from kit._solvers.function_space import FunctionSpace
from kit._solvers.weight_space import WeightSpace
from kit._util.threads import one_blas_thread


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
    split: Split | None  # for method="active", unless its draws decide
    initial_fit: InitialFit | None  # unless y is Gaussian
    inclusion: InclusionPrior | None = None  # under spike and slab

    @classmethod
    @one_blas_thread()  # on a busy machine, BLAS's threads mostly wait for each other
    def decide(
        cls,
        options: Options,
        problem: Problem,
        outcome: Outcome | None = None,
        search: Search = QUIET,
        variables: Variables | None = None,
    ) -> "Setup":
        method, prior = options.chosen_method, ScalePrior.resolve(options.prior, problem, outcome)
        rows, terms = problem.rows, problem.term_count + problem.rows.dense_random_count
        solver = options.solver_for(rows.size, terms, rows.random)
        inclusion = found = initial_fit = split = None
        if isinstance(given := options.prior, SpikeAndSlab):
            variables = variables or Variables.plain(len(rows.features))
            inclusion = InclusionPrior.resolve(
                problem.structure, variables, rows.size, given.expected, bool(given.background)
            )
        route = Route.DIRECT
        if outcome is not None:
            found, initial_fit = fit_initial(problem, outcome, search)
            if method.has_latent_values:
                route = Route.AUGMENTED if outcome.family.can_augment(outcome) else Route.CORRECTED
            elif outcome.has_hidden_values and not method.is_exact:
                prior = prior.holding_sigma(found.noise)
        if solver is Solver.EXPLICIT:
            found = None
        else:
            scorer = Scorer.build(_with_working_data(problem, initial_fit))
            found = found or forward_selection(scorer, search=search)
            split = split_terms(scorer, found) if options.is_active_ridge else None
        return cls(
            prior=prior,
            solver=solver,
            route=route,
            warmup=options.warmup_sweeps,
            selection=found,
            split=split,
            initial_fit=initial_fit,
            inclusion=inclusion,
        )


@dataclass(frozen=True, kw_only=True)
class Model:
    """What the chains sample, and what their draws are read by. It needs no JAX."""

    setup: Setup
    scorer: Scorer  # of the problem, which for a family has the initial fit's working data
    outcome: Outcome | None
    # For method="active": the terms that are read together, and those of them that are surely in.
    split: Split | None
    strong: Terms | None

    @classmethod
    def build(cls, setup: Setup, problem: Problem, outcome: Outcome | None = None) -> "Model":
        if outcome is not None and setup.initial_fit is not None:
            outcome = replace(outcome, parameter=setup.initial_fit.parameter)
        return cls(
            setup=setup,
            scorer=Scorer.build(_with_working_data(problem, setup.initial_fit)),
            outcome=outcome,
            split=setup.split,
            strong=setup.selection.terms if setup.selection else None,
        )

    @property
    def problem(self) -> Problem:
        return self.scorer.problem

    @property
    def prior(self) -> ScalePrior:
        return self.setup.prior

    @cached_property
    def basis(self) -> Basis | None:
        """For a family whose chain has coefficients, in weight space."""
        has_latent_values = self.outcome is not None and self.setup.route is not Route.DIRECT
        if has_latent_values and self.setup.solver is Solver.WEIGHT_SPACE:
            return Basis.of(self.problem.rows, self.problem.all_terms())
        return None

    @cached_property
    def likelihood(self) -> FunctionSpace | WeightSpace:
        """Of the scales, with every term's coefficient integrated out."""
        problem = self.problem
        if self.split is not None and self.strong is not None:
            return active_likelihood(problem, self.strong, self.split)
        if self.setup.solver is Solver.KERNEL:
            return FunctionSpace.build(problem)
        if self.basis is None:
            return WeightSpace.build(problem, problem.all_terms())
        statistics = self.basis.inner_products(problem.observed)
        return WeightSpace(statistics=statistics, feature_count=len(problem.rows.features))

    def with_gaussian_data(self, observed: GaussianData) -> "Model":
        return replace(self, scorer=self.scorer.of_working_data(observed), outcome=None)


def _with_working_data(problem: Problem, initial_fit: InitialFit | None) -> Problem:
    return problem if initial_fit is None else replace(problem, observed=initial_fit.observed)
