"""Runs the `python` and `console` blocks of a page, in order, in an empty folder."""

import re
import shlex

from dlsrank.cli.common import Job

BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run_examples(page, cli, folder, monkeypatch):
    """Returns the number of blocks."""
    running = Job.running
    monkeypatch.setattr(Job, "running", lambda job, **_: running(job))  # threads start sooner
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
