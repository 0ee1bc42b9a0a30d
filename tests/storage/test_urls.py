"""URLs lead where they say, and their secrets lead nowhere."""

import base64
import gzip
import shutil
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.utils import infer_storage_options

from dlsrank.cli.terminal import print_json, print_table
from dlsrank.datasets.ingest import fingerprint, ingest
from dlsrank.errors import InputError
from dlsrank.readers.files.listing import find_files
from dlsrank.readers.ratings import open_ratings
from dlsrank.redaction import redacted
from dlsrank.storage import paths
from dlsrank.storage.ratings import RatingsStore

SECRET = "hunter2"
SIGNED = f"?key=a%2Fb/c&sig={SECRET}%3D"
RANDOM = np.random.default_rng(0)
RATINGS = "user,item,rating\n" + "".join(
    f"u{user},i{item},{RANDOM.integers(1, 6)}\n"
    for user in range(30)
    for item in RANDOM.choice(25, 12, replace=False)
)


class Hosts(MemoryFileSystem):
    """Like FTP or HDFS, it takes its host and password from the URL, and keeps listings."""

    protocol = "hosts"
    disks = {}  # noqa: RUF012

    def __init__(self, host="default", password=None, **options):
        super().__init__(**options)
        self.store, self.pseudo_dirs = self.disks.setdefault((host, password), {}), [""]

    @classmethod
    def _strip_protocol(cls, path):
        return (infer_storage_options(path)["path"] if "://" in path else path).rstrip("/")

    @staticmethod
    def _get_kwargs_from_urls(url):
        found = infer_storage_options(url)
        return {name: found[name] for name in ("host", "password") if name in found}

    def find(self, path, *arguments, **options):
        try:
            return self.dircache[path, str(options)]
        except KeyError:
            found = self.dircache[path, str(options)] = super().find(path, *arguments, **options)
            return found


@pytest.fixture
def host(tmp_path):
    fsspec.register_implementation("hosts", Hosts, clobber=True)
    yield f"hosts://ann:{SECRET}@{tmp_path.name.lower()}:8020"
    assert not any(files for (_, password), files in Hosts.disks.items() if password != SECRET)


@pytest.fixture(scope="module")
def site():
    files = {
        "/ratings.csv": RATINGS.encode(),
        "/ratings.csv.gz": gzip.compress(RATINGS.encode()),
        "/bad.csv": f"{RATINGS}u1,i1,many\n".encode(),
    }
    login = "Basic " + base64.b64encode(f"ann:{SECRET}".encode()).decode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            allowed = self.path.endswith(SIGNED) or self.headers["Authorization"] == login
            content = files.get(self.path.partition("?")[0]) if allowed else None
            self.send_response(403 if content is None else 200)
            self.send_header("Content-Length", str(len(content or b"")))
            self.send_header("ETag", '"5f3a-1b"')
            self.end_headers()
            self.wfile.write(content or b"")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", files
        server.shutdown()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("ftp://ann:p@ss/w0rd@host/a.csv", "ftp://***@host/a.csv"),
        ("s3://KEY:/a+b@bucket/a", "s3://***@bucket/a"),
        ("https://token@host/a", "https://***@host/a"),
        ("ftp://ann:a?b=c@host/a", "ftp://***"),
        ("zip://*.csv::https://a:b@h/x.zip?s=1", "zip://*.csv::https://***@h/x.zip?***"),
        (
            "See https://h/x?s=1, then (http://h/y?t).",
            "See https://h/x?***, then (http://h/y?***).",
        ),
        ("url='https://h.io/x?n=UTF-8''a&s=1'", "url='https://h.io/x?***'"),
        ("http://web:80/x?by=a@b&s=1", "http://***"),
        ("abfs://box/x?sv=1&sig=2", "abfs://box/x?***"),
        ("s3://b/part-?/day=1/a?.csv", None),
        ("hdfs://a.example:8020/x@2.csv", None),
        ("https://h/x.zip?***/ratings.csv", None),
        ("Is s3://b/x there? Ask a@b.", None),
    ],
)
def test_redaction(text, shown):
    assert redacted(text) == (shown or text)


@pytest.mark.parametrize(
    ("url", "above", "inside"),
    [
        ("hosts://a:b@h:1/x/", "hosts://a:b@h:1", "hosts://a:b@h:1/x/n"),
        ("hosts://h/x/y?k=a/b", "hosts://h/x?k=a/b", "hosts://h/x/y/n?k=a/b"),
        ("simplecache::hosts://h/x", "simplecache://::hosts://h", "simplecache://::hosts://h/x/n"),
        ("memory://x", "memory://", "memory:///x/n"),
        ("/x", "/", "/x/n"),
    ],
)
def test_a_url_keeps_its_parts(host, url, above, inside):
    assert (paths.parent(url), paths.join(url, "n")) == (above, inside)


def test_a_job_stays_on_its_host_and_keeps_the_password_to_itself(cli, host):
    paths.write_bytes(f"{host}/in/ratings.csv", f"{RATINGS}u1,i1,many\n".encode())
    told = ""
    for command in (
        ["ingest", f"{host}/in/*.csv", "--max-bad-rows", 1, "--out", f"{host}/r.zarr"],
        ["info", f"{host}/r.zarr", "--json"],
        ["split", f"{host}/r.zarr", "--out", f"{host}/split"],
        ["split", f"{host}/r.zarr", "--out", f"{host}/split", "--overwrite", "--json"],
        ["ingest", f"{host}/split/test.parquet", "--out", f"{host}/test.csv"],
    ):
        done = cli(*command)
        assert done.code == 0, done.err
        told += done.out + done.err
    assert paths.children(host) == ["in", "r.zarr", "r.zarr.bad-rows.csv", "split", "test.csv"]
    stored = b"".join(file.getvalue() for file in paths.locate(host)[0].store.values())
    assert "hosts://***@" in told and SECRET not in told and SECRET.encode() not in stored


