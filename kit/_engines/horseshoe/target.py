"""The density that the chains keep, and how the programs that evaluate it are compiled."""

import numpy as np

from kit._model.parameters import Globals
from kit._model.scale_prior import ScalePrior
from kit._model.structure import Blocks
from kit._solvers.base import Likelihood
from kit._util.compiled import compiled, quick_compile
from kit._util.pytree import pytree

program = compiled(compiler_options=quick_compile())


@pytree
class Target:
    likelihood: Likelihood
    prior: ScalePrior
    shared: Blocks  # the columns of each local scale, padded to the likelihood's width


def on_host(scales: Globals) -> Globals:
    """Also a fixed scale, which as a Python number would be compiled for apart."""
    return scales.map(np.float64)
