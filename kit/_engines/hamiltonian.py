"""One Hamiltonian trajectory in NumPy, for a few numbers whose covariance is roughly known."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float


def trajectory(
    rng: np.random.Generator,
    now: Float[np.ndarray, " k"],
    density_and_gradient: Callable[[np.ndarray], tuple[float, np.ndarray]],
    root: Float[np.ndarray, "k k"],
    steps: int,
    sizes: tuple[float, float],
) -> Float[np.ndarray, " k"]:
    """Its end if Metropolis accepts that, or else `now`. Normal numbers times `root`, which must
    not depend on `now`, have about the target's covariance. The step size is uniform in `sizes`."""
    size, momentum = rng.uniform(*sizes), rng.standard_normal(len(now))
    density, gradient = density_and_gradient(now)
    before, end, kick = density - momentum @ momentum / 2, now, size / 2 * root @ gradient
    with np.errstate(all="ignore"):  # one that diverges ends in NaN, and is refused
        for _ in range(steps):
            end = end + size * (momentum := momentum + kick) @ root
            density, gradient = density_and_gradient(end)
            kick = size / 2 * root @ gradient
            momentum = momentum + kick
        return end if np.log(rng.random()) < density - momentum @ momentum / 2 - before else now
