import pytest

from dlsrank.datasets.synth_ratings import synth_ratings
from dlsrank.storage.ratings import RatingsStore


@pytest.fixture(scope="session")
def film_store(tmp_path_factory):
    """Some 50 users of 1,000 films, with titles, in several chunks."""
    path = tmp_path_factory.mktemp("films") / "ratings.zarr"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dlsrank.datasets.log.builder.CHUNK_RATINGS", 3000)
        synth_ratings(path, 8000)
    return RatingsStore.open(path)
