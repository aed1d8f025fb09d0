"""The exception and the warning that users can catch."""


class InputError(ValueError):
    """The data or an argument cannot be used. The message says what to do about it."""


class ConvergenceWarning(UserWarning):
    """The chains have not converged: see `Fit.diagnostics.problems`."""
