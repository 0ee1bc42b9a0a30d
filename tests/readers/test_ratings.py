import bz2
import csv
import gzip
import io
import lzma
import zipfile

import dask.dataframe as dd
import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dlsrank.errors import InputError
from dlsrank.readers.files import limits
from dlsrank.readers.options import RatingsOptions
from dlsrank.readers.ratings import open_ratings

ROWS = [
    ("196", "007", 3.5, 881250949),
    ("007", "7", 0.0, 891717742),
    ("7", "NA", -2.25, 878887116),
    ("9007199254740992", "é1", 10.0, 880606923),
    ("9007199254740993", "=1+1", 4.0, 886397596),
    ("NA", "<script>", 1.0, 884182806),
]
NAMES = ["user", "item", "rating", "timestamp"]
BODY = "".join(",".join(map(str, row)) + "\n" for row in ROWS)
CLEAN = ",".join(NAMES) + "\n" + BODY


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


SAVED_AS = {
    "clean": lambda text: text,
    "tabs": lambda text: text.replace(",", "\t"),
    "colons": lambda text: text.replace(",", "::"),
    "pipes": lambda text: text.replace(",", "|"),
    "spaces": lambda text: text.replace(",", " "),
    "aligned": lambda text: "  " + text.replace(",", "   ").replace("\n", " \n "),
    "space after comma": lambda text: text.replace(",", ", "),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "spaces and decimal commas": lambda text: text.replace(",", " ").replace(".", ","),
    "quoted": lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"')[:-1],
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "latin-1": lambda text: text.encode("latin-1"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last line end": lambda text: text[:-1],
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,,,\n  \n"),
    "title": lambda text: "Ratings of May 2020\n\n" + text,
    "padded title": lambda text: "Ratings export,,,\n,,,\n" + text,
    "comments": lambda text: "# made by hand, in 2020\n# second line\n" + text,
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "trailing separator": lambda text: text.replace("\n", ",\n"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "zstd": lambda text: pa.compress(text.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("text", [CLEAN, BODY], ids=["header", "bare"])
@pytest.mark.parametrize("way", SAVED_AS)
def test_every_way_of_saving_gives_the_same_rows(write, read, way, text):
    rows, reader = read(write(SAVED_AS[way](text)))
    assert rows == ROWS
    assert reader.assumed_order == (text is BODY)


def test_columns_are_found_by_name_in_any_order_and_case(write, read):
    lines = ["Note,TimeStamp,Rating (1-10),Movie ID,USER_ID"]
    lines += [f'"a, ""b""\nc",{t},{r},{i},{u}' for u, i, r, t in ROWS]
    rows, reader = read(write("\n".join(lines)))
    assert rows == ROWS
    assert reader.mapping["item"] == "Movie ID"


def test_text_ids_in_the_first_row_do_not_make_it_a_header(write, read):
    assert read(write("guest,x9,4\n1,2,3\n4,5,1\n"))[0][0] == ("guest", "x9", 4)


@pytest.mark.parametrize("text", ["u1,x9\n1,2\n", "ann,x,2020-01-01\n1,2,2020-01-02\n"])
def test_a_first_row_that_may_be_a_header_is_never_lost(write, read, text):
    with pytest.raises(InputError, match="header=True or header=False"):
        read(write(text))
    assert [len(read(write(text), header=header)[0]) for header in (True, False)] == [1, 2]
    assert len(read(write(text), user_column=text.split(",")[0], item_column="2")[0]) == 1


@pytest.mark.parametrize(
    "text",
    [
        "Rating (avg),account_id,user,item,rating\n3.3,9,a,b,4\n",
        "item_id:token,user_id:token,rating:float\nb,a,4\n",
    ],
)
def test_the_plainest_name_wins(write, read, text):
    assert read(write(text))[0] == [("a", "b", 4)]


def test_a_column_given_by_name_marks_the_header(write, read):
    assert read(write("what,who\ntea,ann\n"), user_column="who", item_column="what")[0] == [
        ("ann", "tea")
    ]


def test_an_assumed_order_is_told_and_can_be_corrected(write, read):
    path = write("i1,u1,4\ni2,u1,5\n")
    assert "--user-column" in read(path)[1].notes[0]
    rows, reader = read(path, item_column="1", user_column="2")
    assert rows == [("u1", "i1", 4), ("u1", "i2", 5)]
    assert reader.notes == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("user,item\nann,cats\n", [("ann", "cats")]),
        ("ann,cats\nbob,dogs\n", [("ann", "cats"), ("bob", "dogs")]),
        ("guest,cats\nguest,1\n2,3\n", [("guest", "cats"), ("guest", "1"), ("2", "3")]),
        ("1,2,19700102\n", [("1", "2", 86400)]),
        ("1,2,1600000000\n", [("1", "2", 1600000000)]),
        ("1,2,1970-01-02\n", [("1", "2", 86400)]),
        (",user,item,session_id\n0,a,b,12\n", [("a", "b")]),
    ],
)
def test_files_without_ratings(write, read, text, expected):
    rows, reader = read(write(text))
    assert rows == expected
    assert not reader.has_rating


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,item,liking\na,b,4\n", "rating_column='liking'"),
        ("who,what,where,rating\na,b,c,4\n", "user_column and item_column"),
        ("user,item,rating,rating\na,b,4,5\n", "several columns named 'rating'"),
        ("user,item,rating\n", "holds no ratings"),
        ("user,item,rating\na,b,\n", "rating_column='none'"),
        ("", "is empty"),
        ("1\n2\n", "delimiter"),
        ("1 2 3,5\n1 3 4,0\n", "delimiter"),
        (CLEAN.encode("utf-16-le"), "encoding"),
        (b"a,b,1\nc,\x81\x8d,2\n", "line 2.*encoding"),
        (gzip.compress(CLEAN.encode())[:-9], "cannot be read"),
        (b"PAR1 and no more", "cannot be read"),
        (zipped({"xl/workbook.xml": "x"}), "workbook"),
    ],
)
def test_unusable_files_are_refused_with_the_remedy(write, read, text, message):
    with pytest.raises(InputError, match=message):
        read(write(text))


