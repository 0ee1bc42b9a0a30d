"""Lists that are large enough to be a folder of parts, here by a lowered limit."""

import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import dlsrank
from dlsrank.cluster import outputs
from dlsrank.errors import InputError
from dlsrank.recommend import bulk
from dlsrank.recommend.model.model import LISTS, METRICS
from dlsrank.storage import paths

BATCH = pd.DataFrame(
    {"user": ["003", "064", "new"], "item": ["150", "fresh", "1"], "rating": 5.0, "time": 1.1e9}
)


def use_folders(patch):
    patch.setattr(outputs, "FILE_ROWS", 100)
    patch.setattr(bulk, "_MOST_ROWS", 300)


def assert_same(folder, file):
    assert (folder / LISTS).is_dir() and (file / LISTS).is_file()
    found, expected = (pd.read_parquet(run / LISTS) for run in (folder, file))
    assert_frame_equal(found, expected, atol=1e-5)
    assert found.attrs == expected.attrs


@pytest.fixture
def copies(results, tmp_path):
    return [shutil.copytree(results, tmp_path / name) for name in ("folder", "file")]


def test_a_run_s_folder_serves_as_its_file(ratings, results, tmp_path, monkeypatch):
    dlsrank.similar(results, out=(file := tmp_path / "file.parquet"))
    use_folders(monkeypatch)
    dlsrank.similar(results, out=(folder := tmp_path / "folder.parquet"))
    assert folder.is_dir()
    assert_frame_equal(pd.read_parquet(folder), pd.read_parquet(file), atol=1e-5)
    dlsrank.run(ratings, out := shutil.copytree(results, tmp_path / "out"), overwrite=True)
    assert_same(out, results)
    ours, theirs = (json.loads((run / METRICS).read_text()) for run in (out, results))
    assert ours["most_recommended"] == theirs["most_recommended"] != []
    truth = pd.read_parquet(results / LISTS)[::7][["user", "item"]]
    ours, theirs = (dlsrank.evaluate_lists(run / LISTS, truth) for run in (out, results))
    assert replace(ours, notes=[]) == replace(theirs, notes=[])


def test_workers_update_and_forget_in_a_folder_as_in_a_file(copies, lists, client, monkeypatch):
    """The first step also turns a file with one row group into a folder."""
    steps = [
        lambda run: dlsrank.update(run, BATCH),
        lambda run: dlsrank.forget(run, [f"{user:03d}" for user in range(20, 60)]),
        lambda run: dlsrank.update(run, BATCH.assign(item="2"), exclude_items=[lists.item[0]]),
    ]
    for step in steps:
        expected = step(copies[1])
        with monkeypatch.context() as patch:
            use_folders(patch)
            assert step(copies[0]) == expected
        assert_same(*copies)


@pytest.mark.parametrize(
    ("damage", "anywhere"),
    [
        *((damage, "threads") for damage in ("lost", "swapped", "unknown user")),
        ("unknown item", "cluster"),  # a task finds it, whose error then comes from a worker
    ],
    indirect=["anywhere"],
)
def test_altered_parts_are_refused_or_made_again(copies, monkeypatch, damage, anywhere):
    folder, file = copies
    dlsrank.update(file, BATCH, all_lists=True)
    use_folders(monkeypatch)
    dlsrank.update(folder, BATCH[:0], all_lists=True)
    first, second, *_ = sorted((folder / LISTS).iterdir())
    if damage == "lost":
        second.unlink()
    elif damage == "swapped":
        shutil.copy(first, second)
    else:
        rows = pd.read_parquet(second)
        rows.loc[15, damage.split()[1]] = "nobody"
        rows.to_parquet(second)
    with pytest.raises(InputError, match="not as `run` wrote"):
        dlsrank.update(folder, BATCH)
    dlsrank.update(folder, BATCH, all_lists=True)
    assert_same(folder, file)


def test_lists_that_a_killed_update_took_away_are_made_again(copies, monkeypatch):
    def killed(source, target, move=paths.move):
        if str(target) == str(folder / LISTS):
            raise KeyboardInterrupt
        move(source, target)

    folder, file = copies
    dlsrank.update(file, BATCH, all_lists=True)
    use_folders(monkeypatch)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(paths, "move", killed)
        dlsrank.update(folder, BATCH)
    assert not (folder / LISTS).exists()
    dlsrank.update(folder, BATCH)
    assert_same(folder, file)
