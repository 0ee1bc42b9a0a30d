"""Feature tables and scored rows that the workers read are those that one pass gives."""

import numpy as np
import pandas as pd
import pytest

from dlsrank import evaluate
from dlsrank.errors import InputError
from dlsrank.readers import partitions
from dlsrank.readers.files import limits
from dlsrank.storage.workspace import Workspace
from dlsrank.training.inputs import sources, staging
from dlsrank.training.inputs.columns import Roles


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((300, 2)).round(3), columns=["score", "label"])
    kinds, days = rng.choice(["a", "b,\nc", "d", "e"], 300), rng.integers(1, 29, 300)
    return frame.assign(q=rng.integers(0, 20, 300), kind=kinds, day=[f"{d}/04/2020" for d in days])


@pytest.fixture
def cut_files(monkeypatch):
    """A function that makes files large. It returns a list that gets the number of each's runs."""
    runs, found = partitions._runs, []

    def cut():
        for name, value in [("BLOCK_BYTES", 2000), ("PARTITION_BLOCKS", 1)]:
            monkeypatch.setattr(limits, name, value)
        monkeypatch.setattr(
            partitions, "_runs", lambda pieces: found.append(own := runs(pieces)) or own
        )
        return found

    return cut


@pytest.mark.parametrize(("group", "undated"), [(None, 0), ("q", 0), (None, 150)])
def test_feature_tables(table, tmp_path, monkeypatch, cut_files, group, undated):
    table.loc[: undated - 1, "day"] = ""
    table.to_csv(path := tmp_path / "t.csv", index=False)
    monkeypatch.setattr("dlsrank.cluster.placement.MEMORY_BYTES", 1000)
    for module in (sources, staging):
        monkeypatch.setattr(module, "chunk_rows", lambda _: 70)

    def staged(name):
        source = sources.FileSource(path, Roles(label="label", group=group), None)
        chunks = source.table(Workspace(str(tmp_path / name))).chunks
        arrays = [[np.asarray(own).tobytes() for own in chunk.load()[:2]] for chunk in chunks]
        return arrays, source.describe()

    expected, runs = staged("whole"), cut_files()
    assert staged("pieces") == expected and len(runs[0]) > 2
    assert expected[1]["dates"] == {"day": "day first"}


def test_scored_rows(table, tmp_path, cut_files):
    table.to_csv(path := tmp_path / "t.csv", index=False)
    table.assign(label=table.label.mask(table.index == 280, np.inf)).to_csv(tmp_path / "bad.csv")
    expected, runs = repr(evaluate(path, group="q")), cut_files()
    assert repr(evaluate(path, group="q")) == expected and len(runs[0]) > 2
    with pytest.raises(InputError, match="data row 281"):
        evaluate(tmp_path / "bad.csv", group="q")
