"""From each group's values to an evaluation: means, intervals and paired tests."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Array, Floats
from dlsrank.errors import InputError
from dlsrank.fields import add
from dlsrank.measures.conventions import merit
from dlsrank.measures.uncertainty import (
    CONFIDENCE,
    Difference,
    Estimate,
    Moments,
    WeightedSums,
    holm,
)
from dlsrank.storage.files import table_writer
from dlsrank.storage.paths import Location
from dlsrank.storage.spills import Spilled, spill

Values: TypeAlias = Mapping[str, Mapping[str, Floats]]  # by ranking, metric and group

MOST_SLICES = 100
_TIE = 1e-12  # equal figures may differ in their rounding
_RANGES = {"kendall_tau": (-1, 1), "novelty": (0, math.inf), "dcg": (0, math.inf)}


class PairedTest(NamedTuple):
    """A `Difference`, with the groups in which the first ranking is better, equal and worse.

    `p_adjusted` is corrected by Holm's method for all the pairs of rankings on this metric.
    """

    mean: float
    low: float
    high: float
    groups: int
    p_value: float
    p_adjusted: float
    wins: int
    ties: int
    losses: int


class Worst(NamedTuple):
    """Asks for the `number` groups in which the first ranking does worst by `metric`."""

    metric: str = ""
    number: int = 0


@dataclass(frozen=True)
class Evaluation:
    """The figures of one or more rankings. `evaluation["ndcg@10"]` is the first ranking's mean.

    Attributes
    ----------
    estimates : dict
        An `Estimate` by ranking and then by metric. An undefined figure is NaN. A single file of
        lists is named "lists", and several go by their paths.
    differences : dict
        `differences[a][b][metric]` is ranking a minus ranking b, for each b given after a. It has
        the fields of a `Difference`, Holm's `p_adjusted`, and `wins`, `ties` and `losses`.
    counts : dict
        For scored rows: `rows`, `groups`, `groups_without_pairs`, `skipped_groups` (by the list
        metric that skips most) and any `effective_sample_size`. For the first lists: `users`,
        `skipped_users`, `users_without_list`, `lists_without_truth`, `repeated_items`,
        `seen_items`, `truth_in_train`, `repeated_truth` and `catalogue`.
    conventions : dict
        `gain`, `relevant` and `empty_queries`. Scored rows add the columns `label`, `weight` and
        `propensity`, where used. Lists add `missing_lists`, `ties` and `qrels`.
    notes : list of str
        What was assumed, and why a figure is undefined.
    headline : str
        The metric that `worst` goes by: NDCG at the first cut-off, where that is defined.
    slices : dict
        An evaluation for each value of the column that was asked for.
    worst : dict
        The groups where the first ranking does worst, with each ranking's value.
    lists : dict
        The counts of each file of lists.
    """

    estimates: dict[str, dict[str, Estimate]]
    differences: dict[str, dict[str, dict[str, PairedTest]]]
    counts: dict[str, int]
    conventions: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    headline: str = ""
    slices: "dict[str, Evaluation]" = field(default_factory=dict)
    worst: dict[str, dict[str, float]] = field(default_factory=dict)
    lists: dict[str, dict[str, int]] = field(default_factory=dict)

    def __getitem__(self, metric: str) -> float:
        return self.means()[metric]

    def means(self, ranking: str | None = None) -> dict[str, float]:
        """Each metric's mean for one ranking, by default the first."""
        estimates = self.estimates[next(iter(self.estimates)) if ranking is None else ranking]
        return {metric: estimate.mean for metric, estimate in estimates.items()}

    def to_dict(self) -> dict[str, Any]:
        """What `evaluate --json` prints, where an undefined figure is `null`.

        The first ranking's means and the `counts` are at the top level, and `estimates` is under
        `scores`. `differences`, `conventions` (with the `confidence`) and `notes` keep their names.
        So do `slices`, `worst` (as its `metric` and `groups`) and, for several files, `lists`.
        With `--require`, the command adds the ranking that it `judged`, and the `unmet` conditions.
        """
        asked: dict[str, Any] = {
            "lists": self.lists if len(self.lists) > 1 else {},
            "slices": {value: part._figures() for value, part in self.slices.items()},
            "worst": {"metric": self.headline, "groups": self.worst} if self.worst else {},
        }
        return {
            **self._figures(),
            **{name: section for name, section in asked.items() if section},
            "conventions": self.conventions | {"confidence": CONFIDENCE},
            "notes": self.notes,
        }

    def _figures(self) -> dict[str, Any]:
        details = {"scores": as_dicts(self.estimates), "differences": as_dicts(self.differences)}
        return {**self.means(), **self.counts, **details}


