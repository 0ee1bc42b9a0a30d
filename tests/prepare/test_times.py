import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from dlsrank import prepare
from dlsrank.errors import InputError


@pytest.fixture(params=["%d/%m/%Y", "%m/%d/%Y", "%m.%d.%Y"])
def ratings(request):
    """Only the last row shows whether the day comes first. Each user's later rating is a 5."""
    times = pd.to_datetime(["2020-02-01", "2020-01-02"] * 6 + ["2020-01-25"])
    users = [row // 2 for row in range(13)]
    columns = {"user": users, "item": 0, "rating": [5, 1] * 6 + [3]}
    frame = pd.DataFrame(columns | {"time": times.strftime(request.param)})
    return dd.from_pandas(frame, npartitions=6)


def test_all_partitions_of_a_split_read_dates_in_one_order(ratings, no_compute):
    with no_compute():
        _, test = prepare.split(ratings, last=1, repeats="sum")
    assert test.compute()["rating"].tolist() == [5] * 6


def test_all_partitions_of_a_matrix_read_dates_in_one_order(ratings):
    matrix, _, _ = prepare.to_sparse(ratings)
    assert matrix.toarray().ravel().tolist() == [5] * 6 + [3]


def test_the_order_of_dates_is_found_below_the_head(ratings, monkeypatch):
    for module in "prepare.log", "readers.schema.sample":
        monkeypatch.setattr(f"dlsrank.{module}.HEAD_ROWS", 3)
    assert prepare.split(ratings, last=1, repeats="sum")[1].compute()["rating"].tolist() == [5] * 6


@pytest.mark.parametrize("partitions", [1, 4])
@pytest.mark.parametrize("days", [(20200403, 20201105), (43924, 44140), (1.586e12, 1.605e12)])
def test_dates_in_digits_have_one_reading_for_any_partitioning(days, partitions):
    log = pd.DataFrame({"user": np.arange(40) // 2, "item": range(40), "time": days * 20})

    def tested(first_time, date):
        times = log.time.mask(log.index == 0, first_time)
        frame = dd.from_pandas(log.assign(time=times), partitions)
        return sorted(prepare.split(frame, date=date)[1].compute().item)

    assert tested(np.nan, "2020-10-01") == tested(np.nan, days[1]) == list(range(1, 40, 2))
    if days[0] < 1e8:  # among epoch times, 0 is a time
        with pytest.raises(InputError, match="the time '0' is no date"):
            tested(0, "2020-10-01")
