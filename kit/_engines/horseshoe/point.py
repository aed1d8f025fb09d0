from kit._engines.horseshoe.target import Point  # noqa: F401
