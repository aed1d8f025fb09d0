from kit._data.response import MAX_GRADES  # noqa: F401  (SHIM)
