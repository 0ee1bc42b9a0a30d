"""The positions of a chart's marks, in percent of its box, so that it fits any width."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

_MOST_TICKS, _MOST_DATES = 6, 3


class Bar(NamedTuple):
    label: str
    value: float | None
    length: float
    whisker: tuple[float, float] | None


class Lines(NamedTuple):
    """Points by series, and each tick's place and label. y runs down from the top.

    `marks` are the places of upright lines.
    """

    series: dict[str, list[tuple[float, float]]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    marks: Sequence[float] = ()


def defined(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def bars(
    values: Mapping[str, Any], intervals: Mapping[str, tuple[Any, Any]] | None = None
) -> list[Bar]:
    """Bars from zero, on a scale that the longest bar or whisker fills."""
    spans = {label: ends for label, ends in (intervals or {}).items() if all(map(defined, ends))}
    reach = [*filter(defined, values.values()), *(high for _, high in spans.values())]
    longest = max(reach, default=0)

    def place(value: float) -> float:
        return round(100 * max(value, 0) / longest, 2) if longest > 0 else 0

    whiskers = {label: (place(low), place(high)) for label, (low, high) in spans.items()}
    return [
        Bar(label, value, place(value), whiskers.get(label))
        if defined(value)
        else Bar(label, None, 0, None)
        for label, value in values.items()
    ]


def interval_bars(figures: Mapping[str, Mapping[str, Any]]) -> list[Bar]:
    """Of each figure's `mean`, with a whisker from its `low` to its `high`."""
    means = {label: figure["mean"] for label, figure in figures.items()}
    return bars(means, {label: (each["low"], each["high"]) for label, each in figures.items()})


def lines(
    series: Mapping[str, Sequence[Any]], dates: Sequence[str], marked: Sequence[int]
) -> Lines | None:
    """Values by date on a scale from zero; None if there is no line to draw."""
    known = {
        name: {step: value for step, value in enumerate(values) if defined(value)}
        for name, values in series.items()
    }
    highest = max((value for points in known.values() for value in points.values()), default=0)
    if len(dates) < 2 or highest <= 0:
        return None
    power = 10.0 ** math.floor(math.log10(highest / _MOST_TICKS))
    tick = next(size * power for size in (1, 2, 5, 10, 20) if highest <= size * power * _MOST_TICKS)
    ticks, last = math.ceil(highest / tick), len(dates) - 1

    def x(step: int) -> float:
        return round(100 * step / last, 2)

    def y(value: float) -> float:
        return round(100 * (1 - value / (ticks * tick)), 2)

    return Lines(
        {name: [(x(step), y(value)) for step, value in known[name].items()] for name in known},
        [
            (x(step), dates[step])
            for step in range(0, last + 1, math.ceil(len(dates) / _MOST_DATES))
        ],
        [(y(step * tick), f"{step * tick:g}") for step in range(ticks + 1)],
        [x(step) for step in marked],
    )


def log_lines(series: Mapping[str, Sequence[Any]]) -> Lines | None:
    """Values by round on a logarithmic scale; None if nothing is positive."""
    logs = {
        name: {step: math.log10(v) for step, v in enumerate(values) if defined(v) and v > 0}
        for name, values in series.items()
    }
    logs = {name: points for name, points in logs.items() if points}
    if not logs:
        return None
    top = math.ceil(max(max(points.values()) for points in logs.values()))
    bottom = min(top - 1, math.floor(min(min(points.values()) for points in logs.values())))
    last = max(1, *(max(points) for points in logs.values()))

    def x(step: int) -> float:
        return round(100 * step / last, 2)

    def y(power: float) -> float:
        return round(100 * (top - power) / (top - bottom), 2)

    return Lines(
        {name: [(x(step), y(power)) for step, power in logs[name].items()] for name in logs},
        [(x(step), str(step)) for step in _ticks(0, last)],
        [(y(-power), f"{10.0**-power:g}") for power in _ticks(-top, -bottom)],
    )


def _ticks(first: int, last: int) -> range:
    return range(first, last + 1, math.ceil((last - first) / _MOST_TICKS))
