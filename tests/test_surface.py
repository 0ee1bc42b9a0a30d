"""What a user meets on importing dlsrank: its names, their types and their docstrings."""

import doctest
import inspect
import re
import subprocess
import sys
from collections import Counter
from importlib import import_module
from pathlib import Path

import pytest

import dlsrank

PACKAGE = Path(dlsrank.__file__).parent
EXPORTED = {name: getattr(dlsrank, name) for name in dlsrank.__all__}
PUBLIC = {name: value for name, value in EXPORTED.items() if not inspect.ismodule(value)} | {
    f"{module}.{name}": getattr(EXPORTED[module], name)
    for module in ("metrics", "prepare")
    for name in dir(EXPORTED[module])
    if name[0] != "_" and inspect.isfunction(getattr(EXPORTED[module], name))
}
WITH_EXAMPLES = [
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for file in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in file.read_text()
]


def test_the_stub_names_what_the_package_loads():
    declared = {"__package__": "dlsrank"}
    exec((PACKAGE / "__init__.pyi").read_text(), declared)
    assert {name: value for name, value in declared.items() if name[0] != "_"} == EXPORTED


def test_help_loads_nothing_slow():
    script = "import sys, dlsrank.cli.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    slow = {"dask", "numba", "numpy", "pandas", "pyarrow", "scipy", "sklearn", "zarr"}
    assert not slow & set(loaded)


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - {"Recommendation"}))  # only ever returned
def test_a_public_docstring_has_parameters_returns_and_an_example(name):
    sections = re.findall(r"^(\w+)\n-{3,}$", inspect.getdoc(PUBLIC[name]), re.MULTILINE)
    returns = inspect.isfunction(PUBLIC[name]) and PUBLIC[name].__annotations__["return"]
    assert {"Parameters", "Examples", *["Returns"] * bool(returns)} <= set(sections)


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_in_docstrings_run(module, tmp_path, monkeypatch):
    for example in doctest.DocTestFinder().find(import_module(module)):
        (folder := tmp_path / example.name).mkdir()
        monkeypatch.chdir(folder)
        runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
        assert not runner.run(example).failed


def test_a_class_name_means_one_thing():
    source = "\n".join(file.read_text() for file in PACKAGE.rglob("*.py"))
    names = Counter(re.findall(r"^class (\w+)", source, re.MULTILINE))
    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == []
