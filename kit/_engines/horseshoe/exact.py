from kit._engines.horseshoe.target import in_weight_space, of_kernel  # noqa: F401
