"""The options that every computing command has, and the way commands share groups of options."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated, Any

import typer

from dlsrank.cli.terminal import print_error, print_json, print_text, showing_progress
from dlsrank.storage.privacy import as_private_as_inputs


def option(help: str, panel: str | None = None, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, **settings)


@dataclasses.dataclass(frozen=True)
class Job:
    workers: Annotated[
        int | None, option("Worker processes to start on this machine.", "Job", min=1)
    ] = None
    memory_limit: Annotated[
        str | None, option("Memory for each worker, like 2GB.", "Job", metavar="SIZE")
    ] = None
    scheduler: Annotated[
        str | None, option("Use the Dask cluster at this address.", "Job", metavar="ADDRESS")
    ] = None
    scratch: Annotated[
        str | None, option("A folder or URL, seen by all workers, for temporary data.", "Job")
    ] = None
    seed: Annotated[int, option("Seed of every random choice.", "Job", min=0, max=2**32 - 1)] = 0
    overwrite: Annotated[bool, option("Replace an earlier result.", "Job", "--overwrite")] = False
    quiet: Annotated[bool, option("Show no progress.", "Job", "--quiet")] = False
    json: Annotated[bool, option("Print the result as JSON.", "Job", "--json")] = False

    @contextmanager
    def running(self, *, cluster: bool = False) -> Iterator[None]:
        """Show progress, and give tasks somewhere to run. Print results after the block.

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


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Spread each parameter that is a dataclass, like `job: Job`, into one option per field."""
    own = inspect.signature(command, eval_str=True).parameters
    groups: dict[str, Any] = {
        name: parameter.annotation
        for name, parameter in own.items()
        if dataclasses.is_dataclass(parameter.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def spread(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields[name]})
        as_private_as_inputs(command)(**values)

    parameters = [parameter for name, parameter in own.items() if name not in groups]
    parameters += [parameter for group in fields.values() for parameter in group.values()]
    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    spread.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in keywords}
    return spread
