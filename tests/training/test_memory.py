"""What cannot fit is refused before the work, and what can is done a piece at a time."""

import itertools
import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from dlsrank import KernelRegressor
from dlsrank.cluster import memory
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.datasets.table import Table
from dlsrank.errors import InputError
from dlsrank.rows import Rows
from dlsrank.training import plan
from dlsrank.training.settings import Settings
from dlsrank.training.tuning import sampling


def table_of(rows, width, chunk_rows=1000):
    """Sizes alone, since nothing may be read."""
    return Table(
        Dataset.from_chunks([Chunk(None, chunk_rows)] * (rows // chunk_rows)), width, False
    )


def test_a_containers_limit_counts(monkeypatch):
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 10**9)
    with pytest.raises(InputError, match=r"6,000 centers would need .* can have 1.0 GB"):
        plan.plan(table_of(50_000, 5), Settings(centers=6000))


def test_the_smallest_workers_limit_counts(client, monkeypatch):
    assert 0 < memory.worker_limit() < math.inf
    workers = {"a": {"memory_limit": 10**9}, "b": {"memory_limit": 0}}
    monkeypatch.setattr(client, "scheduler_info", lambda **_: {"workers": workers})
    monkeypatch.setattr(memory, "process_limit", lambda: math.inf)
    wide = table_of(50_000, 2000)
    assert plan.plan(wide, Settings(centers=200)).centers == 200
    for table, settings in [
        (wide, Settings(method="dlsrank")),
        (wide, Settings(centers=20_000)),
        (table_of(50_000, 2000, chunk_rows=50_000), Settings(centers=200)),
    ]:
        with pytest.raises(InputError, match=r"on a worker, and one has 1.0 GB"):
            plan.plan(table, settings)
    workers.clear()
    assert plan.plan(wide, Settings(method="dlsrank")).centers == "all"


@pytest.mark.parametrize("settings", [Settings(centers=10**6), Settings("lsrank", centers="all")])
def test_reading_stops_once_the_rows_cannot_fit(settings, monkeypatch):
    monkeypatch.setattr(memory, "process_limit", lambda: 10**9)
    blocks = itertools.repeat(Rows(np.zeros((1000, 2)), np.zeros(1000)), 1000)
    with pytest.raises(InputError, match="would need"):
        list(plan.while_it_fits(blocks, settings))
    assert len(list(blocks)) > 950


def test_a_large_sample_leaves_the_workers_a_few_chunks_at_a_time(monkeypatch):
    monkeypatch.setattr(sampling, "_BYTES_AT_ONCE", 1000)
    monkeypatch.setattr(Dataset, "apply", lambda *_, **__: pytest.fail("all at once"))
    points = np.random.default_rng(0).normal(size=(400, 5))
    table = Table.of_blocks(Rows(points, points[:, 0]).cut(20))
    assert sampling.draw_sample(table, 400, 0).rows.size == 400


def test_other_losses_and_predictions_widen_texts_a_slice_at_a_time(monkeypatch):
    codes = np.arange(20_000) % 400
    frame = pd.DataFrame({"city": codes}).map("c{}".format).assign(size=codes % 7)
    given = {"kernel": "gaussian", "bandwidth": 2.0, "regularization": 0.1, "scale": None}
    model = KernelRegressor(centers=10, machines=2, **given)
    scores = model.fit(frame, codes % 7).predict(frame)
    monkeypatch.setattr("dlsrank.rows._CHUNK_BYTES", 2**19)
    monkeypatch.setattr("dlsrank.cluster.placement.MEMORY_BYTES", 0)
    np.testing.assert_allclose(model.fit(frame, codes % 7).predict(frame), scores, atol=1e-6)
    tracemalloc.start()
    model.predict(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15e6  # all the rows, widened, take 64 MB
