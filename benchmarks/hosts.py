"""A cluster of separate hosts on one machine, with a count of the bytes that they move.

The hosts are an S3 stand-in (moto), a scheduler, the workers and a caller. As root and with `ip`,
each has its own network namespace and temporary folder, and no route to anything else. Otherwise
they are processes on loopback, and only the store's bytes can be counted.
"""

import json
import logging
import math
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import cloudpickle

BUCKET = "s3://bench"
_OWN_CHECKOUT = Path(__file__).parents[1] / "pipeline"
_START_SECONDS = 180


class Traffic(NamedTuple):
    """Bytes. The store's are those of its objects, and the others are counted on the wire."""

    read: int
    written: int
    between_workers: float
    hosts: dict  # by name, the bytes in and the bytes out
    requests: list  # to the store: the host's address, the path, the bytes read and written

    @property
    def into_caller(self):
        return self.hosts["caller"][0]

    @property
    def moved(self):
        return sum(received for received, _ in self.hosts.values())


class Call(NamedTuple):
    result: object
    seconds: float
    traffic: Traffic


class _Namespaces:
    """A bridge joins all hosts. What workers send each other takes a second one, to be counted."""

    description = "each in its own network namespace"

    def __init__(self, names, stack):
        self._prefix = f"dlsrank-{os.getpid()}"
        self._hub = self._add("hub", stack)
        self._addresses = {
            name: f"10.26.{int(_is_worker(name))}.{number}" for number, name in enumerate(names, 1)
        }
        for bridge in "lan", "peers":
            _ip(f"-n {self._hub} link add name {bridge} up type bridge")
        for name, address in self._addresses.items():
            own = self._add(name, stack)
            _ip(f"-n {own} link set lo up")
            for bridge, bits in self._bridges(name).items():
                link = f"{name}-{bridge}"
                _ip(f"-n {self._hub} link add {link} type veth peer name {bridge} netns {own}")
                _ip(f"-n {self._hub} link set {link} master {bridge} up")
                _ip(f"-n {own} address add {address}/{bits} dev {bridge}")
                _ip(f"-n {own} link set dev {bridge} up")

    def address(self, name):
        return self._addresses[name]

    def enter(self, name, disk):
        """The words before a host's command, and its temporary folder: one path, but its own."""
        mount = 'mount --bind "$0" "$TMPDIR" && exec "$@"'
        words = "ip", "netns", "exec", f"{self._prefix}-{name}", "sh", "-c", mount, disk
        return words, disk.parent / "tmp"

    def cut_off(self, name, _process):
        for bridge in self._bridges(name):
            _ip(f"-n {self._hub} link set {name}-{bridge} nomaster")

    def counts(self, name):
        """The bytes in, out, and in from other workers. A host receives what the hub sends."""
        links = json.loads(_ip(f"-n {self._hub} -statistics -json link"))
        own = {link["ifname"]: link["stats64"] for link in links}
        own = [own[f"{name}-{bridge}"] for bridge in self._bridges(name)]
        received, sent = ([link[way]["bytes"] for link in own] for way in ("tx", "rx"))
        return sum(received), sum(sent), sum(received[1:])

    def _add(self, name, stack):
        _ip(f"netns add {(namespace := f'{self._prefix}-{name}')}")
        stack.callback(_ip, f"netns delete {namespace}")
        return namespace

    def _bridges(self, name):
        return {"lan": 16, "peers": 24} if _is_worker(name) else {"lan": 16}


class _Loopback:
    description = "as processes on loopback, so only the store's bytes are counted"

    def address(self, _name):
        return "127.0.0.1"

    def enter(self, _name, disk):
        return (), disk

    def cut_off(self, _name, process):
        """A frozen process is as silent, though its machine still acknowledges packets."""
        os.killpg(process.pid, signal.SIGSTOP)

    def counts(self, _name):
        return math.nan, math.nan, math.nan


