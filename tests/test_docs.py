"""The manual's examples run, and its reference is whole. `make docs` checks the site's links."""

import inspect
import re
from pkgutil import resolve_name

import pytest

import dlsrank
from dlsrank.cli.app import JOBS
from examples import BLOCK, PAGES_TODAY, ROOT, run_examples

REFERENCE = (ROOT / "docs/reference/python.md").read_text()
PUBLIC = set(re.findall(r"^- `(dlsrank[\w.]*)`", REFERENCE, re.MULTILINE))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES_TODAY if BLOCK.search(page.read_text())],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_the_examples_run(page, cli, tmp_path, monkeypatch):
    assert run_examples(page, cli, tmp_path, monkeypatch)


def test_the_links_of_the_readme_lead_somewhere():
    links = re.findall(r"\]\((?!https?:)([^)#]+)#?([^)]*)\)", (ROOT / "README.md").read_text())
    assert links
    for file, anchor in links:
        assert (ROOT / file).exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", (ROOT / file).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_holds_every_exported_name():
    exported = {
        f"{module.__name__}.{name}"
        for module in (dlsrank, dlsrank.kernels, dlsrank.metrics, dlsrank.prepare)
        for name in dir(module)
        if name[0] != "_" and not inspect.ismodule(getattr(module, name))
    }
    assert exported <= PUBLIC
    assert all(resolve_name(name) is not None for name in PUBLIC)


def test_the_reference_holds_every_name_that_a_manual_shows():
    shown = set()
    for file in ROOT.glob("tests/released/manual-*/names.txt"):
        shown |= set(file.read_text().replace(":", ".").split())
    for page in [*PAGES_TODAY, *ROOT.glob("tests/released/manual-*/*.md")]:
        for module, names in re.findall(r"^from (dlsrank\S*) import (.*)", page.read_text(), re.M):
            shown |= {f"{module}.{name.split()[0]}" for name in names.split(",")}
    assert {name for name in shown - PUBLIC if not inspect.ismodule(resolve_name(name))} == set()


def test_a_second_path_leads_to_the_same_function():
    paths = re.findall(r"^- `(\S+)` is `(\S+)`", REFERENCE, re.MULTILINE)
    assert paths and all(resolve_name(second) is resolve_name(first) for second, first in paths)


def test_help_lists_every_command_under_its_job(cli):
    words = r"^(?:╭─ (.*?) ─|│ (\w+) )"
    listed = [job or name for job, name in re.findall(words, cli("--help").out, re.MULTILINE)]
    assert listed[1:] == [word for job, names in JOBS.items() for word in (job, *names)]
