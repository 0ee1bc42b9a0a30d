"""The ways in which people write down who won. Each is read as a number above 0 for a win."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Array, Floats
from dlsrank.errors import InputError
from dlsrank.ids import respelled
from dlsrank.readers.formats.raw import RawRows, shown
from dlsrank.readers.schema.cells import as_mask, numbers, texts
from dlsrank.readers.schema.names import plain
from dlsrank.readers.tables import TableReader

_SPELLINGS = {
    1.0: "first a left win won w true yes >",
    -1.0: "second b right loss lose lost l false no <",
    0.0: "draw drawn d tie tied t x equal same both neither tiebothbad bothbad tiebothgood "
    "bothgood = 1/2-1/2 ½-½",
}
_WORDS = {word: value for value, words in _SPELLINGS.items() for word in words.split()}
_NAMING_A_SIDE = ("winner", "choice", "preferred")
_MARGINS = ("margin", "difference", "diff", "magnitude", "sign")
_SCORE = re.compile(r"(0|[1-9]\d{0,2}) ?[-–:] ?(0|[1-9]\d{0,2})")
_VERDICT = re.compile(r"(\w+) ?([<=>]) ?(\w+)")
_REMEDY = (
    "give --outcomes the codes for the first item's win, its loss and a draw, in that order, with "
    "| between codes of one result"
)
TWO_COLUMNS = (
    "If each item has a column, name both, the first item's first: --wins A,B for how often each "
    "won, or --scores A,B where the higher wins."
)

Cells = Sequence[pa.Array]


class OutcomeReading(NamedTuple):
    """`read` takes raw rows, their two columns of ids and these `columns`. It flags bad rows.

    It gives each row's outcome. With `tallied` outcomes, it gives how often each occurred.
    """

    columns: list[str]
    meaning: str
    read: Callable[[RawRows, Cells, Cells], Floats]
    tallied: Sequence[float] = ()
    shares: bool = False  # whether outcomes are parts of a win from -1 to 1, and not margins


def signed_outcomes(values: Array) -> Floats:
    """Above 0 for a win and 0 for a draw. Numbers all from 0 to 1 are the first item's share."""
    values = np.asarray(values, np.float64)
    return 2 * values - 1 if _are_shares(values) else values


def _are_shares(values: Floats) -> bool:
    return bool(((values >= 0) & (values <= 1)).all())


def first_always_wins(draws: str | None) -> OutcomeReading:
    """Except where the column `draws` is true."""
    if draws is None:
        return OutcomeReading([], "the first always won", lambda raw, *_: np.ones(len(raw.lines)))
    words = dict.fromkeys(("1", "true", "yes"), 0.0) | dict.fromkeys(("0", "false", "no", ""), 1.0)
    return _by_words(draws, f"the first won unless {shown(draws)} is true", words.get)


def by_difference(scores: list[str], decimal: str | None, decided: bool = False) -> OutcomeReading:
    """If the first item is `decided` to be the winner, the scores only tell the draws."""

    def read(raw: RawRows, _: Cells, cells: Cells) -> Floats:
        sides = zip(cells, scores, strict=True)
        first, second = (_finite(raw, *side, decimal, " (was the game played?)") for side in sides)
        return (first != second).astype(float) if decided else first - second

    meaning = "the first won unless {} equals {}" if decided else "the outcome is {} less {}"
    return OutcomeReading(scores, meaning.format(*map(shown, scores)), read)


def by_counts(columns: list[str], decimal: str | None) -> OutcomeReading:
    """The first item's wins, the second's, and perhaps the draws."""

    def read(raw: RawRows, _: Cells, cells: Cells) -> Floats:
        counts = np.array([_finite(raw, *s, decimal) for s in zip(cells, columns, strict=True)])
        raw.flag(counts.min(axis=0) < 0, lambda _: "a count of wins is negative")
        return counts

    counted = ("counts the first's wins", "the second's", "the draws")
    meaning = ", ".join(f"{shown(c)} {what}" for c, what in zip(columns, counted, strict=False))
    return OutcomeReading(columns, meaning, read, list(_SPELLINGS)[: len(columns)])


def reading_for(
    reader: TableReader, sides: list[str], column: str, given: str | None, decided: bool
) -> OutcomeReading:
    """`decided` says that the first item is named as the winner, so that 0 can only be a draw."""
    if given not in (None, "signed"):
        return _by_codes(column, str(given))
    if given is None and (column not in reader.quantities or _holds_ids(reader, sides, column)):
        meaning = f"{shown(column)} names the winner"
        return _by_words(column, meaning, lambda word: _meaning(word, sides, decided), or_ids=True)
    decimal = reader.options.decimal
    is_signed = given or decided or plain(column) in _MARGINS
    shares = not is_signed and _holds_shares(reader, column)

    def read(raw: RawRows, _: Cells, cells: Cells) -> Floats:
        values = _finite(raw, cells[0], column, decimal)
        return 2 * values - 1 if shares else values

    codes = "1 for a win and 0 for a loss" if shares else "above 0 for a win and 0 for a draw"
    meaning = f"{shown(column)} is {codes} (--outcomes changes that)"
    return OutcomeReading([column], meaning, read, shares=shares)


