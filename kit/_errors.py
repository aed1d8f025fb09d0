"""The exceptions and the warning that users can catch."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kit._results.fit import Fit


class InputError(ValueError):
    """The data or an argument cannot be used. The message says what to do about it."""


class WarmupUnfinished(InputError):
    """The time limit came before there were draws. The same call goes on from a checkpoint."""


class ConvergenceWarning(UserWarning):
    """The chains have not converged: see `Fit.diagnostics.problems`."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped `kit.fit` or `Fit.extend`.

    Attributes:
        fit: The draws so far, or None if some chain had none yet.
    """

    def __init__(self, message: str = "", fit: "Fit | None" = None) -> None:
        super().__init__(message)
        self.fit = fit
