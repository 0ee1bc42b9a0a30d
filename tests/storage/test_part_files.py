"""Tables that tasks write themselves."""

import os
import stat

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

from dlsrank.cluster import outputs
from dlsrank.errors import InputError
from dlsrank.readers.files.listing import find_files
from dlsrank.storage import paths
from dlsrank.storage.files import attrs_metadata, check_output_file
from dlsrank.storage.folders import output_folder, updated_folder
from dlsrank.storage.privacy import as_private_as_inputs, note_input
from dlsrank.storage.spills import spill_runs


def piece(number, label):
    """The first piece has no rows."""
    ids = pa.array([f"{number}{label}"] * min(number, 2), pa.string())
    table = pa.table({"user": ids, "rank": pa.array(range(len(ids)), pa.int64())})
    return table.replace_schema_metadata(attrs_metadata({"label": label})), len(ids)


def write(location, count, label="a", large=True, make=piece):
    pieces = [(range(number, number + 1), (number, label)) for number in range(count)]
    rows = outputs.FILE_ROWS + large
    return outputs.write_pieces(location, "test", make, pieces, sum, rows=rows, overwrite=True)


def test_readers_take_a_folder_for_the_file(tmp_path):
    file, folder, csv = tmp_path / "a.parquet", tmp_path / "b.parquet", tmp_path / "c.csv"
    assert write(file, 20, large=False) == write(folder, 20) == write(csv, 20) == 37
    assert file.is_file() and csv.is_file() and len(list(folder.iterdir())) == 20
    whole, parts = pd.read_parquet(file), pd.read_parquet(folder)
    assert_frame_equal(parts, whole)
    assert_frame_equal(pd.read_csv(csv), whole)
    assert parts.attrs == whole.attrs == {"label": "a"}
    assert pq.read_table(folder).equals(pq.read_table(file))
    assert pl.read_parquet(folder).equals(pl.read_parquet(file))
    assert dd.read_parquet(folder).user.compute().tolist() == whole.user.tolist()


@pytest.fixture(params=["disk", "s3"])
def home(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else f"{request.getfixturevalue('bucket')}/out"


def test_a_table_is_replaced_whole_or_not_at_all(home, monkeypatch):
    def failing(number, label):
        return piece(number // (number < 2), label)

    def read():
        paths.locate(url)[0].invalidate_cache()
        return pd.read_parquet(url)

    url = f"{home}/lists.parquet"
    for count, label, large in (3, "a", 0), (5, "b", 1), (3, "c", 1), (4, "d", 0), (3, "e", 1):
        write(url, count, label, large)
        found = read()
        assert found.user.unique().tolist() == [f"{n}{label}" for n in range(1, count)]
        assert found.attrs == {"label": label} and paths.is_file(url) != large
    with pytest.raises(ZeroDivisionError):
        write(url, 4, make=failing)
    assert_frame_equal(read(), found)
    assert paths.children(home) == ["lists.parquet"]
    if not paths.is_local(url):  # a job is killed while it copies
        with monkeypatch.context() as patch, pytest.raises(TypeError):
            patch.setattr(paths, "duplicate", None)
            write(url, 4)
        with pytest.raises(pa.ArrowInvalid):
            read()
        with pytest.raises(InputError, match="not whole"):
            find_files([url])
        assert write(url, 4) == len(read())


def test_only_a_folder_of_our_own_parts_is_replaced(tmp_path):
    write(folder := tmp_path / "lists.parquet", 2)
    first = min(folder.iterdir())
    with pytest.raises(InputError, match="already exists"):
        check_output_file(folder, False)
    with pytest.raises(InputError, match="is an input"):
        check_output_file(folder, True, [str(first)])
    (folder / "notes.txt").touch()
    with pytest.raises(InputError, match="other files"):
        write(folder, 2)
    (folder / "notes.txt").rename(folder / ".DS_Store")
    check_output_file(folder, True)
    pq.write_table(pa.table({"user": ["1"]}), first)
    with pytest.raises(InputError, match="never replaced"):
        write(folder, 2)


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("job", ["overwrite", "drop", "update"])
def test_a_folder_of_results_spares_other_files_among_the_parts(tmp_path, job, is_late):
    """A file that `is_late` arrives while the job is running."""

    def run(job, meanwhile=tuple):
        if job == "update":
            with updated_folder(str(tmp_path)) as folder:
                write(folder.staged(table.name), 3, job)
                meanwhile()
                with folder.publishing(f"{tmp_path}/model.zarr"):
                    return
        name = "other.parquet" if job == "drop" else table.name
        with output_folder(tmp_path, "run", [name], overwrite=True) as folder:
            write(folder.staged(name), 3, job)
            meanwhile()

    table = tmp_path / "lists.parquet"
    run("first")
    notes, parts = table / "notes.txt", set(table.iterdir())
    if not is_late:
        notes.touch()
    with pytest.raises(InputError, match="files that dlsrank did not write"):
        run(job, notes.touch if is_late else pytest.fail)
    assert set(table.iterdir()) == {notes, *parts}
    notes.unlink()
    run(job)
    assert not any(part.exists() for part in parts)


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
def test_a_folder_is_as_private_as_its_inputs_and_what_it_replaces(tmp_path):
    def modes(*inputs):
        as_private_as_inputs(lambda: (note_input(inputs), write(out, 2)))()
        return {stat.S_IMODE(path.stat().st_mode) for path in (out, *out.iterdir())}

    out, mask = tmp_path / "lists.parquet", os.umask(0o022)
    try:
        write(out, 2, large=False)
        assert modes() == {0o755, 0o644}
        out.chmod(0o750)
        assert modes() == {0o750, 0o640}
        (tmp_path / "log").touch(0o600)
        assert modes(str(tmp_path / "log")) == {0o700, 0o600}
        write(out, 2, large=False)
        assert stat.S_IMODE(out.stat().st_mode) == 0o600
    finally:
        os.umask(mask)


def test_categorical_columns_survive_a_spill(tmp_path):
    """`predict` carries them to its parts in this way."""
    brands = pa.array(["a", "b", "a", None]).dictionary_encode()
    for cells in brands, pa.StructArray.from_arrays([brands], ["brand"]):
        table = pa.table({"cells": cells})
        spilled = spill_runs(f"{tmp_path}/rows", table, np.array([0, 1, 4]))
        assert spilled().to_pylist() == table.to_pylist() and spilled(1).schema == table.schema
