"""The partitioned dataset, against the same work done on one array."""

from itertools import pairwise
from typing import NamedTuple

import dask
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from dlsrank.blocks import rebatch
from dlsrank.cluster.dataset import Dataset
from dlsrank.cluster.tasks import active_client, compute, task
from dlsrank.rows import Rows

SIZES = st.lists(st.integers(0, 40), min_size=1, max_size=9).filter(sum)


class Named(NamedTuple):
    values: np.ndarray
    names: pa.Array


def numbered(sizes):
    edges = np.cumsum([0, *sizes])
    labels = [np.arange(low, high, dtype=float) for low, high in pairwise(edges)]
    return [Rows(np.column_stack([values, -values]), values) for values in labels]


def remainder(rows):
    return rows.labels.astype(int) % 5


@given(SIZES, st.integers(1, 50))
def test_rebatching_keeps_the_rows_and_evens_the_blocks(sizes, rows):
    blocks = list(rebatch(numbered(sizes), rows))
    assert all(block.size == rows for block in blocks[:-1]) and 0 < blocks[-1].size <= rows
    assert_array_equal(np.concatenate([b.features[:, 1] for b in blocks]), -np.arange(sum(sizes)))


@given(SIZES, st.sampled_from([0, 500, 10**6]))
def test_a_shuffle_brings_whole_rows_to_their_bucket_in_order(tmp_path_factory, sizes, memory):
    folder = tmp_path_factory.mktemp("shuffle")
    data = Dataset.from_stream(numbered(sizes), 16, f"{folder}/rows", memory)
    buckets = data.shuffle("shuffle", remainder, 5, f"{folder}/buckets")
    assert buckets.sizes == np.bincount(np.arange(sum(sizes)) % 5, minlength=5).tolist()
    for bucket, rows in enumerate(buckets.nonempty().apply("read", Dataset.read)):
        expected = np.arange(bucket, sum(sizes), 5)
        assert_array_equal(rows.features, np.column_stack([expected, -expected]))
        assert_array_equal(rows.labels, expected)


def test_text_survives_a_spill(tmp_path):
    block = Named(np.arange(3), pa.array(["007", None, "é"]))
    back = Dataset.from_stream([block], 2, f"{tmp_path}/rows").read()
    assert back.names == block.names and list(back.values) == [0, 1, 2]


@pytest.mark.parametrize("fan_in", [2, 3, 32])
def test_a_reduction_keeps_the_order_of_the_blocks(fan_in):
    data = Dataset.in_memory(numbered([3] * 11)).map(lambda rows: rows.labels).repartition(7)
    joined = data.reduce("join", np.array, combine=np.concatenate, fan_in=fan_in)
    assert_array_equal(joined, np.arange(33))
    assert data.reduce("sum", lambda block: (len(block), block.sum()), fan_in=fan_in) == (33, 528)


@pytest.mark.parametrize("memory", [0, 10**6])
def test_rows_that_workers_keep_are_not_in_this_process(client, tmp_path, memory):
    made = Dataset.in_memory(numbered([5, 7])).map(Rows.take, slice(1, None))
    for kept in made.persist("keep"), made.cache("keep", 4, f"{tmp_path}/rows", memory):
        assert not any(isinstance(chunk.source, Rows | list) for chunk in kept.chunks)
        assert list(kept.read().labels) == [1, 2, 3, 4, 6, 7, 8, 9, 10, 11]
    assert kept.size == 10  # the cache counts its rows


def test_mapping_and_recutting_compute_nothing(no_compute):
    with no_compute():
        data = Dataset.in_memory(numbered([2, 3, 4])).map(pytest.fail).repartition(2)
    assert data.sizes == [5, 4]


def test_the_scheduler_that_the_user_set_is_the_one_that_runs(client):
    graphs = []

    def chosen(graph, keys, **options):
        graphs.append(keys)
        return dask.get(graph, keys, **options)

    with dask.config.set(scheduler=chosen):
        assert active_client() is None and compute([task("add", sum, [1, 2])]) == [3]
    assert len(graphs) == 1 and active_client() is client
