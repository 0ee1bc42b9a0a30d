"""What a log means is decided once, and a column that would change it is never passed over."""

import ast
import io
import re
import shlex
import subprocess
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dlsrank
from dlsrank.datasets.log.batch import ids_and_times, read_batch, settled_summary
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.keywords import with_keywords
from dlsrank.readers.files import limits
from dlsrank.readers.ratings import open_ratings
from dlsrank.readers.schema import sample
from dlsrank.readers.schema.convert import convert, frame_rows
from dlsrank.storage.log_schema import LogSchema
from dlsrank.storage.ratings import RatingsStore, RatingsSummary
from dlsrank.storage.ratings_summary import old_schema


@pytest.fixture
def write(tmp_path):
    def save(text, name="log.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


@pytest.fixture
def ingested(tmp_path):
    def run(source, **keywords):
        dlsrank.ingest(source, tmp_path / "s", overwrite=True, **keywords)
        return RatingsStore.open(tmp_path / "s")

    return run


@pytest.fixture
def batch(tmp_path_factory):
    def run(log, source, **keywords):
        (options,) = with_keywords(keywords, IngestOptions())
        summary = getattr(log, "summary", log)
        return read_batch(source, options, summary, "The log", str(tmp_path_factory.mktemp("b")))

    return run


@pytest.fixture
def short_head(monkeypatch):
    monkeypatch.setattr(sample, "HEAD_ROWS", 20)
    for name, value in [("BLOCK_BYTES", 400), ("PARTITION_BLOCKS", 1)]:
        monkeypatch.setattr(limits, name, value)


def pairs(store):
    chunk = store.chunk(0)
    users, items = store.user_ids().take(chunk.users), store.item_ids().take(chunk.items)
    keys = zip(users.to_pylist(), items.to_pylist(), strict=True)
    return {
        f"{user}:{item}": value for (user, item), value in zip(keys, chunk.ratings, strict=True)
    }


def times(store):
    return sorted(np.concatenate([store.events(n).times for n in range(store.n_chunks)]).tolist())


def seconds(*dates):
    return [pd.Timestamp(date).timestamp() for date in dates]


def lines(header, *rows):
    return "\n".join([header, *rows]) + "\n"


SALES = lines(
    "customer,sku,qty,order_state",
    "ann,tea,2,Paid",
    "ann,jam,1,Cancelled",
    "bob,tea,3,shipped",
    "bob,oat,1,payment_failed",
)
SIGNALS = lines(
    "user,item,event_type,event_value", "ann,x,rating,5", "ann,y,rating,1", "bob,x,watch,0.3"
)
VISITS = lines("user_id,client_id,item", ",c1,x", ",c2,y", "m7,c3,x")
SONGS = lines("user,artist,track", "ann,Can,Intro", "ann,Neu,Intro", "bob,Can,Halo")
CROWD = lines("user,item", *(f"{n},{n % 3}" for n in range(1, 9)), *(f"0,{n}" for n in range(12)))
# The log, the first words of the advice that is followed, and the pairs that it must then give.
ASKED = {
    "a status": (SALES, "--where", {"ann:tea": 2, "bob:tea": 3}),
    "any status": (
        SALES,
        "--where 'order_state=",
        {"ann:tea": 2, "ann:jam": 1, "bob:tea": 3, "bob:oat": 1},
    ),
    "a comma": (lines("user,item,status", "a,x,new", 'a,y,"void, unpaid"'), "--where", {"a:x": 1}),
    "a flag": (lines("user,item,is_refunded", "a,x,False", "a,y,True"), "--where", {"a:x": 1}),
    "an event's value": (SIGNALS, "--where", {"ann:x": 5, "ann:y": 1}),
    "a quantity": (
        lines("user,item,qty_ordered", "a,x,12", "a,x,12"),
        "--rating-column",
        {"a:x": 24},
    ),
    "equal repeats": (lines("user,item,value", *["a,x,12"] * 3), "--repeats", {"a:x": 36}),
    "an amount": (
        lines("user,item,refunded_amount", "a,x,0.00", "a,y,5.50", "b,y,", "b,x,0.00"),
        "--where",
        {"a:x": 1, "b:y": 1, "b:x": 1},
    ),
    **{
        f"{name} {no}": (
            lines(f"user,item,{name}", f"a,x,{no}", f"a,y,{yes}"),
            "--where",
            {"a:x": 1},
        )
        for name, no, yes in [
            ("orderstatus", "ok", "OrderCancelled"),
            ("ORDERSTATUS", "ok", "cancelled"),
            ("return_status", "Not Returned", "Returned"),
            ("ISCANCELLED", "f", "t"),
            ("is_return", "0", "1"),
            ("refund", "False", "True"),
            ("cancel_date", "NULL", "2020-01-01"),
        ]
    },
    **{
        name: (
            lines(f"user,{name},title", "a,P,x", "a,Q,x"),
            "--item-column",
            {"a:P | x": 1, "a:Q | x": 1},
        )
        for name in ("artistname", "artists", "authors")
    },
    "capitals": (SIGNALS.replace("event_value", "EVENTVALUE"), "--where", {"ann:x": 5, "ann:y": 1}),
    "a fuller user": (VISITS, "--user-column", {"c1:x": 1, "c2:y": 1, "c3:x": 1}),
    "the emptier user": (VISITS, "--user-column 'user_id", {"m7:x": 1}),
    "a fuller item": (
        lines("user,sku,product_name", "a,,Tea", "a,J1,Jam"),
        "--item-column",
        {"a:Tea": 1, "a:Jam": 1},
    ),
    "shared names": (
        SONGS,
        "--item-column",
        {"ann:Can | Intro": 1, "ann:Neu | Intro": 1, "bob:Can | Halo": 1},
    ),
    "no item": (
        lines("user,item", "a,(not set)", "b,(not set)", "a,x"),
        "--missing-id",
        {"a:x": 1},
    ),
    "nobody": (
        lines("user,item,rating", "NULL,x,1", "NULL,y,2", "a,x,3"),
        "--missing-id",
        {"a:x": 3},
    ),
    "a crowd": (CROWD, "--missing-id", {f"{n}:{n % 3}": 1 for n in range(1, 9)}),
    "a real id": (
        lines("user,item", "nil,x", "nil,y"),
        "--missing-id none",
        {"nil:x": 1, "nil:y": 1},
    ),
}


@pytest.mark.parametrize("case", ASKED)
def test_doubts_are_asked_and_the_advice_gives_the_right_result(cli, write, tmp_path, case):
    text, start, expected = ASKED[case]
    arguments = ["ingest", write(text), "--out", tmp_path / "s"]
    with pytest.raises(InputError) as refusal:
        dlsrank.ingest(arguments[1], tmp_path / "s")
    with pytest.raises(InputError):
        dlsrank.read_ratings(pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False))
    message = refusal.value.message
    advice = re.match(r"(--\S+ ('[^']*'|\w+) ?)+", message[message.index(start) :])[0]
    assert cli(*arguments, *shlex.split(advice)).code == 0
    assert pairs(RatingsStore.open(tmp_path / "s")) == expected


