"""Metrics as pages show them: their names, what they mean, and tables of them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from dlsrank.measures.conventions import CHANCE, merit
from dlsrank.report.charts import defined

Figure: TypeAlias = Mapping[str, Any]  # an estimate or a difference, as JSON holds it
Outcome: TypeAlias = Literal["better", "worse", "level"]

_METRICS = {
    "ndcg": ("NDCG", "Liked items in the list, worth more near the top. 1 is perfect."),
    "recall": ("Recall", "The share of liked items that are in the list."),
    "precision": ("Precision", "The share of the list that is liked."),
    "hit_rate": ("Hit rate", "The share of lists with a liked item."),
    "map": ("MAP", "Precision at each liked item, averaged over all of them."),
    "mrr": ("MRR", "One over the position of the first liked item."),
    "capped_map": ("Capped MAP", "MAP, divided by no more liked items than the list has places."),
    "r_precision": ("R-precision", "Precision at the number of liked items."),
    "bpref": ("bpref", "How seldom an item judged irrelevant is above a relevant one."),
    "coverage": ("Coverage", "The share of the catalogue that is in any list."),
    "evenness": ("Evenness", "1 if all items are shown equally often, near 0 if a few are."),
    "novelty": ("Novelty", "How rare the listed items are, in bits."),
    "popularity_bias": ("Popularity bias", "The share of users who have had a listed item."),
    "misranking": ("Misranking", "The share of pairs tied or out of order. 0 is best, 0.5 chance."),
    "concordance": ("Concordance", "The share of pairs in the right order, a tie counting half."),
    "kendall_tau": ("Kendall's tau", "Agreement of the two orders, from -1 to 1."),
    "auc": ("AUC", "Concordance, for labels with two values."),
}


class Cell(NamedTuple):
    """`note` goes under the text in small print, and `kind` is a class of the style sheet."""

    text: str
    note: str = ""
    kind: str = ""


class Grid(NamedTuple):
    """The first cell of each row names it."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]


def title(metric: str) -> str:
    kind = metric.partition("@")[0]
    return metric.replace(kind, _METRICS.get(kind, (kind,))[0], 1)


def meanings(metrics: Iterable[str]) -> dict[str, str]:
    kinds = (metric.partition("@")[0] for metric in metrics)
    return dict(_METRICS[kind] for kind in kinds if kind in _METRICS)


def in_order(metrics: Iterable[str]) -> list[str]:
    """The most telling first."""
    places = {kind: place for place, kind in enumerate(_METRICS)}
    return sorted(metrics, key=lambda name: places.get(name.partition("@")[0], len(places)))


def outcome(metric: str, difference: Figure) -> Outcome:
    """Level unless the interval leaves out 0."""
    if not defined(difference.get("low")) or difference["low"] <= 0 <= difference["high"]:
        return "level"
    return "better" if merit(metric, difference["mean"]) > 0 else "worse"


def beats_chance(metric: str, mean: float) -> bool:
    """Tied scores can make a rival worse than a random order, so beating it proves nothing."""
    return metric not in CHANCE or merit(metric, mean - CHANCE[metric]) > 0


def value_cell(value: Any, form: str = ".3f") -> Cell:
    return Cell(format(value, form) if defined(value) else "–")


def margin(figure: Figure) -> str:
    return f"± {figure['high'] - figure['mean']:.3f}" if defined(figure.get("high")) else ""


def difference_cell(difference: Figure, judged: Outcome) -> Cell:
    """An arrow says what the colour does."""
    mark = {"better": "▲ ", "worse": "▼ ", "level": ""}[judged]
    return Cell(mark + value_cell(difference.get("mean"), "+.3f").text, margin(difference), judged)


def method_rows(
    methods: Mapping[str, Mapping[str, Figure]], metrics: Sequence[str]
) -> list[list[Cell]]:
    """A row per method, with each metric's best value marked."""
    rows = [[Cell(name)] for name in methods]
    for metric in metrics:
        means: list[Any] = [figures.get(metric, {}).get("mean") for figures in methods.values()]
        merits = {merit(metric, mean) for mean in means if defined(mean)}
        for row, mean in zip(rows, means, strict=True):
            is_best = len(merits) > 1 and defined(mean) and merit(metric, mean) == max(merits)
            is_best = is_best and beats_chance(metric, mean)
            row.append(value_cell(mean)._replace(kind="best" * is_best))
    return rows
