"""From a file's bytes to numbered blocks of whole lines."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import charset_normalizer
import numpy as np
import pyarrow as pa

from dlsrank.errors import InputError
from dlsrank.readers.files import limits
from dlsrank.readers.files.listing import InputFile

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


class TextBlock(NamedTuple):
    """Whole lines, each ending in a line feed, and the number of the first."""

    first_line: int
    text: str

    def lines(self) -> pa.Array:
        """The lines with their line feeds, as views of one buffer."""
        data = self.text.encode()
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
        offsets = np.concatenate([[0], ends]).astype(np.int32)
        return pa.StringArray.from_buffers(len(ends), pa.py_buffer(offsets), pa.py_buffer(data))


@dataclass
class Cursor:
    """How far a text file has been read, with all that another process needs to go on."""

    encoding: str | None = None  # unknown for as long as the bytes are ASCII
    offset: int = 0
    line: int = 1
    decoder_state: tuple[bytes, int] | None = None
    newline_state: tuple[bytes, int] = (b"", 0)
    unfinished: str = ""  # the start of a line
    tail: TextBlock | None = None  # whole lines, from a quote that is still open


def text_blocks(file: InputFile, encoding: str | None) -> Iterator[TextBlock]:
    return blocks_from(file, Cursor(encoding))


def blocks_from(file: InputFile, at: Cursor, stop: int | None = None) -> Iterator[TextBlock]:
    """The lines that end before byte `stop`, which is a multiple of the block size. Moves `at`."""
    newlines, given = io.IncrementalNewlineDecoder(None, translate=True), at.encoding
    newlines.setstate(at.newline_state)
    try:
        for data in chain(file.blocks(at.offset, stop), [b""] * (stop is None)):
            text = at.unfinished + newlines.decode(_decoded(data, at), final=not data)
            if not data and text and not text.endswith("\n"):
                text += "\n"
            _check_text(file.name, at.line, text)
            end = text.rfind("\n") + 1
            at.offset += len(data)
            at.unfinished, at.newline_state = text[end:], newlines.getstate()
            # A byte-order mark starts the file, and each file that was appended to it.
            if whole := text[:end].replace("\ufeff", ""):
                yield TextBlock(at.line, whole)
                at.line += line_feeds(whole.encode())
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            at.line += error.object.count(b"\n", 0, error.start)
        raise InputError(
            f"{file.name}, line {at.line}: the bytes are not {given or 'UTF-8, UTF-16 or cp1252'} "
            "text throughout. Name the file's encoding with --encoding."
        ) from error


def line_feeds(data: bytes) -> int:
    """Several times faster than `bytes.count`, and other threads run meanwhile."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def _decoded(data: bytes, at: Cursor) -> str:
    if at.encoding is None and data.isascii():  # it reads the same in any encoding that may follow
        return data.decode()
    at.encoding = at.encoding or _encoding_of(data)
    decoder = codecs.getincrementaldecoder(at.encoding)()
    decoder.setstate(at.decoder_state or decoder.getstate())
    text = decoder.decode(data, final=not data)
    at.decoder_state = decoder.getstate()
    return text


def _encoding_of(block: bytes) -> str:
    if len(block) == limits.BLOCK_BYTES:  # it may end inside a character; UTF-16 comes in pairs
        block = block[: (max(block.rfind(b"\n"), block.rfind(b"\r")) + 1) // 2 * 2]
    fits = charset_normalizer.from_bytes(block, cp_isolation=_ENCODINGS, threshold=np.inf)
    # The library sometimes ranks cp1252 first for valid UTF-8, so our own order decides.
    return min((fit.encoding for fit in fits), key=_ENCODINGS.index, default="utf_8")


def _check_text(name: str, line: int, text: str) -> None:
    if (position := text.find("\0")) >= 0:
        line += text.count("\n", 0, position)
        raise InputError(
            f"{name}, line {line}: a NUL byte, so this is not plain text. Save it as CSV or "
            "Parquet; if it is UTF-16 with no byte-order mark, pass --encoding utf-16-le."
        )
    # Blocks are shorter than the limit, so only the line carried over can pass it.
    if len(text) > limits.LINE_CHARACTERS and text.find("\n", 0, limits.LINE_CHARACTERS + 1) < 0:
        raise InputError(
            f"{name}, line {line}: longer than {limits.LINE_CHARACTERS:,} characters, which is the "
            "limit. Save the data with one row per line."
        )
