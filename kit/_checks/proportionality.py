from kit._checks.response import trend_scores  # noqa: F401  (SHIM)
