"""The figures of one bucket: all rows of some users, from the lists, the truth and the training."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Array, Booleans, Floats, Integers
from dlsrank.cluster.dataset import Dataset
from dlsrank.errors import InputError
from dlsrank.evaluation.list_sources import SEEN, SLICED, TRUE
from dlsrank.evaluation.summary import Summary, Worst, check_slices
from dlsrank.measures.conventions import ITEM_METRICS, Conventions, split_name
from dlsrank.measures.exposure import Exposure, popularity_metrics
from dlsrank.measures.inputs import Groups
from dlsrank.measures.lists import measure_lists
from dlsrank.measures.pairs import stable_sort
from dlsrank.measures.tie_blocks import top_chances

_SAMPLE_IDS = 200


class Audience(NamedTuple):
    """Of `size` users, `counts` have had each of the `items`."""

    items: pa.Array
    counts: Floats
    size: int


class Judging(NamedTuple):
    """What to measure. With `trec`, ties go by the items' ids, and a grade under 0 is no grade."""

    rankings: Sequence[str]
    names: Sequence[str]
    conventions: Conventions
    trec: bool
    skips_missing: bool
    audience: Audience | None
    worst: Worst
    sliced: Literal["rows", "users"] | None

    @property
    def exposed(self) -> list[int]:
        """The cut-offs at which the items shown are counted."""
        return sorted({k for metric, k in map(split_name, self.names) if metric in ITEM_METRICS})


class Judged(NamedTuple):
    """`counts` go by (ranking, name). `exposures` go by (ranking, cut-off), and then by `items`.

    `samples` has some ids by (source, role), for the truth and for lists that share none with it.
    """

    summary: Summary
    counts: Counter[tuple[str, str]]
    items: pa.Array
    exposures: dict[tuple[str, int], Exposure]
    samples: dict[tuple[int, str], list[str]]
    slices: "dict[str, Judged]"

    @classmethod
    def merge(cls, parts: Sequence["Judged"]) -> Self:
        items = pa.concat_arrays([part.items for part in parts]).dictionary_encode()
        codes, exposures = np.asarray(items.indices), {}
        for key in parts[0].exposures:
            terms = map(np.concatenate, zip(*(part.exposures[key] for part in parts), strict=True))
            exposures[key] = Exposure(*(np.bincount(codes, own).astype(float) for own in terms))
        samples = {key: ids for part in parts for key, ids in part.samples.items()}
        check_slices(values := {value for part in parts for value in part.slices})
        return cls(
            Summary.merge([part.summary for part in parts]),
            sum((part.counts for part in parts), Counter()),
            items.dictionary,
            exposures,
            samples,
            {v: cls.merge([part.slices[v] for part in parts if v in part.slices]) for v in values},
        )


class _Rows(NamedTuple):
    """Users and items go by their codes in the bucket."""

    users: Integers
    items: Integers
    values: Floats

    @property
    def pairs(self) -> Integers:
        return self.users << 32 | self.items

    def take(self, rows: Array) -> "_Rows":
        return _Rows(self.users[rows], self.items[rows], self.values[rows])

    def among(self, others: "_Rows") -> Booleans:
        return np.asarray(pd.Index(self.pairs).isin(others.pairs))

    def distinct(self) -> "_Rows":
        """A repeated pair keeps its highest value."""
        if np.diff(np.sort(self.pairs)).all():
            return self
        best_first = self.take(stable_sort(-self.values)[0])
        return best_first.take(~pd.Index(best_first.pairs).duplicated())


def judge(partition: Dataset[pa.Table], url: str | None, how: Judging) -> Judged:
    table = partition.read()
    users, items = (table[name].combine_chunks().dictionary_encode() for name in ("user", "item"))
    codes = [np.asarray(own.indices).astype(np.int64) for own in (users, items)]
    rows, sources = _Rows(codes[0], codes[1], np.array(table["value"])), np.asarray(table["source"])
    true, seen, sliced, *given = (
        rows.take(np.flatnonzero(sources == source))
        for source in (TRUE, SEEN, SLICED, *range(len(how.rankings)))
    )
    bucket = _Bucket(how, users.dictionary, items.dictionary, seen)
    counts, samples = bucket.overlaps(true, given)
    judged = bucket.judged(true, given, url)
    slices = {}
    if how.sliced:
        values = table["slice"].drop_null() if len(sliced.users) else pa.chunked_array([], "string")
        for value, own in bucket.slices(true, sliced, values).items():
            members = np.bincount(own.users, minlength=len(users.dictionary)) > 0
            slices[value] = bucket.judged(own, [x.take(members[x.users]) for x in given], None)
    return judged._replace(counts=judged.counts + counts, samples=samples, slices=slices)


