from kit._solvers.kernel_conditioner import KernelConditioner as FunctionConditioner  # noqa: F401 (SHIM)
