"""Which engine a model has. No other code asks."""

from kit._engines.base import Sampler
from kit._options import Settings, Solver
from kit._setup import Model


def build_sampler(settings: Settings, model: Model) -> Sampler:
    """This is where JAX and numba are first imported."""
    setup = model.setup
    if setup.inclusion is not None:
        from kit._engines.spike import build as spike

        return spike.sampler(settings, model)
    if setup.solver is Solver.EXPLICIT:
        from kit._engines.reference.chain import ExplicitSampler

        return ExplicitSampler(model.problem, model.prior, setup.warmup, model.outcome)
    from kit._engines.horseshoe import build as horseshoe

    return horseshoe.sampler(settings, model)
