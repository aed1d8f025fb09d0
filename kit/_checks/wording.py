"""SHIM"""

from typing import Any


def word(caveat: Any, _: Any) -> Any:
    return caveat
