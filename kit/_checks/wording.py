"""SHIM"""

from typing import Any, NamedTuple

from kit._checks.caveat import Caveat
from kit._checks.convergence import _rounded_up as r_hat_text  # noqa: F401


class Wording(NamedTuple):
    cause: str
    remedy: str
    label: str = ""

    @property
    def text(self) -> str:
        return f"{self.cause} {self.remedy}"


def word(caveat: Caveat, _: Any) -> Wording:
    return Wording(caveat.cause, caveat.advice, caveat.label)


def ess_text(ess: float) -> str:
    return f"{ess // 1:,.0f}"
