"""A large table as a folder of Parquet files, which readers take for one file of that name.

A file is named by the span of keys, such as users' codes, whose rows it holds. The name ends in a
token of its write, so a reader who listed an earlier folder finds no new file under an old name.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dlsrank.storage import paths, privacy
from dlsrank.storage.paths import Location
from dlsrank.storage.snapshots import INCOMPLETE

_NAME = re.compile(r"part-(\d{10})-(\d{10})-[0-9a-f]{8}\.parquet")
_NO_PARTS = INCOMPLETE, ".DS_Store"  # macOS leaves one in a folder that was looked at
_COPIERS = 16


def part_name(span: range, token: str) -> str:
    return f"part-{span.start:010d}-{span.stop:010d}-{token}.parquet"


def part_spans(folder: Location) -> dict[str, range] | None:
    """The parts in order, by URL. None if the folder holds anything else."""
    names = [_NAME.fullmatch(name) for name in paths.children(folder) if name not in _NO_PARTS]
    spans = {paths.join(folder, n[0]): range(int(n[1]), int(n[2])) for n in names if n}
    return spans if len(spans) == len(names) else None


def move_table(source: str, target: Location) -> None:
    """Put a file or a folder in the place of another. Its readers get one of them, or an error."""
    if paths.is_file(source) and (paths.is_file(target) or not paths.exists(target)):
        paths.move(source, target)
    elif paths.is_local(target):
        _swap(Path(paths.absolute(source)), Path(paths.absolute(target)))
    else:
        _copy_over(source, paths.absolute(target))


def _swap(new: Path, target: Path) -> None:
    """The old one is moved aside, into the work folder of the new one."""
    privacy.restrict(new, target)
    if target.exists():
        for old in (target, *target.glob("*")):
            privacy.narrow(new, privacy.denied_by(old))
        paths.make_folder(aside := new.with_name(f"{new.name}.replaced"))
        target.rename(aside / target.name)
    paths.move(new, target)


def _copy_over(source: str, target: str) -> None:
    """An object store renames no folder. So meanwhile it holds a file that no reader can parse."""
    if paths.is_file(target):
        paths.remove(target)
    paths.write_bytes(f"{target}/{INCOMPLETE}", b"dlsrank has not finished writing this table.\n")
    old, new = set(paths.children(target)) - {INCOMPLETE}, paths.children(source)
    with ThreadPoolExecutor(_COPIERS) as pool:
        list(pool.map(lambda name: paths.remove(f"{target}/{name}"), old))
        list(pool.map(lambda name: paths.duplicate(f"{source}/{name}", f"{target}/{name}"), new))
    paths.remove(f"{target}/{INCOMPLETE}")
    if not new:
        paths.move(source, target)
