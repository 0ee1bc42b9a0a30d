"""Runs the `python` and `console` blocks of each page, in order, in an empty folder."""

import re
import shlex
from pathlib import Path

import pytest

from dlsrank.cli.common import Job

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_the_examples_run(page, cli, tmp_path, monkeypatch):
    running = Job.running
    monkeypatch.setattr(Job, "running", lambda job, **_: running(job))  # threads start sooner
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        for line in re.findall(r"^\$ (.*)", code.replace("\\\n", ""), re.MULTILINE):
            program, *arguments = shlex.split(line, comments=True)
            outcome = cli(*arguments)
            assert (program, outcome.code) == ("dlsrank", 0), f"{line}\n{outcome.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
