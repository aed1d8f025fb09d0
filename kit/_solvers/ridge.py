from kit._solvers.regression import Regression as Ridge  # noqa: F401 (SHIM)
