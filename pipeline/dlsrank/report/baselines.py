"""Our lists against the baselines and rivals: the verdict, and the tables that show the lead."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from dlsrank.measures.conventions import CHANCE, merit
from dlsrank.report import figures
from dlsrank.report.charts import defined
from dlsrank.report.figures import Cell, Grid, Outcome, difference_cell, title, value_cell

Section: TypeAlias = Mapping[str, Any]  # of metrics.json

OURS, PREVIOUS, NDCG = "dlsrank", "previous", "ndcg@10"
_CHANCE = "chance"
_BASELINES = {
    "most_bought": "The items that the user has had most often.",
    "ease_on_head": "A linear model of which popular items go together (EASE).",
    "item_neighbours": "The items that share most users with the user's own (item-kNN).",
    "recent_popularity": "The items that have had most users lately.",
    "popularity": "The items with most users.",
    "item_average": "The items with the highest mean value.",
}


def method_name(method: str) -> str:
    """A rival keeps the name that it was given."""
    return (
        method.replace("_", " ").replace("ease on", "EASE on the")
        if method in _BASELINES
        else method
    )


def measured(section: Section) -> list[str]:
    """The metrics that our lists have a figure for, the most telling first."""
    ours = (section.get("methods") or {}).get(OURS, {})
    return figures.in_order(name for name, figure in ours.items() if defined(figure.get("mean")))


def meanings(run: Section) -> dict[str, str]:
    texts = _BASELINES | {
        PREVIOUS: "The model that was in the folder, set back so that it has not seen these events."
    }
    if half_life := (run.get("replay") or {}).get("half_life"):
        texts["recent_popularity"] = (
            f"The items with most users lately. An event's weight halves every {half_life}."
        )
    shown = (name for name in texts if name in (run.get("methods") or {}))
    return figures.meanings(measured(run)) | {_opening(method_name(n)): texts[n] for n in shown}


def verdict(run: Section) -> str:
    """Whether the lists beat the baselines and any rivals, in a sentence or two."""
    if not run.get("methods"):
        return "Nothing was held out, so the lists were not measured."
    judged, rival = hardest_test(run, NDCG)
    if rival is None:
        return "Too few users liked a held-out item to judge the lists."
    ours, theirs = (run["methods"][method][NDCG]["mean"] for method in (OURS, rival))
    other = "a simple baseline" if rival in _BASELINES else "a rival"
    opening = {
        "better": f"The lists beat every baseline{' and rival' * _has_rivals(run)}.",
        "level": f"The lists are not clearly better than {other}.",
        "worse": f"The lists are worse than {other}.",
    }[judged]
    change = f" ({ours / theirs - 1:+.0%})" if theirs else ""
    against = f"against {theirs:.3f} for {method_name(rival)}{change}"
    return f"{opening} {title(NDCG)} is {ours:.3f}, {against}."


def hardest_test(section: Section, metric: str) -> tuple[Outcome, str | None]:
    """Our worst outcome against any baseline or rival, and the strongest one that gives it."""
    tests = _tests(section, metric)
    outcomes = {name: figures.outcome(metric, test) for name, test in tests.items()}

    def lead(name: str) -> tuple[int, float]:
        place = ("worse", "level", "better").index(outcomes[name])
        return place, merit(metric, tests[name]["mean"])

    rival = min(tests, key=lead, default=None)
    return "level" if rival is None else outcomes[rival], rival


def lead_over(section: Section, method: str, metric: str) -> Cell:
    test = section["differences"].get(method, {}).get(metric, {})
    return difference_cell(test, figures.outcome(metric, test))


def quality(section: Section) -> Grid | None:
    """Each method's figures, ours first, and then our lead."""
    if not (metrics := measured(section)):
        return None
    methods = section["methods"]
    names = sorted(methods, key=lambda n: (n != OURS, -(methods[n][metrics[0]]["mean"] or 0)))
    rows = figures.method_rows({name: methods[name] for name in names}, metrics)
    rows = [[Cell(method_name(name.text)), *cells] for name, *cells in rows]
    best = Cell(f"Lead over the best {'other' if _has_rivals(section) else 'baseline'}")
    rows.append([best, *(_lead_cell(section, metric) for metric in metrics)])
    if PREVIOUS in methods:
        leads = (lead_over(section, PREVIOUS, metric) for metric in metrics)
        rows.append([Cell("Lead over previous"), *leads])
    return Grid(["", *map(title, metrics)], rows)


def breakdown(
    heading: str, names: Iterable[Cell], groups: Sequence[Section], metric: str
) -> Grid | None:
    rows = []
    for name, group in zip(names, groups, strict=True):
        rival = hardest_test(group, metric)[1] or OURS
        ours, theirs = (value_cell(group["methods"][m][metric]["mean"]) for m in (OURS, rival))
        theirs = theirs._replace(note=method_name(rival))
        rows.append([name, ours, theirs, _lead_cell(group, metric)])
    return Grid([heading, OURS, "Best baseline", "Lead"], rows) if rows else None


def _opening(words: str) -> str:
    return words[0].upper() + words[1:]


def _has_rivals(section: Section) -> bool:
    return not section["methods"].keys() <= {OURS, PREVIOUS, *_BASELINES}


def _tests(section: Section, metric: str) -> dict[str, Section]:
    """Our figure less each baseline's, and less that of a random order where it is known."""
    differences = section.get("differences") or {}
    tests = {name: differences[name].get(metric, {}) for name in differences if name != PREVIOUS}
    if metric in CHANCE and defined((ours := section["methods"][OURS][metric]).get("low")):
        tests[_CHANCE] = {end: ours[end] - CHANCE[metric] for end in ("mean", "low", "high")}
    return {name: test for name, test in tests.items() if defined(test.get("low"))}


def _lead_cell(section: Section, metric: str) -> Cell:
    judged, rival = hardest_test(section, metric)
    cell = difference_cell(_tests(section, metric)[rival], judged) if rival else Cell("")
    return cell._replace(note=f"{cell.note} against chance") if rival == _CHANCE else cell
