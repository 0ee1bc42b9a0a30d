"""Large read-only values that many tasks need, handed over through a file and not the network.

On a disk the file is mapped into memory, so all processes of a machine share one copy. It holds the
arrays' bytes alone. What makes objects of them travels with the task, so no code is read from it.
"""

import mmap
import pickle
from pathlib import Path
from typing import Any, NamedTuple

from dlsrank.storage import paths

_ALIGNMENT = 64


class Mapped(NamedTuple):
    """A small handle, from which any worker can `load` the value."""

    url: str
    recipe: bytes
    spans: list[tuple[int, int]]

    @classmethod
    def of(cls, value: object, url: str) -> "Mapped":
        buffers: list[pickle.PickleBuffer] = []
        recipe = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        spans = []
        paths.make_folder(paths.parent(url))
        with paths.opened(url, "wb") as file:
            for content in (buffer.raw() for buffer in buffers):
                spans.append((file.tell(), file.tell() + len(content)))
                file.write(content)
                file.write(bytes(_ALIGNMENT - len(content) % _ALIGNMENT))
        return cls(url, recipe, spans)

    def load(self) -> Any:
        content: Any = b""
        if self.spans and paths.is_local(self.url):
            with Path(paths.locate(self.url)[1]).open("rb") as file:
                # Writable, though nothing writes: numba compiles anew for a read-only array.
                content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        elif self.spans:
            content = bytearray(paths.read_bytes(self.url))
        views = (memoryview(content)[start:stop] for start, stop in self.spans)
        return pickle.loads(self.recipe, buffers=views)
