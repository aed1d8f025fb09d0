"""The sampler of spike and slab."""

from typing import Any

from kit._engines.base import Sampler
from kit._engines.spike.chain import InclusionSampler
from kit._engines.spike.family_chain import AugmentedInclusionSampler, CorrectedInclusionSampler
from kit._options import Settings, Solver
from kit._setup import Model, Route
from kit._solvers.remainder import remainder_of


def sampler(settings: Settings, model: Model) -> Sampler:
    setup, inclusion = model.setup, model.setup.inclusion
    assert inclusion is not None
    parts: dict[str, Any] = {
        "prior": model.prior,
        "inclusion": inclusion,
        "remainder": remainder_of(
            model.problem, setup.solver is Solver.KERNEL, inclusion.has_background
        ),
        "scorer": model.scorer,
        "selection": setup.selection,
        "warmup": setup.warmup,
    }
    if setup.route is Route.DIRECT:
        return InclusionSampler(**parts)
    assert model.outcome is not None
    kind = (
        AugmentedInclusionSampler if setup.route is Route.AUGMENTED else CorrectedInclusionSampler
    )
    return kind(**parts, outcome=model.outcome)
