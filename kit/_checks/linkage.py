"""SHIM"""

from typing import Any

from kit._checks.pairs import NEARBY, are_nearby  # noqa: F401


def linkage_caveats(encoding: Any, selected: list) -> list:
    return [each for each in selected if are_nearby(encoding, each)]
