"""Files of comparisons: two columns of items, and perhaps how the first of them did."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Floats, Integers
from dlsrank.errors import InputError
from dlsrank.readers.formats.raw import RawRows, listed, shown
from dlsrank.readers.options import PairColumns
from dlsrank.readers.schema.cells import as_mask, numbers, parse_numbers, texts
from dlsrank.readers.schema.names import USUAL, first_named, plain
from dlsrank.readers.schema.outcomes import (
    TWO_COLUMNS,
    OutcomeReading,
    by_counts,
    by_difference,
    first_always_wins,
    reading_for,
)
from dlsrank.readers.tables import Source, TableOptions, TableReader, open_table

# From ids to the items' positions, with -1 for an id that is unknown.
Lookup: TypeAlias = Callable[[pa.Array], Integers]

# What two columns' names differ by, at either end: winner_id and loser_id, or modelA and modelB.
_DECIDED = (
    "winner/loser winning/losing win/loss won/lost better/worse chosen/rejected preferred/other "
    "preferred/rejected preferred/dispreferred clicked/skipped positive/negative pos/neg w/l"
)
_NEUTRAL = (
    "first/second left/right home/away home/visitor white/black red/blue a/b 1/2 0/1 one/two "
    "i/j x/y u/v home/road host/guest team/opponent player/opponent"
)
_MARKS = "|".join(re.split("[ /]", f"{_DECIDED} {_NEUTRAL}"))
_NOUNS = "item|player|team|club|model|system|fighter|agent|option|candidate|product"
_NAMING = f"{_NOUNS}|name|id"
_ITEM = f"(?:{_MARKS})?(?:{_NOUNS})?(?:name|id)?(?:{_MARKS})?"
_RECURRING = 0.95  # where this share of the ids recur, two that do not are likely a header
_SCORES = ("score", "goal", "points", "pts", "runs")
_OUTCOMES = (
    "outcome", "result", "winner", "preference", "preferred", "choice", "label", "sign", "margin",
    "difference", "diff", "magnitude", "vote", "ftr", "target", "y",
)  # fmt: skip
_DRAWS = ("draw", "isdraw", "drawn", "tie", "istie", "tied")
_WEIGHTS = ("weight", "weights", "sampleweight")
_COUNTS = ("count", "counts", "frequency", "freq", "times")
# A count becomes up to this many pairs, since settings are chosen by holding some pairs out.
_MOST_COPIES = 16
_TALLY = "(?:n|num)?(?:{})(?:count)?"
_WINS = _TALLY.format("wins?|won|winner|victories|votes?")
_LOSSES = _TALLY.format("loss|losses|lost|defeats")
_TIES = _TALLY.format("(?:winner|is|votes?)?(?:draws?|drawn|ties?|tied)")


class Pairs(NamedTuple):
    """Items by their positions. An outcome is above 0 if the first won, and 0 for a draw."""

    first: Integers
    second: Integers
    outcomes: Floats
    weights: Floats


class Comparisons:
    """No outcome has been read yet. `lookup` finds the items of the table called `items`.

    With no such table any id is an item, and `lookup` is given only the cells of the two sides.
    """

    def __init__(
        self,
        source: Source,
        lookup: Lookup,
        items: str | None,
        given: PairColumns | None = None,
        options: TableOptions | None = None,
    ) -> None:
        given, self._lookup, self._items = given or PairColumns(), lookup, items
        self.reader = reader = self._opened(source, options or TableOptions())
        self.sides, decided = self._find_sides(given)
        free = [column for column in reader.data_columns if column not in self.sides]
        weight = reader.column(given.weight, "--weight") if given.weight else None
        unnamed = [c for c in free if c != weight and plain(c) not in (*_WEIGHTS, *_COUNTS)]
        self._reading = self._find_outcome(unnamed, given, decided)
        # Where wins are counted, a column named count is their total and not a weight.
        usual = _WEIGHTS if self._reading.tallied else (*_WEIGHTS, *_COUNTS, *["wins"] * decided)
        weight = weight or first_named([c for c in free if c not in self._reading.columns], usual)
        self._weight, self.has_shares = [weight] if weight else [], self._reading.shares

    def describe(self) -> str:
        first, second = map(shown, self.sides)
        weights = "".join(f", weighted by {shown(name)}" for name in self._weight)
        return f"{self.reader.name}: {first} against {second}{weights}; {self._reading.meaning}."

    def blocks(self, most_copies: int = _MOST_COPIES) -> Iterator[Pairs]:
        for raw in self.reader.chunks([*self.sides, *self._weight, *self._reading.columns]):
            ids = [texts(raw, *side) for side in zip(raw.columns, self.sides, strict=False)]
            first, second = (self._places(raw, cells) for cells in ids)
            outcomes = self._reading.read(raw, ids, raw.columns[2 + len(self._weight) :])
            weights, tallied = self._weights(raw), self._reading.tallied
            rows = pa.record_batch([np.arange(len(first))], ["row"])
            kept = np.asarray(self.reader.sift(raw, rows)[0])
            if not tallied:
                yield Pairs(first[kept], second[kept], outcomes[kept], weights[kept])
            for outcome, counts in zip(tallied, outcomes, strict=False):
                copies = np.minimum(np.ceil(counts[kept]), most_copies).astype(int)
                games = kept.repeat(copies)
                shares = weights[games] * counts[games] / copies.repeat(copies)
                yield Pairs(first[games], second[games], np.full(len(games), outcome), shares)

    def _places(self, raw: RawRows, ids: pa.Array) -> Integers:
        def cause(row: int) -> str:
            if not ids[row].is_valid:
                return "an item's id is empty"
            return f"the item {shown(ids[row])} is not in {self._items}"

        places = self._lookup(ids)
        raw.flag((places < 0) | as_mask(ids.is_null()), cause)
        return places.astype(np.int32)

    def _weights(self, raw: RawRows) -> Floats:
        if not self._weight:
            return np.ones(len(raw.lines))
        cells = numbers(raw, raw.columns[2], self._weight[0], self.reader.options.decimal)
        weights = np.asarray(cells)
        usable = np.isfinite(weights) & (weights >= 0)
        raw.flag(~usable, lambda _: "the weight is missing, infinite or negative")
        return weights

    def _opened(self, source: Source, options: TableOptions) -> TableReader:
        """If every cell is text, the first row is a header unless it holds known items."""
        reader = open_table(source, options)
        if options.header is not None or not reader.files:
            return reader
        other = open_table(source, replace(options, header=not reader.has_header))
        headed = reader if reader.has_header else other
        names = headed.columns
        named = bool(_matched(names, f"{_DECIDED} {_NEUTRAL}"))
        if self._items is not None:
            known = (self._lookup(pa.array(names[:2])) >= 0).sum()
        else:
            ids = _first_ids(headed, names[:2])
            known = as_mask(pc.is_in(pa.array(names[:2]), ids)).sum()
            counts = np.asarray(ids.value_counts().field("counts"))
            recur = counts[counts > 1].sum() > _RECURRING * len(ids)
            if recur and not (known or named or reader.has_header):
                raise InputError(
                    f"{reader.name}: {listed(names[:2])} in the first row may be items or the "
                    "columns' names. Say which, with --header or --no-header."
                )
        is_header = known <= named if reader.has_header else named and not known
        return reader if is_header == reader.has_header else other

    def _find_sides(self, given: PairColumns) -> tuple[list[str], bool]:
        """The two columns, and whether their names say that the first item won."""
        reader = self.reader
        names = reader.columns if reader.has_header else []
        decided = _matched(names, _DECIDED)
        if given.first or given.second:
            if not (given.first and given.second):
                raise InputError("--first and --second go together. Give both.")
            sides = [reader.column(given.first, "--first"), reader.column(given.second, "--second")]
            if sides[::-1] in decided and not (given.outcome or given.wins or given.scores):
                sides.reverse()
            return sides, sides in decided
        neutral = [p for p in _matched(names, _NEUTRAL) if not _counts_wins(p[0])]
        named = [p for p in decided + neutral if not _is_score(p[0])]
        if self._items is None and len(reader.data_columns) > 3:  # won and lost are then counts
            counts = [name for name in reader.quantities if re.fullmatch(_LOSSES, plain(name))]
            named = [p for p in named if p[1] not in counts and _may_be_sides(reader, p)]
        if named:
            sides = max(named, key=self._names_items) if self._items else _likeliest(reader, named)
            return sides, sides in decided
        if len(reader.data_columns) not in (2, 3):
            raise InputError(
                f"{reader.name}: no two columns are clearly the items that were compared. Its "
                f"columns are {listed(reader.columns)}; choose with --first and --second."
            )
        return reader.data_columns[:2], False

    def _names_items(self, sides: list[str]) -> bool:
        head = self.reader.head(sides[:1])
        known = self._lookup(texts(head, head.columns[0], sides[0])) >= 0
        return bool(2 * known.sum() > len(known))

    def _find_outcome(self, free: list[str], given: PairColumns, decided: bool) -> OutcomeReading:
        reader, decimal = self.reader, self.reader.options.decimal
        if sum(map(bool, (given.outcome or given.outcomes, given.wins, given.scores))) > 1:
            raise InputError("--outcome, --wins and --scores each say who won. Give one of them.")
        if given.outcome == "none":
            return first_always_wins(None)
        if given.wins:
            return by_counts(self._given(given.wins, "--wins", (2, 3)), decimal)
        if given.scores:
            return by_difference(self._given(given.scores, "--scores", (2,)), decimal)
        # If the columns name a winner and a loser, a score is only a detail such as "6-4 6-3".
        outcome = first_named(free, _OUTCOMES if decided else (*_OUTCOMES, "score"))
        outcome = reader.column(given.outcome, "--outcome") if given.outcome else outcome
        # One item's score or count of wins says nothing without the other's.
        for columns, by in ((self._scores(free), by_difference), (self._wins(free), by_counts)):
            if columns and (outcome in columns or not (outcome or decided)):
                return by(columns, decimal)
        if outcome is None and not decided:
            others = [name for name in free if plain(name) not in (*USUAL["time"], *_DRAWS, "id")]
            if others and len(reader.columns) > 3:
                raise InputError(
                    f"{reader.name}: none of {listed(others)} is clearly the outcome. "
                    f"{TWO_COLUMNS} If one column says who won, name it with --outcome. Only if "
                    "the first item always won, say --outcome none."
                )
            outcome = next(iter(others), None)
        if outcome is None:
            draws = first_named(free, _DRAWS)
            if decided and not draws and (points := self._winners_points(free)):
                return by_difference(points, decimal, decided=True)
            return first_always_wins(draws)
        return reading_for(reader, self.sides, outcome, given.outcomes, decided)

    def _given(self, names: str, option: str, counts: tuple[int, ...]) -> list[str]:
        columns = [self.reader.column(name.strip(), option) for name in names.split(",")]
        if len(set(columns)) not in counts or len(set(columns)) < len(columns):
            raise InputError(
                f"{option} takes a column for each item, like A,B, not {shown(names)}."
            )
        return columns

    def _wins(self, free: list[str]) -> list[str] | None:
        """Columns like wins1 and wins2, or wins and losses, and then any that counts draws."""

        def named(pattern: str) -> list[str]:
            return [column for column in free if re.fullmatch(pattern, plain(column))][:1]

        marks = [[re.escape(plain(side)) for side in self.sides]]
        for ends in _NEUTRAL.split():
            for pair in _matched(self.sides, ends):
                marks.append(ends.split("/")[:: 1 if pair == self.sides else -1])
        patterns = [[f"{mark}{_WINS}|{_WINS}{mark}" for mark in pair] for pair in marks]
        for first, second in [*patterns, [_WINS, _LOSSES]]:
            if len(columns := named(first) + named(second)) == 2:
                return columns + named(_TIES)
        return None

    def _scores(self, free: list[str]) -> list[str] | None:
        """Two columns like home_score and away_score, in the order of the sides."""
        for ends in _NEUTRAL.split():
            pairs = _matched([*self.sides, *free], ends)
            for scores in (pair for pair in pairs if _is_score(pair[0])):
                if self.sides in pairs or self.sides[::-1] in pairs:
                    return scores if self.sides in pairs else scores[::-1]
        return None

    def _winners_points(self, free: list[str]) -> list[str] | None:
        """Two columns like PtsW and PtsL. The winner never has fewer, unlike ranking points."""
        for pair in _matched(free, _DECIDED):
            if _is_score(pair[0]):
                head = self.reader.head(pair)
                won, lost = (np.asarray(parse_numbers(c, likely=".")[0]) for c in head.columns)
                if (won >= lost).any() and not (won < lost).any():
                    return pair
        return None


def _may_be_sides(reader: TableReader, pair: list[str]) -> bool:
    """A name like home_team is enough, but win_dif needs the data to confirm it.

    Sides share their values. So do statistics, so numbers give way to any text that does.
    """
    if re.fullmatch(_ITEM, plain(pair[0])) or re.search(_NAMING, plain(pair[0])):
        return True
    columns = reader.data_columns
    head, words = reader.head(columns), {*columns} - {*reader.quantities}
    values = {
        column: {*texts(head, cells, column).drop_null().unique().to_pylist()}
        for column, cells in zip(columns, head.columns, strict=True)
        if column in (*pair, *words) and not pa.types.is_nested(cells.type)
    }
    rivals = () if pair[0] in words else combinations(words & values.keys(), 2)
    shared = [bool(values.get(a, set()) & values.get(b, set())) for a, b in (pair, *rivals)]
    return shared[0] and not any(shared[1:])


def _first_ids(reader: TableReader, sides: list[str]) -> pa.Array:
    head = reader.head(sides)
    return pa.concat_arrays([texts(head, *side) for side in zip(head.columns, sides, strict=True)])


def _likeliest(reader: TableReader, candidates: list[list[str]]) -> list[str]:
    """The two columns that are most like items: winner_name, and not winner_age."""

    def likeness(sides: list[str]) -> tuple[bool, bool]:
        name = plain(sides[0])
        is_noun = bool(re.search(_NAMING, name))
        return bool(re.fullmatch(_ITEM, name)), is_noun or sides[0] not in reader.quantities

    best = max(map(likeness, candidates))
    alike = [sides for sides in candidates if likeness(sides) == best]
    ids = next((sides for sides in alike if plain(sides[0]).endswith("id")), None)
    if ids is None:
        return alike[0]
    # Names are easier to read than ids, but two items may share one, and one may have two.
    return next((pair for pair in alike if pair != ids and _one_to_one(reader, ids, pair)), ids)


def _one_to_one(reader: TableReader, ids: list[str], names: list[str]) -> bool:
    """In all the rows, since a namesake may come late."""
    seen = []
    for raw in reader.table_files.raw_rows(columns := [*ids, *names]):
        cells = [texts(raw, *column) for column in zip(raw.columns, columns, strict=True)]
        seen += [pa.table({"id": cells[side], "name": cells[2 + side]}) for side in (0, 1)]
        seen = [pairings := pa.concat_tables(seen).group_by(["id", "name"]).aggregate([])]
        if any(len(column.unique()) < len(pairings) for column in pairings.columns):
            return False
    return True


def _matched(columns: list[str], patterns: str) -> list[list[str]]:
    """Each two columns whose names differ only by one of the `patterns`, best first."""
    by_name = {plain(column): column for column in columns}
    found = []
    for one, other in (pattern.split("/") for pattern in patterns.split()):
        for name, column in by_name.items():
            twins = [other + name[len(one) :]] * name.startswith(one)
            twins += [name[: -len(one)] + other] * name.endswith(one)
            found += [[column, by_name[twin]] for twin in twins if twin in by_name][:1]
    return found


def _counts_wins(column: str) -> bool:
    marks = _NEUTRAL.replace("/", "|").replace(" ", "|")
    return bool(re.fullmatch(f"(?:{marks}){_WINS}|{_WINS}(?:{marks})", plain(column)))


def _is_score(column: str) -> bool:
    return any(word in plain(column) for word in _SCORES)
