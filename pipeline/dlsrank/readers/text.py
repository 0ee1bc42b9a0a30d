"""From a file's bytes to numbered blocks of whole lines."""

import codecs
import io
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import charset_normalizer
import numpy as np
import pyarrow as pa

from dlsrank.errors import InputError
from dlsrank.readers import limits
from dlsrank.readers.files import InputFile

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


def text_blocks(file: InputFile, encoding: str | None) -> Iterator[TextBlock]:
    line, unfinished = 1, ""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    try:
        for piece in chain(_decoded(file, encoding), [None]):
            text = unfinished + newlines.decode(piece or "", final=piece is None)
            if piece is None and text and not text.endswith("\n"):
                text += "\n"
            _check_text(file.name, line, text)
            end = text.rfind("\n") + 1
            # A byte-order mark starts the file, and each file that was appended to it.
            whole, unfinished = text[:end].replace("\ufeff", ""), text[end:]
            if whole:
                yield TextBlock(line, whole)
                line += whole.count("\n")
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += error.object.count(b"\n", 0, error.start)
        raise InputError(
            f"{file.name}, line {line}: the bytes are not {encoding or 'UTF-8, UTF-16 or cp1252'} "
            "text throughout. Name the file's encoding with --encoding."
        ) from error


def _decoded(file: InputFile, encoding: str | None) -> Iterator[str]:
    blocks = file.blocks()
    for block in blocks:
        if encoding is None and block.isascii():  # it reads the same whatever follows
            yield block.decode()
        else:
            yield from codecs.iterdecode(chain([block], blocks), encoding or _encoding_of(block))


def _encoding_of(block: bytes) -> str:
    if len(block) == limits.BLOCK_BYTES:  # it may end inside a character; UTF-16 comes in pairs
        block = block[: (max(block.rfind(b"\n"), block.rfind(b"\r")) + 1) // 2 * 2]
    fits = charset_normalizer.from_bytes(block, cp_isolation=_ENCODINGS, threshold=np.inf)
    # Its own favourite is at times cp1252 for sound UTF-8.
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
            "limit. Save the data with one row a line."
        )