class Summary(NamedTuple):
    """Some groups' values, reduced. Keys are (ranking, metric) or (ranking, other, metric).

    `outcomes` counts wins and losses. `worst` holds each part's worst groups, with sort keys.
    """

    groups: int
    moments: dict[tuple[str, ...], Moments]
    details: list[Spilled]
    outcomes: dict[tuple[str, ...], Array]
    worst: list[tuple[tuple[float, float, str], dict[str, float]]]
    slices: "dict[str, Summary]"
    sums: dict[tuple[str, ...], WeightedSums]  # behind the `moments`, if the groups have weights

    @classmethod
    def of(
        cls,
        ids: Any,
        values: Values,
        url: str | None,
        worst: Worst | None = None,
        weights: Mapping[str, Floats] | None = None,
    ) -> Self:
        """Reduce values by ranking and metric, and keep them all at `url` if one is given.

        `weights` go by metric and group.
        """
        moments: dict[tuple[str, ...], Moments] = {}
        sums: dict[tuple[str, ...], WeightedSums] = {}

        def reduce(key: tuple[str, ...], figures: Floats) -> None:
            if weights:
                sums[key] = WeightedSums.of(figures, weights[key[-1]])
            moments[key] = sums[key].moments if weights else Moments.of(figures)

        outcomes: dict[tuple[str, ...], Array] = {}
        rankings = list(values)
        for place, ranking in enumerate(rankings, start=1):
            for metric, figures in values[ranking].items():
                reduce((ranking, metric), figures)
                for other in rankings[place:]:
                    key, leads = (ranking, other, metric), figures - values[other][metric]
                    reduce(key, leads)
                    leads = merit(metric, leads)
                    outcomes[key] = np.array([(leads > _TIE).sum(), (leads < -_TIE).sum()])
        details = [spill(url, _details(ids, values))] if url and len(ids) else []
        lowest = _lowest(ids, values, worst) if worst and worst.number > 0 else []
        return cls(len(ids), moments, details, outcomes, lowest, {}, sums)

    @classmethod
    def merge(cls, parts: Sequence["Summary"]) -> Self:
        keys, pairs = parts[0].moments, parts[0].outcomes
        moments = {key: Moments.merge(part.moments[key] for part in parts) for key in keys}
        sums = {key: add([part.sums[key] for part in parts]) for key in parts[0].sums}
        moments |= {key: own.moments for key, own in sums.items()}
        details = [spilled for part in parts for spilled in part.details]
        outcomes = {key: np.sum([p.outcomes[key] for p in parts], axis=0) for key in pairs}
        worst = [group for part in parts for group in part.worst]
        check_slices(values := {value for part in parts for value in part.slices})
        slices = {v: Summary.merge([p.slices[v] for p in parts if v in p.slices]) for v in values}
        groups = sum(part.groups for part in parts)
        return cls(groups, moments, details, outcomes, worst, slices, sums)

    def estimates(self, ranking: str, metrics: Sequence[str]) -> dict[str, Estimate]:
        """A metric that was not measured is undefined."""
        return {
            metric: self.moments.get((ranking, metric), Moments(0, math.nan, 0.0)).estimate(
                *_RANGES.get(metric.partition("@")[0], (0, 1))
            )
            for metric in metrics
        }

    def differences(self) -> dict[str, dict[str, dict[str, Difference]]]:
        found: dict[str, dict[str, dict[str, Difference]]] = {}
        for (ranking, *other, metric), moments in self.moments.items():
            if other:
                by_metric = found.setdefault(ranking, {}).setdefault(other[0], {})
                by_metric[metric] = moments.difference()
        return found

    def comparisons(self) -> dict[str, dict[str, dict[str, PairedTest]]]:
        found: dict[str, dict[str, dict[str, PairedTest]]] = {}
        for metric in dict.fromkeys(key[-1] for key in self.outcomes):
            tests = {
                key: self.moments[key].difference() for key in self.outcomes if key[-1] == metric
            }
            adjusted = holm([lead.p_value for lead in tests.values()])
            for (key, lead), p_value in zip(tests.items(), adjusted, strict=True):
                wins, losses = self.outcomes[key].tolist()
                test = PairedTest(*lead, p_value, wins, self._counted(key) - wins - losses, losses)
                found.setdefault(key[0], {}).setdefault(key[1], {})[metric] = test
        return found

    def worst_groups(self, wanted: Worst) -> dict[str, dict[str, float]]:
        ordered = sorted(self.worst, key=lambda group: group[0])
        return {key[-1]: values for key, values in ordered[: wanted.number]}

    def skipped(self, ranking: str, metric: str) -> int:
        return self.groups - self._counted((ranking, metric))

    def _counted(self, key: tuple[str, ...]) -> int:
        return (self.sums or self.moments)[key].size

    def write_details(self, out: Location, id_name: str, overwrite: bool) -> None:
        """A row for each group and ranking, with an empty cell where the group was skipped."""
        schema = self.details[0]().schema
        schema = schema.set(0, schema[0].with_name(id_name))
        with table_writer(out, schema, overwrite=overwrite) as write:
            for spilled in self.details:
                write(spilled().rename_columns(schema.names))


def check_slices(values: Collection[str]) -> None:
    if len(values) > MOST_SLICES:
        raise InputError(
            f"The --slice column has over {MOST_SLICES} values. Put them in fewer bands, or write "
            "each group's figures with --per-group."
        )


def _lowest(ids: Any, values: Values, wanted: Worst) -> list[Any]:
    """Of groups that are equally bad, those where another ranking does best come first."""
    table = np.array([figures[wanted.metric] for figures in values.values()])
    first, *_ = merits = merit(wanted.metric, table)
    rows = np.flatnonzero(~np.isnan(first))
    names = np.asarray(pa.array(ids, pa.string()).take(rows), str)
    keys = first[rows], -np.nanmax(merits[:, rows], axis=0), names
    lowest = []
    for at in np.lexsort(keys[::-1])[: wanted.number]:
        by_ranking = dict(zip(values, table[:, rows[at]].tolist(), strict=True))
        lowest.append((tuple(key[at].item() for key in keys), by_ranking))
    return lowest


def _details(ids: Any, values: Values) -> pa.Table:
    return pa.concat_tables(
        pa.table(
            {"group": pa.array(ids, pa.string()), "ranking": pa.repeat(ranking, len(ids))}
            | {metric: pa.array(column, from_pandas=True) for metric, column in metrics.items()}
        )
        for ranking, metrics in values.items()
    )


def as_dicts(value: Any) -> Any:
    """Estimates or differences, however deep they lie in dicts, as JSON can hold them."""
    if isinstance(value, Estimate | Difference | PairedTest):
        return value._asdict()
    return {key: as_dicts(item) for key, item in value.items()}
