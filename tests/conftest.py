"""One compilation cache for the whole run, which workers and subprocesses inherit."""

import os
import tempfile
from importlib.metadata import version


def pytest_configure(config):
    # JAX reads these variables when it is imported, so this file must not import it.
    if version("jaxlib").startswith("0.10."):  # see QUICK_COMPILE in kit/_sampling/sweep.py
        os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="kit-jax-")
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
