import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix
from scipy.stats import chisquare

import dlsrank.datasets.split as command
from dlsrank import prepare
from dlsrank.datasets.ingest import ingest
from dlsrank.errors import InputError
from dlsrank.prepare import cores

DAY, START = 86_400, 1_577_836_800
PAIR = ["userId", "movieId"]


@pytest.fixture(scope="module")
def events():
    """Skewed, with repeated pairs and many equal times."""
    rng, rows = np.random.default_rng(0), 900
    return pd.DataFrame(
        {
            "userId": (120 * rng.random(rows) ** 2).astype(int),
            "movieId": [f"{item:03d}" for item in (90 * rng.random(rows) ** 2).astype(int)],
            "rating": rng.integers(0, 6, rows),
            "timestamp": START + DAY * rng.integers(0, 10, rows),
            "row": range(rows),
        }
    )


def with_empty_partitions(frame):
    shuffled = frame.sample(frac=1, random_state=1)
    pieces = [shuffled[:0], shuffled[:1], shuffled[1:400], shuffled[:0], shuffled[400:]]
    return dd.from_map(lambda index: pieces[index], range(5), meta=frame[:0])


def merged(frame):
    rows = dd.from_pandas(frame[["row"]], 2)
    return dd.from_pandas(frame, 3).merge(rows, on="row", broadcast=False)


LAYOUTS = {
    "pandas": lambda frame: frame,
    "one partition": lambda frame: dd.from_pandas(frame, 1),
    "empty partitions": with_empty_partitions,
    "merged": merged,
    "categories": lambda frame: dd.from_pandas(frame, 3).astype(dict.fromkeys(PAIR, "category")),
}


@pytest.fixture(params=LAYOUTS)
def frame(request, events):
    return LAYOUTS[request.param](events)


def local(frame):
    return dask.compute(frame)[0]


def numbers(frame):
    return sorted(local(frame).row)


def rows_of(frame):
    return sorted(local(frame).itertuples(index=False, name=None))


def pairs_of(frame):
    return {(str(user), item) for user, item, *_ in rows_of(frame)}


def plain_core(frame, least_user, least_item):
    while True:
        users = frame.groupby("userId").movieId.transform("nunique")
        items = frame.groupby("movieId").userId.transform("nunique")
        if (keep := (users >= least_user) & (items >= least_item)).all():
            return frame
        frame = frame[keep]


def test_k_core_equals_pandas(frame, events):
    core, expected = prepare.k_core(frame, 4, 5), plain_core(events, 4, 5)
    assert 0 < len(expected) < len(events)
    assert (type(core), list(core.columns)) == (type(frame), list(frame.columns))
    assert numbers(core) == numbers(expected)


def test_k_core_out_of_memory_equals_the_command(events, monkeypatch, tmp_path):
    monkeypatch.setattr(cores, "BLOCK_ROWS", 250)
    monkeypatch.setattr("dlsrank.cluster.placement.MEMORY_BYTES", 0)
    ingest(events, tmp_path / "core.parquet", min_user_ratings=4, min_item_ratings=5)
    core = prepare.k_core(with_empty_partitions(events), 4, 5)
    assert pairs_of(core) == pairs_of(pd.read_parquet(tmp_path / "core.parquet"))


@pytest.mark.parametrize(
    "options",
    [
        {"test": 0.3, "validation": 0.1, "seed": 3},
        {"by": "time"},
        {"last": 2, "validation_last": 1},
        {"date": "2020-01-08", "validation_date": pd.Timestamp("2020-01-05")},
    ],
    ids=lambda options: next(iter(options)),
)
def test_split_equals_the_command(events, options, tmp_path):
    ratings = events.drop_duplicates(PAIR)
    names = [name for name in command.split(ratings, tmp_path, **options).parts if name[0] != "n"]
    expected = [pairs_of(pd.read_parquet(tmp_path / f"{name}.parquet")) for name in names]
    dated = ratings.assign(timestamp=pd.to_datetime(ratings.timestamp, unit="s"))
    for frame in (ratings, with_empty_partitions(dated)):
        assert list(map(pairs_of, prepare.split(frame, **options))) == expected


def test_a_random_split_is_lazy_and_keeps_pairs_whole(frame, events, no_compute):
    with no_compute():
        train, test = prepare.split(frame, test=0.25)
    assert type(train) is type(frame)
    train, test = local(train), local(test)
    assert sorted([*train.row, *test.row]) == list(events.row)
    assert not pairs_of(train) & pairs_of(test)
    assert numbers(test) == numbers(prepare.split(events, test=0.25)[1])
    assert test.dtypes.map(str).equals(local(frame).dtypes.map(str))


