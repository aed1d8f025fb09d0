from types import SimpleNamespace  # SHIM: the whole file
from typing import Any

from kit._solvers import weight_conditioner


def SampledConditioner(problem: Any) -> weight_conditioner.SampledConditioner:
    trace: Any = SimpleNamespace(included=None)
    return weight_conditioner.SampledConditioner(problem, trace)
