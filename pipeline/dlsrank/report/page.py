"""`report.html`: the page of a run, from what `metrics.json` holds."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dlsrank.measures.conventions import CHANCE, merit
from dlsrank.report import figures
from dlsrank.report.charts import bars, defined, log_lines
from dlsrank.report.figures import Cell, Grid, Outcome, difference_cell, title, value_cell
from dlsrank.report.rendering import render

Section = Mapping[str, Any]

_OURS, _NDCG, _RECALL = "dlsrank", "ndcg@10", "recall@10"
_CHANCE = "chance"
_BASELINES = {
    "most_bought": "The items that the user has had most often.",
    "item_neighbours": "The items that share most users with the user's own (item-kNN).",
    "recent_popularity": "The items with most users in the latest tenth of the training data.",
    "popularity": "The items with most users.",
    "item_average": "The items with the highest mean value.",
}
_SIGNALS = {
    "cooccurrence": "Items had close in time",
    "ease": "Shared users, among top items",
    "embeddings": "Items used in like ways",
    "local_ridge": "Shared users",
    "popularity": "Popularity",
    "repeats": "Buying again",
    "tags": "The catalogue's tags",
    "taste": "The user's taste",
    "transitions": "What comes next",
    "trend": "Recent popularity",
}
_BANDS = {"head": "Most popular", "middle": "Middle", "tail": "Least popular", "new": "New"}


def render_report(run: Section) -> str:
    """The page for a run's figures. Only the section "data" must be there."""
    data, methods = run["data"], run.get("methods") or {}
    bins, ours = data.get("histogram") or [], methods.get(_OURS, {})
    metrics = figures.in_order(name for name, figure in ours.items() if defined(figure.get("mean")))
    falls = {_SIGNALS.get(n, _words(n)): fall[_NDCG] for n, fall in run.get("signals", {}).items()}
    return render(
        "report.html",
        run,
        verdict=verdict(run),
        outcome=_hardest_test(run, _NDCG)[0],
        events=bool(data.get("summed") or data.get("implicit")),
        quality=_quality(run, metrics) if metrics else None,
        judged=ours.get(_NDCG, {}).get("groups"),
        liked=_least_liked((run.get("holdout") or {}).get("relevant"), bins),
        activity=_activity(run.get("by_activity", [])),
        popularity=_popularity(run.get("by_popularity", [])),
        falls=bars(
            {name: figure["mean"] for name, figure in falls.items()},
            {name: (figure["low"], figure["high"]) for name, figure in falls.items()},
        ),
        sampled=next((figure["groups"] for figure in falls.values()), None),
        changes=_changes(run, metrics) if run.get("previous") else None,
        histogram=bars({_bin_name(*edges): count for *edges, count in bins}),
        stages=bars(run.get("seconds") or {}),
        curves=log_lines(run.get("convergence") or {}),
        meanings=figures.meanings(metrics)
        | {_words(name).capitalize(): text for name, text in _BASELINES.items() if name in methods},
    )


def verdict(run: Section) -> str:
    """Whether the lists beat the baselines, in a sentence or two."""
    if not run.get("methods"):
        return "Nothing was held out, so the lists were not measured."
    judged, rival = _hardest_test(run, _NDCG)
    if rival is None:
        return "Too few users liked a held-out item to judge the lists."
    ours, theirs = (run["methods"][method][_NDCG]["mean"] for method in (_OURS, rival))
    opening = {
        "better": "The lists beat every baseline.",
        "level": "The lists are not clearly better than a simple baseline.",
        "worse": "The lists are worse than a simple baseline.",
    }[judged]
    change = f" ({ours / theirs - 1:+.0%})" if theirs else ""
    return (
        f"{opening} {title(_NDCG)} is {ours:.3f}, against {theirs:.3f} for {_words(rival)}{change}."
    )


def _tests(section: Section, metric: str) -> dict[str, Section]:
    """Our figure less each baseline's, and less that of a random order where it is known."""
    tests = {
        name: test.get(metric, {}) for name, test in (section.get("differences") or {}).items()
    }
    if metric in CHANCE and defined((ours := section["methods"][_OURS][metric]).get("low")):
        tests[_CHANCE] = {end: ours[end] - CHANCE[metric] for end in ("mean", "low", "high")}
    return {name: test for name, test in tests.items() if defined(test.get("low"))}


