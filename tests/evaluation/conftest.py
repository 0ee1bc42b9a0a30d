import pytest

from dlsrank.cluster.dataset import Dataset
from dlsrank.evaluation import partitions


@pytest.fixture
def small_chunks(monkeypatch):
    """Make a few hundred rows count as larger than memory, and fail if more are ever loaded."""
    read = Dataset.read

    def read_few(rows):
        assert rows.size <= 200
        return read(rows)

    monkeypatch.setattr(partitions, "CHUNK_ROWS", 100)
    monkeypatch.setattr(partitions, "MEMORY_BYTES", 2000)
    monkeypatch.setattr(Dataset, "read", read_few)
