"""The sampler of a continuous prior."""

from typing import Any

from kit._engines.base import Sampler
from kit._engines.horseshoe.active import ActiveSampler
from kit._engines.horseshoe.chain import MarginalSampler
from kit._engines.horseshoe.family_chain import AugmentedSampler, CorrectedSampler
from kit._engines.horseshoe.surrogate import Surrogate
from kit._options import Settings, Solver, has_few_terms
from kit._setup import Model, Route
from kit._solvers.weight_space import WeightSpace, reduce_rows


def sampler(settings: Settings, model: Model) -> Sampler:
    setup = model.setup
    if setup.solver is Solver.ACTIVE and model.prior.has_locals:
        return _active_sampler(model)
    assert model.likelihood is not None and setup.selection is not None
    surrogate, likelihood, method = None, model.likelihood, settings.chosen_method
    if model.prior.has_locals and not (method.plain_nuts or method.finds_mode):
        statistics = likelihood.statistics if isinstance(likelihood, WeightSpace) else None
        surrogate = Surrogate.build(model.prior, model.scorer, setup.selection.noise, statistics)
    parts: dict[str, Any] = {
        "likelihood": model.likelihood,
        "prior": model.prior,
        "shared": model.problem.structure.scales.padded(model.likelihood.width),
        "scorer": model.scorer,
        "selection": setup.selection,
        "warmup": setup.warmup,
        "surrogate": surrogate,
    }
    if setup.route is Route.DIRECT:
        return MarginalSampler(**parts)
    assert model.outcome is not None
    kind = AugmentedSampler if setup.route is Route.AUGMENTED else CorrectedSampler
    return kind(**parts, outcome=model.outcome, basis=model.basis)


def _active_sampler(model: Model) -> Sampler:

    problem, selection, statistics = model.problem, model.setup.selection, None
    assert selection is not None
    if has_few_terms(problem.rows.size, problem.term_count) and not problem.rows.random:
        statistics = reduce_rows(problem, problem.all_terms())
    return ActiveSampler(
        surrogate=Surrogate.build(model.prior, model.scorer, selection.noise, statistics),
        scorer=model.scorer,
        selection=selection,
        warmup=model.setup.warmup,
    )
