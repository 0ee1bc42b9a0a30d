import dask.dataframe as dd
import pandas as pd
import pytest

from dlsrank import prepare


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
