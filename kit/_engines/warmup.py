from kit._engines.base import Warmup  # noqa: F401
