"""The sampler of a continuous prior."""

from dataclasses import replace
from typing import Any

from kit._engines.base import Sampler
from kit._engines.horseshoe.active import Active
from kit._engines.horseshoe.chain import HorseshoeEngine
from kit._engines.horseshoe.surrogate import Surrogate
from kit._engines.horseshoe.target import Target
from kit._engines.latent import sampler_around
from kit._options import Options, Solver, has_few_terms
from kit._setup import Model
from kit._solvers.basis import Statistics
from kit._solvers.weight_space import WeightSpace, reduce_rows


def sampler(options: Options, model: Model) -> Sampler:
    setup, problem, prior = model.setup, model.problem, model.prior
    assert setup.selection is not None
    guide: dict[str, Any] = {"prior": prior, "scorer": model.scorer, "selection": setup.selection}
    noise = setup.selection.noise
    statistics: Statistics | None = None
    if setup.solver is Solver.ACTIVE and prior.has_locals:
        if has_few_terms(problem.rows.size, problem.term_count) and not problem.rows.random:
            statistics = reduce_rows(problem, problem.all_terms())
        surrogate = Surrogate.build(prior, model.scorer, noise, statistics)
        return Sampler(Active(**guide, surrogate=surrogate), setup.warmup)

    likelihood = model.likelihood  # not before: with the terms that "active" is for, it is vast
    shared = problem.structure.scales.padded(likelihood.width)
    target = Target(likelihood=likelihood, prior=prior, shared=shared)
    if options.chosen_method.finds_mode:
        from kit._engines.horseshoe.map import ModeSearch  # which imports Optax

        return Sampler(ModeSearch(**guide, target=target), setup.warmup)
    engine = HorseshoeEngine(**guide, target=target, basis=model.basis)
    if prior.has_locals and not options.chosen_method.plain_nuts:
        statistics = likelihood.statistics if isinstance(likelihood, WeightSpace) else None
        engine = replace(engine, surrogate=Surrogate.build(prior, model.scorer, noise, statistics))
    return sampler_around(engine, model)
