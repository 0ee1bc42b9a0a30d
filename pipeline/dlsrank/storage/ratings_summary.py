"""What a ratings store says of itself."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from dlsrank.storage.log_schema import (
    EARLIEST_EPOCH,
    LAYOUT,
    RELATIVE,
    ROLES,
    LogSchema,
    TimeStyle,
)


@dataclass(frozen=True)
class RatingsSummary:
    """What was read and what was kept. A store of format 1 has the defaults from `summed` on.

    `ratings` counts the pairs of a user and an item that have a value once repeats are merged, and
    the figures of the spread are of those values. `repeats` counts the further rows of such pairs,
    `returns` the rows of a summed log whose count is negative and whose event's weight is not, and
    `guests` the rows with no user.
    `histogram` rows are `[low, high, count]`, with `low == high` when the ratings take few values.
    `quantiles` gives the value at or under which each percentage lies.
    `implicit` means that the file had no values or kinds of event, so each row counts as 1.
    `whole_seconds` means that no time has a fraction, so that outputs hold times as integers.
    `day_first` is the order in dates like 01/02/2020.
    `schema` says how later batches are read. Formats 1 and 2 stored none, and get `old_schema`.
    """

    source: str
    columns: dict[str, str]
    ratings: int = 0
    users: int = 0
    items: int = 0
    titles: int = 0
    implicit: bool = False
    has_times: bool = False
    time_problem: str | None = None
    minimum: float = 0.0
    maximum: float = 0.0
    mean: float = 0.0
    histogram: list[list[float]] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    whole_seconds: bool = True
    summed: bool = False
    event_weights: dict[str, float] = field(default_factory=dict)
    quantiles: dict[str, float] = field(default_factory=dict)
    repeats: int = 0
    returns: int = 0
    guests: int = 0
    unrated_value: float | None = None
    day_first: bool | None = None
    schema: LogSchema = field(default_factory=LogSchema)

    def __post_init__(self) -> None:
        given: Any = self.schema  # a manifest has it as a dict
        schema = LogSchema.from_description(given) if isinstance(given, dict) else given
        object.__setattr__(self, "schema", old_schema(self) if schema == LogSchema() else schema)

    @property
    def events(self) -> int:
        """The rows that have a value."""
        return self.ratings + self.repeats

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def lines(self) -> list[str]:
        """The summary as users read it."""
        titled = f" ({self.titles:,} with titles)" if self.titles else ""
        held = f"{self.events:,} events" if self.summed else f"{self.ratings:,} ratings"
        lines = [f"{self.source}: {held} by {self.users:,} users of {self.items:,} items{titled}"]
        if self.columns:
            mapping = ", ".join(f"{role} = {name}" for role, name in self.columns.items())
            lines.append(f"Columns: {mapping}")
        if self.event_weights:
            weights = ", ".join(f"{name} = {w:g}" for name, w in self.event_weights.items())
            lines.append(f"Event weights: {weights}")
        if self.implicit:
            lines.append("There is no rating column, so each row counts as a liked item.")
        if self.summed:
            lines.append(
                f"Summed into {self.ratings:,} pairs of a user and an item. Repeats: "
                f"{self.repeats:,}. Returns (negative values): {self.returns:,}."
            )
        if self.ratings and (not self.implicit or self.maximum > 1):
            lines.append(self._spread())
        if self.dropped:
            causes = ", ".join(f"{rows:,} ({cause})" for cause, rows in self.dropped.items())
            lines.append(f"Rows dropped: {causes}")
        return [*lines, *self.notes]

    def _spread(self) -> str:
        scale = f"{self.minimum:g} to {self.maximum:g}, mean {self.mean:.3g}"
        if self.summed:
            shares = ", ".join(f"{share} up to {top:g}" for share, top in self.quantiles.items())
            return f"Sums: {scale} ({shares})"
        shares = ", ".join(
            f"{low:g}{'' if low == high else f' to {high:g}'}: {count / self.ratings:.1%}"
            for low, high, count in self.histogram
        )
        return f"Ratings: {scale} ({shares})"


def old_schema(
    summary: RatingsSummary,
    reading: Mapping[str, Any] | None = None,
    min_rating: float | None = None,
    latest_time: float | None = None,
) -> LogSchema:
    """The schema of a log of format 1 or 2.

    A model of release 0.2.0 also kept its `reading` options and `min_rating`. The log's
    `latest_time` shows whether its times are relative.
    """
    reading = reading or {}
    named = {role: name.removeprefix("column ") for role, name in summary.columns.items()}
    named |= {role: str(name) for role in ROLES if (name := reading.get(f"{role}_column"))}
    unit = RELATIVE if latest_time is not None and latest_time < EARLIEST_EPOCH else None
    return LogSchema(
        columns={role: [] if name == "none" else [name] for role, name in named.items()},
        layout={name: reading[name] for name in LAYOUT if name in reading},
        times=TimeStyle(reading.get("time_format"), unit, summary.day_first),
        decimal=reading.get("decimal"),
        event_weights=summary.event_weights,
        repeats="sum" if summary.summed else "latest",
        unrated_value=summary.unrated_value,
        min_rating=min_rating,
    )
