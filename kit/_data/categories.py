from kit._data.values import Category  # noqa: F401  (SHIM)
