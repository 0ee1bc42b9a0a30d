"""`dlsrank predict`: a score for each row of a table, in input order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, pairwise, starmap
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Floats
from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.dataset import Chunk
from dlsrank.cluster.outputs import write_pieces
from dlsrank.cluster.tasks import hold, shared, stream, task
from dlsrank.datasets.table import Table
from dlsrank.errors import InputError
from dlsrank.keywords import TableKeywords, with_keywords
from dlsrank.progress import say, stage, update
from dlsrank.readers.formats.raw import shown
from dlsrank.readers.partitions import spilled_in_pieces
from dlsrank.readers.schema import times
from dlsrank.readers.schema.cells import parse_numbers
from dlsrank.readers.tables import Source, TableOptions, TableReader, files_of, open_table
from dlsrank.rows import chunk_rows
from dlsrank.storage.files import check_output_file, table_writer
from dlsrank.storage.paths import Location, is_local
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.store import open_store
from dlsrank.storage.tables import StoredRows, stored_chunks
from dlsrank.storage.workspace import scratch
from dlsrank.training.inputs.columns import Columns, can_be_sparse, matching_columns, read_features
from dlsrank.training.inputs.sources import store_named
from dlsrank.training.model import Model, load_model
from dlsrank.training.options import keeping_bad_rows

_TASK_ROWS = 2**15
_MOST_STREAMED_BYTES = 2**30

Block = tuple[Floats, dict[str, Any]]  # features, and the columns that are carried through


@as_private_as_inputs
def predict_table(
    model: Model | Location,
    source: Source,
    out: Location,
    options: TableOptions | None = None,
    *,
    overwrite: bool = False,
    **keywords: Unpack[TableKeywords],
) -> int:
    """Score each row of a table, and write `score` after every column that is not a feature.

    An input column called `score` becomes `input_score`. From Parquet or a dataframe to Parquet,
    the columns keep their types.

    Parameters
    ----------
    model : Model or path
        What `fit` returned, or where it was saved.
    source : path, glob, store or dataframe
        The rows to score. Features are found by name.
    out : path
        A .csv or .parquet file, which gets the rows in input order. Workers read the source
        themselves if it is a store, is remote or has over 1 GiB. Parquet of over a million rows is
        then a folder of that name, which `pandas.read_parquet` and `evaluate` read like one file.
    options : TableOptions, optional
        The keywords, gathered in an object.
    overwrite : bool
        Replace a file that is already at `out`.
    **keywords
        How to read text, like `delimiter`, `header` or `max_bad_rows`.

    Returns
    -------
    int
        The number of rows.

    Examples
    --------
    >>> import pandas as pd
    >>> from dlsrank.training.jobs import fit
    >>> cars = pd.DataFrame({"power": [60, 90, 150, 200], "price": [9, 14, 30, 55]})
    >>> predict_table(fit(cars, "ranker.zarr", label="price"), cars, "scores.csv")
    4
    """
    options = keeping_bad_rows(*with_keywords(keywords, options or TableOptions()), out)
    check_output_file(out, overwrite, files_of(source))
    model = model if isinstance(model, Model) else load_model(model)
    with stage("Scoring"):
        if store := store_named(source):
            rows, notes = _score_store(model, store, out, overwrite), []
        else:
            reader = open_table(source, options)
            rows, notes = _score_table(model, reader, out, overwrite), reader.notes
    if not rows:
        raise InputError(f"{source} has no rows to score.")
    for note in notes:
        say(note)
    return rows


predict = predict_table  # as `dlsrank.predict`


def score_blocks(model: Model, blocks: Iterable[Floats]) -> Iterator[Floats]:
    """One array of scores for each block of features, from tasks."""
    sent = hold([shared("share model", model)])[0]
    return stream(task("score rows", Model.predict, sent, features) for features in blocks)


def model_columns(model: Model, reader: TableReader) -> Columns:
    """The model's features in this table: by name, or by position if it has no names for them."""
    unnamed = model.details.get("unnamed_columns") or (
        0 if model.feature_names else model.details["width"]
    )
    if unnamed and unnamed != reader.width:
        raise InputError(
            f"The model knows its columns by position, and needs the same {unnamed} of them, "
            f"but {reader.name} has {reader.width}."
        )
    names = matching_columns(reader, model.feature_names or reader.columns[: reader.width])
    places = {name: index for index, name in enumerate(names)}
    reader.trained_form = partial(_trained_form, model, reader.name, places)
    sparse = can_be_sparse(reader, names) and model.slopes is not None
    return Columns(names, model.categorical, sparse=sparse)


def _trained_form(
    model: Model, source: str, places: dict[str, int], column: str, cells: pa.Array, form: str
) -> str:
    """Have dates read as in training, and refuse them in place of numbers, or the reverse."""
    if (index := places.get(column)) is None:
        return form
    known, learned = model.details.get("dates"), model.preprocessing
    trained: str | None = known.get(model.feature_names[index]) if known else None
    for median in learned.medians[learned.numeric == index]:  # unless the model ignores it
        if form == times.DATES and not trained and not _may_be_seconds(median):
            held = f"numbers like {median:.12g}"
        elif form == times.NUMBERS and (trained or (known is None and _are_days(cells, median))):
            held = "dates like 2020-12-31"
        else:
            return trained or form
        raise InputError(
            f"{source}: column {shown(column)} holds {form}, but the model was trained on {held}. "
            "Write the column as it was in training."
        )
    return trained if trained and form == times.DATES else form


def _may_be_seconds(median: float) -> bool:
    """Whether this suits epoch seconds, unlike day numbers, milliseconds or 20201231."""
    return 1e5 < abs(median) < 1e11 and not 1.9e7 < median < 2.1e7


