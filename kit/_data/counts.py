from kit._data.response import Event, read_events, read_trials  # noqa: F401  (SHIM)
