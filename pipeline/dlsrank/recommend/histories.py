"""What users have rated, oldest first, in the forms that the signals take."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol, Self

from dlsrank.arrays import Array, Floats, Integers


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
    timed: bool

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(arrays["offsets"], arrays["items"], arrays["ratings"], bool(arrays["timed"][0]))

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