def test_columns_of_a_part_line_up_when_computed_separately(events):
    train, _ = prepare.split(dd.from_pandas(events, 4))
    assert events.rating[train.row.compute()].tolist() == train.rating.compute().tolist()


def test_time_splits_place_each_repeat_by_its_own_time(events):
    frame, date = with_empty_partitions(events), START + 3 * DAY
    early = events.timestamp < date
    known = events.userId.isin(events.userId[early])
    assert not known.all()
    train, test = prepare.split(frame, date=date)
    assert (numbers(train), numbers(test)) == (
        numbers(events[early]),
        numbers(events[known & ~early]),
    )
    assert numbers(prepare.split(frame, date=date, keep_newcomers=True)[1]) == numbers(
        events[~early]
    )
    distinct = events.assign(timestamp=START + events.row).rename(columns={"rating": "count"})
    by_user = distinct.groupby("userId").row
    last = distinct[(distinct.row == by_user.transform("max")) & (by_user.transform("size") > 1)]
    assert numbers(prepare.split(with_empty_partitions(distinct), last=1)[1]) == numbers(last)


def test_encode_equals_pandas(frame, events):
    coded, users, items = prepare.encode(frame)
    coded = local(coded).sort_values("row")
    for name, ids in zip(PAIR, (users, items), strict=True):
        codes, expected = pd.factorize(events[name], sort=True)
        assert (coded[name].tolist(), ids.tolist()) == (codes.tolist(), expected.tolist())
        assert ids.dtype.name == frame[name].dtype.name


def test_earlier_ids_give_the_same_codes_and_shape(events, no_compute):
    _, users, items = prepare.encode(events[:100])
    with no_compute():
        coded, *_ = prepare.encode(dd.from_pandas(events, 2), users=users, items=items)
    known = events[events.userId.isin(users) & events.movieId.isin(items)]
    assert users[coded.userId.compute()].tolist() == known.userId.tolist()
    matrix, *_ = prepare.to_sparse(events, users=users, items=items, rating_column="none")
    assert (matrix.shape, matrix.sum()) == ((len(users), len(items)), len(known))


def test_to_sparse_equals_pandas(frame, events):
    (frame,) = dask.persist(frame)  # a merge has no fixed order, by which ties could be broken
    matrix, users, items = prepare.to_sparse(frame)
    latest = local(frame).astype(events.dtypes).sort_values("timestamp", kind="stable")
    latest = latest.drop_duplicates(PAIR, keep="last")
    expected = latest.pivot(index="userId", columns="movieId", values="rating")
    assert (users.tolist(), items.tolist()) == (list(expected.index), list(expected.columns))
    assert np.array_equal(matrix.toarray(), expected.fillna(0))
    assert (type(matrix), matrix.dtype, matrix.nnz) == (csr_matrix, np.float32, len(latest))
    assert matrix.indices.dtype == matrix.indptr.dtype == np.int32
    assert (prepare.to_sparse(matrix)[0].data == matrix.data).all()  # ratings of 0 too


def test_counts_are_summed(events):
    expected = events.pivot_table("rating", *PAIR, aggfunc="sum", fill_value=0)
    assert np.array_equal(prepare.to_sparse(events, repeats="sum")[0].toarray(), expected)
    counts = events.rename(columns={"rating": "count"})
    assert np.array_equal(prepare.to_sparse(counts)[0].toarray(), expected)


def test_unreadable_times_matter_to_a_matrix_only_where_pairs_repeat(events):
    frame = events.assign(timestamp="03/04/2020")
    assert prepare.to_sparse(frame.drop_duplicates(PAIR))[0].nnz == len(pairs_of(events))
    with pytest.raises(InputError, match="03/04/2020"):
        prepare.to_sparse(frame)


