"""The sampler of the explicit reference."""

from kit._engines.base import Sampler
from kit._engines.reference.chain import Explicit
from kit._options import Options
from kit._setup import Model


def sampler(options: Options, model: Model) -> Sampler:
    return Sampler(Explicit(model.problem, model.prior, model.outcome), model.setup.warmup)
