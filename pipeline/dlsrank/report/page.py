"""`report.html`: one page with no script and nothing to fetch, from what `metrics.json` holds."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jinja2

from dlsrank import __version__
from dlsrank.report.charts import Bar, bars, defined, log_lines

_LOWER_IS_BETTER = {"misranking"}
_METRICS = {
    "ndcg": ("NDCG", "Liked items in the list, worth more near the top; 1 is perfect."),
    "misranking": ("Misranking", "Share of a user's held-out pairs put in the wrong order."),
    "precision": ("Precision", "Share of the list that the user liked."),
    "recall": ("Recall", "Share of the user's liked items that are in the list."),
    "hit_rate": ("Hit rate", "Share of users with a liked item in their list."),
    "map": ("MAP", "Precision at each liked item, averaged over all of them."),
    "mrr": ("MRR", "One over the position of the first liked item."),
    "coverage": ("Coverage", "Share of the catalogue that is in anyone's list."),
}


class Verdict(NamedTuple):
    """Our method against the best baseline: "better", "worse" or, within the interval, "level"."""

    outcome: str
    baseline: str
    difference: Mapping[str, Any]


class Card(NamedTuple):
    title: str
    meaning: str
    lower_is_better: bool
    users: int | None
    bars: list[Bar]
    verdict: Verdict | None


def render_report(run: Mapping[str, Any]) -> str:
    """The page for a run's figures. Only the section "data" must be there."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["words"] = lambda name: name.replace("_", " ")
    bins = run["data"].get("histogram") or []
    return environment.get_template("report.html").render(
        run,
        version=__version__,
        cards=list(_cards(run.get("methods") or {}, run.get("differences") or {})),
        histogram=bars({_bin_name(*edges): count for *edges, count in bins}),
        liked=_least_liked((run.get("holdout") or {}).get("relevant"), bins),
        stages=bars(run.get("seconds") or {}),
        curves=log_lines(run.get("convergence") or {}),
    )


def verdict(run: Mapping[str, Any]) -> str:
    """One sentence on whether the lists beat the best baseline."""
    card = next(_cards(run.get("methods") or {}, run.get("differences") or {}), None)
    if card is None or card.verdict is None:
        return "The lists were not measured."
    words = {"better": "better than", "worse": "worse than", "level": "not clearly different from"}
    outcome, baseline, _ = card.verdict
    return f"By {card.title}, the lists are {words[outcome]} {baseline.replace('_', ' ')}."


def _bin_name(*edges: float) -> str:
    return " to ".join(dict.fromkeys(f"{edge:g}" for edge in edges))


def _least_liked(threshold: float | None, bins: Sequence[Sequence[float]]) -> float | None:
    """The threshold as a rating that people gave: 4 stars, rather than 3.875."""
    if threshold is None:
        return None
    above = (max(edges[0], threshold) for *edges, _ in bins if edges[-1] >= threshold)
    return min(above, default=threshold)


def _cards(methods: Mapping[str, Any], differences: Mapping[str, Any]) -> Iterator[Card]:
    ours: Mapping[str, Any] = next(iter(methods.values()), {})
    kinds = {name: name.partition("@")[0] for name in ours}
    order = list(dict.fromkeys([*_METRICS, *kinds.values()]))
    for name in sorted(ours, key=lambda name: order.index(kinds[name])):
        kind = kinds[name]
        title, meaning = _METRICS.get(kind, (kind, ""))
        figures = {method: own[name] for method, own in methods.items() if name in own}
        means = {method: figure.get("mean") for method, figure in figures.items()}
        intervals = {method: (own.get("low"), own.get("high")) for method, own in figures.items()}
        lower = kind in _LOWER_IS_BETTER
        tests = {other: own[name] for other, own in differences.items() if name in own}
        yield Card(
            name.replace(kind, title),
            meaning,
            lower,
            ours[name].get("groups"),
            bars(means, intervals),
            _verdict(tests, -1 if lower else 1),
        )


def _verdict(tests: Mapping[str, Any], sign: int) -> Verdict | None:
    tests = {other: own for other, own in tests.items() if defined(own.get("low"))}
    if not tests:
        return None
    best = min(tests, key=lambda other: sign * tests[other]["mean"])
    low, high = sorted(sign * tests[best][end] for end in ("low", "high"))
    return Verdict("better" if low > 0 else "worse" if high < 0 else "level", best, tests[best])