def test_a_second_listing_sees_new_files(host):
    for count in (1, 2):
        Hosts(host=host.partition("@")[2][:-5], password=SECRET).pipe(f"/in/{count}.csv", b"a")
        urls = [file.url for file in find_files([f"{host}/in/*.csv"])]
        assert urls == [f"{host}/in/{number + 1}.csv" for number in range(count)]


def test_a_store_in_a_zip_is_read_and_never_written(tmp_path):
    (tmp_path / "r.csv").write_text(RATINGS)
    ingest(tmp_path / "r.csv", tmp_path / "all/r.zarr")
    url = "zip://r.zarr::" + shutil.make_archive(str(tmp_path / "all"), "zip", tmp_path / "all")
    assert len(RatingsStore.open(url).table(0)) == 360
    with pytest.raises(InputError, match="only be read"):
        ingest(tmp_path / "r.csv", url, overwrite=True)


@pytest.mark.parametrize("form", ["http://{}/{}" + SIGNED, f"http://ann:{SECRET}@{{}}/{{}}"])
def test_a_web_address_is_read_and_its_secret_is_not_repeated(cli, site, tmp_path, form):
    told = ""
    for name, options, code in (
        ("ratings.csv", [], 0),
        ("ratings.csv.gz", ["--json"], 0),
        ("bad.csv", ["--max-bad-rows", 1], 0),
        ("bad.csv", [], 2),
        ("absent.csv", [], 2),
    ):
        out = tmp_path / f"{len(told)}.zarr"
        done = cli("ingest", form.format(site[0], name), "--out", out, *options)
        assert done.code == code, done.err
        assert code or RatingsStore.open(out).summary.ratings == 360
        told += done.out + done.err
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert "***" in told and SECRET not in told and SECRET.encode() not in stored


def test_no_traceback_holds_a_secret(site, monkeypatch):
    url = f"http://{site[0]}/ratings.csv{SIGNED}"
    reader = open_ratings(url)
    monkeypatch.delitem(site[1], "/ratings.csv")
    for failing in (
        lambda: list(reader.batches()),
        lambda: paths.read_bytes(url),
        lambda: open_ratings(f"ftp://ann:{SECRET}/x@127.0.0.1/a.csv"),
    ):
        with pytest.raises((InputError, OSError)) as failure:
            failing()
        assert SECRET not in "".join(traceback.format_exception(failure.value)) + repr(failure)


def test_a_web_server_s_etag_does_not_prove_a_file_unchanged(site, monkeypatch):
    url = f"http://{site[0]}/ratings.csv{SIGNED}"
    first = fingerprint(url)
    monkeypatch.setitem(site[1], "/ratings.csv", RATINGS.replace(",5", ",4").encode())
    assert fingerprint(url) != first


def test_requests_to_s3_outlast_an_outage(monkeypatch):
    answers = []

    class Failing(BaseHTTPRequestHandler):
        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            answers.append(503 if len(answers) < 8 else 200)
            self.send_response(answers[-1])
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    monkeypatch.setattr("botocore.retryhandler.random.random", lambda: 0)  # no waits
    with ThreadingHTTPServer(("127.0.0.1", 0), Failing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        settings = {"endpoint_url": f"http://127.0.0.1:{server.server_port}", "anon": True}
        monkeypatch.setitem(fsspec.config.conf, "s3", settings)
        paths.write_bytes("s3://bucket/file", b"")
        server.shutdown()
    assert answers[-1] == 200


def test_an_id_that_is_a_url_keeps_its_spelling(capsys):
    item = "https://videos.example/watch?v=7"
    print_json({"item": item})
    print_table(["item"], [[item]])
    assert capsys.readouterr().out.count(item) == 2


@pytest.mark.parametrize("before", [[], ["ingest", "first.csv", "--out", "r.zarr"]])
def test_a_usage_error_does_not_repeat_a_secret(cli, before):
    failed = cli(*before, f"hosts://ann:{SECRET}@h/second.csv")
    assert failed.code == 2 and "***" in failed.err and SECRET not in failed.err


def test_a_failed_request_does_not_carry_its_login_header(site):
    with pytest.raises(OSError, match="403") as failure:
        paths.read_bytes(f"http://ann:{SECRET}@{site[0]}/absent.csv")
    assert base64.b64encode(f"ann:{SECRET}".encode()).decode() not in repr(failure.value)


@pytest.mark.parametrize("protocol", ["s3", "s3a"])
def test_the_users_settings_for_s3_prevail(protocol, monkeypatch):
    def settings():
        filesystem = paths.locate(f"{protocol}://bucket/key")[0]  # it sends no request yet
        return filesystem.max_concurrency, filesystem.config_kwargs["retries"]

    for name in "AWS_MAX_ATTEMPTS", "AWS_RETRY_MODE":
        monkeypatch.delenv(name, raising=False)
    assert settings() == (1, {"mode": "legacy", "total_max_attempts": 9})
    own = {"max_concurrency": 4, "config_kwargs": {"retries": {"mode": "adaptive"}}}
    monkeypatch.setitem(fsspec.config.conf, protocol, own)
    assert settings() == (4, {"mode": "adaptive"})
