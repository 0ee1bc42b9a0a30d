import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import dlsrank
from dlsrank.errors import InputError
from dlsrank.readers import catalogue
from dlsrank.readers.files.listing import find_files
from dlsrank.readers.options import RatingsOptions
from dlsrank.readers.ratings import open_ratings
from dlsrank.storage.ratings import RatingsStore

ITEMS = {
    "id": [7, 8, 7],
    "name": ["Tea", "Jam", "Tea again"],
    "tags": [["hot"], [], ["drink", "hot"]],
    "price": [2.5, None, 1],
    "aisle_id": [3, 4, 3],
}
EXPECTED = {
    "item": ["7", "8"],
    "title": ["Tea", "Jam"],
    "tags": ["hot|drink", None],
    "price": [2.5, None],
    "aisle_id": ["3", "4"],
}


def read(items, **keywords):
    options = RatingsOptions(items=items, **keywords)
    return catalogue.read_catalogue(catalogue.catalogue_files([], options), options).to_pydict()


def test_every_form_gives_the_same_catalogue(tmp_path):
    frame = pd.DataFrame(ITEMS)
    frame.to_parquet(tmp_path / "items.parquet")
    frame.to_json(tmp_path / "items.jsonl", orient="records", lines=True)
    joined = frame.assign(tags=frame["tags"].str.join("|"))
    joined.to_csv(tmp_path / "items.csv", sep=";", decimal=",")
    joined.to_excel(tmp_path / "items.xlsx", index=False)
    frames = frame, frame.set_index("id"), pl.DataFrame(ITEMS, strict=False), pa.table(ITEMS)
    for items in *tmp_path.iterdir(), *frames:
        assert read(items) == EXPECTED


def test_the_ids_and_titles_can_be_chosen():
    items = pd.DataFrame({"sku": ["a"], "ref": ["r"], "title": ["Dr"], "label": ["Tea"]})
    found = read(items, item_column="ref", title_column="label")
    assert found == {"item": ["r"], "title": ["Tea"], "sku": ["a"], "title_2": ["Dr"]}


def test_recbole_keeps_its_catalogue_beside_the_log(write):
    write("item_id:token\tmovie_title:token_seq\tclass:token_seq\n7\tUp high\tA B\n", "ML.item")
    log = find_files([str(write("user_id:token\titem_id:token\n1\t7\n", "ML.inter"))])
    found = catalogue.read_catalogue(catalogue.catalogue_files(log))
    assert found.to_pydict() == {"item": ["7"], "title": ["Up high"], "class": ["A|B"]}


def test_ids_match_as_spelled_and_then_as_numbers():
    items = pa.table({"item": ["new", "17850", "108", "7", "007"], "title": [*"abcde"]})
    options = RatingsOptions(items="items.csv")
    found = catalogue.aligned(pa.array(["007", "17850.0", "0108", "x", "7"]), items, options)
    assert found.to_pydict() == {
        "item": ["007", "17850.0", "0108", "x", "7", "new"],
        "title": ["e", "b", "c", None, "d", "a"],
    }
    with pytest.raises(InputError, match=r"log has 'p1'.*catalogue has 'new'"):
        catalogue.aligned(pa.array(["p1"]), items, options)
    log, other = (pa.array(map(str, range(start, start + 50))) for start in (0, 49))
    with pytest.raises(InputError, match="match 1 of the log's 50 items"):
        catalogue.aligned(log, pa.table({"item": other}), options)


def titles(items, texts, seed):
    log = pa.table({"item": items, "title": texts})
    log = log.take(np.random.default_rng(seed).permutation(len(log)))
    counted = catalogue.merged([catalogue.merged([log[:3]]), catalogue.merged([log[3:]])])
    return counted, catalogue.settled(counted)["title"].to_pylist()


def test_a_logs_title_is_the_commonest_in_any_order():
    items, texts = [*"aaaaabb"], ["Tea", "Tea", "Broken", None, "Tea", "Jam", "Jam"]
    assert {tuple(titles(items, texts, seed)[1]) for seed in range(5)} == {("Tea", "Jam")}


