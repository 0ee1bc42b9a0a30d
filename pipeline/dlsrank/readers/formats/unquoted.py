"""Splits text that has no quotes, and reads its whole numbers in the same pass.

A large log is mostly ids and times. Arrow takes over twice as long to split and then convert them.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Array
from dlsrank.compiled import compiled

_LINE_FEED, _ZERO, _MOST_DIGITS = ord("\n"), ord("0"), 18


def split_unquoted(
    data: bytes, lines: int, separator: str, width: int, positions: Sequence[int]
) -> list[pa.Array] | None:
    """The columns at `positions`, or None unless each of the `lines` has `width` cells.

    A column is of integers if no cell has a sign or a leading zero, so that nothing is lost.
    """
    if lines * width > len(data):
        return None
    text, ends = np.frombuffer(data, np.uint8), np.empty(lines * width + 1, np.int32)
    numbers = np.empty((width, lines), np.int64)
    if not _split(text, ord(separator), ends, numbers):
        return None

    def column(position: int) -> pa.Array:
        if numbers[position].min() >= 0:
            return pa.array(numbers[position])
        offsets, content = _gathered(text, ends[position:], width, lines)
        return pa.StringArray.from_buffers(lines, pa.py_buffer(offsets), pa.py_buffer(content))

    return list(map(column, positions))


@compiled
def _split(text: Array, separator: int, ends: Array, numbers: Array) -> bool:
    """Cell i lies from `ends[i]` to one before `ends[i + 1]`. Its number is -1 if it is none."""
    width, lines = numbers.shape
    at = ends[0] = 0
    for line in range(lines):
        for column in range(width):
            start, number, byte = at, 0, np.int64(text[np.uint32(at)])
            while _ZERO <= byte <= _ZERO + 9:
                number, at = 10 * number + int(byte) - _ZERO, at + 1
                byte = np.int64(text[np.uint32(at)])
            length = at - start
            if not 0 < length <= _MOST_DIGITS or (text[start] == _ZERO and length > 1):
                number = -1
            while byte != separator and byte != _LINE_FEED:
                number, at = -1, at + 1
                byte = np.int64(text[np.uint32(at)])
            if (byte == _LINE_FEED) != (column == width - 1):
                return False
            at += 1
            numbers[column, line], ends[line * width + column + 1] = number, at
    return True


@compiled
def _gathered(text: Array, ends: Array, width: int, lines: int) -> tuple[Array, Array]:
    offsets = np.zeros(lines + 1, np.int32)
    for line in range(lines):
        offsets[line + 1] = offsets[line] + ends[line * width + 1] - ends[line * width] - 1
    content = np.empty(offsets[-1], np.uint8)
    for line in range(lines):
        start, to = ends[line * width], offsets[line]
        for byte in range(offsets[line + 1] - to):
            content[np.uint32(to + byte)] = text[np.uint32(start + byte)]
    return offsets, content
