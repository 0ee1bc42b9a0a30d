import errno
import json
import os
import time
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import dlsrank
from dlsrank.errors import InputError, StoreError
from dlsrank.readers.tables import open_table
from dlsrank.storage import paths
from dlsrank.storage.files import write_table
from dlsrank.storage.folders import output_folder
from dlsrank.storage.parts import Part, write_part
from dlsrank.storage.store import create_store, open_store
from dlsrank.storage.workspace import scratch


def write(location, value=0.0, overwrite=False, kind="table"):
    with create_store(location, kind, overwrite=overwrite) as writer:
        writer.add("a", {"values": np.full(100, value)})
        writer.add("b", {"values": np.arange(100.0)})
        return writer.commit({"value": value})


@settings(max_examples=25)
@given(
    arrays(st.sampled_from(["f4", "f8", "i4", "u8", "?"]), array_shapes(min_dims=0, min_side=0)),
    st.lists(st.text(st.characters(codec="utf-8"))),
)
def test_arrays_come_back_as_they_went(numbers, texts):
    part = write_part("memory://parts/one", {"numbers": numbers, "texts": np.array(texts, object)})
    np.testing.assert_array_equal(part.array("numbers"), numbers, strict=True)
    assert part.array("texts").tolist() == texts


def test_plain_zarr_reads_a_store(tmp_path):
    write(tmp_path / "s")
    matrix = np.arange(6.0).reshape(2, 3).T  # zarr itself would write its texts out of order
    given = {"texts": np.array(["é", ""]), "matrix": matrix, "cells": matrix.astype(str)}
    part = write_part(str(tmp_path / "p"), given)
    for name, values in given.items():
        stored = zarr.open_array(tmp_path / "p" / name, mode="r")
        assert stored[:].tolist() == part.array(name).tolist() == values.tolist()
    root = zarr.open_group(tmp_path / "s", mode="r")
    assert root[f"{root.attrs['dlsrank']['generation']}/b/values"][7] == 7


@pytest.mark.parametrize("damage", ["missing", "truncated", "flipped", "swapped"])
def test_a_damaged_chunk_is_named_and_never_read_as_zeros(cli, tmp_path, damage):
    store = write(tmp_path / "s")
    chunk, other = (Path(store.parts[name].url, "values", "c.0") for name in "ab")
    content = chunk.read_bytes()
    chunk.unlink()
    if damage != "missing":
        flipped = content[:-6] + bytes([content[-6] ^ 1]) + content[-5:]
        chunk.write_bytes(
            {"truncated": content[:-1], "flipped": flipped, "swapped": other.read_bytes()}[damage]
        )
    with pytest.raises(StoreError, match=str(chunk)):
        open_store(tmp_path / "s").parts["a"].read()
    refused = cli("info", tmp_path / "s")
    assert refused.code == 2 and str(chunk) in refused.err


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 99}, "version 99.*Upgrade"), ({"attributes": {}}, "altered")],
)
def test_a_newer_or_altered_manifest_is_refused(tmp_path, change, message):
    write(tmp_path / "s")
    root = json.loads((tmp_path / "s/zarr.json").read_text())
    root["attributes"]["dlsrank"] |= change
    (tmp_path / "s/zarr.json").write_text(json.dumps(root))
    with pytest.raises(StoreError, match=message):
        open_store(tmp_path / "s")


def test_a_codec_that_could_run_code_is_never_loaded(tmp_path):
    part = write_part(str(tmp_path / "p"), {"values": np.zeros(3)})
    file = tmp_path / "p/values/zarr.json"
    file.write_text(file.read_text().replace('"zstd"', '"numcodecs.pickle"'))
    forged = Part(part.url, part.checksums | {"values/zarr.json": zlib.crc32(file.read_bytes())})
    with pytest.raises(StoreError, match="codec"):
        forged.read()


@pytest.mark.parametrize("writes_that_fit", range(0, 8))
def test_a_disk_that_fills_at_any_write_leaves_the_earlier_store(
    tmp_path, monkeypatch, writes_that_fit
):
    write(tmp_path / "s", 1.0)
    before, room = sorted(tmp_path.rglob("*")), iter(range(writes_that_fit))

    def filling(path, mode, opener):
        if next(room, None) is None:
            path.write_bytes(b"{")
            raise OSError(errno.ENOSPC, "No space left on device")
        return open(path, mode, opener=opener)

    monkeypatch.setattr("dlsrank.storage.paths.open", filling, raising=False)
    with pytest.raises(OSError, match="No space"):
        write(tmp_path / "s", 2.0, overwrite=True)
    assert sorted(tmp_path.rglob("*")) == before
    assert open_store(tmp_path / "s").parts["a"].array("values")[0] == 1


