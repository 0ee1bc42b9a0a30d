"""Exact metrics of one group that is larger than memory.

Labels are cut into bands, and so are scores. A table of row counts by the two bands gives the
pair counts that would hold if all values in a band were tied. Two corrections make them exact:
each band of scores is loaded to untie its scores, and each band of labels to untie its labels.
A value on a cut is a band of its own. It has nothing to untie, so it is never loaded whole,
however common it is.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Array, Booleans, Floats, Integers
from dlsrank.cluster.tasks import compute, task
from dlsrank.datasets.shuffle import Run, write_run
from dlsrank.evaluation.pieces import Piece, buckets_of, count_rows, pieces_for, read_all
from dlsrank.metrics import pairs
from dlsrank.metrics.conventions import Conventions, depth_of
from dlsrank.metrics.inputs import as_groups
from dlsrank.metrics.rows import listed_names, rank_rows
from dlsrank.metrics.tiers import Tiers, list_metrics

_SAMPLE_A_BAND = 256  # evens bands to about 6%; the sample decides their sizes, never the result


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


def measure_whole(
    pieces: Sequence[Piece], score: str, names: Sequence[str], conventions: Conventions, url: str
) -> dict[str, Floats]:
    """The named metrics of the column `score` against "label", all rows being one group."""
    values: dict[str, Floats] = {}
    if any(name in pairs.PAIR_METRICS for name in names):
        values |= pairs.pair_metrics(_count_pairs(pieces, score, url)[None])
    if listed := listed_names(names):
        depth = depth_of(listed)
        heads = compute(task("head", _head, piece, score, depth, conventions) for piece in pieces)
        ranked, ideal = (Tiers.merge(parts, depth) for parts in zip(*heads, strict=True))
        values |= list_metrics(ranked, ideal, listed, conventions.empty_queries)
    return {name: values[name] for name in names}


def _count_pairs(pieces: Sequence[Piece], score: str, url: str) -> Array:
    label_bands, score_bands = _choose_bands(pieces, score)
    runs = compute(
        task("band", _scatter, piece, score, label_bands, score_bands, f"{url}/{index}")
        for index, piece in enumerate(pieces)
    )
    by_label, by_score = map(buckets_of, zip(*runs, strict=True))
    label_tasks = (
        task("labels", _label_band, own, band, score_bands.size)
        for band, own in enumerate(by_label)
        if own
    )
    table, corrections = zip(*compute(label_tasks), strict=True)
    more = compute(task("scores", _score_band, own) for own in by_score if own)
    return sum([*corrections, *more], start=pairs.count_table_pairs(table))


def _choose_bands(pieces: Sequence[Piece], score: str) -> tuple[Bands, Bands]:
    rows = count_rows(pieces)
    bands = pieces_for(rows)
    rate = bands * _SAMPLE_A_BAND / rows
    samples = compute(
        task("sample", _sample, piece, score, rate, seed) for seed, piece in enumerate(pieces)
    )
    ordered = np.sort(np.concatenate(samples, axis=1))
    labels, scores = ordered[:, np.arange(1, bands + 1) * ordered.shape[1] // (bands + 1)]
    return Bands(np.unique(labels)), Bands(np.unique(scores))


def _sample(piece: Piece, score: str, rate: float, seed: int) -> Floats:
    labels, scores = _columns(piece.read(), "label", score)
    count = int(np.ceil(len(labels) * rate))
    rows = np.random.default_rng(seed).integers(len(labels), size=count)
    return np.stack([labels[rows], scores[rows]])


def _scatter(
    piece: Piece, score: str, label_bands: Bands, score_bands: Bands, url: str
) -> tuple[Run, Run]:
    labels, scores = _columns(piece.read(), "label", score)
    score_band = score_bands.of(scores)
    coarse = pa.table({"label": labels, "score": score_band.astype(np.uint32)})
    by_label = write_run(f"{url}-labels", coarse, label_bands.of(labels), label_bands.size)
    between = score_band % 2 == 0
    fine = pa.table({"label": labels[between], "score": scores[between]})
    return by_label, write_run(f"{url}-scores", fine, score_band[between], score_bands.size)


def _label_band(pieces: Sequence[Piece], band: int, score_bands: int) -> tuple[Integers, Array]:
    """The band's rows by band of score, and the correction for its labels."""
    line = np.zeros(score_bands, np.int64)
    if band % 2 == 0:
        table = read_all(pieces)
        line += np.bincount(table["score"], minlength=score_bands)
        return line, pairs.untie_labels(_count(table))
    for piece in pieces:
        line += np.bincount(piece.read()["score"], minlength=score_bands)
    return line, np.zeros(5, dtype=object)


def _score_band(pieces: Sequence[Piece]) -> Array:
    return pairs.untie_scores(_count(read_all(pieces)))


def _count(table: pa.Table) -> Array:
    labels, scores = _columns(table, "label", "score")
    return np.asarray(pairs.count_pairs(labels, scores, as_groups(None, len(labels)))[0])


def _head(piece: Piece, score: str, depth: int, conventions: Conventions) -> tuple[Tiers, Tiers]:
    labels, scores = _columns(piece.read(), "label", score)
    return rank_rows(labels, scores, as_groups(None, len(labels)), depth, conventions)


def _columns(table: pa.Table, *names: str) -> list[Floats]:
    return [np.array(table[name], dtype=np.float64) for name in names]
