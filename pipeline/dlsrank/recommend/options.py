"""The options of `run` and `backtest`. They stand apart so that `--help` need not import NumPy."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, Literal, TypeAlias

from dlsrank.datasets.options import Date
from dlsrank.keywords import option

By: TypeAlias = Literal["auto", "random", "time", "date"]
Duration: TypeAlias = str | float | timedelta
_lists, _measuring = partial(option, panel="Lists"), partial(option, panel="Measuring")


@dataclass(frozen=True)
class ListOptions:
    """From Python, `exclude_items` and `only_items` take ids as well as a file of them."""

    top: int = _lists(10, "Items in a list. A longer list starts with the shorter one.", min=1)
    relevant: float | None = _measuring(
        None,
        "The least rating that counts as liked. By default three quarters of the way up the "
        "scale, like 4 of 5, and in a summed log any sum above 0.",
    )
    exclude_items: Any = _lists(
        (),
        "Never list the items in this file: one id per line, or a table with an item column.",
        "FILE",
    )
    only_items: Any = _lists(None, "List only the items in this file.", "FILE")
    seed: int = 0
    include_seen: bool = _lists(
        False, "Lists may hold items that the user has had, unless they were returned."
    )
    max_per: Mapping[str, int] | str | Iterable[str] | None = _lists(
        None,
        "At most N items in a list share a value of this column of the catalogue. May repeat.",
        "COLUMN=N",
    )
    every: Duration | None = _lists(
        None,
        "The period: how long a list will be in use, like 6h or 1d. By default a day, but a week "
        "or more in a log with under 25 events a day, and less in one of under eight days.",
        "TIME",
    )


@dataclass(frozen=True)
class RunOptions(ListOptions):
    holdout: float = _measuring(0.2, "The share of the data to measure on; 0 skips measuring.")
    by: By = _measuring(
        "auto",
        "What to predict and measure on: a random share of each user's items, their latest "
        "(time), or the next period (date). Auto is date for events with real times, time for "
        "those of single visits, and random for ratings.",
    )
    model_only: bool = _lists(False, "Write no lists.")
    require: str | Sequence[str] = _measuring(
        (),
        "Keep the earlier lists and exit with 3 unless this holds, like 'ndcg@10>=0.3', "
        "'ndcg@10>popularity' or 'ndcg@10>=0.95*previous'. May repeat.",
    )
    show_user: Any = _measuring(
        (),
        "Put this user's id, favourites and list in the report and metrics.json. May repeat.",
        "ID",
        type=list[str],
    )
    date: Date | None = _measuring(
        None, "As --by date, but measure on everything from this date on, as one period.", "DATE"
    )


@dataclass(frozen=True)
class BacktestOptions(ListOptions):
    start: Date | None = _measuring(
        None,
        "When the first period begins. By default the last one ends with the log, at midnight "
        "UTC if periods are days, and misdated events after it are ignored.",
        "DATE",
    )
    periods: int | None = _measuring(
        None,
        "How many periods to replay. By default 28, or fewer if the log ends sooner, or if "
        "without --start they would hold over half of its events.",
        min=1,
    )
    train_every: Duration | None = _measuring(
        None, "How often to train, like 7d: a whole number of periods, by default 7.", "TIME"
    )
    by: By = _measuring("date", "What the model is trained for, as in `run`.")
    features: bool = _lists(
        False, "Also write features.parquet: candidates, inputs and labels for your own ranker."
    )
