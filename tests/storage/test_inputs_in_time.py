"""Inputs that change, and folders that keep outdated rows."""

import os
import shutil

import pandas as pd
import pytest

from dlsrank.datasets.ingest import fingerprint
from dlsrank.errors import InputError
from dlsrank.readers.files.listing import find_files

TEXT = "user,item,rating\na,x,1\nb,y,5\n"
LOGS = {
    "Delta Lake": "_delta_log/00000000000000000000.json",
    "Iceberg": "metadata/v1.metadata.json",
    "Hudi": ".hoodie/hoodie.properties",
}


def test_a_fingerprint_follows_content_and_not_size_or_time(tmp_path):
    file = tmp_path / "ratings.csv"
    file.write_text(TEXT)
    first, written = fingerprint(file), file.stat()
    os.utime(file, (0, 0))
    assert fingerprint(file) == first
    file.write_text(TEXT.replace("5", "4"))
    os.utime(file, ns=(written.st_atime_ns, written.st_mtime_ns))
    assert fingerprint(file) != first


@pytest.mark.parametrize("kind", LOGS)
def test_a_table_with_a_log_is_refused_however_it_is_reached(tmp_path, kind):
    lake = tmp_path / "lake"
    table = lake / "table"
    file, log = table / "data/day=1/part-0.parquet", table / LOGS[kind]
    for path in (file, log, lake / "metadata/notes.json"):
        path.parent.mkdir(parents=True)
        path.write_text("{}")
    rows = pd.DataFrame({"user": ["a"], "item": ["x"]})
    rows.to_parquet(file)
    (tmp_path / "link").symlink_to(file.parent)
    zips = [shutil.make_archive(str(tmp_path / root.name), "zip", root) for root in (lake, table)]
    globs = [table / "*", lake / "*/data/*/*.parquet", lake / "**/*.parquet"]
    chained = [f"zip://**/*.parquet::{archive}" for archive in zips]
    for source in (table, lake, file.parent, file, tmp_path / "link", *globs, *zips, *chained):
        with pytest.raises(InputError, match=f"{kind} table.*Export its current rows"):
            find_files([str(source)])
    rows.to_parquet(lake / "export.parquet")
    assert len(find_files([str(lake / "*.parquet")])) == 1
