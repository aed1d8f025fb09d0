from kit._checks.convergence import shortfall  # noqa: F401  (SHIM)
