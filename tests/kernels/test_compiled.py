"""What numba caches must never outlive anything that went into it."""

import importlib
import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from dlsrank.kernels import Basis, Gaussian, tiles

CALLER = """
from callee import SCALE, inner
from dlsrank.compiled import compiled

@compiled
def outer():
    return SCALE * inner()
"""
CALLEE = """
from dlsrank.compiled import compiled

SCALE = {}

@compiled
def inner():
    return {}
"""


@pytest.fixture
def outer(tmp_path, monkeypatch):
    """Import a loop afresh, after rewriting the file that it calls into."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "caller.py").write_text(CALLER)

    def load(scale, value):
        (tmp_path / "callee.py").write_text(CALLEE.format(scale, value))
        importlib.invalidate_caches()
        forget()
        return importlib.import_module("caller").outer

    def forget():
        for name in ("caller", "callee"):
            sys.modules.pop(name, None)

    yield load
    forget()


def test_a_change_to_a_called_file_is_noticed(outer):
    assert [outer(*given)() for given in [(1, 2), (1, 3), (5, 3)]] == [2, 3, 15]
    unchanged = outer(5, 3)
    assert unchanged() == 15 and unchanged.stats.cache_hits


ROUNDING = """
import numpy as np
from dlsrank.compiled import compiled
from dlsrank.sparse.ridge import solve_ridge

@compiled
def solve(matrix, rows, ridges, right, room, found):
    for size in range(1, len(found) + 1):
        solve_ridge(matrix, rows, ridges[:size], right[:size], room, found[size - 1])

random = np.random.default_rng(0)
matrix, found = random.random((2, 100, 100), np.float32)
solve(matrix + matrix.T, 0, 9 + found[0], found[1].copy(), found[:3].copy(), found)
print(bool(solve.stats.cache_hits), hash(tuple(found.ravel().tolist())))
"""


def test_a_loop_rounds_alike_when_just_compiled_and_from_the_cache(tmp_path):
    (script := tmp_path / "rounding.py").write_text(ROUNDING)
    fresh, cached = (subprocess.check_output([sys.executable, script]).split() for _ in range(2))
    assert (fresh[0], cached[0]) == (b"False", b"True") and fresh[1] == cached[1]


def test_loops_run_where_no_cache_folder_is_writable(outer, tmp_path, monkeypatch):
    (blocked := tmp_path / "__pycache__").touch()  # a file stops even root from making the folder
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(blocked))
    loop = outer(2, 3)
    assert loop() == 6 and loop.stats.cache_path is None


def test_the_layout_and_the_cache_follow_numbas_target_and_not_the_host():
    def layout(features):
        code = "from dlsrank.kernels import block, tiles as t; print(block.PANEL_BYTES, t.fill.__qualname__)"  # noqa: E501
        target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
        return subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | target
        ).split()

    narrow, wide = layout(""), layout("+avx512f")
    assert (narrow[0], wide[0]) == (b"64", b"128") and narrow[1] != wide[1]


def test_centres_packed_for_another_width_are_refused(monkeypatch):
    monkeypatch.setattr("dlsrank.kernels.basis.PANEL_BYTES", tiles.PANEL_BYTES * 2)
    points = np.random.default_rng(0).normal(size=(40, 3))
    with pytest.raises(ValueError, match="another processor"):
        Basis(Gaussian(), points).matrix(points)