def test_a_status_is_found_below_the_head_and_a_second_count_is_asked(write, ingested, short_head):
    rows = [f"u{n},x,{'void' if n == 90 else 'done'}" for n in range(100)]
    with pytest.raises(InputError, match="has 'void' in 1 row"):
        ingested(path := write(lines("user,item,status", *rows)))
    summary = ingested(path, where="status!=VOID").summary
    assert (summary.ratings, summary.dropped) == (99, {"left out by --where": 1})
    with pytest.raises(InputError, match="'views', 'purchases' all hold counts"):
        ingested(write(lines("user,item,views,purchases", "a,x,9,1")))
    with pytest.raises(InputError, match="'order_state!=Cancelled,canceled,payment_failed'"):
        ingested(write(SALES), where="order_state!=canceled")
    with pytest.raises(InputError, match="has 'Cancelled'"):
        ingested(write(SALES.replace("order_state", "result")), where="result!=canceled")
    with pytest.raises(InputError, match="'event_value' holds numbers"):
        ingested(write(lines("user,item,event,event_value", *["a,x,view,"] * 50, "a,y,play,5")))


@pytest.mark.parametrize(
    ("text", "keywords", "expected"),
    [
        ("user,item,refunded_amount,is_void,cancelled_at a,x,0.00,f,NULL", {}, {"a:x": 1}),
        ("user,item,date,return_date,refundable a,x,2020-01-01,2020-02-01,yes", {}, {"a:x": 1}),
        ("user,asin,brand a,B1,Acme b,B1,ACME", {}, {"a:B1": 1, "b:B1": 1}),
        ("user,item a,[x1] a,[x2]", {"item_column": "item"}, {"a:[x1]": 1, "a:[x2]": 1}),
        ("1,10,5 1,11,3 2,10,4 1,10,2", {}, {"1:10": 2, "1:11": 3, "2:10": 4}),
        ("user,item,TOTALQTY a,x,12 a,x,12", {"rating_column": "TOTALQTY"}, {"a:x": 24}),
        ("user,item,is_test a,x,0 a,y,1", {"where": "is_test!=1"}, {"a:x": 1}),
        ("user,item,sex a,x,f a,y,", {"where": "sex=f"}, {"a:x": 1}),
    ],
)
def test_ordinary_logs_raise_no_question(write, ingested, text, keywords, expected):
    assert pairs(ingested(write(lines(*text.split())), **keywords)) == expected


