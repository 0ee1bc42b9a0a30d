"""From each group's values to an evaluation: means, intervals and paired tests."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import pyarrow as pa

from dlsrank.arrays import Array, Floats
from dlsrank.measures.uncertainty import CONFIDENCE, Difference, Estimate, Moments
from dlsrank.storage.files import table_writer
from dlsrank.storage.paths import Location
from dlsrank.storage.spills import Spilled, spill


@dataclass(frozen=True)
class Evaluation:
    """The figures of one or more rankings. `evaluation["ndcg@10"]` is the first ranking's mean.

    `estimates` is by ranking and then by metric. `differences[a][b]` is ranking a minus ranking b,
    for each b given after a. An undefined figure is NaN, and `notes` says why.
    """

    estimates: dict[str, dict[str, Estimate]]
    differences: dict[str, dict[str, dict[str, Difference]]]
    counts: dict[str, int]
    conventions: dict[str, Any]
    notes: list[str] = field(default_factory=list)

    def __getitem__(self, metric: str) -> float:
        return self.means()[metric]

    def means(self, ranking: str | None = None) -> dict[str, float]:
        estimates = self.estimates[next(iter(self.estimates)) if ranking is None else ranking]
        return {metric: estimate.mean for metric, estimate in estimates.items()}

    def to_dict(self) -> dict[str, Any]:
        """What `evaluate --json` prints."""
        return {
            **self.means(),
            **self.counts,
            "conventions": self.conventions | {"confidence": CONFIDENCE},
            "scores": as_dicts(self.estimates),
            "differences": as_dicts(self.differences),
            "notes": self.notes,
        }


class Summary(NamedTuple):
    """Some groups' values, reduced. Keys are (ranking, metric) or (ranking, other, metric)."""

    groups: int
    moments: dict[tuple[str, ...], Moments]
    details: list[Spilled]

    @classmethod
    def of(cls, ids: Array, values: Mapping[str, Mapping[str, Floats]], url: str | None) -> Self:
        """Reduce values by ranking and metric, and keep them all at `url` if one is given."""
        moments: dict[tuple[str, ...], Moments] = {}
        rankings = list(values)
        for place, ranking in enumerate(rankings, start=1):
            for metric, own in values[ranking].items():
                moments[ranking, metric] = Moments.of(own)
                for other in rankings[place:]:
                    moments[ranking, other, metric] = Moments.of(own - values[other][metric])
        return cls(len(ids), moments, [*spill(url, _details(ids, values)).values()] if url else [])

    @classmethod
    def merge(cls, parts: Sequence["Summary"]) -> Self:
        keys = parts[0].moments
        moments = {key: Moments.merge(part.moments[key] for part in parts) for key in keys}
        details = [spilled for part in parts for spilled in part.details]
        return cls(sum(part.groups for part in parts), moments, details)

    def estimates(self, ranking: str, metrics: Sequence[str]) -> dict[str, Estimate]:
        """A metric that was not measured is undefined."""
        return {
            metric: self.moments.get((ranking, metric), Moments(0, math.nan, 0.0)).estimate(
                -1 if metric == "kendall_tau" else 0, 1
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

    def skipped(self, ranking: str, metric: str) -> int:
        return self.groups - self.moments[ranking, metric].size

    def write_details(self, out: Location, id_name: str, overwrite: bool) -> None:
        """A row for each group and ranking, with an empty cell where the group was skipped."""
        schema = self.details[0].schema
        schema = schema.set(0, schema[0].with_name(id_name))
        with table_writer(out, schema, overwrite=overwrite, prose=["ranking"]) as write:
            for spilled in self.details:
                write(spilled.load().rename_columns(schema.names))


def _details(ids: Array, values: Mapping[str, Mapping[str, Floats]]) -> pa.Table:
    return pa.concat_tables(
        pa.table(
            {"group": pa.array(ids, pa.string()), "ranking": pa.repeat(ranking, len(ids))}
            | {metric: pa.array(own, from_pandas=True) for metric, own in metrics.items()}
        )
        for ranking, metrics in values.items()
    )


def as_dicts(value: Any) -> Any:
    """Estimates or differences, however deep they lie in dicts, as JSON can hold them."""
    if isinstance(value, Estimate | Difference):
        return value._asdict()
    return {key: as_dicts(item) for key, item in value.items()}
