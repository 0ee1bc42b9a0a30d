import hashlib
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest


@pytest.fixture
def site(tmp_path):
    """A mirror on loopback, with a tiny release and its sum."""
    root = tmp_path / "site"
    root.mkdir()
    with zipfile.ZipFile(root / "ml-latest-small.zip", "w") as archive:
        ratings = "userId,movieId,rating,timestamp\n1,1,4.0,964982703\n"
        archive.writestr("ml-latest-small/ratings.csv", ratings)
    content = (root / "ml-latest-small.zip").read_bytes()
    digest = hashlib.md5(content).hexdigest()
    (root / "ml-latest-small.zip.md5").write_text(f"MD5 (ml-latest-small.zip) = {digest}\n")
    (root / "ml-100k.zip").write_bytes(content)
    handler = partial(SimpleHTTPRequestHandler, directory=root)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_release_is_downloaded_once_and_can_be_read(cli, site, tmp_path):
    arguments = ("fetch", "ml-latest-small", "--out", tmp_path / "data", "--site", site)
    path = cli(*arguments, "--json").json["out"]
    assert cli("ingest", path, "--out", tmp_path / "s", "--json").json["ratings"] == 1
    (tmp_path / "site/ml-latest-small.zip").unlink()
    assert "already there" in cli(*arguments).err


def test_another_file_of_that_name_needs_overwrite(cli, site, tmp_path):
    target = tmp_path / "ml-latest-small.zip"
    target.write_text("mine")
    arguments = ("fetch", "ml-latest-small", "--out", tmp_path, "--site", site)
    assert (cli(*arguments).code, target.read_text()) == (2, "mine")
    assert cli(*arguments, "--overwrite").code == 0
    assert zipfile.is_zipfile(target)


@pytest.mark.parametrize(
    ("name", "cause"), [("ml-100k", "MD5"), ("ml-1m", "404"), ("netflix", "ml-25m")]
)
def test_a_failed_download_leaves_no_file(cli, site, tmp_path, name, cause):
    outcome = cli("fetch", name, "--out", tmp_path / "data", "--site", site)
    assert (outcome.code, cause in outcome.err) == (2, True)
    assert not list(tmp_path.glob("data/*"))