def _by_codes(column: str, given: str) -> OutcomeReading:
    results = [{*map(_as_word, codes.split("|"))} for codes in given.split(",")]
    words = {w: value for codes, value in zip(results, _SPELLINGS, strict=False) for w in codes}
    if len(results) not in (2, 3) or len(words) < sum(map(len, results)):
        raise InputError(f"--outcomes takes signed, WIN,LOSS or WIN,LOSS,DRAW, not {shown(given)}.")
    meaning = f"{shown(column)} is {shown(given.partition(',')[0].strip())} for a win"
    return _by_words(column, meaning, words.get)


def _as_word(cell: str) -> str:
    """A win by much, as in A>>B, is a win."""
    return re.sub(r"([<=>])\1+", r"\1", cell.strip().casefold())


def _by_words(
    column: str, meaning: str, value_of: Callable[[str], float | None], or_ids: bool = False
) -> OutcomeReading:
    def read(raw: RawRows, ids: Cells, cells: Cells) -> Floats:
        spelled = respelled(texts(raw, cells[0], column).fill_null(""))
        encoded = spelled.dictionary_encode()
        words = map(_as_word, encoded.dictionary.tolist())
        values = np.array(list(map(value_of, words)), np.float64)[np.asarray(encoded.indices)]
        for side, value in zip(ids, (1.0, -1.0), strict=True) if or_ids else ():
            values[as_mask(pc.equal(spelled, respelled(side)))] = value

        def cause(row: int) -> str:
            return f"the outcome {shown(spelled[row])} is not understood ({_REMEDY})"

        # Many unknown outcomes are not typing errors. Setting them aside could drop every loss.
        unknown = np.isnan(values) & as_mask(pc.not_equal(spelled, ""))
        if unknown.sum() > max(1, len(values) // 20):
            row = int(unknown.argmax())
            raise InputError(f"{raw.place(int(raw.lines[row]))}: {cause(row)}.")
        raw.flag(np.isnan(values), cause)
        return np.asarray(values)

    return OutcomeReading([column], meaning, read)


def _meaning(word: str, sides: list[str], decided: bool = False) -> float:
    """A word is first matched to the columns' names: "A" may be the away team or model A."""
    if score := _SCORE.fullmatch(word):
        sign = float(np.sign(int(score[1]) - int(score[2])))
        return abs(sign) if decided else sign
    if verdict := _VERDICT.fullmatch(word):
        left, right = (_meaning(side, sides) for side in verdict.group(1, 3))
        return left * _WORDS[verdict[2]] if left * right < 0 else math.nan
    if bare := plain(word):
        names = list(map(plain, sides))
        for fits in (str.startswith, str.endswith):
            first, second = (fits(name, bare) for name in names)
            if first != second and (len(bare) > 1 or bare not in "dtx"):
                return 1.0 if first else -1.0
    return _WORDS.get(word, _WORDS.get(bare, math.nan))


def _holds_ids(reader: TableReader, sides: list[str], column: str) -> bool:
    head = reader.head([column, *sides])
    outcome, *ids = (respelled(texts(head, cells, column)) for cells in head.columns)
    named = as_mask(pc.equal(outcome, ids[0])) | as_mask(pc.equal(outcome, ids[1]))
    return bool(2 * named.sum() > len(named)) and len(pc.unique(outcome)) > 3


def _holds_shares(reader: TableReader, column: str) -> bool:
    """Whether all lie from 0 to 1. Others that are never negative may be codes, and are refused."""
    highest, whole = np.empty(0), True
    for batch in reader.batches([column]):
        values = np.append(highest, batch[0].drop_null())
        if (values < 0).any():
            return False
        highest, whole = values.max(initial=0, keepdims=True), whole and not (values % 1).any()
    if not _are_shares(highest) or (highest.size and whole and plain(column) in _NAMING_A_SIDE):
        raise InputError(
            f"{reader.name}: the numbers in {shown(column)} could be sides, points, counts or "
            f"margins. If they are codes, {_REMEDY}. {TWO_COLUMNS} Only if the first item never "
            "lost, and they say by how much it won, call the column margin or pass "
            "--outcomes signed."
        )
    return True


def _finite(
    raw: RawRows, cells: pa.Array, column: str, decimal: str | None, hint: str = ""
) -> Floats:
    values = np.asarray(numbers(raw, cells, column, decimal))
    raw.flag(~np.isfinite(values), lambda _: f"{shown(column)} is missing or infinite{hint}")
    return values