def test_a_killed_write_does_not_open_and_does_not_block_the_next(tmp_path):
    write(tmp_path / "s")
    (tmp_path / "s/zarr.json").unlink()
    with pytest.raises(StoreError, match="unfinished"):
        open_store(tmp_path / "s")
    assert write(tmp_path / "s", 3.0).attributes == {"value": 3.0}
    assert len(list((tmp_path / "s").iterdir())) == 2


def test_overwrite_replaces_only_a_store_of_the_same_kind(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/thesis").write_text("years of work")
    write(tmp_path / "ratings", kind="ratings")
    for name in ("mine", "mine/thesis", "ratings"):
        with pytest.raises(InputError, match="never replace"):
            write(tmp_path / name, overwrite=True)
    assert (tmp_path / "mine/thesis").read_text() == "years of work"


def publish(folder, names, overwrite=True, fail=False):
    with output_folder(folder, "run", names, overwrite=overwrite) as out:
        for name in names:
            paths.write_bytes(out.staged(name), str(names).encode())
        if fail:
            raise InputError("late failure")


def test_a_folder_swaps_its_own_results_and_keeps_other_files(tmp_path):
    publish(tmp_path, ["a", "b"])
    (tmp_path / "notes").write_text("mine")
    for arguments, message in (
        ((["a"], False), "overwrite=True"),
        ((["notes"],), "never replaced"),
        ((["a"], True, True), "late"),
    ):
        with pytest.raises(InputError, match=message):
            publish(tmp_path, *arguments)
        assert (tmp_path / "a").read_text() == "['a', 'b']"
    publish(tmp_path, ["a"])
    assert {path.name for path in tmp_path.iterdir()} == {".dlsrank.json", "a", "notes"}


def test_no_text_runs_as_a_formula_and_dlsrank_reads_it_as_it_was(tmp_path):
    texts = ["=1+1", "+A1*2", "@SUM(1)", "-2+3", "'=x", "@home", "-xK_3", "-7", "007", "'tis"]
    rows = pd.DataFrame({"item": texts, "=4+4": pd.Categorical(texts)})
    write_table(tmp_path / "t.csv", rows)
    written = pd.read_csv(tmp_path / "t.csv", dtype=str)
    assert written["item"].tolist() == [f"'{text}" for text in texts[:5]] + texts[5:]
    assert written["'=4+4"].tolist() == [f"'{text}" for text in texts[:7]] + texts[7:]
    assert open_table(tmp_path / "t.csv", header=True).columns == ["item", "=4+4"]
    write_table(tmp_path / "r.csv", pd.DataFrame({"user": texts, "item": texts}))
    assert set(dlsrank.read_ratings(tmp_path / "r.csv")["item"].compute()) == set(texts)


def test_scratch_space_of_a_killed_job_is_cleared_and_of_a_live_one_is_not(tmp_path):
    abandoned = tmp_path / ".dlsrank-scratch-0123456789ab"
    abandoned.mkdir()
    (abandoned / paths.LOCK_NAME).touch()
    with scratch(tmp_path / "out") as live:
        for folder in (abandoned, Path(live)):
            os.utime(folder / paths.LOCK_NAME, (time.time() - 3600,) * 2)
        with scratch(tmp_path / "out"):
            assert Path(live).exists() and not abandoned.exists()
    assert not list(tmp_path.iterdir())


def test_a_part_in_a_work_folder_is_linked_and_may_be_copied_twice(tmp_path):
    work = tmp_path / paths.WORKSPACE_NAME / "job"
    part = write_part(f"{work}/log/generation/part", {"x": np.arange(3)})
    for _ in range(2):
        copy = part.copied(f"{work}/model/generation/part")
    assert copy.array("x").tolist() == [0, 1, 2]
    assert Path(copy.url, "x/c.0").samefile(Path(part.url, "x/c.0"))
    assert Path(part.copied(f"{tmp_path}/own/generation/part").url, "x/c.0").stat().st_nlink == 1