def test_a_flags_condition_fits_a_batch_of_any_spelling(write, ingested, batch, caplog):
    header = "user,item,is_refunded"
    store = ingested(write(lines(header, "a,x,False", "a,y,True")), where="is_refunded=False")
    later = write(lines(header, "b,x,0", "b,y,", "b,z,1"))
    assert pairs(batch(store, later)) == {"b:x": 1, "b:y": 1}
    with caplog.at_level("INFO", "dlsrank"):
        assert batch(store, write(lines(header, "b,z,1"))) is None
    assert "1 row left out by --where is_refunded=False" in caplog.text


def test_dropping_one_status_leaves_the_question_open_for_others(write, ingested, batch):
    header = "user,item,status"
    store = ingested(write(lines(header, "a,x,paid", "a,y,cancelled")), where="status!=cancelled")
    later = write(lines(header, "b,x,paid", "b,y,canceled", "b,z,refunded", "c,x,cancelled"))
    with pytest.raises(InputError, match="in 2 rows") as refusal:
        batch(store, later)
    drop, count = re.findall("--where '(.*?)'", refusal.value.message)
    assert pairs(batch(store, later, where=drop)) == {"b:x": 1}
    assert pairs(batch(store, later, where=count)) == {"b:x": 1, "b:y": 1, "b:z": 1}


def test_a_conditions_column_keeps_its_role(write, ingested):
    path = write(lines("user,item,type", "a,x,view", "a,y,purchase", "a,y,refund", "a,z,search"))
    assert pairs(ingested(path, where="type!=search")) == {"a:x": 1, "a:y": 0}
    with pytest.raises(InputError, match="'note' holds numbers"):
        ingested(write(lines("user,item,note", "a,x,5", "a,y,1", "b,x,0")), where="note!=0")


def test_a_placeholder_is_found_in_a_part_of_an_id(write, ingested):
    rows = "a,Can,Halo", "a,(not set),(not set)", "b,(not set),(not set)", "b,Can,(not set)"
    path, given = write(lines("user,artist,track", *rows)), {"item_column": "artist+track"}
    with pytest.raises(InputError, match=r"has 3 rows.* missing_id='\(not set\)'"):
        ingested(path, **given)
    assert pairs(ingested(path, missing_id="(not set)", **given)) == {"a:Can | Halo": 1}


def test_conditions_hold_together_by_every_way_in(write):
    text = lines(
        "user,item,rating,shop,year", "a,x,1,n,7.0", "a,y,bad,s,7", "b,x,3,n,8", "c,x,4,,7"
    )
    frame = pd.read_csv(io.StringIO(text))
    for source in write(text), frame, dd.from_pandas(frame, 3):
        rows = dlsrank.read_ratings(source, where=["shop!=s", "year=7"]).compute()
        assert rows.to_numpy().tolist() == [["a", "x", 1], ["c", "x", 4]]


