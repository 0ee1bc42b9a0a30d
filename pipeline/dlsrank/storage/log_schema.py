"""What a log's columns and cells mean. It is decided once, and holds for every later batch."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

ROLES = ("user", "item", "rating", "time", "event")
# The options that say how a file is laid out, and nothing of what it means.
LAYOUT = ("encoding", "delimiter", "header")
# What numbers stand for in a column of times.
DATES, EPOCH, RELATIVE = "dates", "epoch", "relative"
EARLIEST_EPOCH = 1e8  # 1973. Smaller counts of seconds are taken to start somewhere else.


@dataclass(frozen=True)
class TimeStyle:
    """How a log writes its times. `None` stands for what no time has shown yet.

    With the `unit` DATES, a number is a date like 20200403, a spreadsheet's day or an epoch time.
    With EPOCH or RELATIVE it counts seconds, or a finer unit if it is huge. A time of day in a
    column of its own has up to `clock_digits` digits: 2 for 18, 4 for 1830, and 6 for 183000.
    """

    format: str | None = None
    unit: str | None = None
    day_first: bool | None = None
    clock_digits: int | None = None


@dataclass(frozen=True)
class Condition:
    """The rows whose `column` has one of the `values` are the ones to keep, or else to drop."""

    column: str
    keeps: bool
    values: list[str]

    def __str__(self) -> str:
        values = ('"{}"'.format(v.replace('"', '""')) if "," in v else v for v in self.values)
        return f"{self.column}{'=' if self.keeps else '!='}{','.join(values)}"


@dataclass(frozen=True)
class LogSchema:
    """All that is needed to turn a block of a log's cells into events.

    `columns` lists the columns of each role, and an empty list means that the user ruled the role
    out. `names` are all of the log's columns. `layout` has those of `LAYOUT` that were given.
    `event_weights` has every kind that occurred or was given a weight. `missing_ids` are as
    `--missing-id` gave them. `float_ids` are the roles whose whole ids are spelled like 7.0, and
    is `None` where that is unknown. `repeats` is "sum", "latest", or `None` until rows have shown
    that it does not matter. Ratings under `min_rating` count only as seen.
    """

    columns: dict[str, list[str]] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    layout: dict[str, Any] = field(default_factory=dict)
    times: TimeStyle = field(default_factory=TimeStyle)
    decimal: str | None = None
    where: list[Condition] = field(default_factory=list)
    missing_ids: list[str] = field(default_factory=list)
    float_ids: list[str] | None = None
    event_weights: dict[str, float] = field(default_factory=dict)
    repeats: str | None = None
    unrated_value: float | None = None
    min_rating: float | None = None

    @property
    def summed(self) -> bool:
        return self.repeats == "sum"

    @property
    def roles(self) -> list[str]:
        """Those that have a column."""
        return [role for role in ROLES if self.columns.get(role)]

    @property
    def needed(self) -> list[str]:
        """The columns that are read, each once."""
        used = [column for role in self.roles for column in self.columns[role]]
        return list(dict.fromkeys([*used, *(condition.column for condition in self.where)]))

    def describe(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_description(cls, stored: dict[str, Any]) -> Self:
        times = TimeStyle(**stored.get("times", {}))
        where = [Condition(**condition) for condition in stored.get("where", [])]
        return replace(cls(**stored), times=times, where=where)
