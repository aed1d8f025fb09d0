from kit._engines.horseshoe.surrogate import Coefficients  # noqa: F401