def _are_days(cells: pa.Array, median: float) -> bool:
    """Whether cells are spreadsheet days, for a model that did not record its date columns."""
    if not 1e8 < median < 3e9:
        return False
    values = np.asarray(parse_numbers(cells)[0].drop_null())
    return len(values) > 0 and times.are_spreadsheet_days(values)


def _score_table(model: Model, reader: TableReader, out: Location, overwrite: bool) -> int:
    """Workers read files that are large or remote. Others divide better if this process does."""
    quantities, read = _file_blocks(model, reader, str(out).lower().endswith(".parquet"))
    score, size = partial(_scored_tables, model, read), sum(f.size or 0 for f in reader.files)
    if size > _MOST_STREAMED_BYTES or not all(is_local(file.url) for file in reader.files):
        with scratch(out) as folder:
            step, url = chunk_rows(len(reader.columns)), f"{folder}/scores"
            if scored := spilled_in_pieces(reader, quantities, score, step, url):
                return _write_chunks(out, Chunk.blocks, scored.chunks, overwrite)
    tables, rows = score(reader), 0
    if (first := next(tables, None)) is not None:
        with table_writer(out, first.schema, overwrite=overwrite) as write:
            for table in chain([first], tables):
                write(table)
                update(f"{(rows := rows + len(table)):,} rows")
    return rows


def _scored_tables(
    model: Model, read: Callable[[Any], Iterator[Block]], source: object
) -> Iterator[pa.Table]:
    carried: deque[dict[str, Any]] = deque()

    def pieces() -> Iterator[Floats]:
        for features, columns in read(source):
            for start in range(0, features.shape[0], _TASK_ROWS):
                span = slice(start, start + _TASK_ROWS)
                carried.append({name: cells[span] for name, cells in columns.items()})
                yield features[span]

    for scores in score_blocks(model, pieces()):
        columns, spare = carried.popleft(), "input_score"
        while spare in columns:
            spare = f"input_{spare}"
        renamed = {spare if name == "score" else name: cells for name, cells in columns.items()}
        yield pa.table(renamed | {"score": scores})


def _file_blocks(
    model: Model, reader: TableReader, is_typed: bool
) -> tuple[list[str], Callable[[TableReader], Iterator[Block]]]:
    """The columns that may hold dates, and how to read any part of the table."""
    columns = model_columns(model, reader)
    if reader.label:  # SVMlight, where all else is a feature, seen in training or not
        others = [*filter(None, [reader.label, reader.group, reader.weight]), *reader.ids]
    else:
        others = [name for name in reader.columns if name not in set(columns.features)]
    # A label of dates stays as it is written, like every other column that a file spells out.
    amounts = {model.details.get("label"), reader.label, reader.weight} - {
        *model.details.get("dates", ()),
        *(reader.keep_types(others) if is_typed else ()),
    }
    numeric = [name for name in others if name in amounts and name in reader.quantities]
    texts = {columns.features[index] for index in columns.categorical}
    quantities = [name for name in (*columns.features, *numeric) if name not in texts]
    return [] if reader.is_sparse else quantities, partial(_blocks, columns, others, numeric)


def _blocks(
    columns: Columns, others: list[str], numeric: list[str], reader: TableReader
) -> Iterator[Block]:
    text = [name for name in others if name not in numeric]
    for features, cells in read_features(reader, columns, numeric, text):
        by_name = dict(zip([*numeric, *text], cells, strict=True))
        yield features, {name: by_name[name] for name in others}


def _score_store(model: Model, location: str, out: Location, overwrite: bool) -> int:
    store = open_store(location, "table")
    table = Table.of_store(store)
    places = {name: index for index, name in enumerate(table.feature_names)}
    if missing := [name for name in model.feature_names if name not in places]:
        raise InputError(f"{location} lacks the model's columns {', '.join(missing[:10])}.")
    if not model.feature_names and table.width != model.details["width"]:
        raise InputError(f"{location} has {table.width} features, not {model.details['width']}.")
    order = [places[name] for name in model.feature_names] or list(range(table.width))
    check_shared(location)
    read = partial(_stored_blocks, order, table.attributes.get("label") or "label")
    score = hold([shared("share model", partial(_scored_tables, model, read))])[0]
    return _write_chunks(out, score, stored_chunks(store), overwrite)


def _stored_blocks(order: list[int], label: str, chunk: StoredRows) -> Iterator[Block]:
    arrays = chunk.part.read()
    features, labels = arrays.pop("features")[:, order], arrays.pop("labels")
    if "groups" in arrays:
        arrays["group"] = arrays.pop("groups").astype(str).astype(object)
    texts = {k: pa.array(v, pa.string()) for k, v in arrays.items() if v.dtype == np.object_}
    yield features, texts | {label: labels}


def _write_chunks(out: Location, tables_of: Any, chunks: Sequence[Any], overwrite: bool) -> int:
    """A task for each chunk, which writes the tables that the function `tables_of` gives for it."""
    *_, rows = bounds = list(accumulate((chunk.size for chunk in chunks), initial=0))
    pieces = zip(starmap(range, pairwise(bounds)), ((tables_of, c) for c in chunks), strict=True)
    return rows and write_pieces(
        out, "score rows", _joined, pieces, sum, rows=rows, overwrite=overwrite
    )


def _joined(tables_of: Callable[[Any], Iterable[pa.Table]], chunk: object) -> tuple[pa.Table, int]:
    return (table := pa.concat_tables(tables_of(chunk))), len(table)
