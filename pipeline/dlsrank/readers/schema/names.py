"""The names that people give to columns."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from dlsrank.errors import InputError
from dlsrank.readers.formats.raw import listed, shown


def _with_ids(nouns: str) -> tuple[str, ...]:
    endings = ("id", "", "s", "ids", "idx", "key", "no", "code", "number")
    return tuple(noun + ending for ending in endings for noun in nouns.split())


# Best first, spelled as `plain` leaves them.
TITLE = ("title", "movietitle", "filmtitle", "booktitle", "itemtitle", "itemname", "moviename",
         "productname", "producttitle", "prodname", "lineitemname", "gametitle", "gamename",
         "trackname", "mastermetadatatrackname")  # fmt: skip
RATINGS = (
    "rating", "ratings", "userrating", "yourrating", "myrating", "bookrating", "movierating",
    "ratingvalue", "stars", "starrating", "score", "myscore", "reviewscore", "overall",
)  # fmt: skip
USUAL = {
    "user": (
        *("userid", "user"),
        *_with_ids("user customer cust reviewer rater member visitor viewer reader person account"),
        *("uid", "username", "reviewername", "profilename"),
        *("userpseudoid", "clientid", "buyerid", "playerid", "steamid", "customeremail", "email"),
    ),
    "item": (
        *("itemid", "item"),
        *_with_ids("item movie film product book joke anime song track game business article"),
        *("iid", "asin", "isbn", "sku", "artistid", "artist", "videoid", "recipeid", "imdbid"),
        *("stockcode", "parentasin", "lineitemsku", "variantid", "appid", "spotifytrackuri"),
        *TITLE,
    ),
    "rating": (*RATINGS, "rate", "grade", "vote", "preference", "relevance", "label", "value"),
    "time": (
        "timestamp", "time", "datetime", "ts", "tstamp", "unixtime", "unixreviewtime", "epoch",
        "ratedat", "daterated", "ratingtimestamp", "ratingtime", "ratingdate", "reviewtime",
        "reviewdate", "eventtime", "eventtimestamp", "createdat", "date", "when",
    ),
}  # fmt: skip
COUNTS = (
    "count", "counts", "quantity", "qty", "itemquantity", "lineitemquantity", "orderquantity",
    "quantityordered", "units", "plays", "playcount", "listens", "listencount", "scrobbles",
    "clicks", "clickcount", "views", "viewcount", "visits", "purchases", "purchasecount",
    "eventcount", "frequency", "hours", "hoursplayed", "playtime", "playtimeforever", "minutes",
    "minutesplayed", "secondsplayed", "msplayed", "watchtime", "weight",
)  # fmt: skip
# In a shop's log, a "rate" or a "value" beside a quantity is money.
VALUES = (*RATINGS, *COUNTS, *USUAL["rating"])
EVENT = ("event", "eventtype", "eventname", "action", "actiontype", "behavior", "behaviortype",
         "behaviour", "behaviourtype", "interaction", "interactiontype")  # fmt: skip
# What undoes an event is worth as much, negated.
_EVENTS = {
    5: "purchase purchased buy bought order ordered transaction sale conversion",
    3: "addtocart addedtocart addcart cart basket addtobasket checkout begincheckout like liked "
    "love favorite favourite fav wishlist addtowishlist save bookmark share follow thumbsup",
    1: "view viewed pv pageview viewitem productview detailview click clicked selectitem visit "
    "open play played listen stream watch watched read download install comment viewcart "
    "addshippinginfo addpaymentinfo",
    0: "impression viewitemlist skip skipped",
    -3: "removefromcart removedfromcart removefromwishlist unlike unfollow",
    -5: "dislike disliked thumbsdown hide notinterested return returned refund refunded cancel "
    "cancelled canceled",
}
EVENT_WEIGHTS = {name: float(worth) for worth, names in _EVENTS.items() for name in names.split()}
# Words that show what a column holds, wherever they stand in its name.
COUNT_WORDS = frozenset({"count", "quantity", "qty", "units", "plays", "clicks", "views"})
_UNDONE_WORDS = frozenset({"cancelled", "canceled", "refunded", "returned", "voided", "failed"})
RATING_WORDS = frozenset({"rating", "stars"})
_OTHERS = "id name year genres const qid query group target rank winner loser better worse"
_KNOWN = frozenset(_OTHERS.split()).union(*USUAL.values())


def plain(name: str) -> str:
    """A name without its case, punctuation, unit or type: "Rating (1-5)" is "rating"."""
    name = re.sub(
        r"(?<=.)([(\[].*[)\]]|:(token|float)(_seq)?)$",
        "",
        unicodedata.normalize("NFKC", name[:200]),
    )
    return re.sub(r"[\W_]", "", name.casefold())


def is_known(name: str) -> bool:
    return plain(name) in _KNOWN


def words(name: str) -> str:
    """A name's words in lower case: "UnitPrice" and "unit_price" are "unit price"."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name.partition(":")[0]).strip().casefold()


