from collections import namedtuple

import pyarrow as pa
import pytest

from dlsrank.readers.exports import Entry, Export
from dlsrank.recommend.serving.matching import match_export

TITLES = [
    "Matrix, The (1999)",
    "Amelie (Fabuleux destin d'Amélie Poulain, Le) (2001)",
    "Seven (a.k.a. Se7en) (1995)",
    "Star Wars: Episode V - The Empire Strikes Back (1980)",
    "(500) Days of Summer (2009)",
    "Hamlet (1990)",
    "Hamlet (1991)",
    "Emma (1996)",
    "Emma (1996)",
    "Rocky II (1979)",
    "Fast & Furious (2009)",
    "Frozen (2013)",
    "Blade Runner 2049 (2017)",
    "Avventura, L' (1960)",
    "Брат (1997)",
    None,
]
CATALOGUE = pa.table(
    {
        "item": [str(row + 1) for row in range(len(TITLES))],
        "title": TITLES,
        "imdb": ["133093"] + [None] * (len(TITLES) - 1),
    }
)


def matched(*entries, scale=(0.5, 5), catalogue=CATALOGUE):
    found = match_export(Export("site", scale, list(entries)), catalogue)
    return namedtuple("Found", found._fields[:3])(*found[:3])


@pytest.mark.parametrize(
    ("title", "year", "row"),
    [
        ("The Matrix", 1999, 0),
        ("the matrix (2000)", None, 0),
        ("Matrix", None, 0),
        ("Amélie", 2001, 1),
        ("Le Fabuleux Destin d\u2019Ame\u0301lie Poulain", 2001, 1),
        ("Se7en", 1995, 2),
        ("The Empire Strikes Back", 1980, 3),
        ("500 Days of Summer", 2009, 4),
        ("Hamlet", 1991, 6),
        ("Rocky 2", 1979, 9),
        ("Fast and Furious", 2009, 10),
        ("Blade Runner 2049", 2017, 12),
        ("L'Avventura", 1960, 13),
        ("БРАТ", 1997, 14),
        ("The Matrix", 2003, None),
        ("Hamlet", None, None),
        ("Emma", 1996, None),
        ("Rocky", 1979, None),
        ("The Frozen", 2012, None),
        ("Blade Runner", 2017, None),
        ("???", None, None),
    ],
)
def test_titles(title, year, row):
    entry = Entry(title=title, year=year, rating=4)
    assert matched(entry) == (({}, [], [entry]) if row is None else ({row: 4}, [], []))


def test_an_imdb_id_needs_no_title():
    assert matched(Entry(imdb="133093", title="Matriisi", rating=5)).rated == {0: 5}


def test_a_sites_id_counts_unless_the_title_contradicts_it():
    assert matched(Entry("9", title="Emma (1996)", rating=3)).rated == {8: 3}
    assert matched(Entry("9", title="Frozen (2013)", rating=3)).rated == {11: 3}
    assert matched(Entry("9", title="Heat (1995)", rating=3)).rated == {}
    bare = CATALOGUE.select(["item"])
    assert matched(Entry("9", title="Heat (1995)", rating=3), catalogue=bare).rated == {8: 3}


def test_a_plain_file_holds_ids_or_titles():
    entries = Entry("3", rating=1), Entry("The Matrix (1999)", rating=2), Entry("03", rating=3)
    assert matched(*entries, scale=None) == ({2: 1, 0: 2}, [], [entries[2]])


def test_watched_items_are_those_without_a_rating():
    entries = Entry(title="Frozen"), Entry(title="Seven"), Entry(title="Se7en", rating=4)
    assert matched(*entries) == ({2: 4}, [11], [])


def test_a_namesake_with_another_imdb_id_is_unmatched():
    film = Entry(imdb="133093", title="The Matrix", year=1999, rating=5)
    namesake = film._replace(imdb="999", rating=1)
    assert matched(film, namesake) == matched(namesake, film) == ({0: 5}, [], [namesake])
    assert matched(namesake) == ({}, [], [namesake])
    assert matched(Entry(imdb="999", title="Frozen", rating=2)).rated == {11: 2}  # it has no id


@pytest.mark.parametrize("rating", [5, None])
def test_of_two_entries_for_one_item_the_better_fit_counts(rating):
    exact, near = (
        Entry(title="Frozen", year=2013, rating=rating),
        Entry(None, None, "Frozen", 2012, 1),
    )
    expected = ({11: 5}, [], [near]) if rating else ({}, [11], [near])
    assert matched(exact, near) == matched(near, exact) == expected


@pytest.mark.parametrize("change", [{"rating": 1}, {"imdb": "2"}])
def test_equal_fits_that_disagree_are_listed_and_their_item_is_seen(change):
    entry = Entry(imdb="1", title="Frozen", year=2013, rating=5)
    other = entry._replace(**change)
    assert matched(entry, other) == ({}, [11], [entry, other])
    assert matched(entry, entry) == ({11: 5}, [], [])
