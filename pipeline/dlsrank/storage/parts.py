"""A part: named arrays in one zarr group, written by one task and checked on every read.

zarr reads a missing chunk as zeros and has no checksum by default. So each array is one chunk,
and a part's handle carries the CRC-32 of each of its files.
"""

import json
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import zarr
from numcodecs import VLenUTF8, Zstd  # type: ignore[import-untyped]
from zarr.codecs import ZstdCodec
from zarr.core.buffer import cpu
from zarr.storage import MemoryStore

from dlsrank.arrays import Array
from dlsrank.errors import StoreError
from dlsrank.storage import paths
from dlsrank.storage.claims import Lease

METADATA = "zarr.json"
GROUP_METADATA = {"zarr_format": 3, "node_type": "group"}
_CODECS = {"bytes", "vlen-utf8", "zstd"}
_NUMBERS = re.compile(r"(u?int|float)\d+")
_REMEDY = "Restore the store from a copy, or write it again."


@dataclass(frozen=True)
class Part:
    """A small handle from which any worker can read the arrays."""

    url: str = field(repr=False)  # it may hold a password
    checksums: dict[str, int]
    lease: Lease | None = field(default=None, repr=False, compare=False)
    name: str = ""  # in its store: by default the end of its URL

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or self.url.rpartition("/")[2])

    @property
    def names(self) -> list[str]:
        return sorted({file.partition("/")[0] for file in self.checksums})

    def read(self, *names: str) -> dict[str, Array]:
        """The named arrays, or all of them. Text comes back as an object array of `str`."""
        return {name: self.array(name) for name in names or self.names}

    def array(self, name: str) -> Array:
        files = {
            file.partition("/")[2]: self._checked(file)
            for file in self.checksums
            if file.partition("/")[0] == name
        }
        if METADATA not in files:
            raise StoreError(f"{self.url} holds no array named {name}. {_REMEDY}")
        # zarr would load any codec that the metadata names, so allow only those that we write.
        metadata = json.loads(files[METADATA])
        if not (codecs := {codec["name"] for codec in metadata["codecs"]}) <= _CODECS:
            raise StoreError(f"{self.url}/{name} uses a codec that dlsrank never writes. {_REMEDY}")
        chunk = files.get(_chunk_name(len(metadata["shape"])))
        if chunk and _NUMBERS.fullmatch(str(metadata["data_type"])) and codecs == {"bytes", "zstd"}:
            # Opening an array in zarr takes longer than unpacking a chunk of ratings does.
            values = np.zeros(metadata["shape"], np.dtype(metadata["data_type"]).newbyteorder("<"))
            Zstd().decode(chunk, values.reshape(-1))
            return values
        if chunk and codecs == {"vlen-utf8", "zstd"}:
            return np.reshape(VLenUTF8().decode(Zstd().decode(chunk)), metadata["shape"])
        buffers: dict[str, Any] = {key: cpu.Buffer.from_bytes(data) for key, data in files.items()}
        stored = zarr.open_array(MemoryStore(buffers, read_only=True), mode="r", zarr_format=3)
        values = np.asarray(stored[...])
        return values.astype(object) if values.dtype.kind == "T" else values

    def loaded(self) -> "LoadedPart":
        return LoadedPart(self.name, {}, arrays=self.read())

    def copied(self, url: str) -> "Part":
        """A new part with the same arrays. Nothing is unpacked."""
        paths.write_bytes(f"{url}/{METADATA}", json.dumps(GROUP_METADATA).encode())
        # Within one home, a file is linked or copied where it lies, and is not read.
        is_beside = _home(url) == _home(self.url)
        for file in self.checksums:
            if is_beside:
                paths.duplicate(f"{self.url}/{file}", f"{url}/{file}")
            else:
                paths.write_bytes(f"{url}/{file}", self._checked(file))
        return Part(url, self.checksums)

    def verify(self) -> None:
        for file in self.checksums:
            self._checked(file)

    def _checked(self, file: str) -> bytes:
        url = paths.join(self.url, file)
        try:
            content = paths.read_bytes(url)
        except FileNotFoundError:
            raise StoreError(f"The chunk {url} is missing. {_REMEDY}") from None
        if zlib.crc32(content) != self.checksums[file]:
            raise StoreError(f"The chunk {url} is truncated or altered. {_REMEDY}")
        return content


