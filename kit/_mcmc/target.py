"""What a move works with. Its planning is in NumPy, and its loop over likelihoods is compiled."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from kit._mcmc.point import Point
from kit._model.parameters import Globals
from kit._model.scale_prior import ScalePrior
from kit._model.structure import Blocks
from kit._solvers.base import Density
from kit._util.arrays import padded
from kit._util.compiled import compiled
from kit._util.pytree import pytree

# Halves the time to compile, at no cost in speed. Later versions of XLA do not have the option.
QUICK_COMPILE = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else None
program = compiled(compiler_options=QUICK_COMPILE)


@pytree
class Target:
    """The density that a move keeps."""

    likelihood: Density
    prior: ScalePrior
    shared: Blocks  # the columns of each local scale, padded to the likelihood's width


@dataclass(kw_only=True)
class Sweep:
    """What the moves of one sweep share."""

    rng: np.random.Generator
    host: Target  # in NumPy arrays
    device: Target  # the same in JAX's, for programs
    head_size: int
    memo: Any  # the likelihood's

    def padded(self, local: np.ndarray) -> np.ndarray:
        return padded(local, self.host.likelihood.width)

    def moved(self, point: Point, local: Any) -> Point:
        """To the local scales that a program returned, which may change the head and the tail."""
        host, local = self.host, np.asarray(local)[: len(point.local)]
        return point.moved(
            host.likelihood, host.shared, on_host(point.scales), local, self.head_size
        )


def on_host(scales: Globals) -> Globals:
    """Also a fixed scale, which as a Python number would be compiled for apart."""
    return scales.map(np.float64)