def _hardest_test(section: Section, metric: str) -> tuple[Outcome, str | None]:
    """Our worst outcome against any baseline, and the strongest baseline that gives it."""
    tests = _tests(section, metric)
    outcomes = {name: figures.outcome(metric, test) for name, test in tests.items()}

    def lead(name: str) -> tuple[int, float]:
        place = ("worse", "level", "better").index(outcomes[name])
        return place, merit(metric, tests[name]["mean"])

    rival = min(tests, key=lead, default=None)
    return "level" if rival is None else outcomes[rival], rival


def _lead_cell(section: Section, metric: str) -> Cell:
    judged, rival = _hardest_test(section, metric)
    cell = difference_cell(_tests(section, metric)[rival], judged) if rival else Cell("")
    return cell._replace(note=f"{cell.note} against chance") if rival == _CHANCE else cell


def _quality(run: Section, metrics: Sequence[str]) -> Grid:
    methods = run["methods"]
    names = sorted(methods, key=lambda n: (n != _OURS, -(methods[n][metrics[0]]["mean"] or 0)))
    rows = figures.method_rows({_words(name): methods[name] for name in names}, metrics)
    leads = [Cell("Lead over the best baseline"), *(_lead_cell(run, name) for name in metrics)]
    return Grid(["", *map(title, metrics)], [*rows, leads])


def _activity(groups: Sequence[Section]) -> Grid | None:
    def name(least: int | None, most: int | None) -> str:
        if least is None or most is None:
            return f"Up to {most:,}" if least is None else f"{least:,} or more"
        return _bin_name(least, most)

    names = (
        Cell(
            name(group["least"], group["most"]),
            f"{group['methods'][_OURS][_NDCG]['groups']:,} users",
        )
        for group in groups
    )
    return _breakdown("Items in history", names, groups, _NDCG)


def _popularity(bands: Sequence[Section]) -> Grid | None:
    names = (
        Cell(
            _BANDS[band["band"]], f"{band['items']:,} items, {band['share_of_lists']:.0%} of lists"
        )
        for band in bands
    )
    return _breakdown("Items", names, bands, _RECALL)


def _breakdown(
    heading: str, names: Iterable[Cell], groups: Sequence[Section], metric: str
) -> Grid | None:
    rows = []
    for name, group in zip(names, groups, strict=True):
        rival = _hardest_test(group, metric)[1] or _OURS
        ours, theirs = (value_cell(group["methods"][m][metric]["mean"]) for m in (_OURS, rival))
        rows.append([name, ours, theirs._replace(note=_words(rival)), _lead_cell(group, metric)])
    return Grid([heading, _OURS, "Best baseline", "Lead"], rows) if rows else None


def _changes(run: Section, metrics: Sequence[str]) -> Grid:
    previous, size = run["previous"], "events" if run["data"].get("summed") else "ratings"
    pairs = [
        (name.capitalize(), previous["data"].get(name), run["data"][name], ",d")
        for name in (size, "users", "items")
    ]
    for name in metrics:
        before, now = previous["figures"].get(name, {}), run["methods"][_OURS][name]
        pairs.append((title(name), before.get("mean"), now["mean"], ".3f"))
    rows = [
        [
            Cell(name),
            *(value_cell(*cell) for cell in ((old, form), (new, form), (new - old, f"+{form}"))),
        ]
        for name, old, new, form in pairs
        if defined(old)
    ]
    return Grid(["", "Before", "Now", "Change"], rows)


def _words(name: str) -> str:
    return name.replace("_", " ")


def _bin_name(*edges: float) -> str:
    return " to ".join(dict.fromkeys(f"{edge:,.12g}" for edge in edges))


def _least_liked(threshold: float | None, bins: Sequence[Sequence[float]]) -> float | None:
    """The threshold as a rating that people gave: 4 stars, rather than 3.875."""
    if threshold is None:
        return None
    above = (max(edges[0], threshold) for *edges, _ in bins if edges[-1] >= threshold)
    return min(above, default=threshold)
