"""One compilation cache for the whole run, which workers and subprocesses inherit."""

import os
import tempfile


def pytest_configure(config):
    # JAX reads the variable when it is imported, so this file must not import it.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="kit-jax-")
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
