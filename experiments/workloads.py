"""What benchmark_release.py times. Each runs in a new process, under any release of kit.

Nothing but the standard library is imported at the top, since importing is one of the things timed.
"""

import importlib
import json
import logging
import sys
import time
import warnings


def importing() -> dict[str, float]:
    began = time.perf_counter()
    _ = importlib.import_module("kit").fit  # its names load on first use
    return {"seconds": time.perf_counter() - began}


def readme() -> dict[str, float]:
    """With the import, since a release may leave a part of that to its first fit."""
    began = time.perf_counter()
    import kit

    X, y, _ = kit.datasets.simulate(200, 50)
    fit = kit.fit(X, y, progress=False)
    str(fit), fit.main_effects(), fit.interactions(), fit.predict(X[:5])
    return {"seconds": time.perf_counter() - began, "converged": fit.diagnostics.converged}


def compiling() -> dict[str, float]:
    """How much longer a short fit takes than a repeat of it: the first, and two of nearly its
    shape. Compilations are counted from JAX's own log."""
    import jax

    import kit

    importlib.import_module("arviz_stats.base")  # or its import would count as compiling
    warnings.simplefilter("ignore", kit.ConvergenceWarning)
    messages: list[str] = []
    logger = logging.getLogger("jax")
    logger.handlers, logger.propagate = [handler := logging.Handler()], False
    handler.emit = lambda entry: messages.append(entry.getMessage())
    jax.config.update("jax_log_compiles", True)

    def seconds(n: int, d: int) -> float:
        began = time.perf_counter()
        kit.fit(*kit.datasets.simulate(n, d)[:2], warmup=10, draws=4, progress=False)
        return time.perf_counter() - began

    row = {}
    for prefix, shape in {"": (200, 1_000), "row_": (201, 1_000), "column_": (200, 1_001)}.items():
        messages.clear()
        row[f"{prefix}seconds"] = seconds(*shape) - seconds(*shape)
        row[f"{prefix}compilations"] = sum("Finished XLA compilation" in each for each in messages)
    return row


WORKLOADS = {"import": importing, "compiling": compiling, "readme": readme}

if __name__ == "__main__":
    print(json.dumps(WORKLOADS[sys.argv[1]]()))
