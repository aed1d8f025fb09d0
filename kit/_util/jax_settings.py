"""Which of the caller's JAX settings apply to a fit. All are scoped, and local to a thread."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

from kit._util.pytree import register_pytrees


@contextmanager
def own_settings() -> Iterator[None]:
    """Float64, and JAX's defaults for whatever would change the draws or refuse the code."""
    import jax

    register_pytrees()
    with (
        jax.enable_x64(True),
        jax.disable_jit(False),
        # A chain's saved key is a raw Threefry key.
        jax.default_prng_impl("threefry2x32"),
        jax.threefry_partitionable(True),
        jax.legacy_prng_key("allow"),
        jax.debug_key_reuse(False),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.transfer_guard("allow"),
        # A proposal may have a density that is not finite. It is then rejected.
        jax.debug_nans(False),
        jax.debug_infs(False),
    ):
        yield


def callers_settings() -> Callable[[], AbstractContextManager[None]]:
    """The calling thread's choices that a fit follows, for another thread to enter."""
    if "jax" not in sys.modules:  # then it has made none
        return nullcontext
    import jax

    config: Any = jax.config
    return partial(_following, config.jax_default_device, config.jax_log_compiles)


@contextmanager
def _following(device: Any, log_compiles: bool) -> Iterator[None]:
    import jax

    with jax.default_device(device), jax.log_compiles(log_compiles):
        yield
