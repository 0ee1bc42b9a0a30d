import pytest

from dlsrank.cluster.dataset import Dataset
from dlsrank.datasets.log.events import Events
from dlsrank.datasets.log.filters import CodedRatings
from dlsrank.evaluation import partitions


@pytest.fixture
def small_chunks(monkeypatch):
    """Make a few hundred rows count as larger than memory, and fail if more are ever loaded."""
    read = Dataset.read

    def read_few(rows):
        loaded = read(rows)
        assert rows.size <= 200 or isinstance(loaded, Events | CodedRatings)  # ingest's own limit
        return loaded

    monkeypatch.setattr(partitions, "CHUNK_ROWS", 100)
    monkeypatch.setattr("dlsrank.cluster.placement.MEMORY_BYTES", 8000)
    monkeypatch.setattr(Dataset, "read", read_few)