def test_empty_ratings_are_skipped_and_counted(write, read):
    rows, reader = read(write(CLEAN + "a,b,,1\na,c,NA,1\n"))
    assert (rows, reader.skipped) == (ROWS, 2)
    assert "2 rows with an empty rating" in reader.notes[0]


BAD_ROWS = ["a,b", "a,b,3,5,1", 'a,"b,3,1', "a,b,abc,1", "a,b,inf,1", ",b,3,1", 'a,b,"1,234",1']


@pytest.mark.parametrize("header", [["user,item,rating,time"], []])
@pytest.mark.parametrize("position", [0, 3, 6])
@pytest.mark.parametrize("bad", BAD_ROWS)
def test_a_bad_row_is_refused_by_line_or_set_aside(write, read, bad, position, header):
    good = [f"{user},b,{user},1" for user in "123456"]
    path = write("\n".join([*header, *good[:position], "", bad, *good[position:]]))
    line = len(header) + position + 2
    with pytest.raises(InputError, match=rf"data\.csv, line {line}: .*max_bad_rows"):
        read(path)
    rows, reader = read(path, max_bad_rows=1)
    assert [row[0] for row in rows] == list("123456")
    assert [(row.line, row.text) for row in reader.bad_rows] == [(line, bad)]


def test_stray_quotes_swallow_no_rows(write, read):
    path = write('user,item,rating\na,"b,1\nc,d,2\ne,"f,3\ng,h,4\n')
    assert read(path, max_bad_rows=2)[0] == [("c", "d", 2), ("g", "h", 4)]
    with pytest.raises(InputError, match="line 4"):
        read(path, max_bad_rows=1)
    with pytest.raises(InputError, match="line 2: a stray quote"):
        read(write('user,item,rating\na,"b,1\nc,d",2\n'))


def test_bad_rows_are_saved_as_inert_text(write, read, tmp_path):
    aside = tmp_path / "bad.csv"
    read(write(CLEAN + "=cmd(),b\n"), max_bad_rows=5, bad_rows_file=str(aside))
    (row,) = csv.DictReader(io.StringIO(aside.read_text()))
    assert (row["line"], row["text"]) == ("8", "'=cmd(),b")


