"""Which method and basis a table gets, and whether they fit in memory. Decided before any work."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from dlsrank.cluster.memory import check_memory
from dlsrank.cluster.tasks import active_client, thread_count
from dlsrank.datasets.table import Table
from dlsrank.errors import InputError
from dlsrank.kernels import Linear
from dlsrank.rows import Rows, chunk_rows
from dlsrank.training.inputs.column_stats import ColumnStats
from dlsrank.training.settings import AUTO, PUBLISHED, USUAL_TOL, Settings
from dlsrank.training.tuning.contest import SEARCH_ROWS
from dlsrank.training.tuning.search import MOST_CENTERS

_EXACT_ROWS = {AUTO: 4000, "dlsrank-cg": 20_000}  # beyond these, "auto" takes a Nyström basis
_DIRECT_ROWS = 8000
_ROWS_PER_MACHINE = 2000  # conjugate gradients slow down when machines are small
_PAPER_ROUNDS = 8
_CENTERS_FOR_EXACT = 1000
_SAMPLE_BYTES = 2**28
# Up to this many rows per centre, summing ΦᵀWΦ outright is cheaper than rounds.
_DIRECT_ROWS_PER_CENTER = 16
_LEAST_ROWS_PER_CENTER, _MOST_ROWS_PER_CENTER, _LEAST_SAMPLE = 8, 48, 2000
_ONE_PASS_ROWS_PER_CENTER, _ONE_PASS_ROWS = 100, 50_000
_POOL_ROWS_PER_CENTER = 33  # from which the preconditioner's rows are picked
_SQUARE_MATRICES = 5  # K_zz's factor, the sums, a block's share of them, and two working copies
_SAMPLE_COPIES = 3
_CENTER_COPIES = 4  # a basis holds its centres twice, and copies them as it packs them
_CHUNK_COPIES = 3


def plan(table: Table, settings: Settings, width: int | None = None) -> Settings:
    """Choose the basis: `centers` becomes "all", with a method and machines, or stays open.

    `width` is that of the prepared rows, once it is known.
    """
    if not table.chunks:
        raise InputError("The table has no rows.")
    size, dealt = table.size, len(table.chunks) if table.dealt else None
    if isinstance(settings.machines, int) and 2 * settings.machines > max(size, 2):
        raise InputError(
            f"{settings.machines} machines need two rows each, and there are {size} rows. "
            "Ask for fewer machines."
        )
    if (largest := max(chunk.size for chunk in table.chunks)) > 2 * chunk_rows(table.width):
        needed = 8 * _CHUNK_COPIES * largest * (width or table.width)
        check_memory(0, needed, f"A group of about {largest:,} rows", "Split it into several.")
    return _basis(size, width or table.width, settings, dealt)


def while_it_fits(blocks: Iterable[Rows], settings: Settings | None) -> Iterator[Rows]:
    """Pass rows on, and refuse as soon as there are too many for the basis that was asked for."""
    size = checked = 0
    for rows in blocks:
        size += rows.size
        if settings and size > 2 * checked and check_rows(size, rows.features.shape[1], settings):
            checked = size
        yield rows


def check_rows(size: int, width: int, settings: Settings) -> bool:
    """Refuse a table of `size` rows or more that cannot fit. False if it is too early to tell."""
    # Up to this size, more rows may bring a cheaper method.
    if known := isinstance(settings.centers, int) or size > max(_EXACT_ROWS.values()):
        _basis(size, width, settings)
    return known


def check_centers(stats: ColumnStats, settings: Settings) -> None:
    centers, texts = settings.centers, stats.most_texts
    too_few = isinstance(centers, int) and centers < texts
    if too_few and len(stats.gaps) == 1 and not is_linear(settings):
        raise InputError(
            f"The only feature, {stats.names[0]}, has {texts:,} values, and all that are not "
            f"among the {centers:,} centers would get one score. Ask for {texts:,} centers."
        )


def is_linear(settings: Settings) -> bool:
    return settings.kernel == Linear.name or isinstance(settings.kernel, Linear)


def most_centers(settings: Settings) -> int:
    """For the search. For the exact basis a few centres pick the same settings, far sooner."""
    if settings.centers == "all":
        return _CENTERS_FOR_EXACT
    return settings.centers if isinstance(settings.centers, int) else MOST_CENTERS


def suits_one_pass(table: Table, settings: Settings, centers: int) -> bool:
    """With fewer rows the sampling error is large, and so is the part of it that one pass adds."""
    is_large = table.size >= max(_ONE_PASS_ROWS_PER_CENTER * centers, _ONE_PASS_ROWS)
    return is_large and settings.tol == settings.rounds == AUTO


def preconditioner_rows(table: Table, settings: Settings, centers: int) -> int:
    """A larger sample saves rounds, which pays once a round costs more than the sample does."""
    if table.size <= _DIRECT_ROWS_PER_CENTER * centers:
        return table.size
    # A group's rows resemble each other, so it takes more of them to stand for the table.
    least = _MOST_ROWS_PER_CENTER if table.grouped else _LEAST_ROWS_PER_CENTER
    part = 150 if suits_one_pass(table, settings, centers) else 50
    rows = min(max(table.size // part, least * centers), _MOST_ROWS_PER_CENTER * centers)
    return min(table.size, max(rows, _LEAST_SAMPLE))


def sample_rows(table: Table, settings: Settings, width: int) -> int:
    centers = most_centers(settings)
    pool = 0 if table.grouped else _POOL_ROWS_PER_CENTER * centers
    # As if for whole rounds, so that a `tol` does not change which centres are drawn.
    for_rounds = preconditioner_rows(table, replace(settings, tol=USUAL_TOL), centers)
    wanted = max(SEARCH_ROWS, pool, for_rounds)
    return min(wanted, max(rows_that_fit(width), 2 * centers))


def rows_that_fit(width: int) -> int:
    """The most rows in a sample, of which this process holds several copies."""
    return _SAMPLE_BYTES // (8 * width)


def _basis(size: int, width: int, settings: Settings, dealt: int | None = None) -> Settings:
    centers, method = settings.centers, settings.method
    if is_linear(settings) and method not in PUBLISHED:
        _check_nystrom(size, width, width, f"{width:,} features", "Use fewer features.")
        return replace(settings, centers=width)
    if isinstance(centers, int):
        what = f"{centers:,} centers" + (f" of {width:,} features" if width >= centers else "")
        _check_nystrom(size, width, min(centers, size), what, "Ask for fewer centers.")
    elif centers == AUTO and size > _EXACT_ROWS.get(method, size):
        _check_nystrom(size, width, 0, f"A table of {width:,} features", "Use fewer features.")
    else:
        return _plan_exact(size, width, settings, dealt)
    return settings


def _check_nystrom(size: int, width: int, centers: int, what: str, remedy: str) -> None:
    sample = min(size, max(min(rows_that_fit(width), SEARCH_ROWS), 2 * centers))
    basis, chunk = _CENTER_COPIES * centers * width, min(size, chunk_rows(width)) * width
    here = _SQUARE_MATRICES * centers**2 + _SAMPLE_COPIES * sample * width + basis
    check_memory(8 * here, 8 * (basis + _CHUNK_COPIES * chunk), what, remedy)


def _plan_exact(size: int, width: int, settings: Settings, dealt: int | None) -> Settings:
    method, machines = settings.method, settings.machines
    if method == AUTO:
        method = "lsrank" if size <= _DIRECT_ROWS and machines in (AUTO, 1) else "dlsrank-cg"
    if method == "lsrank":
        machines = 1
    elif machines == AUTO:
        spread = min(max(2, -(-size // _ROWS_PER_MACHINE)), max(size // 2, 1))
        machines = dealt or spread
    assert isinstance(machines, int)
    # Every worker holds all the rows, as a basis. One machine's work stays in this process.
    rows, factors = (_CENTER_COPIES + 1) * size * width, size**2 // machines
    here = rows + (factors if machines == 1 or active_client() is None else 0)
    on_a_worker = 0 if machines == 1 else rows + factors // min(machines, thread_count())
    what = f"{method} on the exact basis of {size:,} rows"
    check_memory(8 * here, 8 * on_a_worker, what, "Use dlsrank-cg with a few hundred centers.")
    rounds = _PAPER_ROUNDS if method == "dlsrank-c" and settings.rounds == AUTO else settings.rounds
    return replace(settings, method=method, machines=machines, rounds=rounds, centers="all")
