"""The options that describe a table's columns and a ranker's settings."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from dlsrank.cli.common import option

_KERNELS = "gaussian, laplacian, matern, linear, polynomial or inverse-multiquadric."


def _column(help: str, *names: str) -> Any:
    return option(help, "Columns", *names, metavar="COLUMN")


def _setting(help: str, metavar: str) -> Any:
    return option(help, "Model", metavar=metavar)


@dataclass(frozen=True)
class ColumnFlags:
    label: Annotated[str | None, _column("What to rank by; higher is better.")] = None
    group: Annotated[str | None, _column("Compare only rows that share this, like a query.")] = None
    weight: Annotated[str | None, _column("How many rows each row counts as.")] = None
    ids: Annotated[list[str] | None, _column("An id, not a feature. May repeat.", "--id")] = None
    feature: Annotated[list[str] | None, _column("Use only these features. May repeat.")] = None

    def keywords(self) -> dict[str, Any]:
        return {"id" if name == "ids" else name: value for name, value in asdict(self).items()}


@dataclass(frozen=True)
class ModelFlags:
    method: Annotated[str, _setting("lsrank, dlsrank, dlsrank-c or dlsrank-cg.", "NAME")] = "auto"
    kernel: Annotated[str, _setting(_KERNELS, "NAME")] = "auto"
    bandwidth: Annotated[str, _setting("The kernel's width d, after scaling.", "NUMBER")] = "auto"
    regularization: Annotated[str, _setting("The penalty λ on the norm.", "NUMBER")] = "auto"
    machines: Annotated[str, _setting("How many local machines share the rows.", "N")] = "auto"
    rounds: Annotated[str, _setting("Rounds of dlsrank-c; a limit for dlsrank-cg.", "N")] = "auto"
    centers: Annotated[str, _setting("Nyström centres, or all for the exact basis.", "N")] = "auto"
    scale: Annotated[str, _setting("none takes features and labels as they are.", "HOW")] = "auto"
    tol: Annotated[float, _setting("The relative residual at which to stop.", "NUMBER")] = 1e-3

    def keywords(self) -> dict[str, Any]:
        return {name: _parsed(text) for name, text in asdict(self).items()}


def _parsed(value: object) -> Any:
    word = str(value).lower()
    for number in (int, float):
        with suppress(ValueError):
            return number(word)
    return None if word == "none" else word
