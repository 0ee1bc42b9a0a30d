"""The failures that users are meant to read. The command line prints them without a traceback."""

from dlsrank.option_names import in_python, parameters_of_call
from dlsrank.redaction import redacted

TOO_MANY_DIGITS = (
    "holds whole numbers above 2^53 that would tie as float64 (subtract a common offset, or "
    "replace them by their ranks)"
)
NO_FEATURES = "To rank items from their comparisons alone, use `dlsrank leaderboard PAIRS`."


class DlsrankError(Exception):
    """A failure whose message names its cause and its remedy.

    The command line prints `message`, which names options as flags. `str` gives the message for
    the Python function that was called, in the words of `python` if there are any.
    """

    exit_code = 1

    def __init__(self, message: object = "", python: str | None = None) -> None:
        self.message, self._python = redacted(message), redacted(python or message)
        super().__init__(self.message)

    def __str__(self) -> str:
        return in_python(self._python, parameters_of_call(self.__traceback__))


class InputError(DlsrankError, ValueError):
    """A file, an array or a setting cannot be used as given. It is also a `ValueError`."""

    exit_code = 2


class NoFeaturesError(InputError):
    """A table has no column to learn from."""


class StoreError(InputError):
    """A store is missing, unfinished, damaged, of another kind or from a newer release."""


class ConflictError(InputError):
    """Another job changed the output first. This one wrote nothing, and can be repeated."""


class ConvergenceError(DlsrankError, RuntimeError):
    """The rounds diverged, or ran out before they reached the tolerance. A `RuntimeError`."""

    exit_code = 2


class RequirementError(DlsrankError):
    """A figure named by `--require` is unmet or undefined."""

    exit_code = 3
