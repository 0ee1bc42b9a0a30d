"""What users have rated, oldest first, in the forms that the signals take."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple, Protocol

from dlsrank.arrays import Floats, Integers
from dlsrank.storage.records import StoredAs


class History(NamedTuple):
    """One person's ratings. `learned` says that the item signals were learned from them too."""

    items: Integers
    ratings: Floats
    timed: bool = False
    learned: bool = False


class Histories(NamedTuple):
    """A chunk of the model's own users. User u owns the rows `offsets[u]:offsets[u + 1]`."""

    offsets: Integers
    items: Integers
    ratings: Floats
    timed: Annotated[bool, StoredAs("timed")]

    def user(self, index: int) -> History:
        rows = slice(self.offsets[index], self.offsets[index + 1])
        return History(self.items[rows], self.ratings[rows], self.timed, learned=True)

    def each(self) -> Iterator[History]:
        return map(self.user, range(len(self.offsets) - 1))


class Shard(NamedTuple):
    """Many users' histories, with each rating as a gain and as a standing within its user."""

    offsets: Integers
    items: Integers
    gains: Floats
    standings: Floats


class Total(Protocol):
    """The sum of `function(shard, *arguments)` over all shards, wherever they are."""

    def __call__(self, name: str, function: Callable[..., Any], *arguments: object) -> Any: ...
