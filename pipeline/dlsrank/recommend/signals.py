"""What is known of the items, as plain arrays."""

from typing import Annotated, NamedTuple

from dlsrank.arrays import Floats, Integers
from dlsrank.recommend.companions import Companions
from dlsrank.recommend.reach import Reach
from dlsrank.recommend.scale import RatingScale
from dlsrank.recommend.taste import Taste
from dlsrank.storage.records import StoredAs


class ItemSignals(NamedTuple):
    """Arrays by item code. One more code, the last, stands for any item that is unknown.

    `appeal` is an item's total gain, divided by the number of users. `places` index `head`.
    """

    scale: RatingScale
    counts: Integers
    appeal: Floats
    head: Integers
    places: Integers
    ridge: Annotated[float, StoredAs("ridge")]
    reach: Reach
    sharper_reach: Reach
    companions: Companions
    taste: Taste
