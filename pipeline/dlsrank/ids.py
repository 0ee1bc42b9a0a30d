"""The one rule for ids: they are text, and 7.0 is the id 7.

pandas writes 7.0 for 7 in any column that has ever had a gap. Nothing else is folded, so 007 and 7
are two ids.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Array, Integers

_WHOLE = r"^(0|-?[1-9]\d*)(\.0)?$"
_FEW_IDS = 2000


def respelled(ids: Any, as_floats: bool = False) -> Any:
    """Arrow text with each whole number spelled like 7, or `as_floats` like 7.0."""
    has_point = pc.ends_with(ids, ".0")  # much quicker than the pattern, which few columns need
    if (pc.all(has_point) if as_floats else pc.invert(pc.any(has_point))).as_py() is not False:
        return ids
    return pc.replace_substring_regex(ids, _WHOLE, r"\1.0" if as_floats else r"\1")


def are_floats(ids: Any) -> bool:
    """Whether the first whole number among the leading ids is spelled like 7.0."""
    found = pc.match_substring_regex(head := ids[:_FEW_IDS], _WHOLE)
    return any(text.endswith(".0") for text in head.filter(found)[:1].to_pylist())


def natural_order(texts: pa.Array) -> Array:
    """The positions that sort ids, shorter first so that 9 precedes 10."""
    keys = pa.table({"length": pc.binary_length(texts), "id": texts})
    return np.asarray(pc.sort_indices(keys, [("length", "ascending"), ("id", "ascending")]))


def natural_key(name: str) -> str:
    """A sort key for names that people read: part.2 precedes part.10, and 0.25 precedes 0.5."""
    numbers = r"(?<![\w./])(\d+)(\.\d+)(?![\w./])|\d+"
    return re.sub(numbers, lambda found: (found[1] or found[0]).zfill(20) + (found[2] or ""), name)


@dataclass(frozen=True)
class Vocabulary:
    """The `known` ids, whose places are their codes. `indexed` suits many small requests."""

    known: pa.Array
    indexed: bool = False

    def of(self, ids: "pa.Array | list[str]") -> Integers:
        """Each id's code, or -1. Its own spelling comes first, since old stores may hold both."""
        if self.indexed and len(ids) <= _FEW_IDS:
            texts = ids if isinstance(ids, list) else ids.to_pylist()
            return np.fromiter(map(self._code, texts), np.int32)
        if not len(ids := pa.array(ids, pa.string()) if isinstance(ids, list) else ids):
            return np.empty(0, np.int32)
        if (codes := pc.index_in(ids, self.known)).null_count:
            codes = pc.coalesce(codes, pc.index_in(respelled(ids), respelled(self.known)))
        return np.asarray(codes.fill_null(-1))

    def extended(self, ids: pa.Array) -> tuple[Integers, pa.Array]:
        """Each id's code, and the new ids, which take the next codes and the known spelling."""
        codes = np.array(self.of(ids))
        new = respelled(ids.filter(codes < 0), are_floats(self.known)).dictionary_encode()
        codes[codes < 0] = len(self.known) + np.asarray(new.indices)
        return codes, new.dictionary

    def _code(self, text: str | None) -> int:
        code = self._index.get(text, -1)
        if code < 0 and (whole := re.fullmatch(_WHOLE, text or "", re.ASCII)):
            return self._index.get(whole[1] if whole[2] else f"{text}.0", -1)
        return code

    @cached_property
    def _index(self) -> dict[str | None, int]:
        return {text: code for code, text in enumerate(self.known.to_pylist())}
