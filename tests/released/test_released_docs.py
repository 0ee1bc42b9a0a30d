"""A program that follows the manual of a release still runs."""

import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

from examples import BLOCK, PAGES_TODAY, run_examples

HERE = Path(__file__).parent
MANUALS = sorted(HERE.glob("manual-*"))


def code_of(page):
    return [re.sub(r"  # .*", "", code) for _, code in BLOCK.findall(page.read_text())]


def is_current(page):
    """One of today's pages has the same examples in the same order, and its own test."""
    todays = (iter(code_of(today)) for today in PAGES_TODAY)
    return any(all(code in blocks for code in code_of(page)) for blocks in todays)


PAGES = [page for manual in MANUALS for page in sorted(manual.glob("*.md")) if not is_current(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_the_examples_run(page, cli, tmp_path, monkeypatch):
    assert run_examples(page, cli, tmp_path, monkeypatch)


@pytest.mark.parametrize("manual", MANUALS, ids=lambda manual: manual.name)
def test_the_functions_are_where_it_says(manual):
    names = re.findall(r"\S+", (manual / "names.txt").read_text())
    assert names and all(callable(resolve_name(name)) for name in names)
