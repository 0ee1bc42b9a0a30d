"""The options that describe a table's columns, a ranker's settings and a table of pairs."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from dlsrank.cli.common import option

_KERNELS = "gaussian, laplacian, matern, linear, polynomial or inverse-multiquadric."


def _column(help: str) -> Any:
    return option(help, "Columns", metavar="COLUMN")


def _setting(help: str, metavar: str) -> Any:
    return option(help, "Model", metavar=metavar)


@dataclass(frozen=True)
class ColumnFlags:
    label: Annotated[str | None, _column("What to rank by; higher is better.")] = None
    group: Annotated[str | None, _column("Compare only rows that share this, like a query.")] = None
    weight: Annotated[str | None, _column("How many rows each row counts as.")] = None
    id: Annotated[list[str] | None, _column("An id, not a feature. May repeat.")] = None
    feature: Annotated[list[str] | None, _column("Use only these features. May repeat.")] = None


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


def _pairs(help: str, metavar: str, **settings: Any) -> Any:
    return option(help, "Pairs", metavar=metavar, **settings)


@dataclass(frozen=True)
class ComparisonFlags:
    first: Annotated[str | None, _pairs("The first item, or the winner.", "COLUMN")] = None
    second: Annotated[str | None, _pairs("The second item, or the loser.", "COLUMN")] = None
    outcome: Annotated[
        str | None, _pairs("How the first item did; none if it always won.", "COLUMN")
    ] = None
    outcomes: Annotated[
        str | None, _pairs("signed, or the spellings of WIN,LOSS,DRAW, like 1,2,X.", "CODES")
    ] = None
    wins: Annotated[
        str | None, _pairs("The columns that count each item's wins, and perhaps draws.", "A,B")
    ] = None
    scores: Annotated[
        str | None, _pairs("The columns of each item's score. The higher wins.", "A,B")
    ] = None


@dataclass(frozen=True)
class PairFlags(ComparisonFlags):
    pairs: Annotated[str | None, _pairs("Learn from these comparisons of rows.", "PAIRS")] = None
    loss: Annotated[
        str | None,
        _pairs("squared (the default on labels), logistic (on pairs), hinge or softmax.", "NAME"),
    ] = None
    max_pairs: Annotated[
        int | None, _pairs("Sample the pairs that labels imply down to this many.", "N", min=1)
    ] = None


def _parsed(value: object) -> Any:
    word = str(value).lower()
    for number in (int, float):
        with suppress(ValueError):
            return number(word)
    return None if word == "none" else word
