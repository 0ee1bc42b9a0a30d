import gc
import json
from typing import NamedTuple

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def _is_on_cluster(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return "scheduler" in item.fixturenames or params.get("anywhere") == "cluster"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process runs a file's tests, and one runs all that share the cluster.

    Tests that start processes come late, when the loops that each would compile are cached. Short
    files come last, so that both processes finish together.
    """
    late = {"cluster": 2, "tests": 3, "released": 4, "cli": 5}
    items.sort(key=lambda item: 1 if _is_on_cluster(item) else late.get(item.path.parent.name, 0))
    for item in items:
        file = f"{item.path.parent.name}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group("cluster" if _is_on_cluster(item) else file))


def pytest_configure():
    gc.set_threshold(50_000, 10, 100)


def pytest_collection_finish():
    """Spare the garbage collector from searching every imported library, again and again."""
    gc.freeze()


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run `dlsrank` in this process."""
    from dlsrank.cli.app import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def scheduler():
    """The address of a cluster of two worker processes, for `--scheduler` in this process."""
    import dask

    from dlsrank.cluster.factory import local_cluster
    from processes import QUIET

    with dask.config.set(QUIET), local_cluster(workers=2) as cluster:
        credential = {
            "distributed.comm.tls.ca-file": cluster.security.tls_ca_file,
            "distributed.comm.tls.client.cert": cluster.security.tls_client_cert,
            "distributed.comm.tls.client.key": cluster.security.tls_client_key,
        }
        with dask.config.set(credential):
            yield cluster.scheduler_address


@pytest.fixture(scope="session")
def bucket():
    from processes import object_store

    with pytest.MonkeyPatch.context() as monkeypatch, object_store(monkeypatch) as url:
        yield url


@pytest.fixture
def client(scheduler):
    """Send this test's tasks to that cluster."""
    from dlsrank.cluster.factory import open_cluster

    with open_cluster(scheduler=scheduler) as client:
        yield client


@pytest.fixture(params=["threads", "cluster"])
def anywhere(request):
    """Run the test twice: on threads, and on that cluster."""
    if request.param == "cluster":
        request.getfixturevalue("client")


@pytest.fixture
def no_compute():
    """`with no_compute():` fails if its block computes anything with Dask."""
    import dask

    def refuse(graph, keys, **_):
        pytest.fail(f"An unplanned compute of {keys}")

    return lambda: dask.config.set(scheduler=refuse)