@dataclass(frozen=True)
class LoadedPart(Part):
    """A part whose arrays are in memory."""

    arrays: Mapping[str, Array] = field(default_factory=dict, repr=False, compare=False)

    @property
    def names(self) -> list[str]:
        return sorted(self.arrays)

    def array(self, name: str) -> Array:
        return self.arrays[name]

    def copied(self, url: str) -> Part:
        return write_part(url, self.arrays)


class PartTarget(NamedTuple):
    """Where a task puts a new part: at `url`, or without one in memory."""

    name: str
    url: str | None = None

    def write(self, arrays: Mapping[str, Array]) -> Part:
        return (
            write_part(self.url, arrays) if self.url else LoadedPart(self.name, {}, arrays=arrays)
        )

    def copy(self, part: Part) -> Part:
        return part.copied(self.url) if self.url else self.write(part.read())


def write_part(url: str, arrays: Mapping[str, Array]) -> Part:
    """Write arrays of numbers or text. Safe to repeat, as Dask does when a worker dies."""
    paths.write_bytes(f"{url}/{METADATA}", json.dumps(GROUP_METADATA).encode())
    checksums = {}
    for name, values in arrays.items():
        for key, content in _encode(np.asarray(values)).items():
            paths.write_bytes(f"{url}/{name}/{key}", content)
            checksums[f"{name}/{key}"] = zlib.crc32(content)
    return Part(url, checksums)


def _home(part: str) -> str:
    """The work folder that a part lies in, or else its store."""
    before, found, _ = part.rpartition(f"/{paths.WORKSPACE_NAME}/")
    return before + found or part.rsplit("/", 2)[0]


def _encode(values: Array) -> dict[str, bytes]:
    """The files of one array. Creating an array in zarr takes longer than packing it does."""
    is_text = values.dtype.kind in "OUT"
    if values.size and values.ndim and (is_text or _NUMBERS.fullmatch(values.dtype.name)):
        metadata = json.loads(_metadata("str" if is_text else values.dtype.name))
        metadata["shape"] = metadata["chunk_grid"]["configuration"]["chunk_shape"] = values.shape
        if is_text:
            plain = VLenUTF8().encode(values.astype(object, copy=False).ravel())
        else:
            plain = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
        packed = bytes(Zstd(level=1, checksum=True).encode(plain))
        return {_chunk_name(values.ndim): packed, METADATA: json.dumps(metadata, indent=2).encode()}
    buffers: dict[str, Any] = {}
    stored = _created(buffers, values.shape, str if is_text else values.dtype)
    if values.size:
        stored[...] = values.astype(np.dtypes.StringDType()) if is_text else values
    return {key: buffer.to_bytes() for key, buffer in sorted(buffers.items())}


def _chunk_name(dimensions: int) -> str:
    return "c" + ".0" * dimensions


@cache
def _metadata(dtype: str) -> bytes:
    _created(buffers := dict[str, Any](), (1,), str if dtype == "str" else dtype)
    return bytes(buffers[METADATA].to_bytes())


def _created(buffers: dict[str, Any], shape: tuple[int, ...], dtype: Any) -> Any:
    return zarr.create_array(
        MemoryStore(buffers),
        shape=shape,
        chunks=tuple(max(length, 1) for length in shape),
        dtype=dtype,
        compressors=ZstdCodec(level=1, checksum=True),
        chunk_key_encoding={"name": "default", "separator": "."},
        config={"write_empty_chunks": True},
    )
