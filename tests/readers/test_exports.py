import zipfile

import pytest

from dlsrank.errors import InputError
from dlsrank.readers.exports import Entry, read_export

LETTERBOXD = "Date,Name,Year,Letterboxd URI,Rating\n2020-01-02,1917,2019,https://boxd.it/a,4.5\n"


@pytest.mark.parametrize(
    ("text", "site", "entry"),
    [
        (
            "movie_id,imdb_id,tmdb_id,rating,average_rating,title\n"
            "1,0114709,862,4.0,3.9,Toy Story (1995)\n",
            "MovieLens",
            Entry("1", "114709", "Toy Story (1995)", None, 4),
        ),
        (
            "Const,Your Rating,Date Rated,Title,IMDb Rating,Year,Genres\n"
            'tt0211915,9,2020-01-02,Amélie,8.3,2001,"Comedy, Romance"\n'.encode("cp1252"),
            "IMDb",
            Entry(None, "211915", "Amélie", 2001, 9),
        ),
        (LETTERBOXD, "Letterboxd", Entry(None, None, "1917", 2019, 4.5)),
        ("item,liked\n7,False\n", "plain", Entry("7", rating=0)),
        ("item,rating\n007,-3\n", "plain", Entry("007", rating=-3)),
        ("tt0114709;3,5\n", "plain", Entry("tt0114709", "114709", rating=3.5)),
        ("The Big Short (2015),4\n", "plain", Entry("The Big Short (2015)", rating=4)),
        ("Title,Year,Stars\nHeat,1995,5\n", "plain", Entry(None, None, "Heat", 1995, 5)),
    ],
)
def test_each_site(write, text, site, entry):
    export = read_export(write(text))
    assert (export.site, export.entries) == (site, [entry])


def test_a_letterboxd_zip_adds_what_was_only_watched(write):
    path = write(b"", "letterboxd.zip")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("deleted/ratings.csv", LETTERBOXD.replace("1917", "Gone"))
        archive.writestr("ratings.csv", LETTERBOXD)
        archive.writestr("watchlist.csv", "Date,Name,Year,Letterboxd URI\n2020-01-02,Up,2009,u\n")
        archive.writestr(
            "watched.csv",
            "Date,Name,Year,Letterboxd URI\n2020-01-02,1917,2019,a\n2020-01-02,Heat,1995,b\n",
        )
    entries = read_export(path).entries
    assert [(e.label, e.rating) for e in entries] == [("1917 (2019)", 4.5), ("Heat (1995)", None)]


@pytest.mark.parametrize("text", ["item,timestamp\n7,1600000000\n", "item,tmdbId,tag\n7,3,fun\n"])
def test_times_ids_and_tags_are_no_ratings(write, text):
    assert read_export(write(text)).entries == [Entry("7")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LETTERBOXD.replace("4.5", "9"), "line 2: the rating is outside Letterboxd's scale"),
        ("user,item,rating\na,x,1\nb,y,2\n", "several users"),
        ("a,b,c\n1,2,3\n", "item,rating"),
        ("item,title,mark\n1,Heat,1\n2,Up,5\n", "'mark' may say what was disliked"),
        ("item,opinion\n1,like\n2,dislike\n", "'opinion' may say"),
        ("Heat,abc\nUp,4\n", "line 1"),
    ],
)
def test_unusable_exports(write, text, message):
    with pytest.raises(InputError, match=message):
        read_export(write(text))
