from kit._util.threads import in_threads  # noqa: F401
