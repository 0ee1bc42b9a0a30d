"""The figures of one bucket: all rows of some users, from the lists, the truth and the training."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Booleans, Floats, Integers
from dlsrank.blocks import concatenate, take
from dlsrank.cluster.dataset import Dataset
from dlsrank.errors import InputError
from dlsrank.evaluation.list_sources import SEEN, SLICED, TRUE
from dlsrank.evaluation.summary import Summary, Worst, check_slices
from dlsrank.ids import Vocabulary
from dlsrank.measures.conventions import ITEM_METRICS, Conventions, split_name
from dlsrank.measures.exposure import Exposure, popularity_metrics
from dlsrank.measures.inputs import Groups
from dlsrank.measures.lists import ScoredItems, measure_lists, pair_keys
from dlsrank.measures.pairs import stable_sort
from dlsrank.measures.tie_blocks import top_chances
from dlsrank.storage.events import CodedRatings

_SAMPLE_IDS = 200


class Audience(NamedTuple):
    """The `counts` of users who have had each of the `items`, out of `size` users."""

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
            exposures[key] = Exposure(*(np.bincount(codes, term).astype(float) for term in terms))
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


def judge(partition: Dataset[pa.Table], url: str | None, how: Judging) -> Judged:
    table = partition.read()
    users, items = (table[name].combine_chunks().dictionary_encode() for name in ("user", "item"))
    rows = CodedRatings(
        *(np.array(column) for column in (users.indices, items.indices, table["value"]))
    )
    sources = np.asarray(table["source"])
    true, seen, sliced, *given = (
        rows.where(sources == source) for source in (TRUE, SEEN, SLICED, *range(len(how.rankings)))
    )
    bucket = _Bucket(how, users.dictionary, items.dictionary, seen)
    counts, samples = bucket.overlaps(true, given)
    judged = bucket.judged(true, given, url)
    slices = {}
    if how.sliced:
        values = table["slice"].drop_null() if len(sliced.users) else pa.chunked_array([], "string")
        for value, part in bucket.slices(true, sliced, values).items():
            members = np.bincount(part.users, minlength=len(users.dictionary)) > 0
            slices[value] = bucket.judged(part, [x.where(members[x.users]) for x in given], None)
    return judged._replace(counts=judged.counts + counts, samples=samples, slices=slices)


def _among(rows: CodedRatings, others: CodedRatings) -> Booleans:
    return np.asarray(pd.Index(pair_keys(*rows[:2])).isin(pair_keys(*others[:2])))


def _values(rows: CodedRatings) -> Floats:
    return np.asarray(rows.ratings)


def _distinct(rows: CodedRatings) -> CodedRatings:
    """A repeated pair keeps its highest value, which `ordered` puts last."""
    keys = np.sort(pair_keys(*rows[:2]))
    if not len(repeated := keys[1:][np.diff(keys) == 0]):
        return rows
    # Other users' rows keep their order, in which they are measured faster.
    affected = np.isin(rows.users, repeated >> 32)
    events = rows.where(affected).ordered(summed=True).as_chunk(0, np.empty(rows.users.max() + 1))
    pairs = events.merged(summed=False)
    return concatenate(
        [rows.where(~affected), CodedRatings(pairs.users, pairs.items, pairs.ratings)]
    )


class _Bucket:
    """In its rows, users and items go by their positions in `users` and `items`."""

    def __init__(self, how: Judging, users: pa.Array, items: pa.Array, seen: CodedRatings) -> None:
        self.how, self.users, self.items, self.seen = how, users, items, seen
        if how.audience is not None:
            places = Vocabulary(how.audience.items).of(items)
            self.popularity = np.append(how.audience.counts, 0)[places]

    def overlaps(
        self, true: CodedRatings, given: Sequence[CodedRatings]
    ) -> tuple[Counter[tuple[str, str]], dict[tuple[int, str], list[str]]]:
        """How many rows of each ranking have a known user or item, and a sample where none has."""
        counts: Counter[tuple[str, str]] = Counter()
        samples = {}
        for role, ids in ("user", self.users), ("item", self.items):
            known = np.zeros(len(ids), bool)
            for rows in (true, self.seen) if role == "item" else (true,):
                known[getattr(rows, f"{role}s")] = True
            for source, rows in (TRUE, true), *enumerate(given):
                codes = getattr(rows, f"{role}s")
                shared = int(np.count_nonzero(known[codes]))
                if source != TRUE:
                    counts[self.how.rankings[source], f"shared {role}"] = shared
                if len(codes) and (source == TRUE or not shared):
                    samples[source, role] = ids.take(pd.unique(codes)[:_SAMPLE_IDS]).to_pylist()
        return counts, samples

    def slices(
        self, true: CodedRatings, sliced: CodedRatings, values: pa.ChunkedArray
    ) -> dict[str, CodedRatings]:
        """The truth of each value. A user without one has the empty value."""
        encoded = values.combine_chunks().dictionary_encode()
        codes, names = np.asarray(encoded.indices), encoded.dictionary.to_pylist()
        check_slices(names)
        if self.how.sliced == "rows":
            masks = (_among(true, sliced.where(codes == code)) for code in range(len(names)))
            return {name: true.where(m) for name, m in zip(names, masks, strict=True) if m.any()}
        by_user = np.full(len(self.users), names.index("") if "" in names else len(names))
        by_user[sliced.users] = codes
        if (by_user[sliced.users] != codes).any():
            raise InputError(
                "The --slice column of the lists has several values for one user. To slice by "
                "items, put the column in the truth."
            )
        of_rows, names = by_user[true.users], [*names, ""]
        return {names[code]: true.where(of_rows == code) for code in np.unique(of_rows)}

    def judged(self, given: CodedRatings, lists: Sequence[CodedRatings], url: str | None) -> Judged:
        how, true = self.how, _distinct(given)
        leaked = _among(true, self.seen)
        # A pair that was trained on stays as one without a grade, so that its user still counts.
        labels = np.where(leaked | (how.trec & (_values(true) < 0)), np.nan, _values(true))
        members = np.unique(true.users)
        places = np.full(len(self.users), -1)
        places[members] = np.arange(len(members))
        truth = ScoredItems(Groups(places[true.users], members), true.items, labels)
        without_hits = len(members) - len(np.unique(true.users[how.conventions.hits(labels)]))
        of_lists = [name for name in how.names if split_name(name)[0] not in ITEM_METRICS]
        counts: Counter[tuple[str, str]] = Counter()
        values, exposures, shown = {}, {}, np.zeros(len(self.items), bool)
        for ranking, rows in zip(how.rankings, lists, strict=True):
            has_list = np.bincount(rows.users, minlength=len(places)) > 0
            without_truth = np.count_nonzero(has_list[places < 0])
            rows = rows.where(places[rows.users] >= 0) if without_truth else rows
            unseen = distinct = _distinct(rows)
            if len(self.seen.users):
                unseen = distinct.where(~_among(distinct, self.seen))
            listed = ScoredItems(
                Groups(places[unseen.users], members), unseen.items, _values(unseen)
            )
            if how.trec:
                listed, counts[ranking, "near ties"] = self._untied(listed)
            figures = measure_lists(listed, truth, of_lists, how.conventions)
            if how.skips_missing:
                figures = {n: np.where(has_list[members], v, np.nan) for n, v in figures.items()}
            for k in how.exposed:
                chances = top_chances(listed.values, listed.users, k)
                exposures[ranking, k] = Exposure.of(listed.items, chances, len(shown))
                figures |= self._popularity(listed, chances, k)
                shown[rows.items] = True
            values[ranking] = figures
            tallies: dict[str, Any] = {
                "users": len(members),
                "skipped_users": without_hits * (how.conventions.empty_queries == "skip"),
                "users_without_list": np.count_nonzero(~has_list[members]),
                "repeated_items": len(rows.users) - len(distinct.users),
                "seen_items": len(distinct.users) - len(unseen.users),
                "truth_in_train": np.count_nonzero(leaked),
                "repeated_truth": len(given.users) - len(true.users),
                "lists_without_truth": without_truth,
            }
            counts.update({(ranking, name): int(count) for name, count in tallies.items()})
        summary = Summary.of(self.users.take(members), values, url, how.worst)
        exposures = {
            key: take(exposure, np.flatnonzero(shown)) for key, exposure in exposures.items()
        }
        return Judged(summary, counts, self.items.filter(shown), exposures, {}, {})

    def _popularity(self, listed: ScoredItems, chances: Floats, k: int) -> dict[str, Floats]:
        if (audience := self.how.audience) is None:
            return {}
        counts = self.popularity[listed.items]
        figures = popularity_metrics(listed.users, chances, counts, audience.size)
        return {f"{metric}@{k}": values for metric, values in figures.items()}

    def _untied(self, listed: ScoredItems) -> tuple[ScoredItems, int]:
        """In trec_eval's order: by score, and tied items by id, both from the highest down.

        It compares scores as float32. Also returns how many ties come from that rounding alone.
        """
        order: Integers = np.arange(len(listed.items))[listed.users.arrange()[0]]
        users, scores = listed.users.take(order), listed.values[order]
        is_same = users.codes[1:] == users.codes[:-1]
        if (is_same & (scores[1:] > scores[:-1])).any():
            order = stable_sort(-listed.values)[0]
            order = order[listed.users.take(order).arrange()[0]]
            scores = listed.values[order]
        with np.errstate(over="ignore"):
            rounded = scores.astype(np.float32)
        tied = is_same & (rounded[1:] == rounded[:-1])
        items, ties = listed.items[order], np.flatnonzero(np.append(tied, 0) | np.append(0, tied))
        if len(ties):
            keys = {"run": np.append(0, ~tied).cumsum()[ties], "id": self.items.take(items[ties])}
            order = pc.sort_indices(pa.table(keys), [("run", "ascending"), ("id", "descending")])
            items[ties] = items[ties[np.asarray(order)]]
        near = np.count_nonzero(tied & (scores[1:] != scores[:-1]))
        return ScoredItems(users, items, -np.arange(len(items), dtype=float)), int(near)
