"""The failures that users are meant to read. The command line prints them without a traceback."""

import re

from dlsrank.redaction import redacted

TOO_MANY_DIGITS = (
    "holds whole numbers above 2^53 that would tie as float64 (subtract a common offset, or "
    "replace them by their ranks)"
)
NO_FEATURES = "To rank items from their comparisons alone, use `dlsrank leaderboard PAIRS`."


# An option that stands on its own in a sentence, with any value that plainly belongs to it.
_OPTION = re.compile(
    r"""(?<![^\s(])--([a-z][a-z-]*[a-z])"""
    r"""(?: (none|signed|sum\b|latest|utf-16-le|%\S*%\w|[,.](?=[\s)]|$)|A,B)"""
    r"""| ('[^']*'|-?\d+(?:\.\d+)?|[A-Z]+)(?!\w))?"""
)
_IN_PYTHON = {
    "overwrite": "overwrite=True",
    "all-lists": "all_lists=True",
    "header": "header=True",
    "no-header": "header=False",
    "day-first": "day_first=True",
    "month-first": "day_first=False",
    "scratch": "DLSRANK_SCRATCH",
    "memory-limit": "the workers' memory_limit",
}


class DlsrankError(Exception):
    """A failure whose message names its cause and its remedy.

    The command line prints `message`. In Python the same words name parameters in place of
    options, unless `python` gives other words.
    """

    exit_code = 1

    def __init__(self, message: object = "", python: str | None = None) -> None:
        self.message = redacted(message)
        super().__init__(_OPTION.sub(_as_parameter, redacted(python or message)))


class InputError(DlsrankError, ValueError):
    """A file, an array or a setting cannot be used as given."""

    exit_code = 2


class StoreError(InputError):
    """A store is missing, unfinished, damaged, of another kind or from a newer release."""


class ConflictError(InputError):
    """Another job changed the output first. This one wrote nothing, and can be repeated."""


class ConvergenceError(DlsrankError, RuntimeError):
    """The rounds diverged, or ran out before they reached the tolerance."""

    exit_code = 2


class RequirementError(DlsrankError):
    """A figure named by `--require` is unmet or undefined."""

    exit_code = 3


def _as_parameter(found: re.Match[str]) -> str:
    option, word, literal = found.groups()
    name, value = _IN_PYTHON.get(option, option.replace("-", "_")), repr(word) if word else literal
    return f"{name}={value}" if value else name
