"""Exact Pólya-Gamma draws, for any shape and tilt.

PG(b, c) is infinitely divisible, with Lévy density b·θ(x)·exp(−c²x/2) / √(8πx³), where
θ(x) = Σ (−1)ⁿ exp(−n²/2x) over all integers n. Write θ(x) as exp(−ax) plus a rest, with a = π²/2.
The first part adds up to an inverse Gaussian. The rest lies between 0 and a·x·exp(−2x), so it has
finitely many jumps, which are thinned from gamma draws.
"""

import numpy as np
from jaxtyping import Float

_A = np.pi**2 / 2
_CROSSOVER = 0.16  # on each side, three terms of one series for θ are exact in float64


def polya_gamma(
    rng: np.random.Generator, shape: Float[np.ndarray, " n"], tilt: Float[np.ndarray, " n"]
) -> Float[np.ndarray, " n"]:
    """The cost grows with the shapes: about one gamma draw for each unit."""
    smooth = rng.wald(shape / 2 / np.hypot(tilt, np.pi), shape**2 / 4)
    rate = 2 + tilt**2 / 2
    row = np.repeat(np.arange(len(tilt)), rng.poisson(shape * _A / np.sqrt(8 * rate)))
    jumps = rng.standard_normal(len(row)) ** 2 / (2 * rate[row])
    return smooth + np.bincount(row, jumps * (rng.random(len(row)) < kept(jumps)), len(tilt))


def kept(x: np.ndarray) -> np.ndarray:
    """The chance that a proposed jump of this size is real."""
    near, far = np.exp(-0.5 / x), np.exp(-_A * x)
    small = -np.expm1(-_A * x) - 2 * (near - near**4 + near**9)
    large = np.sqrt(8 * np.pi * x) * (far + far**9 + far**25) - far
    return np.where(x < _CROSSOVER, small, large) / (_A * x * np.exp(-2 * x))
