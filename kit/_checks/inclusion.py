from kit._checks.convergence import MAX_ERROR, Agreement  # noqa: F401  (SHIM)