def has_word(name: str, wanted: Iterable[str]) -> bool:
    """Also where it is run together with a common word, as in ORDERSTATUS and artistname."""
    word = rf"\b(is|order|payment|event|item|product)?({'|'.join(wanted)})(name|at)?\b"
    return bool(re.search(word, words(name)))


def is_flag(name: str) -> bool:
    """Whether a value in this column marks a row as undone. A loan's `return_date` does not."""
    bare = "(is|has)?((cancel|cancellation|refund)(date|time|amount)?|return|void)(flag)?"
    return has_word(name, _UNDONE_WORDS) or bool(re.fullmatch(bare, plain(name)))


def is_id(name: str) -> bool:
    """Whether the name is that of a code, such as `InvoiceNo` or `aisle_id`, not of a quantity."""
    ending = r"(id|\b(no|nr|number|code|key|idx|index|sku|asin|isbn\d*|ean|upc|zip|invoice))$"
    return name.endswith(":token") or bool(re.search(ending, words(name)))


def title_column(columns: Sequence[str], item: str) -> str | None:
    """The column that may name the items. For `artist_id`, the best is `artist_name`."""
    noun = plain(item).removesuffix("id")
    return first_named(columns, (f"{noun}title", f"{noun}name", *TITLE, "name", "description"))


def first_named(columns: Sequence[str], usual: Sequence[str]) -> str | None:
    """The column with the best of the `usual` names; "rating" comes before "Rating (avg)"."""
    by_name = {plain(column): column for column in sorted(columns, key=len)[::-1]}
    return next((by_name[name] for name in usual if name in by_name), None)


def same_column(columns: Sequence[str], name: str) -> str | None:
    """The column called `name`, or the only one that differs in case or punctuation alone."""
    if name in columns:
        return name
    wanted = re.sub(r"[\s_-]", "", name.casefold())
    alike = [column for column in columns if re.sub(r"[\s_-]", "", column.casefold()) == wanted]
    return alike[0] if len(alike) == 1 else None


def positions_of(source: str, columns: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Where each `wanted` column is. Its name must not be repeated."""
    counts, positions = Counter(columns), {name: index for index, name in enumerate(columns)}
    for name in (name for name in wanted if counts[name] > 1):
        raise InputError(f"{source} has several columns named {shown(name)}. Rename all but one.")
    return [positions[name] for name in wanted]


def given_column(source: str, columns: Sequence[str], given: str, option: str) -> str:
    """The column that an option gives, by name or by position from 1."""
    if (column := same_column(columns, given)) is not None:
        return column
    if given.isdecimal() and 1 <= int(given) <= len(columns):
        return columns[int(given) - 1]
    raise InputError(
        f"{source} has no column {shown(given)}. Its columns are {listed(columns)}; give {option} "
        "one of these, or a position from 1."
    )
