"""Time and peak memory of a process tree, and the tables that the benchmarks print."""

import os
import platform
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import NamedTuple

import psutil


class Measured(NamedTuple):
    seconds: float
    peak_gb: float
    output: str


def measure(*command):
    """Run a command. Memory is the largest sum of resident sizes over it and its children."""
    with tempfile.TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen([str(word) for word in command], stdout=output)
        while process.poll() is None:
            with suppress(psutil.Error):
                tree = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in tree))
            time.sleep(0.1)
        seconds = time.perf_counter() - started
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return Measured(seconds, peak / 1e9, output.read())


def dlsrank(*arguments):
    return measure(sys.executable, "-m", "dlsrank", *arguments)


def best_seconds(function, repeats=3):
    """The quickest of several calls in this process, which leaves compilation out."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return min(times)


def print_table(columns, rows):
    """A Markdown table, under a line about the machine."""
    memory = psutil.virtual_memory().total / 2**30
    print(f"\n{platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB\n")
    for row in (columns, ["---"] * len(columns), *rows):
        cells = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def compare(results):
    """Print (work, our figure, peer, its figure, ">=" or "<=", ratio), and fail on a miss."""
    rows, is_met = [], True
    for work, ours, peer, theirs, sign, bound in results:
        ratio = ours / theirs
        rows.append((work, ours, peer, theirs, ratio, f"{sign} {bound:.3g}" if sign else ""))
        is_met &= not sign or (ours >= bound * theirs if sign == ">=" else ratio <= bound)
    print_table(["", "dlsrank", "Peer", "Its figure", "Ratio", "Target"], rows)
    if not is_met:
        sys.exit("Missed a target.")
