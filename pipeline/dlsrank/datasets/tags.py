"""A catalogue's categories, tags, numbers and text, as tokens that items share."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from dlsrank.arrays import Integers
from dlsrank.readers.schema.cells import matches

BINS = 10
# The most tokens of an item. They are shared out among the columns, within these bounds for each.
ITEM_TOKENS, FEWEST_TOKENS, MOST_TOKENS = 200, 4, 40
_TOKEN_CHARACTERS, _TAG_CHARACTERS = 25, 40
_BATCH_ROWS = 50_000
_NO_TAGS = ["", "(no genres listed)", "unknown", "none", "null", "nan", "n/a", "na"]


def item_tags(catalogue: pa.Table) -> sparse.csr_array:
    """A 0/1 matrix of the catalogue's rows by the tokens that two items or more have.

    A token is a category's value, one of a list of tags, a number's quantile bin, or a word of a
    text or title. Each column has tokens of its own. If an item has too many, it keeps those
    of the columns that have the fewest, so categories come before prose.
    """
    names = [name for name in catalogue.column_names if name not in ("item", "imdb")]
    most = int(np.clip(ITEM_TOKENS // max(1, len(names)), FEWEST_TOKENS, MOST_TOKENS))
    blocks = [sparse.csr_array((len(catalogue), 0), dtype=np.float32)]
    for name in names if len(catalogue) else ():
        cells = catalogue[name]
        if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
            tokens = _bins(cells)
        else:
            tokens = _tokens(cells.cast(pa.large_string()), most, is_title=name == "title")
        blocks.append(_shared(tokens))
    if most * len(names) <= ITEM_TOKENS:
        return sparse.hstack(blocks, format="csr")
    blocks.sort(key=lambda block: block.nnz / max(1, np.count_nonzero(np.diff(block.indptr))))
    room = np.full(len(catalogue), ITEM_TOKENS)
    for place, block in enumerate(blocks):
        counts = np.diff(block.indptr)
        block.data[np.arange(block.nnz) >= (block.indptr[:-1] + room).repeat(counts)] = 0
        block.eliminate_zeros()
        room, blocks[place] = (room - counts).clip(0), _shared(block)
    return sparse.hstack(blocks, format="csr")


def _shared(tokens: sparse.csr_array) -> sparse.csr_array:
    return tokens[:, np.flatnonzero(np.bincount(tokens.indices, minlength=tokens.shape[1]) > 1)]


def _bins(cells: pa.ChunkedArray) -> sparse.csr_array:
    values = np.asarray(cells.cast(pa.float64(), safe=False))
    known = values[is_known := np.isfinite(values)]
    if len(edges := np.unique(known)) > BINS:
        edges = np.quantile(known, np.arange(1, BINS + 1) / BINS, method="lower")
    codes = np.searchsorted(edges, known)
    return _matrix(np.flatnonzero(is_known), codes, (len(values), len(edges)))


def _tokens(cells: pa.ChunkedArray, most: int, is_title: bool) -> sparse.csr_array:
    """Tags if the cells' parts are short and mostly shared, and otherwise words."""
    coded = cells.fill_null("").combine_chunks().dictionary_encode()
    texts, rows = coded.dictionary, coded.indices.to_numpy()
    if not is_title:
        # Lists of tags are told from prose by a sample, so that prose is split only once.
        sample = texts.take(rows[:: 1 + len(rows) // _BATCH_ROWS])
        parts = pc.utf8_trim_whitespace(_parts(sample).flatten())
        counts = np.asarray(pc.value_counts(parts.filter(pc.not_equal(parts, ""))).field("counts"))
        is_short = pc.sum(pc.utf8_length(parts)).as_py() <= _TAG_CHARACTERS * counts.sum()
        is_listed = 2 * matches(sample, r"\||^\[").sum() > len(sample)
        if is_listed or (is_short and 2 * counts[counts > 1].sum() > counts.sum()):
            return _split(texts, _parts, most)[rows]
    return _split(texts, _words, most)[rows]


def _parts(texts: pa.Array) -> pa.ListArray:
    return pc.split_pattern(pc.replace_substring_regex(texts, "[,;>]", "|"), "|")


def _words(texts: pa.Array) -> pa.ListArray:
    spaced = pc.replace_substring_regex(texts, r"\w+://\S+|<[^<>]*>|[^\pL\pM\pN ]+", " ")
    return pc.ascii_split_whitespace(spaced)


def _split(
    texts: pa.Array, split: Callable[[pa.Array], pa.ListArray], most: int
) -> sparse.csr_array:
    rows, tokens = [], []
    for start in range(0, len(texts), _BATCH_ROWS):
        some = pc.utf8_slice_codeunits(texts[start:][:_BATCH_ROWS], 0, most * _TOKEN_CHARACTERS)
        lists = pc.list_slice(split(pc.utf8_lower(some)), 0, most)
        rows.append(start + np.asarray(pc.list_parent_indices(lists), np.int32))
        coded = lists.flatten().dictionary_encode()
        spelled = pc.utf8_trim(pc.utf8_normalize(coded.dictionary, "NFKD"), " \t\n.[]{}'\"")
        is_token = ~np.asarray(pc.is_in(spelled, pa.array(_NO_TAGS, spelled.type)))
        kept = is_token[coded.indices.to_numpy()]
        rows[-1] = rows[-1][kept]
        tokens.append((spelled, coded.indices.to_numpy()[kept]))
    shared = pa.concat_arrays([spelled for spelled, _ in tokens]).dictionary_encode()
    batches = np.split(
        shared.indices.to_numpy(), np.cumsum([len(spelled) for spelled, _ in tokens])
    )
    codes = np.concatenate([code[local] for code, (_, local) in zip(batches, tokens, strict=False)])
    return _matrix(np.concatenate(rows), codes, (len(texts), len(shared.dictionary)))


def _matrix(rows: Integers, codes: Integers, shape: tuple[int, int]) -> sparse.csr_array:
    ones = np.ones(len(rows), bool)  # so that a repeated token counts once
    return sparse.csr_array((ones, (rows, codes)), shape).astype(np.float32)