class _Bucket:
    def __init__(self, how: Judging, users: pa.Array, items: pa.Array, seen: _Rows) -> None:
        self.how, self.users, self.items, self.seen = how, users, items, seen
        if how.audience is not None:
            places = pc.index_in(items, how.audience.items).fill_null(-1)
            self.popularity = np.append(how.audience.counts, 0)[np.asarray(places)]

    def overlaps(
        self, true: _Rows, given: Sequence[_Rows]
    ) -> tuple[Counter[tuple[str, str]], dict[tuple[int, str], list[str]]]:
        """How many rows of each ranking have a known user or item, and a sample where none has."""
        counts: Counter[tuple[str, str]] = Counter()
        samples = {}
        for role, ids in ("user", self.users), ("item", self.items):
            codes_of, known = attrgetter(f"{role}s"), np.zeros(len(ids), bool)
            for rows in (true, self.seen) if role == "item" else (true,):
                known[codes_of(rows)] = True
            for source, codes in [(TRUE, codes_of(true)), *enumerate(map(codes_of, given))]:
                shared = int(np.count_nonzero(known[codes]))
                if source != TRUE:
                    counts[self.how.rankings[source], f"shared {role}"] = shared
                if len(codes) and (source == TRUE or not shared):
                    samples[source, role] = ids.take(pd.unique(codes)[:_SAMPLE_IDS]).to_pylist()
        return counts, samples

    def slices(self, true: _Rows, sliced: _Rows, values: pa.ChunkedArray) -> dict[str, _Rows]:
        """The truth of each value. A user without one has the empty value."""
        encoded = values.combine_chunks().dictionary_encode()
        codes, names = np.asarray(encoded.indices), encoded.dictionary.to_pylist()
        check_slices(names)
        if self.how.sliced == "rows":
            return {
                name: own
                for code, name in enumerate(names)
                if len((own := true.take(true.among(sliced.take(codes == code)))).users)
            }
        by_user = np.full(len(self.users), names.index("") if "" in names else len(names))
        by_user[sliced.users] = codes
        if (by_user[sliced.users] != codes).any():
            raise InputError(
                "The --slice column of the lists has several values for one user. To slice by "
                "items, put the column in the truth."
            )
        of_rows, names = by_user[true.users], [*names, ""]
        return {names[code]: true.take(of_rows == code) for code in np.unique(of_rows)}

    def judged(self, given: _Rows, lists: Sequence[_Rows], url: str | None) -> Judged:
        how, true = self.how, given.distinct()
        leaked = true.among(self.seen)
        # A pair that was trained on stays as one without a grade, so that its user still counts.
        labels = np.where(leaked | (how.trec & (true.values < 0)), np.nan, true.values)
        members = np.unique(true.users)
        places = np.full(len(self.users), -1)
        places[members] = np.arange(len(members))
        users, index = Groups(places[true.users], members), pd.Index(true.pairs)
        liking = len(np.unique(true.users[how.conventions.hits(labels)]))
        of_lists = [name for name in how.names if split_name(name)[0] not in ITEM_METRICS]
        counts: Counter[tuple[str, str]] = Counter()
        values, exposures, shown = {}, {}, np.zeros(len(self.items), bool)
        for ranking, rows in zip(how.rankings, lists, strict=True):
            has_list = np.bincount(rows.users, minlength=len(places)) > 0
            strangers = np.count_nonzero(has_list[places < 0])
            rows = rows.take(places[rows.users] >= 0) if strangers else rows
            listed = distinct = rows.distinct()
            if len(self.seen.users):
                listed = distinct.take(~distinct.among(self.seen))
            if how.trec:
                owners = Groups(places[listed.users], members)
                listed, counts[ranking, "near ties"] = self._untied(listed, owners)
            readers = Groups(places[listed.users], members)
            found = np.append(labels, np.nan)[index.get_indexer(listed.pairs)]
            own = measure_lists(
                readers, listed.values, found, users, labels, of_lists, how.conventions
            )
            if how.skips_missing:
                own = {name: np.where(has_list[members], v, np.nan) for name, v in own.items()}
            for k in how.exposed:
                chances = top_chances(listed.values, readers, k)
                exposures[ranking, k] = Exposure.of(listed.items, chances, len(shown))
                own |= self._popularity(readers, listed, chances, k)
                shown[rows.items] = True
            values[ranking] = own
            tallies: dict[str, Any] = {
                "users": len(members),
                "skipped_users": (len(members) - liking)
                * (how.conventions.empty_queries == "skip"),
                "users_without_list": np.count_nonzero(~has_list[members]),
                "repeated_items": len(rows.users) - len(distinct.users),
                "seen_items": len(distinct.users) - len(listed.users),
                "truth_in_train": np.count_nonzero(leaked),
                "repeated_truth": len(given.users) - len(true.users),
                "lists_without_truth": strangers,
            }
            counts.update({(ranking, name): int(count) for name, count in tallies.items()})
        summary = Summary.of(self.users.take(members), values, url, how.worst)
        exposures = {key: Exposure(*(x[shown] for x in own)) for key, own in exposures.items()}
        return Judged(summary, counts, self.items.filter(shown), exposures, {}, {})

    def _popularity(self, users: Groups, rows: _Rows, chances: Floats, k: int) -> dict[str, Floats]:
        if (audience := self.how.audience) is None:
            return {}
        values = popularity_metrics(users, chances, self.popularity[rows.items], audience.size)
        return {f"{metric}@{k}": own for metric, own in values.items()}

    def _untied(self, rows: _Rows, users: Groups) -> tuple[_Rows, int]:
        """In trec_eval's order: by score, and tied items by id, both from the highest down.

        It compares scores as float32. Also returns how many ties come from that rounding alone.
        """
        together = rows.take(np.arange(len(rows.users))[users.arrange()[0]])
        is_same = together.users[1:] == together.users[:-1]
        if (is_same & (together.values[1:] > together.values[:-1])).any():
            order = stable_sort(-rows.values)[0]
            together = rows.take(order[users.take(order).arrange()[0]])
        with np.errstate(over="ignore"):
            rounded = together.values.astype(np.float32)
        tied = is_same & (rounded[1:] == rounded[:-1])
        items, ties = together.items, np.flatnonzero(np.append(tied, 0) | np.append(0, tied))
        if len(ties):
            keys = {"run": np.append(0, ~tied).cumsum()[ties], "id": self.items.take(items[ties])}
            order = pc.sort_indices(pa.table(keys), [("run", "ascending"), ("id", "descending")])
            items[ties] = items[ties[np.asarray(order)]]
        near = np.count_nonzero(tied & (together.values[1:] != together.values[:-1]))
        return _Rows(together.users, items, -np.arange(len(items), dtype=float)), int(near)
