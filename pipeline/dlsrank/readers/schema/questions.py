"""Refusals of logs that could be read, but would then mean something else than their owners do.

Each names the options that settle it, and giving any of them counts as the answer.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.errors import InputError
from dlsrank.readers.formats.list_cells import holds_lists
from dlsrank.readers.formats.raw import counted, listed, shown
from dlsrank.readers.options import RatingsOptions
from dlsrank.readers.schema.cells import (
    as_text,
    decoded,
    looks_numeric,
    matches,
    says_no,
    value_counts,
)
from dlsrank.readers.schema.names import (
    COUNTS,
    USUAL,
    first_named,
    has_word,
    is_flag,
    is_id,
    is_known,
    plain,
    words,
)
from dlsrank.readers.schema.sample import LogSample
from dlsrank.storage.log_schema import Condition

_UNDONE = "cancel|refund|return(?!ing)|fail|void|declin|reject|fraud|chargeback|revers"
_MAKER_WORDS = ("artists?", "band", "authors?", "creators?", "directors?", "brand")
_SEVERAL = r""",|['"\d]\s+['"\d]"""  # what tells a list's text from an id in brackets
_NOTICED_SHARE = 0.05
MOST_STATUSES = 30  # more are a country's states, or the like


def ask(
    sample: LogSample,
    roles: Mapping[str, Sequence[str]],
    options: RatingsOptions,
    defer: bool = False,
) -> list[str]:
    """Raise every question about the columns that are not used, all at once.

    With `defer`, columns of statuses whose head is in order are not read to the end. They are
    returned, for the caller to watch with `marks_undone` as it reads the log.
    """
    table, (item, *_) = sample.table, roles["item"]
    if not sample.has_type(item, "iuf"):
        _refuse_baskets(sample, item, is_given="item" in options.columns)
    if not table.has_header or list(options.columns.values()).count("none") == 3:
        return []  # pairs that are only to be scored have no rating, time or event to get wrong
    used = {column for columns in roles.values() for column in columns}
    unused = [column for column in table.data_columns if column not in used]
    statuses = list(_status_columns(sample, unused))
    deferred = [name for name in statuses if defer and not marks_undone(name, sample.head(name))]
    undone = _undone_rows(sample, [name for name in statuses if name not in deferred])
    found = list(islice(undone, 1))  # one answer may settle the next too
    for role in (role for role in ("user", "item") if role not in options.columns):
        found += _fuller_id(sample, role, roles[role][0], unused)
    if "item" not in options.columns and not is_id(item):
        found += _shared_names(sample, item, unused)
    if found:
        raise InputError(f"{table.name}: {' Also, '.join(found)}")
    return deferred


def is_status(column: str) -> bool:
    return has_word(column, {"status", "state"}) or is_flag(column)


def concerns(column: str) -> bool:
    """Whether a column of this name may raise a question, where all roles are filled."""
    is_usual = any(plain(column) in names for names in (*USUAL.values(), COUNTS))
    is_dated = has_word(column, {"date", "day", "time"})
    return is_usual or is_dated or is_status(column) or has_word(column, _MAKER_WORDS)


def which_value(
    sample: LogSample, candidates: list[str], chosen: str | None, event: str | None
) -> InputError:
    """The question about columns of numbers that may say how much a user liked an item."""
    is_one = len(candidates) == 1 and not chosen
    name = shown(candidates[0]) if is_one else "NAME"
    cause = (
        f"the columns {listed([chosen, *candidates])} all hold counts"
        if chosen
        else f"no column is named as a rating or a count, but {listed(candidates)} "
        f"{'holds' if is_one else 'hold'} numbers"
    )
    remedy = f"says how much the user liked or used the item, pass --rating-column {name}"
    if event and not chosen:
        kinds = as_text(sample.filled(event)).unique().to_pylist()
        kind = next((kind for kind in kinds if re.search("(?i)^rat|review", kind)), "KIND")
        remedy = (
            f"holds ratings, keep their rows alone, with --where {f'{event}={kind}'!r} "
            f"--rating-column {name} --event-column none. If it is a quantity, by which each "
            f"event's weight is multiplied, pass only --rating-column {name}"
        )
    return InputError(
        f"{sample.table.name}: {cause}. If {'that' if is_one else 'one of them'} {remedy}. If all "
        "rows count alike, pass --rating-column none."
    )


def refuse_lines_of_items(sample: LogSample) -> None:
    """A line per user, with that user's items after it, as graph recommenders' data sets have."""
    table = sample.table
    if not table.is_delimited or any(map(is_known, table.columns)):
        return
    raw = next(iter(sample.first_blocks()), None)
    if raw is None or raw.block is None:
        return
    text = raw.block.text
    lines = [re.findall(r"[^\s,;]+", line) for line in text.split("\n", 200)[:200] if line]
    if len(lines) < 3 or len({line[0] for line in lines if line}) < len(lines) or '"' in text:
        return
    lengths = Counter(map(len, lines))
    is_ragged = len(lengths) > 2 and 5 * len(raw.faults) > len(lines)
    is_distinct = all(len({*line[1:]}) == len(line) - 1 for line in lines)
    is_wide = len(table.columns) > 6 and all(cell.isdecimal() for line in lines for cell in line)
    if is_distinct and (is_ragged or is_wide):
        raise InputError(
            f"{table.name} looks like a line per user, with that user's items after it. Make it a "
            """row per item with: awk -F '[ \\t\\r,;]+' 'BEGIN {print "user,item"} {for (i = 2; """
            """i <= NF; i++) if ($i != "") print $1 "," $i}' FILE > long.csv"""
        )


def _refuse_baskets(sample: LogSample, item: str, is_given: bool) -> None:
    cells, table = sample.filled(item)[:2000], sample.table
    split = ""
    if not holds_lists(cells) or (cells.type == pa.string() and not matches(cells, _SEVERAL).any()):
        # Parts of a list recur in other cells, and lists differ in length.
        if is_given or cells.type != pa.string() or 2 * matches(cells, "[,;|]").sum() <= len(cells):
            return
        lists = pc.split_pattern_regex(cells, r"\s*[,;|]\s*")
        is_varied = len(pc.list_value_length(lists).unique()) > 1
        if not is_varied or len(lists.flatten().unique()) >= len(cells.unique()):
            return
        split = "lambda cell: re.split(r'\\s*[,;|]\\s*', cell)"
    elif cells.type == pa.string():
        split = "ast.literal_eval"
    frame = "frame" if not split else f"frame.assign(**{{{item!r}: frame[{item!r}].map({split})}})"
    raise InputError(
        f"{table.name}: the cells of {shown(item)} hold several items each, like "
        f"{shown(max(map(str, cells[:20].to_pylist()), key=len))}. Give "
        f"each item a row: read the table with pandas, ids as text, and save it with {frame}"
        f".explode({item!r}).to_json('long.jsonl', orient='records', lines=True)."
        + f" If a cell is one item, pass --item-column {item!r}."
        * split.startswith("lambda")
    )


def _status_columns(sample: LogSample, unused: Sequence[str]) -> Iterator[str]:
    """A status, or a column like `refunded`, may mark rows which show no interest."""
    for column in unused:
        tests = [condition for condition in sample.where if condition.column == column]
        named = [value for test in tests for value in test.values]
        # Listing what to drop says nothing of the other values. Listing what to keep does.
        if any(test.keeps for test in tests) or not (is_status(column) or _undone(named)):
            continue
        if pa.types.is_nested((head := sample.head(column)).type):
            continue
        if is_flag(column) or len(head.unique()) <= MOST_STATUSES:
            yield column


def marks_undone(column: str, cells: pa.Array) -> bool:
    text = as_text(decoded(cells).unique()).fill_null("")
    return not says_no(text).all() if is_flag(column) else bool(_undone(text.to_pylist()))


def _undone_rows(sample: LogSample, columns: Sequence[str]) -> Iterator[str]:
    for column in columns:
        tests = [condition for condition in sample.where if condition.column == column]
        named, flag = [value for test in tests for value in test.values], is_flag(column)
        counts = Counter[str]()
        for cells in sample.column(column):
            text = as_text(cells).fill_null("")
            counts.update(value_counts(text.filter(~says_no(text)) if flag else text))
        if undone := list(counts) if flag else _undone(counts):
            test = Condition(column, flag, ["no"] if flag else sorted({*named, *undone}))
            gaps = " Rows where it is empty are kept, so fill it in for every line of an order."
            yield (
                f"column {shown(column)} has {listed(undone, 5)} in "
                f"{counted(sum(counts[value] for value in undone), 'row')}, which would count as "
                f"liked. To leave those out, pass --where {str(test)!r}.{gaps * ('' in counts)} "
                f"To count them, {'add' if tests else 'pass'} --where {f'{column}=*'!r}."
            )


def _undone(statuses: Iterable[str]) -> list[str]:
    """Those like `OrderCancelled`, and not those like `Not Returned`."""
    pattern = rf"(?<!\bno )(?<!\bno[nt] )\b({_UNDONE})"
    return [status for status in statuses if re.search(pattern, words(status.replace(":", " ")))]


def _fuller_id(sample: LogSample, role: str, chosen: str, unused: Sequence[str]) -> Iterator[str]:
    others = [column for column in unused if plain(column) in USUAL[role]]
    if not others or sample.has_type(chosen, "iu"):
        return
    rows = len(sample.head(chosen))
    empty = rows - len(sample.filled(chosen))
    fuller = [c for c in others if len(sample.filled(c)) - (rows - empty) > _NOTICED_SHARE * rows]
    if other := first_named(fuller, USUAL[role]):
        yield (
            f"the {role}'s column {shown(chosen)} is empty in {empty / rows:.0%} of the first "
            f"rows, while {shown(other)} is fuller. To use that, pass --{role}-column {other!r}. "
            f"To leave those rows out, pass --{role}-column {chosen!r}."
        )


def _shared_names(sample: LogSample, item: str, unused: Sequence[str]) -> Iterator[str]:
    """Tracks of one name by several artists."""
    makers = [column for column in unused if has_word(column, _MAKER_WORDS)]
    if not makers or looks_numeric(sample.filled(item), None):  # numbers are ids, and not names
        return
    for maker in [c for c in makers if not pa.types.is_nested(sample.head(c).type)][:1]:
        pairs = pa.table([pa.array([], pa.string())] * 2, ["item", "maker"])
        for cells in sample.blocks([item, maker]):
            more = pa.table(list(map(as_text, cells)), pairs.column_names).drop_null()
            pairs = pa.concat_tables([pairs, more]).group_by(pairs.column_names).aggregate([])
            counts = pairs["item"].value_counts()
            if len(shared := counts.filter(pc.greater(counts.field("counts"), 1))):
                yield (
                    f"the item {shown(pc.min(shared.field('values')))} in column {shown(item)} "
                    f"goes with several values of {shown(maker)}. If those are different items, "
                    f"pass --item-column {f'{maker}+{item}'!r}. If they are one, pass "
                    f"--item-column {item!r}."
                )
                break
