"""The arguments and groups of flags that several commands share."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import typer

from dlsrank.cli.flags import Flags, Given
from dlsrank.cli.terminal import print_error, print_json, print_text, showing_progress
from dlsrank.datasets.options import IngestOptions
from dlsrank.keywords import option, with_keywords
from dlsrank.readers.options import TableOptions
from dlsrank.training.options import Roles, bad_rows_beside
from dlsrank.training.settings import Settings

_job = partial(option, panel="Job")


@dataclass(frozen=True)
class Job:
    workers: int | None = _job(
        None, "Worker processes to start on this machine, each with one thread.", min=1
    )
    memory_limit: str | None = _job(None, "Memory for each worker, like 2GB.", "SIZE")
    scheduler: str | None = _job(None, "Use the Dask cluster at this address.", "ADDRESS")
    scratch: str | None = _job(
        None,
        "A folder or URL, seen by all workers, for temporary data. DLSRANK_SCRATCH sets it too.",
    )
    seed: int = _job(0, "Seed of every random choice.", min=0, max=2**32 - 1)
    overwrite: bool = _job(False, "Replace an earlier result, once the new one is whole.")
    quiet: bool = _job(False, "Show no progress.")
    json: bool = _job(False, "Print the result as JSON.")

    @contextmanager
    def running(self, *, cluster: bool = False) -> Iterator[None]:
        """Show progress, and start any cluster. Print results only after the block ends.

        Tasks run on threads, unless `cluster` is true or an option asks for a cluster.
        """
        with ExitStack() as stack:
            stack.enter_context(showing_progress(self.quiet))
            if self.scratch:
                from dlsrank.storage.workspace import SCRATCH_VARIABLE

                os.environ[SCRATCH_VARIABLE] = self.scratch
                stack.callback(os.environ.pop, SCRATCH_VARIABLE)
            if cluster or self.workers or self.memory_limit or self.scheduler:
                from dlsrank.cluster.factory import open_cluster

                stack.enter_context(open_cluster(self.workers, self.memory_limit, self.scheduler))
            try:
                yield
            except KeyboardInterrupt:
                print_error("Interrupted. Earlier results are intact; the same command resumes.")
                raise

    def report(self, result: object, text: str) -> None:
        """Print the result if JSON was asked for, and otherwise the text."""
        if self.json:
            print_json(result)
        else:
            print_text(text)


class ReadingGiven(Given):
    """The reading options that were given. Bad rows are kept beside `out`, the command's output."""

    def keywords(self, out: str) -> Given:
        return self | {"bad_rows_file": bad_rows_beside(out)}

    def options(self, out: str) -> IngestOptions:
        return with_keywords(self.keywords(out), IngestOptions())[0]


class SettingsGiven(Given):
    """A ranker's settings, most of which take a number or a word."""

    def keywords(self) -> Given:
        return {name: _number_or_word(text) for name, text in self.items()}


def _number_or_word(value: object) -> Any:
    word = str(value).lower()
    for number in (int, float):
        with suppress(ValueError):
            return number(word)
    return None if word == "none" else word


Ratings = Annotated[
    str,
    typer.Argument(
        help="A text, Parquet, JSON Lines or xlsx file, a glob or folder of them, a MovieLens or "
        "RecBole folder or zip, a store, or the word sample.",
        show_default=False,
    ),
]
TableArgument = Annotated[
    str, typer.Argument(help="Delimited text, Parquet, SVMlight/LETOR, a glob or a store.")
]
ColumnFlags = Annotated[Given, Flags(Roles)]
ModelFlags = Annotated[SettingsGiven, Flags(Settings)]
DatedTableFlags = Annotated[ReadingGiven, Flags(TableOptions)]
TableFlags = Annotated[ReadingGiven, Flags(TableOptions, without=["day_first"])]
LogFlags = Annotated[ReadingGiven, Flags(IngestOptions, without=["day_first"])]
# In the paper's studies, `--repeats` counts the draws.
RatingsFlags = Annotated[ReadingGiven, Flags(IngestOptions, without=["day_first", "repeats"])]
