"""What the program prints: results on standard output, progress on standard error."""

import json
import logging
import math
import re
import sys
import time
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.table import Table
from rich.text import Text

from dlsrank.redaction import redacted, without_opened_secrets

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SECONDS_BETWEEN_LOG_LINES = 10.0


def inert(text: object) -> str:
    """Users' text with its control characters escaped, so that a terminal does not obey them."""
    text = without_opened_secrets(str(text))
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def print_text(text: str) -> None:
    print(inert(text))


def print_error(text: object) -> None:
    print(f"Error: {inert(redacted(text))}", file=sys.stderr)


def print_warning(text: object) -> None:
    print(f"Warning: {inert(redacted(text))}", file=sys.stderr)


def print_traceback(_kind: object, error: BaseException, _frames: object) -> None:
    print(inert(redacted("".join(traceback.format_exception(error)))), end="", file=sys.stderr)


def print_json(value: object) -> None:
    """Strict JSON, in which an undefined figure is null."""
    print(json.dumps(_plain(value), indent=2))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Numbers are right-aligned, with four decimals or thousands separators."""
    cells = [[_plain(cell) for cell in row] for row in rows]
    table = Table(box=None, pad_edge=False)
    for index, name in enumerate(columns):
        numeric = any(isinstance(row[index], int | float) for row in cells)
        table.add_column(Text(inert(name)), justify="right" if numeric else "left", overflow="fold")
    for row in cells:
        table.add_row(*(Text(_formatted(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


@contextmanager
def showing_progress(quiet: bool) -> Iterator[None]:
    """Show the `dlsrank` logger as a live line on a terminal, and as plain lines elsewhere."""
    logger = logging.getLogger("dlsrank")
    handler = _LiveProgress() if sys.stderr.isatty() else _LoggedProgress()
    level = logger.level
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        handler.close()


class _LiveProgress(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._console = Console(stderr=True)
        self._status = self._console.status("")

    def emit(self, record: logging.LogRecord) -> None:
        text = Text(inert(record.getMessage()))
        if getattr(record, "transient", False):
            self._status.update(text)
            self._status.start()
        else:
            self._status.stop()
            self._console.print(text, soft_wrap=True)

    def close(self) -> None:
        self._status.stop()
        super().close()


class _LoggedProgress(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._last = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        recent = time.monotonic() - self._last < _SECONDS_BETWEEN_LOG_LINES
        if not (recent and getattr(record, "transient", False)):
            print(inert(record.getMessage()), file=sys.stderr, flush=True)
            self._last = time.monotonic()


def _plain(value: object) -> object:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str):
        return without_opened_secrets(value)
    if isinstance(value, Mapping):
        return {_plain(str(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _formatted(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:,.4f}"
    if isinstance(cell, int) and not isinstance(cell, bool):
        return f"{cell:,}"
    return "-" if cell is None else inert(cell)