def test_a_conditions_column_is_never_taken_for_the_items(write, ingested):
    with pytest.raises(InputError, match="no column is clearly the item"):
        ingested(write(lines("user,qty,status", "a,1,paid")), where="status=paid")


def test_the_summary_names_the_columns_that_are_not_used(write, ingested):
    store = ingested(write(lines("user,item,rating,title,town,note", "a,x,1,X,Rome,hi")))
    assert "Columns not used: 'town', 'note'" in store.summary.lines()


@pytest.mark.parametrize(
    ("clocks", "keywords"),
    [
        (("2300", "0900"), {}),
        (("230000", "90000"), {}),
        (("23:00:00", "09:00:00"), {"time_format": "%H:%M:%S"}),
        (("11:00 PM", "9:00 AM"), {}),
        (("23", "9"), {"time_column": "date+time"}),
        (("23h00", "09h00"), {"time_column": "4+5", "time_format": "%Y-%m-%d %Hh%M"}),
    ],
)
def test_a_time_of_day_is_added_to_its_date(write, ingested, clocks, keywords):
    text = "user,item,rating,date,time\na,x,1,2024-03-01,{}\na,x,5,2024-06-01,{}\n".format(*clocks)
    store = ingested(write(text), **keywords)
    assert pairs(store) == {"a:x": 5}
    assert times(store) == seconds("2024-03-01 23:00", "2024-06-01 09:00")


@pytest.mark.parametrize("clock", ["0900", "09:00:00"])
@pytest.mark.parametrize(
    "names", ["order_date,time", "day,time", "event_date,event_time", "order_date,order_time"]
)
def test_a_date_and_its_time_are_paired_under_nearby_names(write, ingested, names, clock):
    store = ingested(write(lines(f"user,item,{names}", f"a,x,2024-06-05,{clock}")))
    assert times(store) == seconds("2024-06-05 09:00")
    with pytest.raises(InputError, match="all hold times"):
        ingested(write(lines("user,item,joined,sold,time", f"a,x,2020-01-01,2024-06-05,{clock}")))


@pytest.mark.parametrize("cells", [["['a']", "['b', 'a']"], ["a;b;c", "b;a", "c;a", "b;c"]])
def test_baskets_are_refused_with_a_conversion_that_works(write, ingested, tmp_path, cells):
    frame = pd.DataFrame({"user": range(len(cells)), "items": cells})
    with pytest.raises(InputError, match="several items each") as refusal:
        ingested(write(frame.to_csv(index=False)))
    code = re.search(r"frame\.assign.*lines=True\)", refusal.value.message)[0]
    code = code.replace("long.jsonl", str(tmp_path / "long.jsonl"))
    eval(code, {"frame": frame, "ast": ast, "re": re})
    expected = {
        f"{n}:{item}": 1 for n, cell in enumerate(cells) for item in re.findall(r"\w", cell)
    }
    assert pairs(ingested(tmp_path / "long.jsonl")) == expected


def test_a_line_per_user_is_refused_with_a_conversion_that_works(write, ingested, tmp_path):
    held = {user: range(user, user + 2 + user % 4) for user in range(9)}
    write("".join(f"{user} {' '.join(map(str, items))}\n" for user, items in held.items()), "FILE")
    with pytest.raises(InputError, match="a line per user") as refusal:
        ingested(tmp_path / "FILE")
    command = "awk" + refusal.value.message.partition("awk")[2]
    subprocess.run(command, shell=True, check=True, cwd=tmp_path)
    expected = {f"{user}:{item}": 1 for user, items in held.items() for item in items}
    assert pairs(ingested(tmp_path / "long.csv")) == expected


