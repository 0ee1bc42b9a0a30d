import pyarrow as pa
import pytest

from dlsrank.readers.ratings import open_ratings


@pytest.fixture
def write(tmp_path):
    """Save text or bytes under a name, and return the path."""

    def save(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture(scope="session")
def read():
    """Read ratings to the end, and return the rows as tuples with the reader."""

    def run(source, **options):
        reader = open_ratings(source, **options)
        table = pa.Table.from_batches(reader.batches())
        return [tuple(row.values()) for row in table.to_pylist()], reader

    return run