def test_negatives_are_lazy_and_new_to_their_user(frame, events, no_compute):
    with no_compute():
        pairs = prepare.negatives(frame, per_positive=2, seed=1)
    if hasattr(frame, "npartitions"):  # so that a partition of the result is no larger
        assert pairs.npartitions == 3 * frame.npartitions
    pairs = local(pairs)
    assert [kind.name for kind in pairs.dtypes[:2]] == [frame[name].dtype.name for name in PAIR]
    assert rows_of(pairs) == rows_of(prepare.negatives(events, per_positive=2, seed=1))
    assert rows_of(pairs[pairs.label == 1][PAIR]) == rows_of(events[PAIR].drop_duplicates())
    drawn, had = pairs[pairs.label == 0], events.groupby("userId").movieId.nunique()
    assert not pairs_of(drawn) & pairs_of(events)
    by_user = drawn.groupby(drawn.userId.astype(int)).movieId
    assert by_user.size().tolist() == (2 * had).tolist()
    assert (
        by_user.nunique().tolist() == np.minimum(2 * had, events.movieId.nunique() - had).tolist()
    )


def test_negatives_are_uniform_and_seeded_by_the_ids_text():
    frame = pd.DataFrame(
        {"user": [1] * 12 + list(range(2, 2001)), "item": [*range(12), *[0] * 1999]}
    )
    pairs = prepare.negatives(frame, per_positive=3)
    assert pairs[pairs.user == 1].label.tolist() == [1] * 12
    assert chisquare(pairs[pairs.label == 0].item.value_counts()).pvalue > 0.01
    assert prepare.negatives(frame.astype(str), 3).astype(int).equals(pairs)
    assert not prepare.negatives(frame, 3, seed=1).equals(pairs)


STEPS = [prepare.k_core, prepare.split, prepare.encode, prepare.negatives, prepare.to_sparse]


@pytest.mark.parametrize("step", STEPS)
def test_the_input_is_read_once(step, events):
    reads = []

    def read(index):
        reads.append(index)
        return events[index::3]

    result = step(dd.from_map(read, range(3), meta=events[:0]))
    if step in (prepare.split, prepare.negatives):
        dask.compute(result)
    assert sorted(reads) == [0, 1, 2]


def test_a_cluster_gives_what_pandas_gives(events, client):
    def prepared(frame):
        train, _ = prepare.split(prepare.k_core(frame, 3, 3), by="time")
        return rows_of(prepare.negatives(train, 1)), prepare.to_sparse(train)[0].toarray().tolist()

    assert prepared(LAYOUTS["categories"](events)) == prepared(events)


@pytest.mark.parametrize("step", STEPS)
def test_no_rows_give_no_rows(step, events):
    for frame in (events[:0], dd.from_pandas(events, 2).query("rating > 9")):
        result = step(frame)
        assert local(result[0] if isinstance(result, tuple) else result).shape[0] == 0


@pytest.mark.parametrize("step", STEPS)
def test_missing_items_and_columns_are_refused(step, events):
    holed = events.assign(movieId=events.movieId.where(events.row != 500))
    for frame in (holed, dd.from_pandas(holed, 2)):
        with pytest.raises(InputError, match=r"no id in the column .movieId"):
            local(step(frame))
    with pytest.raises(InputError, match="item_column"):
        step(events.rename(columns={"movieId": "code"}))
    with pytest.raises(InputError, match="read_ratings"):
        step("ratings.csv")


@pytest.mark.parametrize(
    ("step", "options", "cause"),
    [
        (prepare.k_core, {"min_user_ratings": 2.5}, "min_user_ratings"),
        (prepare.k_core, {"user_column": "buyer"}, "no column"),
        (prepare.split, {"test": 1.0}, "under 1"),
        (prepare.split, {"last": 1.5}, "whole numbers"),
        (prepare.split, {"date": "soon"}, "takes a date"),
        (prepare.split, {"last": 1, "time_column": "note"}, "time_format"),
        (prepare.negatives, {"per_positive": -1}, "per_positive"),
        (prepare.encode, {"users": [1, 1]}, "distinct"),
        (prepare.to_sparse, {"repeats": "mean"}, "repeats"),
        (prepare.to_sparse, {"rating_column": "note"}, "not a number"),
    ],
)
def test_bad_arguments_are_refused(events, step, options, cause):
    with pytest.raises(InputError, match=cause):
        step(events.assign(note="good"), **options)


def test_an_index_may_hold_the_users_and_ids_may_be_mixed():
    frame = pd.DataFrame({"item": [7, "7", "a", 7]}, pd.Index([1, 1, 1, 2], name="user"))
    coded, _, items = prepare.encode(frame)
    assert (rows_of(coded), items.tolist()) == ([(0, 0), (0, 0), (0, 1), (1, 0)], [7, "a"])
