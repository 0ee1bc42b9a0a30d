"""Which method and basis a table gets, and whether they fit in memory. Decided before any work."""

from dataclasses import replace

import psutil

from dlsrank.errors import InputError
from dlsrank.kernels import Linear
from dlsrank.storage.tables import Table
from dlsrank.training.search import MOST_CENTERS, SEARCH_ROWS
from dlsrank.training.settings import AUTO, PUBLISHED, Settings

_EXACT_ROWS = {AUTO: 4000, "dlsrank-cg": 20_000}  # beyond these, "auto" takes a Nyström basis
_DIRECT_ROWS = 8000
_ROWS_A_MACHINE = 2000  # conjugate gradients slow down when machines are small
_PAPER_ROUNDS = 8
_CENTERS_FOR_EXACT = 1000
_SAMPLE_BYTES = 2**28
# Up to this many rows a centre, summing ΦᵀWΦ outright is cheaper than rounds.
_DIRECT_ROWS_A_CENTER = 16
_LEAST_ROWS_A_CENTER, _MOST_ROWS_A_CENTER, _LEAST_SAMPLE = 12, 48, 1000
_SQUARE_MATRICES = 5  # K_zz's factor, the sums, a block's share of them, and two working copies


def plan(table: Table, settings: Settings) -> Settings:
    """Settle the basis: `centers` becomes "all", with a method and machines, or stays open."""
    if not table.chunks:
        raise InputError("The table has no rows.")
    size, method = table.size, settings.method
    if isinstance(settings.machines, int) and 2 * settings.machines > max(size, 2):
        raise InputError(
            f"{settings.machines} machines need two rows each, and there are {size} rows. "
            "Ask for fewer machines."
        )
    if is_linear(settings) and method not in PUBLISHED:
        _check_memory(_SQUARE_MATRICES * table.width**2, f"{table.width:,} features", "Use fewer.")
        return replace(settings, centers=table.width)
    if isinstance(settings.centers, int):
        entries = _SQUARE_MATRICES * min(settings.centers, size) ** 2
        _check_memory(
            entries, f"{settings.centers:,} centers", "A few thousand usually do as well."
        )
        return settings
    if settings.centers == AUTO and size > _EXACT_ROWS.get(method, size):
        return settings
    return _plan_exact(table, settings)


def is_linear(settings: Settings) -> bool:
    return settings.kernel == Linear.name or isinstance(settings.kernel, Linear)


def most_centers(settings: Settings) -> int:
    """For the search. These few rank settings as the exact basis would, at far less cost."""
    if settings.centers == "all":
        return _CENTERS_FOR_EXACT
    return settings.centers if isinstance(settings.centers, int) else MOST_CENTERS


def preconditioner_rows(table: Table, centers: int) -> int:
    """A larger sample saves rounds, which pays once a round costs more than the sample does."""
    if table.size <= _DIRECT_ROWS_A_CENTER * centers:
        return table.size
    # A group's rows resemble each other, so it takes more of them to stand for the table.
    least = _MOST_ROWS_A_CENTER if table.grouped else _LEAST_ROWS_A_CENTER
    rows = min(max(table.size // 50, least * centers), _MOST_ROWS_A_CENTER * centers)
    return min(table.size, max(rows, _LEAST_SAMPLE))


def sample_rows(table: Table, settings: Settings, width: int) -> int:
    centers = most_centers(settings)
    wanted = max(SEARCH_ROWS, preconditioner_rows(table, centers))
    return min(wanted, max(_SAMPLE_BYTES // (8 * width), 2 * centers))


def _plan_exact(table: Table, settings: Settings) -> Settings:
    size, method, machines = table.size, settings.method, settings.machines
    if method == AUTO:
        method = "lsrank" if size <= _DIRECT_ROWS and machines in (AUTO, 1) else "dlsrank-cg"
    if method == "lsrank":
        machines = 1
    elif machines == AUTO:
        spread = min(max(2, -(-size // _ROWS_A_MACHINE)), max(size // 2, 1))
        machines = len(table.chunks) if table.dealt else spread
    assert isinstance(machines, int)
    remedy = "Use dlsrank-cg with a few thousand centers."
    _check_memory(size**2 // machines, f"{method} on the exact basis of {size:,} rows", remedy)
    rounds = _PAPER_ROUNDS if method == "dlsrank-c" and settings.rounds == AUTO else settings.rounds
    return replace(settings, method=method, machines=machines, rounds=rounds, centers="all")


def _check_memory(entries: int, what: str, remedy: str) -> None:
    needed, present = 8 * entries, psutil.virtual_memory().total
    if needed > 0.8 * present:
        raise InputError(
            f"{what} would need {needed / 1e9:,.0f} GB of memory, and this machine has "
            f"{present / 1e9:,.0f} GB. {remedy}"
        )
