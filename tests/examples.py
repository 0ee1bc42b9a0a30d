"""Runs the `python` and `console` blocks of a page, in order, in an empty folder."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

from dlsrank.cli.common import Job
from dlsrank.experiments import figure1, table2

BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
ROOT = Path(__file__).parents[1]
PAGES_TODAY = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def run_examples(page, cli, folder, monkeypatch):
    """Returns the number of blocks."""
    # Clusters and the experiments' quick forms have their own tests, so less will do here.
    running = Job.running
    monkeypatch.setattr(Job, "running", lambda job, **_: running(replace(job, workers=None)))
    monkeypatch.setattr(table2, "QUICK", replace(table2.QUICK, rows=60))
    smaller = replace(figure1.QUICK, sizes=(50, 100), machines=(3, 12, 50), followed_rounds=2)
    monkeypatch.setattr(figure1, "QUICK", smaller)
    monkeypatch.chdir(folder)
    names, blocks = {}, BLOCK.findall(page.read_text())
    for language, code in blocks:
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        for line in re.findall(r"^\$ (.*)", code.replace("\\\n", ""), re.MULTILINE):
            program, *arguments = shlex.split(line, comments=True)
            outcome = cli(*arguments)
            assert (program, outcome.code) == ("dlsrank", 0), f"{line}\n{outcome.err}"
    return len(blocks)
