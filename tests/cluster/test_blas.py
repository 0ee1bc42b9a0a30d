import dask.array as da
import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from dlsrank import Ranker
from dlsrank.cluster.blas import one_blas_thread
from dlsrank.training.model import Model


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_blocks_that_overlap_leave_the_threads_as_they_were():
    first, second = one_blas_thread(), one_blas_thread()
    with threadpool_limits(2, "blas"):
        first.__enter__()
        second.__enter__()
        during = blas_threads()
        first.__exit__(None, None, None)
        second.__exit__(None, None, None)
        assert (during, blas_threads()) == ({1}, {2})


def test_lazy_scores_are_computed_on_one_thread(monkeypatch):
    points = np.random.default_rng(0).normal(size=(40, 2))
    ranker = Ranker(kernel="linear", regularization=1e-3).fit(points, points[:, 0])
    monkeypatch.setattr(Model, "predict", lambda _, rows: np.full(len(rows), max(blas_threads())))
    with threadpool_limits(2, "blas"):
        seen = ranker.predict(da.from_array(points, chunks=10)).compute(scheduler="sync")
        assert (set(seen), blas_threads()) == ({1}, {2})