def test_headlines_are_no_titles_and_take_bounded_memory():
    first, second = (titles([*"ab"] * 50, [f"Review {n}" for n in range(100)], s) for s in (0, 1))
    assert first == second
    assert (len(first[0]), first[1]) == (2 * catalogue.MOST_TITLES, [None, None])


def test_a_shops_files_become_a_store(write, tmp_path):
    log = write(
        "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,CustomerID\n"
        "1,7.0,TEA,12,2024-01-01,c1\n2,7.0,TEA,12,2024-02-01,c1\nC3,7.0,damaged,-1,2024-02-03,c1\n"
        "4,7.0,TEA,1,2024-02-04,\n5,7.0,TEA,2,2024-02-05,c2\n"
    )
    items = write("code,aisle\n7,Drinks\n8,Spreads\n", "items.csv")
    dlsrank.ingest(log, tmp_path / "shop.zarr", items=items)
    store = RatingsStore.open(tmp_path / "shop.zarr")
    assert store.chunk(0).ratings.tolist() == [23, 2]
    assert store.catalogue().to_pydict() == {
        "item": ["7.0", "8"],
        "title": ["TEA", None],
        "aisle": ["Drinks", "Spreads"],
    }
    with pytest.raises(InputError, match="ids in items match 0 of"):
        dlsrank.ingest(
            log, tmp_path / "other.zarr", items=pd.DataFrame({"id": ["x"], "name": ["X"]})
        )


def test_the_id_is_the_column_that_holds_the_logs_items(write, tmp_path):
    log = write("user,item\na,1\nb,2\n")

    def ingested(text, **keywords):
        items, out = write(text, "items.csv"), tmp_path / "shop.zarr"
        dlsrank.ingest(log, out, items=items, overwrite=True, **keywords)
        return RatingsStore.open(out).catalogue()["title"].to_pylist()

    assert ingested("ID,SKU,Name,Stock\n1,k1,Tea,2\n2,k2,Jam,1\n") == ["Tea", "Jam"]
    assert ingested("Title,Stock,Pack code\nTea,2,1\n,1,2\n") == ["Tea", None]
    assert ingested("ID,Name,Old\n1,Tea,2\n2,Jam,1\n", items_id_column="old") == ["Jam", "Tea"]
    with pytest.raises(InputError, match="items_id_column"):
        ingested("SKU,Name,Stock\nk1,Tea,2\nk2,Jam,1\n")


def test_repeated_ids_and_words_among_numbers_lose_nothing(write):
    items = write("id,tag,price\n7,hot,\n8,sweet,free\n7.0,green,2\n9,dry,3\n", "items.csv")
    reader = open_ratings(write("user,item\na,7\n"), items=items)
    assert reader.catalogue().to_pydict() == {
        "item": ["7", "8", "9"],
        "tag": ["hot|green", "sweet", "dry"],
        "price": [2, None, 3],
        "price (words)": [None, "free", None],
    }
    assert "'free'" in reader.notes[0] and "1 repeated id" in reader.notes[2]


def test_a_joined_id_has_its_catalogue(write):
    log = write("user,artist,track\na,Can,Intro\nb,Low,Intro\n")
    items = write("band,artist,track\nLow,Low,Intro\nCan,Can,Intro\n", "items.csv")
    for given, used in (None, "artist+track"), ("band+track", "band+track"):
        reader = open_ratings(log, item_column="artist+track", items=items, items_id_column=given)
        found = reader.catalogue().to_pydict()
        assert (found["item"], found["artist"]) == (["Low | Intro", "Can | Intro"], ["Low", "Can"])
        assert f"from column '{used}'" in reader.notes[0]
    with pytest.raises(InputError, match="no catalogue"):
        open_ratings(log, items_id_column="track")


@pytest.mark.parametrize("header", ["row,ref,name", "id,old_id,name"])
def test_columns_that_hold_the_items_equally_well_are_asked_about(write, header):
    def titles(rows):
        items = write(f"{header}\n{rows}", "items.csv")
        return open_ratings(write("user,item\na,1\nb,2\n"), items=items).catalogue()["title"]

    assert titles("1,1,Tea\n2,2,Jam\n").to_pylist() == ["Tea", "Jam"]
    with pytest.raises(InputError, match="in different rows"):
        titles("1,2,Tea\n2,1,Jam\n")
