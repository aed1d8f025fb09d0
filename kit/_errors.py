"""What users can catch, and the options that a message names, which each front door words."""

import difflib
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

LISTED = 50  # columns in one option


@dataclass(frozen=True)
class Option:
    """An argument of `kit.fit`, or of a fit's method, and perhaps a value for it. As text, it is
    what the user would type: `missing="drop"` in Python, and `--missing drop` in the command."""

    name: str
    value: Any = ...

    def __str__(self) -> str:
        if (as_flag := AS_FLAG.get()) is not None:
            return as_flag(self)
        return f"{self.name}={'' if self.value is ... else as_python(self.value)}"


def as_python(value: Any) -> str:
    """As one would type it, with "…" for an array."""
    if isinstance(value, str) and value.isidentifier():
        return f'"{value}"'
    if isinstance(value, list | tuple):
        rest = f" and {len(value) - LISTED:,} more" * (len(value) > LISTED)
        shown = (
            f"({as_python(x)[1:-1]})" if isinstance(x, tuple) and len(x) == 2 else as_python(x)
            for x in value[:LISTED]
        )
        return f"[{', '.join(shown)}{rest}]"
    if is_dataclass(value) and not isinstance(value, type):  # a prior, Between, Random or Kinship
        given = (f"{name}={as_python(each)}" for name, each in changed_fields(value).items())
        return f"kit.{type(value).__name__}({', '.join(given)})"
    return "…" if getattr(value, "shape", ()) else f"{value!r:.80}"


def changed_fields(record: Any) -> dict[str, Any]:
    """Those of a dataclass that are neither empty nor at their default."""
    return {
        each.name: value
        for each in fields(record)
        if not _is_among(value := getattr(record, each.name), (each.default, None, ()))
    }


def _is_among(value: Any, choices: Iterable[Any]) -> bool:
    """Safe for an array, and 1 is not True."""
    return any(isinstance(value, type(choice)) and value == choice for choice in choices)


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
    """Ctrl-C stopped `kit.fit`, `kit.fit_many` or `Fit.extend`.

    Attributes:
        fit: The `kit.Fit` of the draws so far, or None if some chain had none yet. From
            `kit.fit_many`, the mapping of the fits that have ended.
    """

    def __init__(self, message: str = "", fit: Any = None) -> None:
        super().__init__(message)
        self.fit = fit


def check_option(name: str, value: Any, valid: Iterable[Any]) -> None:
    """Refuse a value that is not one of the valid choices."""
    choices = list(valid)
    if _is_among(value.item() if getattr(value, "shape", None) == () else value, choices):
        return
    words = [choice for choice in choices if isinstance(choice, str)]
    nearest = difflib.get_close_matches(str(value).casefold(), words, n=1)
    raise InputError(
        f"{Option(name, value)} is not one of {', '.join(map(repr, choices))}."
        + (f" Did you mean {nearest[0]!r}?" if nearest else "")
    )