def test_what_first_shows_far_down_is_read_right(write, read, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 1000)
    text = "1;2;3\n" * 1000 + "é;007;3,5\n"
    assert read(write(text.encode("cp1252")))[0][-1] == ("é", "007", 3.5)
    with pytest.raises(InputError, match="line 1002"):
        read(write(text + "1;2\n"))


@pytest.mark.parametrize(
    "times",
    [
        ("1584181800", "1585958400"),
        ("1584181800000", "1585958400000"),
        ("1584181800000000000", "1585958400000000000"),
        ("2020-03-14 10:30:00", "2020-04-04"),
        ("2020-03-14T12:30:00+02:00", "2020-04-04T00:00:00Z"),
        ("2020-03-14T10:30:00.0Z", "2020/4/4"),
        ("14/03/2020 10:30", "04/04/2020"),
        ("3/14/2020 10:30:00 AM", "4/4/2020"),
        ("14 Mar 2020 10:30", "April 4 2020"),
        ("43904.4375", "43925"),
        ("20200314103000", "20200404000000"),
    ],
)
def test_times_become_epoch_seconds(write, read, times):
    rows, reader = read(write("user,item,rating,date\na,b,1,{}\na,c,2,{}\na,d,3,\n".format(*times)))
    assert [row[3] for row in rows] == [1584181800, 1585958400, None]
    assert reader.time_problem is None


@pytest.mark.parametrize(
    ("times", "problem"),
    [
        (("03/04/2020", "05/06/2020"), "line 2: the time '03/04/2020' may have the day or"),
        (("13/04/2020", "04/13/2020"), "line 3: the time '04/13/2020' cannot be read"),
        (("2020-01-01", "soon"), "line 3: the time 'soon' cannot be read"),
    ],
)
def test_doubtful_times_stop_nothing_but_are_reported(write, read, times, problem):
    rows, reader = read(write("user,item,rating,date\na,b,1,{}\na,c,2,{}\n".format(*times)))
    assert len(rows) == 2
    assert problem in reader.time_problem


def test_a_time_format_settles_the_doubt(write, read):
    path = write("user,item,rating,date\na,b,1,02/01/1970\n")
    assert read(path, time_format="%d/%m/%Y")[0] == [("a", "b", 1, 86400)]
    assert read(path, time_column="none", rating_column="none")[0] == [("a", "b")]


def test_a_growing_partitioned_folder_gives_the_files_present_at_the_start(write, tmp_path):
    def add(name, item):
        pq.write_table(pa.table({"item": [item], "rating": [4]}), write(b"", name))

    add("log/user=007/part.2.parquet", 1)
    add("log/user=007/part.10.parquet", 2)
    add("log/_temporary/user=8/part.0.parquet", 3)
    write(b"", "log/_SUCCESS")
    write(b"crc", "log/user=007/.part.2.parquet.crc")
    reader = open_ratings(tmp_path / "log")
    add("log/user=9/part.0.parquet", 4)
    table = pa.Table.from_batches(reader.batches())
    assert table.to_pydict() == {"user": ["007"] * 2, "item": ["1", "2"], "rating": [4, 4]}
    assert open_ratings(tmp_path / "log").fingerprint != reader.fingerprint


def test_a_glob_joins_files_of_different_layouts(write, read, tmp_path):
    write("user,item,rating\na,b,1\nuser,item,rating\nc,d,2\n", "r1.csv")
    write("Rating;Item;User\n3,5;f;e\n", "r2.csv")
    write(gzip.compress(b""), "r3.csv.gz")
    write("g,h,4\n", "r4.csv")
    expected = [("a", "b", 1), ("c", "d", 2), ("e", "f", 3.5), ("g", "h", 4)]
    assert read(tmp_path / "r*")[0] == expected
    write("user,item\nx,y\n", "r5.csv")
    with pytest.raises(InputError, match=r"r5\.csv has no column 'rating'"):
        read(tmp_path / "r*")
    with pytest.raises(InputError, match="no data files"):
        read(tmp_path / "q*")


def test_urls_and_zips(read):
    url = "memory://readers/ratings.zip"
    with fsspec.open(url, "wb") as file:
        file.write(zipped({"README.txt": "1,2,3", "mine.csv": CLEAN, "__MACOSX/._mine.csv": "x"}))
    assert read(url)[0] == ROWS


