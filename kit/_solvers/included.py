from typing import Any  # SHIM: the whole file

from kit._solvers.kernel_conditioner import KernelConditioner
from kit._solvers.weight_conditioner import IntegratedConditioner, SampledConditioner  # noqa: F401


def IncludedConditioner(problem: Any, trace: Any) -> SampledConditioner:
    return SampledConditioner(problem, trace)


def KinshipConditioner(problem: Any, trace: Any) -> SampledConditioner:
    return SampledConditioner(problem, trace, KernelConditioner(problem))
