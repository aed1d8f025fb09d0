from kit._solvers.basis import GramStatistics, QRStatistics, Statistics  # noqa: F401 (SHIM)
from kit._solvers.function_space import KernelFactor  # noqa: F401 (SHIM)
