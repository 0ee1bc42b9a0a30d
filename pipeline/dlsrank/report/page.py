"""`report.html`: the page of a run, from what `metrics.json` holds."""

from collections.abc import Sequence

from dlsrank.report import baselines
from dlsrank.report.backtest import shared_values
from dlsrank.report.baselines import NDCG, OURS, Section, breakdown
from dlsrank.report.charts import bars, defined, interval_bars, log_lines
from dlsrank.report.figures import Cell, Grid, title, value_cell
from dlsrank.report.rendering import render

_RECALL = "recall@10"
_SIGNALS = {
    "cooccurrence": "Items had close in time",
    "ease": "Shared users, among top items",
    "embeddings": "Items used in like ways",
    "live_vectors": "Had lately by similar users",
    "local_ridge": "Shared users",
    "peers": "Similar users",
    "popularity": "Popularity",
    "recency": "Trends and items' ages",
    "moments": "Similar moments",
    "repeats": "Buying again",
    "tags": "The catalogue's tags",
    "taste": "The user's taste",
    "transitions": "What comes next",
    "trend": "Recent popularity",
}
_BANDS = {"head": "Most popular", "middle": "Middle", "tail": "Least popular", "new": "New"}


def render_report(run: Section) -> str:
    """The page for a run's figures. Only the section "data" must be there."""
    data, ours = run["data"], (run.get("methods") or {}).get(OURS, {})
    bins, signals = data.get("histogram") or [], run.get("signals") or {}
    falls = {_SIGNALS.get(n, n.replace("_", " ")): fall[NDCG] for n, fall in signals.items()}
    # Figures from a date on depend on their days, so they compare only with others of this run.
    holdouts = (section.get("holdout") or {} for section in (run, run.get("previous") or {}))
    is_dated = run.get("replay") or any(holdout.get("date") for holdout in holdouts)
    is_alike = not (is_dated or baselines.PREVIOUS in (run.get("methods") or {}))
    return render(
        "report.html",
        run,
        **shared_values(run),
        judged=ours.get(NDCG, {}).get("groups"),
        liked=_least_liked((run.get("holdout") or {}).get("relevant"), bins),
        activity=_activity(run.get("by_activity", [])),
        popularity=_popularity(run.get("by_popularity", [])),
        falls=interval_bars(falls),
        sampled=next((figure["groups"] for figure in falls.values()), None),
        changes=_changes(run, is_alike) if run.get("previous") else None,
        is_alike=is_alike,
        histogram=bars({_bin_name(*edges): count for *edges, count in bins}),
        stages=bars(run.get("seconds") or {}),
        curves=log_lines(run.get("convergence") or {}),
    )


def _activity(groups: Sequence[Section]) -> Grid | None:
    def name(least: int | None, most: int | None) -> str:
        if least is None or most is None:
            return f"Up to {most:,}" if least is None else f"{least:,} or more"
        return _bin_name(least, most)

    names = (
        Cell(
            name(group["least"], group["most"]),
            f"{group['methods'][OURS][NDCG]['groups']:,} users",
        )
        for group in groups
    )
    return breakdown("Items in history", names, groups, NDCG)


def _popularity(bands: Sequence[Section]) -> Grid | None:
    names = (
        Cell(
            _BANDS[band["band"]], f"{band['items']:,} items, {band['share_of_lists']:.0%} of lists"
        )
        for band in bands
    )
    return breakdown("Items", names, bands, _RECALL)


def _changes(run: Section, with_figures: bool) -> Grid:
    previous, size = run["previous"], "events" if run["data"].get("summed") else "ratings"
    pairs = [
        (name.capitalize(), previous["data"].get(name), run["data"][name], ",d")
        for name in (size, "users", "items")
    ]
    for name in baselines.measured(run) if with_figures else ():
        before, now = previous["figures"].get(name, {}), run["methods"][OURS][name]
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


def _bin_name(*edges: float) -> str:
    return " to ".join(dict.fromkeys(f"{edge:,.12g}" for edge in edges))


def _least_liked(threshold: float | None, bins: Sequence[Sequence[float]]) -> float | None:
    """The threshold as a rating that people gave: 4 stars, rather than 3.875."""
    if threshold is None:
        return None
    above = (max(edges[0], threshold) for *edges, _ in bins if edges[-1] >= threshold)
    return min(above, default=threshold)
