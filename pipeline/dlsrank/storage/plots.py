"""Plots as files, whose ending chooses the format."""

import io
from typing import TYPE_CHECKING

from dlsrank.errors import InputError
from dlsrank.storage import paths
from dlsrank.storage.paths import Location

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def check_plot(plot: Location, overwrite: bool) -> None:
    """Refuse the file before the work starts, rather than after it."""
    if _format(plot) not in ("png", "svg", "pdf"):
        raise InputError(f"{plot} must end in .png, .svg or .pdf, which chooses the format.")
    paths.check_writable(plot)
    if paths.exists(plot) and not overwrite:
        raise InputError(f"{plot} already exists. Pass --overwrite to replace it.")


def save_plot(plot: Location, figure: "Figure") -> None:
    figure.savefig(content := io.BytesIO(), format=_format(plot), dpi=120)
    paths.write_bytes(plot, content.getvalue())


def _format(plot: Location) -> str:
    return str(plot).rpartition(".")[2].lower()
