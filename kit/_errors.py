"""What users can catch, and the options that a message names, which each front door words."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Option:
    """An argument of `kit.fit`, or of a fit's method, and perhaps a value for it. As text, it is
    what the user would type: `missing="drop"` in Python, and `--missing drop` in the command."""

    name: str
    value: Any = ...

    def __str__(self) -> str:
        if (as_flag := AS_FLAG.get()) is not None:
            return as_flag(self)
        if self.value is ...:
            return f"{self.name}="
        is_word = isinstance(self.value, str) and self.value.isidentifier()
        return f'{self.name}="{self.value}"' if is_word else f"{self.name}={self.value!r:.80}"


# The command sets it for as long as it runs.
AS_FLAG: ContextVar[Callable[[Option], str] | None] = ContextVar("as_flag", default=None)


def by_door(*, python: str, command: str) -> str:
    """For advice that is no option, and differs between the front doors."""
    return python if AS_FLAG.get() is None else command


class InputError(ValueError):
    """The data or an argument cannot be used. The message says what to do about it."""

    def __init__(self, problem: str, remedy: Option | None = None) -> None:
        super().__init__(problem if remedy is None else f"{problem} Pass {remedy}.")
        self.remedy = remedy


class WarmupUnfinished(InputError):
    """The time limit came before there were draws. The same call goes on from a checkpoint."""


class ConvergenceWarning(UserWarning):
    """The chains have not converged: see `Fit.diagnostics.problems`."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped `kit.fit` or `Fit.extend`.

    Attributes:
        fit: The `kit.Fit` of the draws so far, or None if some chain had none yet.
    """

    def __init__(self, message: str = "", fit: Any = None) -> None:
        super().__init__(message)
        self.fit = fit
