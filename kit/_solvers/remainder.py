from kit._solvers.whitening import Woodbury  # noqa: F401 (SHIM)