def test_the_fingerprint_follows_the_file_and_the_options(write):
    path = write(CLEAN)
    first = open_ratings(path).fingerprint
    assert open_ratings(path).fingerprint == first
    assert open_ratings(path, RatingsOptions(time_column="none")).fingerprint != first
    assert open_ratings(write(CLEAN + BODY)).fingerprint != first


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.set_index(["user", "item"]),
        lambda frame: frame.astype({"user": "category", "item": object}),
        lambda frame: frame.assign(timestamp=pd.to_datetime(frame.timestamp, unit="s", utc=True)),
        lambda frame: dd.from_pandas(frame, npartitions=3),
        pa.Table.from_pandas,
    ],
)
def test_dataframes(read, convert):
    assert read(convert(pd.DataFrame(ROWS, columns=NAMES)))[0] == ROWS


def test_typed_ids_are_spelled_as_people_would(read):
    frame = pd.DataFrame({"user": [1.0, 1e15], "item": pd.Series([7, "x"], dtype=object)})
    assert read(frame)[0] == [("1", "7"), ("1000000000000000", "x")]
    assert open_ratings(frame).fingerprint != open_ratings(frame[::-1]).fingerprint


TITLES = ["Misérables, Les (1995)", '"Great Performances" Cats (1998)', "Star Trek: First (1996)"]
RATINGS = "1,1,4,9\n1,2,3.5,9\n2,3,5,9\n"
DAT = "".join(f"{n}::{title}::Action|Adventure\n" for n, title in enumerate(TITLES, 1))
RELEASES = {
    "ml-100k": {
        "u.data": RATINGS.replace(",", "\t"),
        "u1.base": "9\t9\t1\t9\n",
        "u.item": "".join(
            f"{n}|{title}|01-Jan-1995||http://x|0|1|1{'|0' * 16}\n"
            for n, title in enumerate(TITLES, 1)
        ).encode("latin-1"),
    },
    "ml-1m": {
        "ratings.dat": RATINGS.replace(",", "::"),
        "movies.dat": DAT.encode("latin-1"),
        "users.dat": "1::F::1::10::48067\n",
    },
    "ml-10M100K": {"ratings.dat": RATINGS.replace(",", "::"), "movies.dat": DAT, "allbut.pl": "#"},
    "ml-32m": {
        "ratings.csv": "userId,movieId,rating,timestamp\n" + RATINGS,
        "movies.csv": pd.DataFrame(
            {"movieId": [1, 2, 3], "title": TITLES, "genres": "Action|Adventure"}
        ).to_csv(index=False),
        "links.csv": "movieId,imdbId,tmdbId\n3,0117731,\n1,0113828,4\n",
        "tags.csv": "userId,movieId,tag,timestamp\n1,1,sad,9\n",
        "checksums.txt": "abc ratings.csv\n",
    },
}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("release", RELEASES)
def test_movielens_releases(write, read, tmp_path, release, packed):
    members = {f"{release}/{name}": content for name, content in RELEASES[release].items()}
    for name, content in members.items():
        write(content, name)
    rows, reader = read(write(zipped(members), "ml.zip") if packed else tmp_path / release)
    assert rows == [("1", "1", 4, 9), ("1", "2", 3.5, 9), ("2", "3", 5, 9)]
    assert reader.catalogue().to_pydict() == {
        "item": ["1", "2", "3"],
        "title": TITLES,
        **({"imdb": ["113828", None, "117731"]} if release == "ml-32m" else {}),
        "genres": ["Action|Adventure"] * 3,
    }


def test_titles_come_from_a_column_too(write, read):
    text = "user\titem\trating\ttitle\n" + "".join(
        f"{user}\t{n}\t4\t{title}\n" for user in "ab" for n, title in enumerate(TITLES)
    )
    assert read(write(text))[1].catalogue()["title"].to_pylist() == TITLES


def test_an_unrelated_movies_file_costs_only_the_titles(write, read):
    write("a,b\n1,2\n", "movies.csv")
    _, reader = read(write(CLEAN, "ratings.csv"))
    assert reader.catalogue() is None
    assert "Titles are left out" in reader.notes[0]


def test_the_sample(read):
    rows, reader = read("sample")
    assert (len(rows), len({row[0] for row in rows})) == (100_004, 671)
    assert "Toy Story (1995)" in reader.catalogue()["title"].to_pylist()
