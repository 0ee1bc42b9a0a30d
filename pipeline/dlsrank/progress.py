"""Progress, as records of the `dlsrank` logger, and the time that each stage takes."""

import logging
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeVar

from dlsrank.redaction import redacted

Value = TypeVar("Value")
logger = logging.getLogger("dlsrank")

_muted: ContextVar[bool] = ContextVar("muted", default=False)
_stages: ContextVar[tuple[str, ...]] = ContextVar("stages", default=())
_timings: ContextVar[tuple[int, dict[str, float]] | None] = ContextVar("timings", default=None)


def say(text: str) -> None:
    """Tell the user something that should stay on the screen."""
    if not _muted.get():
        logger.info("%s", redacted(text))


def update(text: str) -> None:
    """Tell the user how far the current stage is. The next update takes its place."""
    if not _muted.get():
        logger.info("%s", redacted(": ".join([*_stages.get(), text])), extra={"transient": True})


@contextmanager
def set_within(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def muted() -> AbstractContextManager[None]:
    """Hide the block's progress, as for one task among many."""
    return set_within(_muted, True)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Name a stretch of work in the progress lines, the dashboard's spans and the timings."""
    depth, started = len(_stages.get()), time.perf_counter()
    with set_within(_stages, (*_stages.get(), name)), span(name):
        update("started")
        yield
    seconds = time.perf_counter() - started
    if (recording := _timings.get()) and recording[0] == depth:
        recording[1][name] = recording[1].get(name, 0.0) + seconds
    if depth == 0:
        say(f"{name}: done in {seconds:.1f} s")


@contextmanager
def timed_stages() -> Iterator[dict[str, float]]:
    """Yield a dictionary that gathers the seconds of the block's outermost stages, by name."""
    seconds: dict[str, float] = {}
    with set_within(_timings, (len(_stages.get()), seconds)):
        yield seconds


@contextmanager
def span(name: str) -> Iterator[None]:
    """Name a stretch of work on the dashboard alone."""
    distributed = sys.modules.get("distributed")  # if it is not loaded, there is no dashboard
    # Dask's dataframes warn of any annotation, and a span is one.
    warnings.filterwarnings("ignore", r"Dask annotations \{'span'", UserWarning)
    with distributed.span(redacted(name)) if distributed else nullcontext():
        yield