@pytest.mark.parametrize("first", [20200401, 43922])
def test_a_stray_number_among_dates_is_a_bad_row_in_any_partitioning(ingested, first):
    log = pd.DataFrame({"user": 1, "item": range(12), "date": first + np.arange(12.0)})
    log.loc[[0, 7], "date"] = 0, np.nan
    days = pd.date_range("2020-04-01", periods=12).where(log.date > 0)[1:]
    with pytest.raises(InputError, match=r"row 1: the time '0.0' is no date"):
        ingested(log)
    for count in 1, 4, 12:
        with pytest.warns(UserWarning, match="1 bad row"):
            rows = dlsrank.read_ratings(dd.from_pandas(log, count), max_bad_rows=1).compute()
        assert rows.time.tolist() == days.tolist()
    for since in 20200409, 20200409.0, "20200409":
        assert ingested(log, max_bad_rows=1, since=since).summary.ratings == 4
    assert times(ingested(log[:2], time_format="%s")) == [0, first + 1]


def test_relative_times_are_never_a_spreadsheets_days(ingested, batch, short_head):
    log = pd.DataFrame({"user": 1, "item": range(60), "time": 30_000 + 1000 * np.arange(60)})
    store = ingested(log)
    assert times(store) == log.time.tolist()
    assert times(batch(store, log[:1])) == [30_000]
    unsettled = replace(store.recorded, schema=LogSchema())  # as formats 1 and 2 are opened
    unsettled = RatingsStore(store.path, store.layout, unsettled, store.parts.values())
    assert times(batch(settled_summary(unsettled), log[:1])) == [30_000]
    old = RatingsSummary("", {}, implicit=True, has_times=True, summed=True)
    schema = old_schema(old, latest_time=89_000)
    assert times(batch(replace(old, schema=schema), log[:1])) == [30_000]


def test_a_late_style_of_dates_is_decided_for_the_whole_log(write, ingested, short_head):
    dates = ["2020-01-01"] * 50 + ["01/02/2020"] * 50 + ["13/02/2020"] * 50
    path = write(lines("user,item,date", *(f"a,{n},{date}" for n, date in enumerate(dates))))
    assert times(ingested(path))[50::50] == seconds("2020-02-01", "2020-02-13")
    frame = pd.read_csv(path)
    for source in path, dd.from_pandas(frame, 1), dd.from_pandas(frame, 3):
        with pytest.raises(InputError, match="may have the day or the month first"):
            dlsrank.read_ratings(source).compute()


def test_unreadable_times_never_choose_the_latest_in_silence(write, ingested, batch):
    text = lines("user,item,rating,date", "a,x,5,last week", "a,y,1,last year")
    with pytest.raises(InputError, match="which rating of a repeated pair is the latest"):
        ingested(write(text + "a,x,1,last year\n"))
    added = batch(ingested(write(text)), write(lines("user,item,rating,date", "a,x,2,2001-01-01")))
    assert "replace earlier ones, whatever their dates" in added.summary.notes[-1]


@pytest.mark.parametrize(("users", "spelled"), [("7.0 8.0", "7.0"), ("7.0 8", "7"), ("7 8", "7")])
def test_whole_ids_take_the_logs_spelling(write, ingested, batch, users, spelled):
    store = ingested(write(lines("user,item", *(f"{user},x" for user in users.split()))))
    later = write(lines("user,item", "7,y", "7.0,y", "007,y", ",y"), "later.csv")
    assert pairs(batch(store, later)) == {f"{spelled}:y": 2, "007:y": 1}
    in_file = next(ids_and_times(later, IngestOptions(), store.summary))
    assert in_file["user"].to_pylist() == [spelled, spelled, "007"]
    assert dlsrank.read_ratings(pd.read_csv(later, dtype=str)).user.nunique().compute() == 2


def test_weights_outlast_the_log_and_a_batch_adds_kinds(write, ingested, batch):
    store = ingested(write(lines("user,item,event", "a,x,view")), event_weights="quote=4")
    later = write(lines("user,item,event", "a,y,Quote", "a,z,call"))
    added = batch(store, later, event_weights="call=2")
    assert pairs(added) == {"a:y": 4, "a:z": 2}
    assert added.summary.schema.event_weights == {"view": 1, "quote": 4, "Quote": 4, "call": 2}
    with pytest.raises(InputError, match="hold for all"):
        batch(store, later, event_weights="QUOTE=1")