class Hosts:
    """Workers are named w1, w2 and so on. `open_hosts` makes one."""

    def __init__(self, workers, memory_limit, checkout, stack):
        self.workers = [f"w{number + 1}" for number in range(workers)]
        self._names, self._processes = ["store", "scheduler", "caller", *self.workers], {}
        self._folder, self._stack = Path(stack.enter_context(tempfile.TemporaryDirectory())), stack
        for name in *self._names, "tmp":
            (self._folder / name).mkdir()
        self._log = self._folder / "requests"
        self._log.touch()
        self._network = _Namespaces(self._names, stack) if _can_separate() else _Loopback()
        print(f"A store, a scheduler, a caller and {workers} workers, {self._network.description}")
        (store, port), scheduler = self._free_port("store"), self._free_port("scheduler")
        self._scheduler = "tcp://{}:{}".format(*scheduler)
        self._settings = _settings(checkout, f"http://{store}:{port}")
        self._start("store", __file__, "store", store, port, self._log)
        self._start_dask("scheduler", "scheduler", "--port", scheduler[1])
        for name in self.workers:
            size = "--nthreads", 1, "--memory-limit", memory_limit
            self._start_dask(name, "worker", self._scheduler, "--name", name, *size)
        self.call(_get_ready, workers)

    def call(self, function, *arguments, meanwhile=None):
        """Run a function in a new process on the caller, with a client of the cluster.

        Until it ends, `meanwhile` is called often with the count of its requests to the store.
        """
        (letter := self._folder / "call").write_bytes(cloudpickle.dumps((function, arguments)))
        before = {name: self._network.counts(name) for name in self._names}
        with self._log.open() as log:
            log.seek(0, os.SEEK_END)
            caller, text = self._start("caller", __file__, "call", self._scheduler, letter), ""
            while caller.poll() is None:
                time.sleep(0.05)
                if meanwhile:
                    meanwhile((text := text + log.read()).count("\n"))
            requests = [json.loads(line) for line in (text + log.read()).split("\n")[:-1]]
        if caller.returncode:
            raise RuntimeError(f"The call failed.\n{self.output('caller')[-4000:]}")
        counts = {
            name: [now - then for now, then in zip(self._network.counts(name), own, strict=True)]
            for name, own in before.items()
        }
        read, written = (sum(request[place] for request in requests) for place in (2, 3))
        between = sum(own.pop() for own in counts.values())
        traffic = Traffic(read, written, between, counts, requests)
        return Call(*pickle.loads(letter.read_bytes()), traffic)

    def upload(self, path):
        """Copy a file or a folder to the store, and return its URL."""
        self.call(_upload, str(path), url := f"{BUCKET}/{Path(path).name}")
        return url

    def kill(self, name):
        _end(self._processes[name])

    def cut_off(self, name):
        """Drop the host's packets, so that nobody is told that it has gone."""
        self._network.cut_off(name, self._processes[name])

    def output(self, name):
        return (self._folder / f"{name}.log").read_text()

    def _free_port(self, name):
        with socket.create_server(("127.0.0.1", 0)) as server:
            return self._network.address(name), server.getsockname()[1]

    def _start_dask(self, name, *words):
        address = self._network.address(name)
        listen = "--host", address, "--no-dashboard", "--dashboard-address", f"{address}:0"
        self._start(name, "-m", "dask", *words, *listen)

    def _start(self, name, *words):
        enter, temporary = self._network.enter(name, disk := self._folder / name)
        with (self._folder / f"{name}.log").open("w") as output:
            self._processes[name] = process = subprocess.Popen(
                [str(word) for word in (*enter, sys.executable, *words)],
                env=self._settings | {"TMPDIR": str(temporary), "HOME": str(disk)},
                cwd=disk,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._stack.callback(_end, process)
        return process


@contextmanager
def open_hosts(workers, memory_limit="2GB", checkout=None):
    """`checkout` is the pipeline folder of another version of dlsrank, for all hosts to run."""
    with ExitStack() as stack:
        for number in signal.SIGTERM, signal.SIGHUP:  # these would skip the cleaning up
            before = signal.signal(number, signal.default_int_handler)
            stack.callback(signal.signal, number, before)
        yield Hosts(workers, memory_limit, Path(checkout or _OWN_CHECKOUT).resolve(), stack)


def _settings(checkout, endpoint):
    """A host's whole environment, so that no real credentials or proxy can reach it."""
    kept = {k: v for k, v in os.environ.items() if k == "PATH" or k.startswith(("NUMBA", "DASK"))}
    return kept | {
        "PYTHONPATH": str(checkout),
        "LANG": "C.UTF-8",
        "DLSRANK_SCRATCH": f"{BUCKET}/scratch",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
        "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__GIL__ENABLED": "False",
    }


def _can_separate():
    """In a container, even root may be refused a namespace."""
    if os.geteuid() or not (shutil.which("ip") and shutil.which("unshare")):
        return False
    trial = "unshare", "--net", "--mount", "ip", "link", "add", "type", "veth"
    return not subprocess.run(trial, capture_output=True).returncode


def _is_worker(name):
    return name.startswith("w")


def _ip(words):
    return subprocess.check_output(["ip", *words.split()])


def _end(process):
    if process.returncode is None:  # once it has been waited for, its number may be another's
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _get_ready(workers):
    import fsspec
    from distributed import get_client

    get_client().wait_for_workers(workers, _START_SECONDS)
    fsspec.filesystem("s3").mkdir(BUCKET)


def _upload(path, url):
    import fsspec

    fsspec.filesystem("s3").put(path, url, recursive=True)


def _be_the_caller(scheduler, letter):
    from distributed import Client

    function, arguments = pickle.loads(Path(letter).read_bytes())
    with Client(scheduler, timeout=_START_SECONDS):
        started = time.perf_counter()
        answer = function(*arguments), time.perf_counter() - started
    Path(letter).write_bytes(cloudpickle.dumps(answer))


def _be_the_store(address, port, log):
    from moto.server import create_backend_app
    from werkzeug import Request, Response, run_simple

    moto = create_backend_app("s3")

    @Request.application
    def logged(request):
        response = Response.from_app(moto, request.environ, buffered=True)
        sizes = len(response.get_data()), request.content_length or 0
        with Path(log).open("a") as lines:
            lines.write(json.dumps([request.remote_addr, request.path, *sizes]) + "\n")
        return response

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    run_simple(address, int(port), logged, threaded=True)


if __name__ == "__main__":
    {"call": _be_the_caller, "store": _be_the_store}[sys.argv[1]](*sys.argv[2:])
