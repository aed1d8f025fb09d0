from kit._solvers.contrasts import Contrasts as CentredConditioner  # noqa: F401 (SHIM)
