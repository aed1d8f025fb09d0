from kit._solvers.weight_factor import Absorption, WeightFactor  # noqa: F401 (SHIM)

weight_factor = WeightFactor.of  # SHIM
