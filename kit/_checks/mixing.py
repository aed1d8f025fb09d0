from kit._checks.convergence import Mixing  # noqa: F401  (SHIM)
