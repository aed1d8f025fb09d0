"""The sampler of spike and slab."""

from kit._engines.base import Sampler
from kit._engines.latent import sampler_around
from kit._engines.spike.chain import Spike
from kit._options import Options, Solver
from kit._setup import Model
from kit._solvers.dense_whitening import DenseWhitener
from kit._solvers.whitening import Whitener, Whitening


def sampler(options: Options, model: Model) -> Sampler:
    setup, problem, inclusion = model.setup, model.problem, model.setup.inclusion
    assert inclusion is not None and setup.selection is not None
    whitener: Whitener = (
        DenseWhitener.of(problem, inclusion.has_background)
        if setup.solver is Solver.KERNEL
        else Whitening.of(problem.rows, problem.observed.precision)
    )
    engine = Spike(
        prior=model.prior,
        scorer=model.scorer,
        selection=setup.selection,
        inclusion=inclusion,
        whitener=whitener,
    )
    return sampler_around(engine, model)
