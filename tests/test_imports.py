import ast
import re
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "pipeline"


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_nothing_private_is_imported_from_dask():
    from_dask = [
        (path.name, name)
        for path in SOURCE.rglob("*.py")
        if re.search("import (dask|distributed)|from (dask|distributed)", path.read_text())
        for name in imported_names(path)
        if name.partition(".")[0] in ("dask", "distributed")
    ]
    assert from_dask and not [found for found in from_dask if "._" in found[1]]
