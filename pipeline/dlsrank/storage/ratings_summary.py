"""What a ratings store says of itself."""

from dataclasses import asdict, dataclass, field
from typing import Any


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
    `day_first` is the order in dates like 01/02/2020, which a later batch may not show.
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
            weights = ", ".join(f"{name} = {own:g}" for name, own in self.event_weights.items())
            lines.append(f"Event weights: {weights}")
        if self.implicit:
            lines.append("There is no rating column, so each row counts as a liked item.")
        if self.summed:
            lines.append(
                f"Summed into {self.ratings:,} pairs of a user and an item. Repeats: "
                f"{self.repeats:,}. Returns (negative values): {self.returns:,}."
            )
        if not self.implicit or self.maximum > 1:
            lines.append(self._spread())
        if self.dropped:
            causes = ", ".join(f"{rows:,} ({cause})" for cause, rows in self.dropped.items())
            lines.append(f"Rows dropped: {causes}")
        return [*lines, *self.notes]

    def _spread(self) -> str:
        scale = f"{self.minimum:g} to {self.maximum:g}, mean {self.mean:.3g}"
        if self.summed:
            shares = ", ".join(f"{share} up to {own:g}" for share, own in self.quantiles.items())
            return f"Sums: {scale} ({shares})"
        shares = ", ".join(
            f"{low:g}{'' if low == high else f' to {high:g}'}: {count / self.ratings:.1%}"
            for low, high, count in self.histogram
        )
        return f"Ratings: {scale} ({shares})"
