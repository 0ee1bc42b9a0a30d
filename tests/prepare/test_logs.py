import dask
import dask.dataframe as dd
import pandas as pd
import pytest

from dlsrank import prepare, read_ratings
from dlsrank.errors import InputError

ORDERS = pd.DataFrame(
    [("a", "x", 12), ("a", "y", 2), ("b", "z", 1), ("a", "x", 12), ("a", "y", -2), ("a", "x", -1)],
    columns=["user", "item", "Quantity"],
)
EVENTS = ORDERS[["user", "item"]].assign(event=["view", "like", "view", "buy", "dislike", "view"])


@pytest.mark.parametrize(
    ("frame", "options", "entries"),
    [
        (ORDERS, {}, [23, 0, 1]),
        (ORDERS, {"repeats": "latest"}, [-1, -2, 1]),
        (EVENTS, {}, [7, -2, 1]),
        (EVENTS, {"event_weights": "view=0.5"}, [6, -2, 0.5]),
        (EVENTS.rename(columns={"event": "type"}), {}, [7, -2, 1]),
        (EVENTS, {"event_column": "none"}, [3, 2, 1]),
    ],
)
def test_a_matrix_sums_counts_and_weighs_events(frame, options, entries):
    assert prepare.to_sparse(dd.from_pandas(frame, 2), **options)[0].data.tolist() == entries


@pytest.mark.parametrize("frame", [ORDERS, EVENTS, dd.from_pandas(ORDERS, 3)])
def test_a_returned_item_is_neither_a_positive_nor_a_negative(frame):
    pairs = prepare.negatives(frame, per_positive=2)
    rows = sorted(pairs.itertuples(index=False, name=None))
    assert rows[:3] == [("a", "x", 1), ("a", "z", 0), ("a", "z", 0)]
    assert rows[3:] == [("b", "x", 0), ("b", "y", 0), ("b", "z", 1)]


@pytest.mark.parametrize("step", [prepare.to_sparse, prepare.negatives])
def test_unknown_events_need_weights(step):
    with pytest.raises(InputError, match=r"'poke' \(3\).*event_weights"):
        step(EVENTS.replace("view", "poke"))


def test_a_matrix_asks_what_differing_repeats_mean():
    with pytest.raises(InputError, match="3 of 6 rows repeat"):
        prepare.to_sparse(ORDERS.rename(columns={"Quantity": "value"}))


@pytest.mark.parametrize("kind", [str, "datetime64[s]"])
def test_a_lone_column_of_dates_is_the_time(kind):
    dates = pd.Series(["2020-01-01"] * 3 + ["2020-01-02"] * 3).astype(kind)
    frame = ORDERS.assign(InvoiceDate=dates)
    for log in (dd.from_pandas(frame, 1), ORDERS.assign(ordered=dates)):
        assert list(prepare.split(log, last=1)[1].index) == [3, 4, 5]
    with pytest.raises(InputError, match="all hold times"):
        prepare.split(frame.assign(shipped_at=dates))


def test_rows_with_no_value_do_not_count_towards_a_core():
    holed = ORDERS.assign(Quantity=ORDERS.Quantity.mask(ORDERS.item == "y"))
    assert (len(prepare.k_core(ORDERS, 2)), len(prepare.k_core(holed, 2))) == (5, 0)
    assert prepare.k_core(holed[holed.item == "y"]).empty


@pytest.mark.parametrize(
    ("columns", "question"),
    [
        ({"note": [1, 5, 2, 4, 3, 3]}, "rating_column='note'"),
        ({"status": ["paid"] * 5 + ["refunded"]}, "where='status!=refunded'"),
    ],
)
def test_only_steps_that_drop_columns_ask_about_them(columns, question, monkeypatch):
    for module in "prepare.log", "readers.schema.sample":
        monkeypatch.setattr(f"dlsrank.{module}.HEAD_ROWS", 3)
    log = ORDERS[["user", "item"]].assign(**columns)
    for frame in log, dd.from_pandas(log, 2):
        for step in prepare.to_sparse, prepare.negatives:
            with pytest.raises(InputError, match=question):
                dask.compute(step(frame))
        assert len(prepare.k_core(frame)) == len(prepare.encode(frame)[0]) == 6
        assert sum(map(len, prepare.split(frame))) == 6


def test_a_row_with_a_kind_of_event_counts_towards_a_core_without_a_quantity():
    log = EVENTS.rename(columns={"event": "type"}).assign(
        quantity=[None, None, None, 2, None, None]
    )
    assert len(prepare.k_core(log, 2)) == len(prepare.k_core(dd.from_pandas(log, 2), 2)) == 5


@pytest.mark.parametrize("lazy", [False, True])
def test_an_id_may_lie_in_two_columns(lazy):
    log = pd.DataFrame({"user": [1, 1, 2], "artist": ["Can", "Low", "Can"], "track": "Intro"})
    frame, ids = dd.from_pandas(log, 2) if lazy else log, {"item_column": "artist+track"}
    coded, _, items = prepare.encode(frame, **ids)
    coded, pairs = dask.compute(coded, prepare.negatives(frame, 1, **ids))
    assert coded.to_dict("list") == {"user": [0, 0, 1], "artist+track": [0, 1, 0]}
    assert items.tolist() == ["Can | Intro", "Low | Intro"]
    assert pairs[pairs.label == 0].to_numpy().tolist() == [[2, "Low | Intro", 0]]
    assert prepare.to_sparse(frame, **ids)[0].toarray().tolist() == [[1, 1], [1, 0]]
    assert list(prepare.k_core(frame, 2, **ids).index) == [0, 1]


def test_a_long_frame_is_asked_about_placeholders():
    def log(name, first):
        users = [str(1 + row // 10) for row in range(12_000)]
        users[first : first + 6000] = [name] * 6000
        return pd.DataFrame({"user": users, "item": [row % 7 for row in range(12_000)]})

    def lazily(step):
        return lambda frame, **options: dask.compute(step(dd.from_pandas(frame, 2), **options))

    whole = prepare.to_sparse, lazily(prepare.to_sparse), prepare.negatives
    by_head = read_ratings, lazily(prepare.negatives)
    for steps, frame in (whole, log("crowd", 6000)), (by_head, log("0", 0)):
        for step in steps:
            with pytest.raises(InputError, match="has 6,000 rows"):
                step(frame)
    assert prepare.to_sparse(log("0", 0), missing_id="user=0")[0].sum() == 6000
    assert len(read_ratings(log("ann", 0))) == 12_000  # the head alone cannot tell
