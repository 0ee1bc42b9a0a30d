"""The options with which `fit` learns from pairs."""

from dataclasses import dataclass
from typing import Annotated, Any

from dlsrank.cli.common import option


def _pairs(help: str, metavar: str, **settings: Any) -> Any:
    return option(help, "Pairs", metavar=metavar, **settings)


@dataclass(frozen=True)
class PairFlags:
    pairs: Annotated[str | None, _pairs("Learn from these comparisons of rows.", "PAIRS")] = None
    loss: Annotated[str | None, _pairs("logistic (the default), hinge or squared.", "NAME")] = None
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
    max_pairs: Annotated[
        int | None, _pairs("Sample the pairs that labels imply down to this many.", "N", min=1)
    ] = None
