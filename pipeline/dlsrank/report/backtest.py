"""The page of a backtest, and the sections that a run's page shares with it."""

import math
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from dlsrank.report import baselines
from dlsrank.report.baselines import NDCG, OURS, Section, hardest_test, method_name
from dlsrank.report.charts import Lines, defined, lines
from dlsrank.report.figures import Cell, Grid, value_cell
from dlsrank.report.rendering import render

_UNITS = {"d": "day", "h": "hour", "min": "minute", "s": "second"}
_MOST_AGES = 8  # rows of their table


def render_backtest(result: Section) -> str:
    """The page for what `backtest` saves as metrics.json."""
    return render("backtest.html", result, **shared_values(result))


def shared_values(result: Section) -> dict[str, Any]:
    """What the pages of a backtest and of a run both show."""
    data = result["data"]
    return {
        "verdict": baselines.verdict(result),
        "outcome": hardest_test(result, NDCG)[0],
        "events": bool(data.get("summed") or data.get("implicit")),
        "quality": baselines.quality(result),
        "meanings": baselines.meanings(result),
        "replayed": _replay_sections(result),
    }


def _replay_sections(result: Section) -> dict[str, Any] | None:
    """What the macros in replay.html show."""
    if not (replay := result.get("replay")):
        return None
    every, visitors, ages = replay["every"], result.get("visitors"), result.get("by_age") or []
    rival = hardest_test(result, NDCG)[1]
    is_aged = rival is not None and len(ages) > 1
    return {
        "span": _length(every, replay["periods"]),
        "every": _length(every).removeprefix("1 "),
        "train_every": _length(replay["train_every"]).removeprefix("1 "),
        "trainings": sum(period["trained"] for period in result.get("by_period") or []),
        "lead": rival and result["differences"][rival][NDCG],
        "visitors": visitors and baselines.quality(visitors),
        "over_time": _over_time(result.get("by_period") or [], every),
        "ages": _ages(ages, rival, every) if rival and is_aged else None,
        "advice": _advice(ages, rival, every) if rival and is_aged else None,
    }


def _length(duration: str, times: int = 1) -> str:
    """Several of a duration like "6h", in words."""
    number, unit = re.split(r"(?=[a-z])", duration, maxsplit=1)
    count = float(number) * times
    return f"{count:,.10g} {_UNITS[unit]}{'s' * (count != 1)}"


def _over_time(periods: Sequence[Section], every: str) -> Lines | None:
    methods = dict.fromkeys([OURS, *(name for period in periods for name in period["methods"])])
    starts = [datetime.fromisoformat(period["start"]) for period in periods]
    day = "%d %b" if len({start.year for start in starts}) < 2 else "%d %b %Y"
    form = day if every.endswith("d") else f"{day} %H:%M"
    return lines(
        {method_name(m): [p["methods"].get(m, {}).get(NDCG) for p in periods] for m in methods},
        [format(start, form).lstrip("0") for start in starts],
        [place for place, period in enumerate(periods) if period["trained"]],
    )


def _ages(ages: Sequence[Section], rival: str, every: str) -> Grid:
    rows = [
        [
            Cell(_length(every, age["periods"]), f"{age['users']:,} users"),
            *(value_cell(age["methods"][method][NDCG]["mean"]) for method in (OURS, rival)),
            baselines.lead_over(age, rival, NDCG),
        ]
        for age in ages[:: math.ceil(len(ages) / _MOST_AGES)]
    ]
    return Grid(["Since the training", OURS, method_name(rival), "Lead"], rows)


def _advice(ages: Sequence[Section], rival: str, every: str) -> str | None:
    """How often to train, from the lead in the earlier half of the ages and in the later half."""
    middle = len(ages) // 2
    halves = [_pooled_lead(half, rival) for half in (ages[:middle], ages[middle:])]
    (early, early_margin), (late, late_margin) = halves
    if not defined(early + late):
        return None
    fresh, whole = _length(every, ages[middle]["periods"]), _length(every, ages[-1]["periods"] + 1)
    leads = (
        f"The lead over {method_name(rival)} is {early:+.3f} within {fresh} of a training, and "
        f"{late:+.3f} later."
    )
    if early - late > math.hypot(early_margin, late_margin):
        return (
            f"{leads} That is a clear fall, so train every {fresh.removeprefix('1 ')} if you can."
        )
    return f"{leads} That is no clear fall, so it seems enough to train every {whole}."


def _pooled_lead(ages: Sequence[Section], rival: str) -> tuple[float, float]:
    """Its mean and margin. The same users recur, so the margins are averaged and never shrink."""
    tests = [(age["users"], age["differences"][rival][NDCG]) for age in ages]
    tests = [(users, test) for users, test in tests if defined(test.get("high"))]
    total = sum(users for users, _ in tests) or math.nan
    mean, high = (sum(users * test[end] for users, test in tests) for end in ("mean", "high"))
    return mean / total, (high - mean) / total
