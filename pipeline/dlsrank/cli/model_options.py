"""The options that describe a table's columns and a ranker's settings."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

from dlsrank.cli.common import option

if TYPE_CHECKING:
    from dlsrank.training.columns import Roles
    from dlsrank.training.settings import Settings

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

    def roles(self) -> "Roles":
        from dlsrank.training.columns import Roles

        return Roles(self.label, self.group, self.weight, self.ids or (), self.feature or ())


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

    def settings(self, seed: int) -> "Settings":
        from dlsrank.training.settings import Settings

        return Settings(**{name: _parsed(text) for name, text in asdict(self).items()}, seed=seed)


def _parsed(value: object) -> Any:
    word = str(value).lower()
    for number in (int, float):
        with suppress(ValueError):
            return number(word)
    return None if word == "none" else word
