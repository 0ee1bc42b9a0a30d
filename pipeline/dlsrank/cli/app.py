"""The program's entry point, and the one place that turns a failure into a message."""

import atexit
import ctypes
import gc
import io
import platform
import sys
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any, cast

import typer
from typer.core import TyperGroup

from dlsrank import __version__
from dlsrank.cli import (
    audience,
    evaluate,
    leaderboard,
    ratings,
    recommend,
    reproduce,
    reviewers,
    run,
    spectrum,
    tables,
)
from dlsrank.cli.interrupts import stop_when_asked
from dlsrank.cli.synth import synth
from dlsrank.cli.terminal import print_error, print_traceback
from dlsrank.errors import NO_FEATURES, DlsrankError, InputError
from dlsrank.redaction import redacted

_ALLOCATOR = {-1: 2**27, -2: 2**26, -3: 2**25}  # the trim threshold, top pad and mmap threshold
JOBS = {
    "Recommend": ("run", "update", "backtest", "recommend", "similar", "audience", "rerank"),
    "Rank a table, or comparisons": ("fit", "predict", "leaderboard", "spectrum"),
    "Judge rankings": ("evaluate",),
    "Keep data": ("ingest", "split", "forget", "info", "fetch", "synth"),
    "Follow the paper": ("reviewers", "submatrix", "reproduce"),
}


class _Commands(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        """The help lists the commands by job."""
        super().__init__(**settings)
        jobs = {name: job for job, names in JOBS.items() for name in names}
        for name, command in self.commands.items():
            cast(Any, command).rich_help_panel = jobs[name]
        self.commands = {name: self.commands[name] for name in jobs}

    def invoke(self, ctx: Any) -> Any:
        """Redact usage errors, which Typer prints itself and which may quote a URL's password."""
        try:
            return super().invoke(ctx)
        except Exception as error:
            if hasattr(error, "format_message") and hasattr(error, "message"):
                error.message = redacted(error.message)
                if _lacks_items(error):
                    error.message = NO_FEATURES
            raise


def _lacks_items(error: Any) -> bool:
    """Whether this is `fit --pairs` with no table."""
    parameter = getattr(error, "param", None)
    return bool(parameter and parameter.name == "table" and error.ctx.params.get("pairs"))


app = typer.Typer(
    cls=_Commands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)
_RECOMMENDING = run, recommend, audience
for topic in *_RECOMMENDING, reviewers, tables, leaderboard, evaluate, spectrum, ratings, reproduce:
    app.add_typer(topic.commands)
app.add_typer(synth, name="synth")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"dlsrank {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version)
    ] = False,
) -> None:
    """Learn and judge rankings, on data larger than memory. Start with: dlsrank run sample --out lists"""  # noqa: E501


def _keep_freed_memory() -> None:
    """Make glibc reuse freed memory. Returning it to the system causes page faults later."""
    if platform.libc_ver()[0] == "glibc":
        for setting, size in _ALLOCATOR.items():
            ctypes.CDLL(None).mallopt(setting, size)


@cache
def _command() -> Any:
    """Typer would read every command's signature again on each call."""
    return typer.main.get_command(app)


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:  # run as a program, not called from other code
        stop_when_asked()
        # Characters that the terminal's encoding lacks are spelled out, as on standard error.
        cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
        # Garbage collection during imports and at exit would take a third of a short command.
        gc.set_threshold(20_000)
        atexit.register(gc.freeze)
        _keep_freed_memory()
    try:
        _command()(arguments, prog_name="dlsrank")
    except DlsrankError as error:
        print_error(error.message)
        sys.exit(error.exit_code)
    except MemoryError:
        print_error("This machine ran out of memory.")
        sys.exit(DlsrankError.exit_code)
    except Exception as error:
        # A full disk, a denied path or an unreachable bucket: a traceback would add nothing.
        library = type(error).__module__.partition(".")[0]
        if not (isinstance(error, OSError) or library in ("aiohttp", "botocore")):
            if arguments is None:
                sys.excepthook = print_traceback
            raise
        print_error(error)
        sys.exit(InputError.exit_code)
