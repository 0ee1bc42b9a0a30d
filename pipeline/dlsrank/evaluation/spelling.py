"""Ids that two files spell in different ways, which would otherwise score 0 in silence."""

import re
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import pyarrow.compute as pc

from dlsrank.errors import InputError
from dlsrank.readers.formats.raw import shown

Style: TypeAlias = Literal["floats", "plain", "mixed"]
_WHOLE, _FLOAT = r"^-?\d+$", r"^-?\d+\.0$"
_SHAPES = (r"[1-9]\d*", "9"), (r"0+9?", "0"), (r"[^\W\dA-Z_]+", "a"), (r"[A-Z]+", "A")


def style_of(ids: Any) -> Style:
    """pandas writes 10 as 10.0 in a column that has ever had a gap."""
    floats = pc.match_substring_regex(ids, _FLOAT)
    return "plain" if not pc.any(floats).as_py() else "floats" if _all(ids, _FLOAT) else "mixed"


def respelled(ids: Any, style: Style) -> Any:
    """Whole numbers in the truth's style. Ids that were distinct stay so."""
    if style == "plain" and _all(ids, _FLOAT):
        return pc.utf8_slice_codeunits(ids, 0, -2)
    if style == "floats" and _all(ids, _WHOLE):
        return pc.binary_join_element_wise(ids, ".0", "")
    return ids


def unmatched(source: str, role: str, listed: Sequence[str], true: Sequence[str]) -> str:
    """A warning for lists that share no id with the truth. Ids of another kind are refused."""
    message = (
        f"No {role} of {source} is in the truth: it has {shown(listed[0])} where the truth has "
        f"{shown(true[0])}. Ids are matched by their text, so write them alike in both."
    )
    if {*map(_shape, listed)}.isdisjoint(map(_shape, true)):
        raise InputError(message)
    return message


def _all(ids: Any, pattern: str) -> bool:
    """The first id spares most columns a look at all the others."""
    return all(pc.all(pc.match_substring_regex(own, pattern)).as_py() for own in (ids[:1], ids))


def _shape(text: str) -> str:
    """Runs of digits, of digits after a zero, and of letters in either case, each as one sign."""
    for run, sign in _SHAPES:
        text = re.sub(run, sign, "1" if text == "0" else text)
    return text
