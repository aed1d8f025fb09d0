"""All that is decided before the first sweep, and the model and sampler that follow from it."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from kit._model.families.base import Outcome
from kit._model.inclusion import InclusionPrior
from kit._model.priors import SpikeAndSlab
from kit._model.problem import GaussianData, Problem
from kit._model.scale_prior import ScalePrior
from kit._model.trace import Trace
from kit._model.variables import Variables
from kit._options import Settings, Solver
from kit._search.active_set import Split, active_likelihood, split_by_draws, split_terms
from kit._search.forward_selection import Selection, forward_selection
from kit._search.initial_fit import InitialFit, fit_initial
from kit._search.pair_scan import QUIET, Search
from kit._search.scores import Scorer
from kit._solvers.base import Conditioner, Likelihood
from kit._solvers.basis import Basis
from kit._solvers.function_conditional import FunctionConditioner
from kit._solvers.function_space import FunctionSpace
from kit._solvers.included import IncludedConditioner, IntegratedConditioner, KinshipConditioner
from kit._solvers.sampled import SampledConditioner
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
        settings: Settings,
        problem: Problem,
        outcome: Outcome | None = None,
        search: Search = QUIET,
        variables: Variables | None = None,
    ) -> "Setup":
        method, prior = settings.chosen_method, ScalePrior.resolve(settings.prior, problem, outcome)
        rows, inclusion = problem.rows, None
        solver = settings.solver_for(
            rows.size, problem.term_count + rows.dense_random_count, rows.random
        )
        if isinstance(given := settings.prior, SpikeAndSlab):
            variables = variables or Variables.plain(len(rows.features))
            inclusion = InclusionPrior.resolve(
                problem.structure, variables, rows.size, given.expected, bool(given.background)
            )
        found, initial_fit = (
            (None, None) if outcome is None else fit_initial(problem, outcome, search)
        )
        if found and outcome and outcome.has_hidden_values and not method.is_exact:
            prior = prior.holding_sigma(found.noise)
        split = None
        if solver is Solver.EXPLICIT:
            found = None
        else:
            scorer = Scorer.build(_with_working_data(problem, initial_fit))
            found = found or forward_selection(scorer, search=search)
            split = (
                split_terms(scorer, found)
                if solver is Solver.ACTIVE and not prior.has_locals
                else None
            )
        return cls(
            prior=prior,
            solver=solver,
            route=_route(outcome) if method.has_latent_values else Route.DIRECT,
            warmup=settings.warmup_sweeps,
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
    likelihood: Likelihood | None  # unless the sampler has its own
    basis: Basis | None  # for a family in weight space
    split: Split | None  # for method="active": the setup's, or that of some draws

    @classmethod
    def build(cls, setup: Setup, problem: Problem, outcome: Outcome | None = None) -> "Model":
        problem, basis = _with_working_data(problem, setup.initial_fit), None
        if outcome is not None and setup.initial_fit is not None:
            outcome = replace(outcome, parameter=setup.initial_fit.parameter)
        likelihood: Likelihood | None
        if setup.selection is None or setup.inclusion is not None:
            likelihood = None
        elif setup.split is not None:
            likelihood = active_likelihood(problem, setup.selection.terms, setup.split)
        elif setup.solver is Solver.ACTIVE:
            likelihood = None
        elif setup.solver is Solver.KERNEL:
            likelihood = FunctionSpace.build(problem)
        elif setup.route is Route.DIRECT:
            likelihood = WeightSpace.build(problem, problem.all_terms())
        else:
            basis = Basis.of(problem.rows, problem.all_terms())
            statistics = basis.inner_products(problem.observed)
            likelihood = WeightSpace(
                statistics=statistics, feature_count=len(problem.rows.features)
            )
        scorer = Scorer.build(problem)
        return cls(
            setup=setup,
            scorer=scorer,
            outcome=outcome,
            likelihood=likelihood,
            basis=basis,
            split=setup.split,
        )

    @property
    def problem(self) -> Problem:
        return self.scorer.problem

    @property
    def prior(self) -> ScalePrior:
        return self.setup.prior

    def for_draws(self, traces: list[Trace]) -> "Model":
        """Under `method="active"`, they decide which terms are read together."""
        if self.setup.solver is not Solver.ACTIVE or self.setup.split is not None:
            return self
        strong, split = split_by_draws(self.scorer, traces)
        likelihood = active_likelihood(self.problem, strong, split)
        return replace(self, split=split, likelihood=likelihood)

    def with_gaussian_data(self, observed: GaussianData) -> "Model":
        """The same scales and terms, with the coefficients integrated out given these data."""
        problem = replace(self.problem, observed=observed)
        likelihood: Likelihood | None
        if self.setup.inclusion is not None:
            likelihood = None
        elif self.setup.solver is Solver.KERNEL:
            likelihood = FunctionSpace.build(problem)
        else:
            likelihood = WeightSpace.build(problem, problem.all_terms())
        scorer = self.scorer._replace(problem=problem)
        return replace(self, scorer=scorer, outcome=None, likelihood=likelihood, basis=None)

    def conditioner(self, trace: Trace) -> Conditioner:
        if trace.included is not None:
            is_dense = self.setup.solver is Solver.KERNEL
            if trace.coefficients.size:
                return (KinshipConditioner if is_dense else IncludedConditioner)(
                    self.problem, trace
                )
            return (
                FunctionConditioner(self.problem, np.inf)
                if is_dense
                else IntegratedConditioner(self.problem)
            )
        if self.likelihood is None or self.basis is not None:  # the draws hold the coefficients
            return SampledConditioner(self.problem)
        small = 1 / trace.scales.tau.max() if self.prior.has_locals else np.inf
        return self.likelihood.conditioner(self.problem, small)


def _with_working_data(problem: Problem, initial_fit: InitialFit | None) -> Problem:
    return problem if initial_fit is None else replace(problem, observed=initial_fit.observed)


def _route(outcome: Outcome | None) -> Route:
    if outcome is None:
        return Route.DIRECT
    return Route.AUGMENTED if outcome.family.can_augment(outcome) else Route.CORRECTED