def test_a_batch_is_read_as_its_log_was(write, ingested, batch):
    header = "what^who^mark^day^status"
    given = {"user_column": "who", "item_column": "what", "rating_column": "mark", "delimiter": "^"}
    given |= {"time_format": "%d/%m/%y", "where": "status=ok", "missing_id": "x0", "min_rating": 2}
    store = ingested(write(lines(header, "t^a^2^01/02/03^ok", "j^a^5^01/02/03^ok")), **given)
    rows = "t^b^4^02/03/04^ok", "j^b^1^02/03/04^ok", "t^x0^4^02/03/04^ok", "o^b^4^02/03/04^no"
    usual = lines("userId;movieId;rating;date;status", "b;t;4,0;02/03/2004;ok")
    for text in lines(header, *rows), lines(*rows), usual:
        added = batch(store, write(text))
        assert (pairs(added), times(added)[0]) == ({"b:t": 4}, seconds("2004-03-02")[0])
        assert added.summary.schema == store.summary.schema
    assert batch(store, write(lines(header))) is batch(store, write(lines(header, rows[2]))) is None
    assert np.isnan(batch(store, write(lines(header, rows[1]))).events(0).ratings).all()
    for text, cause in [
        (lines("user,item,rating,date", "b,t,4,2004-03-02"), "keeps rows by their 'status'"),
        (lines(header, "t^b^9^02/03/04^ok"), "run from 2 to 5"),
        (lines(header, "t^b^4^03/31/2004^ok"), "cannot be read"),
    ]:
        with pytest.raises(InputError, match=cause):
            batch(store, write(text))


def test_a_batch_never_takes_its_ids_from_another_column(write, ingested, batch):
    for text, given, later in [
        (SONGS, {"item_column": "artist+track"}, lines("user,track", "ann,Intro")),
        (VISITS, {"user_column": "client_id"}, lines("user_id,item", "m7,x")),
    ]:
        with pytest.raises(InputError, match=r"which .* lacks"):
            batch(ingested(write(text), **given), write(later))


def test_a_partition_is_converted_with_its_rows_in_place():
    frame = pd.DataFrame({"user": [1.0, None, 3.0], "item": list("xyz"), "date": [20200101, 1, 0]})
    schema = open_ratings(frame[:1]).schema
    events = convert(raw := frame_rows(frame, schema, "part"), schema)
    assert events["user"].to_pylist() == ["1", None, "3"]
    assert (raw.kept().tolist(), list(raw.faults)) == ([True, False, False], [3])


def test_ids_from_several_columns_serve_a_model_and_its_measures():
    plays = pd.DataFrame({"user": np.arange(24) // 2, "artist": list("abc") * 8, "track": 1})
    given = {"item_column": "artist+track"}
    model = dlsrank.Recommender().fit(plays, **given)
    assert model.rerank(plays[:2], **given).item.tolist() == ["a | 1", "b | 1"]
    lists = pd.DataFrame({"user": [0, 1], "item": "a | 1", "rank": 1})
    measured = dlsrank.evaluate_lists(lists, plays[:4].assign(shop="x"), slice="shop", **given)
    assert measured["hit_rate@10"] == 1


def test_a_dask_frame_is_computed_once_for_its_schema_and_its_rows(ingested):
    computed = []

    def partition(user):
        computed.append(user)
        return pd.DataFrame({"user": user, "item": ["x", "y"], "time": 5})

    frame = dd.from_map(partition, ["a", "b"], meta=partition("c")[:0])
    assert ingested(frame).summary.ratings == 4
    assert sorted(computed) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("column", "usual", "odd"), [("status", "paid", "failed"), ("refunded", 0, 1)]
)
def test_an_undone_row_far_below_the_head_is_asked_about(tmp_path, column, usual, odd):
    log = pd.DataFrame({"user": range(12_000), "item": "x", "title": "X", column: usual})
    log.loc[11_500, column] = odd
    log.to_csv(file := tmp_path / "log.csv", index=False)
    for source in (file, log):
        with pytest.raises(InputError, match="in 1 row, which would count as liked"):
            dlsrank.ingest(source, tmp_path / "s")
    assert dlsrank.ingest(log.drop(index=11_500), tmp_path / "s").events == 11_999
