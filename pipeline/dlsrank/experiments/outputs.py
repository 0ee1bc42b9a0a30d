"""An experiment's output folder: CSV files, a plot and a page."""

import base64
import io
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from dlsrank import __version__
from dlsrank.errors import InputError
from dlsrank.experiments.plots import cells_plot
from dlsrank.experiments.summary import cell_row
from dlsrank.reviewers.comparison import ResultRow
from dlsrank.storage import paths
from dlsrank.storage.files import write_table
from dlsrank.storage.folders import OutputFolder, output_folder
from dlsrank.storage.paths import Location

PAGE = "report.html"
_DOTS_PER_INCH = 120


@dataclass(frozen=True)
class Reproduction:
    """What an experiment found.

    `frames` holds the numbers by the name of their CSV file: "results" has a row per fit, and the
    frame with the experiment's `name` has a row per cell. `tables` are those cells as text to show.
    """

    name: str
    title: str
    notes: Sequence[str]
    frames: Mapping[str, pd.DataFrame]
    tables: Mapping[str, Sequence[ResultRow]]
    figure: Figure

    @classmethod
    def of_table(
        cls,
        name: str,
        title: str,
        notes: Sequence[str],
        results: pd.DataFrame,
        panels: Mapping[str, pd.DataFrame],
        columns: Mapping[str, str],
    ) -> "Reproduction":
        """One of the paper's tables, from the cells of each of its halves."""
        frames = {name: pd.concat(panels.values(), ignore_index=True), "results": results}
        as_text = partial(cell_row, columns=columns)
        tables = {
            key: list(map(as_text, cells.to_dict("records"))) for key, cells in panels.items()
        }
        return cls(name, title, notes, frames, tables, cells_plot(title, panels))

    @property
    def results(self) -> pd.DataFrame:
        return self.frames["results"]

    @property
    def summary(self) -> pd.DataFrame:
        return self.frames[self.name]

    @property
    def files(self) -> list[str]:
        return _file_names(self.name, list(self.frames))

    def write(self, folder: OutputFolder) -> None:
        for name, frame in self.frames.items():
            write_table(folder.staged(f"{name}.csv"), frame)
        plot = io.BytesIO()
        self.figure.savefig(plot, format="png", dpi=_DOTS_PER_INCH)
        paths.write_bytes(folder.staged(f"{self.name}.png"), plot.getvalue())
        paths.write_bytes(folder.staged(PAGE), self._page(plot.getvalue()).encode())

    def _page(self, plot: bytes) -> str:
        loaders = [jinja2.PackageLoader(f"dlsrank.{home}") for home in ("experiments", "report")]
        environment = jinja2.Environment(loader=jinja2.ChoiceLoader(loaders), autoescape=True)
        return environment.get_template("experiment.html").render(
            found=self, plot=base64.b64encode(plot).decode(), version=__version__
        )


def experiment_folder(
    out: Location, name: str, identity: object, overwrite: bool, more_frames: Sequence[str] = ()
) -> AbstractContextManager[OutputFolder]:
    names = _file_names(name, [name, "results", *more_frames])
    return output_folder(out, f"reproduce {name}", names, overwrite=overwrite, identity=identity)


def count_repeats(asked: int | None, default: int) -> int:
    if asked is not None and asked < 1:
        raise InputError(f"--repeats must be at least 1, not {asked}.")
    return asked or default


def _file_names(name: str, frames: Sequence[str]) -> list[str]:
    return [*(f"{frame}.csv" for frame in frames), f"{name}.png", PAGE]
