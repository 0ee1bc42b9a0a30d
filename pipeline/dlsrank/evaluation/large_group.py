"""Exact metrics of one group that is larger than memory.

Labels are cut into bands, and so are scores. A table of row counts by the two bands gives the
pair counts that would hold if all values in a band were tied. Two corrections make them exact:
each band of scores is loaded to untie its scores, and each band of labels to untie its labels.
A value on a cut is a band of its own. It has nothing to untie, so it is never loaded whole,
however common it is.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Array, Booleans, Floats, Integers
from dlsrank.cluster.dataset import Dataset
from dlsrank.evaluation.partitions import chunks_for
from dlsrank.measures import pairs
from dlsrank.measures.conventions import Conventions, depth_of
from dlsrank.measures.inputs import as_groups
from dlsrank.measures.rows import listed_names, rank_rows
from dlsrank.measures.tie_blocks import TieBlocks, list_metrics

_SAMPLE_PER_BAND = 256  # evens bands to about 6%; the sample decides their sizes, never the result


class Bands(NamedTuple):
    """Band 2i + 1 is the value `cuts[i]`, and even bands are the open intervals around those."""

    cuts: Floats

    @property
    def size(self) -> int:
        return 2 * len(self.cuts) + 1

    def of(self, values: Floats) -> Integers:
        below = np.searchsorted(self.cuts, values)
        on_cut: Booleans = np.append(self.cuts, np.nan)[below] == values
        return 2 * below + on_cut


def measure_large_group(
    rows: Dataset[pa.Table], score: str, names: Sequence[str], conventions: Conventions, url: str
) -> dict[str, Floats]:
    """The named metrics of the column `score` against "label", all rows being one group."""
    values: dict[str, Floats] = {}
    rows = rows.repartition()
    if any(name in pairs.PAIR_METRICS for name in names):
        values |= pairs.pair_metrics(_count_pairs(rows, score, url)[None])
    if listed := listed_names(names):
        depth = depth_of(listed)
        heads = rows.apply("top rows", _head, score, depth, conventions)
        ranked, ideal = (TieBlocks.merge(parts, depth) for parts in zip(*heads, strict=True))
        values |= list_metrics(ranked, ideal, listed, conventions.empty_queries)
    return {name: values[name] for name in names}


def _count_pairs(rows: Dataset[pa.Table], score: str, url: str) -> Array:
    labels, scores = _choose_bands(rows, score)
    copies = rows.flat_map(_banded, score, labels, scores)
    bands = copies.shuffle("shuffle bands", _band_of, labels.size + scores.size, f"{url}/bands")
    by_label: Dataset[pa.Table] = Dataset(bands.partitions[: labels.size])
    by_score: Dataset[pa.Table] = Dataset(bands.partitions[labels.size :])
    filled = np.flatnonzero(by_label.sizes).tolist()
    lines = by_label.nonempty().apply("label bands", _label_band, scores.size, each=filled)
    table, corrections = zip(*lines, strict=True)
    more = by_score.nonempty().apply("score bands", _score_band)
    return sum([*corrections, *more], start=pairs.count_table_pairs(table))


def _choose_bands(rows: Dataset[pa.Table], score: str) -> tuple[Bands, Bands]:
    bands = chunks_for(rows.size)
    rate = bands * _SAMPLE_PER_BAND / rows.size
    samples = rows.apply("sample rows", _sample, score, rate, each=range(len(rows.partitions)))
    ordered = np.sort(np.concatenate(samples, axis=1))
    labels, scores = ordered[:, np.arange(1, bands + 1) * ordered.shape[1] // (bands + 1)]
    return Bands(np.unique(labels)), Bands(np.unique(scores))


def _sample(rows: Dataset[pa.Table], seed: int, score: str, rate: float) -> Floats:
    labels, scores = _columns(rows.read(), "label", score)
    count = int(np.ceil(len(labels) * rate))
    drawn = np.random.default_rng(seed).integers(len(labels), size=count)
    return np.stack([labels[drawn], scores[drawn]])


def _banded(table: pa.Table, score: str, by_label: Bands, by_score: Bands) -> Iterator[pa.Table]:
    """The rows twice: for their band of labels, and for their band of scores, numbered after."""
    labels, scores = _columns(table, "label", score)
    kind = np.min_scalar_type(by_label.size + by_score.size)
    label_bands, score_bands = by_label.of(labels).astype(kind), by_score.of(scores).astype(kind)
    yield pa.table({"label": labels, "score": score_bands, "band": label_bands})
    between = score_bands % 2 == 0
    bands = by_label.size + score_bands[between]
    yield pa.table({"label": labels[between], "score": scores[between], "band": bands})


def _band_of(table: pa.Table) -> Integers:
    return np.asarray(table["band"])


def _label_band(rows: Dataset[pa.Table], band: int, score_bands: int) -> tuple[Integers, Array]:
    """The band's rows by band of score, and the correction for its labels."""
    is_one_value = band % 2 == 1
    line, correction = np.zeros(score_bands, np.int64), np.zeros(5, dtype=object)
    for table in rows.blocks() if is_one_value else [rows.read()]:
        line += np.bincount(table["score"], minlength=score_bands)
        correction = correction if is_one_value else pairs.untie_labels(_count(table))
    return line, correction


def _score_band(rows: Dataset[pa.Table]) -> Array:
    return pairs.untie_scores(_count(rows.read()))


def _count(table: pa.Table) -> Array:
    labels, scores = _columns(table, "label", "score")
    return np.asarray(pairs.count_pairs(labels, scores, as_groups(None, len(labels)))[0])


def _head(
    rows: Dataset[pa.Table], score: str, depth: int, conventions: Conventions
) -> tuple[TieBlocks, TieBlocks]:
    labels, scores = _columns(rows.read(), "label", score)
    return rank_rows(labels, scores, as_groups(None, len(labels)), depth, conventions)


def _columns(table: pa.Table, *names: str) -> list[Floats]:
    return [np.array(table[name], dtype=np.float64) for name in names]
