"""What makes the suite quick: one compilation cache for the whole run, which workers and
subprocesses inherit, and the order of its files."""

import gc
import os
import tempfile
from importlib.metadata import version

import pytest

# The slowest files, so that no worker is left alone with one at the end. The first two each need
# one sampler's moves, so each worker has numba compile one, and reads the other from its cache.
FIRST = (
    "test_invariance",
    "test_inclusion",
    "test_methods",
    "test_mixed_chains",
    "test_family_chains",
    "test_docs",
    "test_ordered_chains",
    "test_formats",
    "test_plots",
    "test_findings",
    "test_spike_and_slab",
    "test_inputs",
)


def pytest_configure(config):
    config.option.loadscopereorder = False  # or xdist would start with the files of most tests
    gc.set_threshold(50_000)  # JAX and numba make so many objects that the default costs 5% more
    # JAX reads these variables when it is imported, so that must come later.
    flags = "--xla_backend_optimization_level=1"  # most of the suite's time is compiling
    if version("jaxlib").startswith("0.10."):  # see `quick_compile`
        flags += " --xla_cpu_use_fusion_emitters=false"
    os.environ.setdefault("XLA_FLAGS", flags)
    for threads in ("PJRT_NPROC", "OPENBLAS_NUM_THREADS"):  # the workers already fill the cores
        os.environ.setdefault(threads, "1")
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="kit-jax-")
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name


def pytest_collection_modifyitems(items):
    ranks = {name: rank for rank, name in enumerate(FIRST)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


@pytest.fixture(autouse=True)
def optimisation(request):
    """Unoptimised code compiles in half the time, and runs at under half the speed."""
    import jax

    from kit._util.pytree import register_pytrees

    register_pytrees()  # for tests that walk over them before any fit has
    is_short = request.node.get_closest_marker("long_run") is None
    jax.config.update("jax_disable_most_optimizations", is_short)
