"""From a path, glob, folder, zip or URL to the files that hold the data, and their bytes."""

import bz2
import glob
import gzip
import hashlib
import io
import lzma
import os
import posixpath
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from dlsrank.errors import InputError
from dlsrank.ids import natural_key
from dlsrank.readers.files import limits
from dlsrank.redaction import redacted
from dlsrank.storage import privacy, snapshots
from dlsrank.storage.paths import is_work
from dlsrank.urls import absolute, guarded, is_local, is_web, join, locate, parent, without_query

_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stored: pa.CompressedInputStream(stored, "zstd"),
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
}
_PACKED_ENDING = re.compile(r"\.(gz|bz2|xz|zst)$", re.IGNORECASE)
_NOT_DATA = re.compile(
    r"(^|/)(?!\./)([_.]|~\$)[^/=]*(/|$)"  # hidden, or a writer's marker such as _SUCCESS
    r"|(^|/)lost\+found(/|$)"
    r"|(^|/)(readme[^/]*|(licen[cs]e|checksums?)(\.[^/]*|-[\d.]+txt|[-_][^/.]*)?)$"
    r"|\.(md|html?|pdf|ya?ml|sh|pl|py|md5|crc|query|group|weight|bak|tmp|inprogress|_copying_)$",
    re.IGNORECASE,
)
_JSON_ROWS = re.compile(rb"[^{\[]*(\[\s*\{|\{.*\}\s*\{)")
_CHECKED_BYTES = 2**20
_READ_AHEAD = 2**16
_READ_FAILURES = (
    OSError,
    EOFError,
    ValueError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    pa.ArrowException,
)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Report a library's failure to read `name` as the input's fault."""
    try:
        with guarded(name):
            yield
    except (InputError, MemoryError):
        raise
    except _READ_FAILURES as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"{name} cannot be read: {cause}. Check that it is whole and that you may read it."
        ) from error


@dataclass(frozen=True)
class InputFile:
    """A file, or a member of a zip, as it was when listed. Workers can unpickle and open it."""

    name: str  # to show, so without secrets
    url: str = field(repr=False)
    filesystem: Any = field(repr=False)
    path: str = field(repr=False)  # without a web address's query
    size: int | None
    etag: str | None  # only if it changes whenever the content does
    query: str = field(default="", repr=False)
    member: str | None = None
    folder_values: dict[str, str] = field(default_factory=dict)  # from folders named key=value
    unused: tuple[str, ...] = field(
        default=(), repr=False
    )  # other files of its folder, glob or zip

    @property
    def inner_path(self) -> str:
        return self.member or self.path

    @property
    def base_name(self) -> str:
        """The last part of the path, in lower case and without a compression ending."""
        return _PACKED_ENDING.sub("", posixpath.basename(self.inner_path)).lower()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with reading(self.name), ExitStack() as stack:
            # S3 would read 50 MB ahead. A web server may give only a whole file, so it decides.
            is_packed = self.member or _PACKED_ENDING.search(self.path)  # read in small steps
            ahead = limits.BLOCK_BYTES if is_packed else _READ_AHEAD
            how = {} if is_web(self.path) else {"block_size": ahead}
            stream = self.filesystem.open(self.path + self.query, "rb", **how)
            stream = stack.enter_context(stream)
            if isinstance(stream, io.BytesIO):  # memory:// gives all its readers one position
                stream = io.BytesIO(stream.getvalue())
            if self.member is not None:
                archive = stack.enter_context(zipfile.ZipFile(stream))
                try:
                    stream = stack.enter_context(archive.open(self.member))
                except RuntimeError as error:  # a password, or a method that Python lacks
                    raise InputError(f"{self.name}: {error}. Unpack the zip first.") from error
            yield stream

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        """The unpacked bytes, a block at a time. Only a plain file can `start` anywhere but 0."""
        with self.open() as stored:
            stream, position = _unpacked(stored), start
            stored.seek(start)
            while position != stop and (block := stream.read(limits.BLOCK_BYTES)):
                position += len(block)
                _check_unpacked(self.name, stored.tell(), position)
                yield block

    def compression_ratio(self) -> float | None:
        """How many times larger the first block is unpacked. None if the file is not compressed."""
        with self.open() as stored:
            if (stream := _unpacked(stored)) is stored:
                return None
            return len(stream.read(limits.BLOCK_BYTES)) / stored.tell()

    def checksums(self) -> list[int]:
        """CRCs of the bytes as they are stored, which are several times quicker than a hash."""
        with self.open() as stream:
            return [zlib.crc32(block) for block in iter(lambda: stream.read(_CHECKED_BYTES), b"")]

    def sibling(self, name: str) -> "InputFile | None":
        """The file called `name` in the same folder, if there is one."""
        shown = posixpath.join(posixpath.dirname(self.name), name)
        if self.member is not None:
            wanted = posixpath.join(posixpath.dirname(self.member), name)
            archive = replace(self, member=None)
            found = [member for member in _members(archive) if member.member == wanted]
            return replace(found[0], name=shown) if found else None
        path = posixpath.join(posixpath.dirname(self.path), name) + self.query
        with reading(shown):
            if not self.filesystem.isfile(path):
                return None
            url = join(parent(self.url), name)
            return _described(shown, url, self.filesystem, path, self.filesystem.info(path))


def find_files(sources: Iterable[str]) -> list[InputFile]:
    """List the data files once, so that whatever arrives later is left for the next run."""
    files = []
    for source in sources:
        with reading(source):
            found = [member for file in _listed(source) for member in _unzipped(file)]
        if not found:
            raise InputError(f"{source} holds no data files. Check the path.")
        files += found
    local = {file.path for file in files if isinstance(file.filesystem, LocalFileSystem)}
    archives = {file.url.rpartition("::")[2] for file in files if "::" in file.url}
    local |= {locate(url)[1] for url in archives if is_local(url)}
    privacy.note_input(path for path in local if not is_work(path))
    return files


def fingerprint(files: Iterable[InputFile], settings: object) -> str:
    """A digest that changes when a file's content, or a way of reading it, does.

    A file can change and keep its size and time, so one without an ETag is read in full.
    """
    files = list(files)
    stored = {file.url: replace(file, member=None) for file in files}
    contents = [file.etag or file.checksums() for file in stored.values()]
    facts = [(redacted(file.url), file.member, file.size) for file in files]
    return hashlib.sha256(repr((facts, contents, settings)).encode()).hexdigest()


def _unpacked(stored: IO[bytes]) -> IO[bytes]:
    start = stored.read(8)
    stored.seek(0)
    return next(
        (way(stored) for magic, way in _UNPACKERS.items() if start.startswith(magic)), stored
    )


def _listed(source: str) -> list[InputFile]:
    if not source:
        raise InputError("The input's path is empty. Name a file or a folder.")
    filesystem, path = locate(source)
    root, url, is_signed = path, absolute(source), without_query(path) != path
    if filesystem.isfile(path):
        files = [_described(source, url, filesystem, path, filesystem.info(path))]
        _check_current(source, files, posixpath.dirname(path), [path], [])
        return files
    if not is_web(path) and filesystem.isdir(path):
        named, entries = [f"{path}/"], _found(filesystem, [path])
    elif not is_signed and (wildcard := re.search(r"[^/]*[*?\[]", path)):
        root, entries = path[: wildcard.start()], _matched(filesystem, path)
        named = list(entries)
        folders = [name for name, info in entries.items() if info["type"] == "directory"]
        entries |= _found(filesystem, [f for f in folders if not _NOT_DATA.search(f[len(root) :])])
        for _ in path[wildcard.start() :].rstrip("/").split("/"):
            url = parent(url)
    elif filesystem.exists(path):
        raise InputError(f"{source} is a pipe or a device, which cannot be reread. Save it first.")
    else:
        raise InputError(f"{source} does not exist, or is out of reach. Check the path.")
    before, _, after = join(url, "\0").partition("\0")
    files, data = [], []
    for found in sorted(entries, key=natural_key):
        info, inner = entries[found], found[len(root) :].lstrip("/")
        if info.get("islink"):
            info = filesystem.info(found)
        if info["type"] == "file":
            url = before + inner + after
            file = _described(url, url, filesystem, found, info)
            files.append(replace(file, folder_values=_folder_values(inner)))
            data += files[-1:] if _may_be_data(file, inner) else []
    data = chosen(_without_descriptions(data), files)
    _check_current(source, data, root.rstrip("/"), named, entries)
    return data


def chosen(
    data: list[InputFile], among: list[InputFile], beside: Iterable[InputFile] = ()
) -> list[InputFile]:
    """The `data`, whose first file names the unused ones. Files `beside` it have another use."""
    endings = "", ".query", ".group", ".weight"
    used = {file.name + ending for file in (*data, *beside) for ending in endings}
    unused = [name for file in among for name in file.unused] + [
        file.name
        for file in among
        if file.name not in used and not re.fullmatch(r"\..*|_success|", file.base_name)
    ]
    return [replace(file, unused=tuple(unused)) for file in data[:1]] + data[1:]


def _may_be_data(file: InputFile, inner_path: str) -> bool:
    return file.size != 0 and not _NOT_DATA.search(inner_path)


def _without_descriptions(files: list[InputFile]) -> list[InputFile]:
    """Beside data of another format, a .json file that holds no rows only describes it."""
    jsons = [file for file in files if file.inner_path.lower().endswith(".json")]
    if len(jsons) == len(files):
        return files
    # One name may recur in thousands of folders, so only the largest file of each is opened.
    largest = {file.base_name: file for file in sorted(jsons, key=lambda file: file.size or 0)}
    notes = {name for name, file in largest.items() if not _JSON_ROWS.match(next(file.blocks()))}
    return [file for file in files if posixpath.basename(file.inner_path).lower() not in notes]


def _found(filesystem: Any, folders: list[str]) -> dict[str, Any]:
    """All within these folders. fsspec alone skips local folders that are unreadable or linked."""
    entries: dict[str, Any] = {}
    pending, seen = list(folders), set()
    while pending:
        folder = pending.pop()
        if not isinstance(filesystem, LocalFileSystem):
            entries |= filesystem.find(folder, detail=True)
        elif (real := os.path.realpath(folder)) not in seen:  # a link such as `latest` adds nothing
            seen.add(real)
            for name in filesystem.ls(folder):
                if filesystem.isdir(name) and not _NOT_DATA.search(posixpath.basename(name)):
                    pending.insert(0 if filesystem.islink(name) else len(pending), name)
                else:
                    entries |= filesystem.find(name, detail=True)
    return entries


def _matched(filesystem: Any, pattern: str) -> dict[str, Any]:
    if not isinstance(filesystem, LocalFileSystem):
        return dict(filesystem.glob(pattern, detail=True))
    above = PurePosixPath(pattern).parents
    for level in (str(level) for level in above if glob.has_magic(str(level))):
        for folder in glob.glob(f"{level}/", recursive=True):  # noqa: PTH207
            filesystem.ls(folder)  # raises if it is unreadable, where a glob would skip it
    names = {os.path.realpath(n): n for n in sorted(glob.glob(pattern, recursive=True))[::-1]}  # noqa: PTH207
    return {name.rstrip("/"): filesystem.info(name) for name in names.values()}


def _check_current(
    source: str, files: list[InputFile], folder: str, named: list[str], seen: Iterable[str]
) -> None:
    """Refuse outdated files. `source` matches the `named` paths, and `seen` lies within them."""
    paths = [file.path for file in files]
    snapshots.check_logs_among(source, paths, seen)
    if files and not is_web(folder):  # a web server cannot be asked what lies beside a file
        filesystem = files[0].filesystem
        snapshots.check_whole_results(filesystem, folder, paths)
        snapshots.check_logs_above(source, filesystem, paths, named)


def _described(name: str, url: str, filesystem: Any, path: str, info: dict[str, Any]) -> InputFile:
    etag, bare = info.get("ETag") or info.get("etag"), without_query(path)
    if is_web(path) and not re.search(r"[0-9a-f]{32}", etag or ""):
        etag = None  # web servers make theirs from the size and the time
    query = path.removeprefix(bare)
    return InputFile(redacted(name), url, filesystem, bare, info.get("size"), etag, query)


def _folder_values(inner_path: str) -> dict[str, str]:
    pairs = re.findall(r"([^/=]+)=([^/]*)/", inner_path.replace("__HIVE_DEFAULT_PARTITION__", ""))
    return {unquote(key): unquote(value) for key, value in pairs}


def _unzipped(file: InputFile) -> list[InputFile]:
    if not file.base_name.endswith(".zip"):
        return [file]
    members = _members(file)
    data = _without_descriptions([m for m in members if _may_be_data(m, m.inner_path)])
    paths, others = ([m.inner_path for m in some] for some in (data, members))
    snapshots.check_logs_among(file.name, paths, others)
    return chosen(data, [file, *members], [file])


def _members(archive: InputFile) -> list[InputFile]:
    with archive.open() as stream, zipfile.ZipFile(stream) as opened:
        entries = sorted(opened.infolist(), key=lambda entry: natural_key(entry.filename))
    _check_unpacked(archive.name, archive.size or 0, sum(entry.file_size for entry in entries))
    return [
        replace(
            archive,
            name=f"{archive.name}/{entry.filename}",
            member=entry.filename,
            unused=(),
            size=entry.file_size,
            folder_values=archive.folder_values | _folder_values(entry.filename),
        )
        for entry in entries
    ]


def check_archive(name: str, stored: bytes) -> None:
    """Refuse a zip, such as a workbook, that would unpack beyond the limit."""
    with zipfile.ZipFile(io.BytesIO(stored)) as opened:
        _check_unpacked(name, len(stored), sum(entry.file_size for entry in opened.infolist()))


def _check_unpacked(name: str, packed: int, unpacked: int) -> None:
    if unpacked > limits.UNPACKED_ALLOWANCE + limits.UNPACKED_RATIO * packed:
        raise InputError(
            f"{name} unpacks to more than {limits.UNPACKED_RATIO} times its size, which is the "
            "limit. If it is real data, unpack it first."
        )
