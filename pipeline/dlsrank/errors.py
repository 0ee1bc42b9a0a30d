"""The failures that users are meant to read. The command line prints them without a traceback."""

from dlsrank.redaction import redacted

TOO_MANY_DIGITS = (
    "holds whole numbers above 2^53 that would tie as float64 (subtract a common offset, or "
    "replace them by their ranks)"
)


class DlsrankError(Exception):
    """A failure whose message names its cause and its remedy."""

    exit_code = 1

    def __init__(self, message: object = "", python: str | None = None) -> None:
        self.message = redacted(message)
        super().__init__(redacted(python) if python else self.message)


class InputError(DlsrankError, ValueError):
    """A file, an array or a setting cannot be used as given."""

    exit_code = 2


class StoreError(InputError):
    """A store is missing, unfinished, damaged, of another kind or from a newer release."""


class ConvergenceError(DlsrankError, RuntimeError):
    """The rounds diverged, or ran out before they reached the tolerance."""

    exit_code = 2


class RequirementError(DlsrankError):
    """A figure named by `--require` is unmet or undefined."""

    exit_code = 3
