"""Downloads, from a server that the test starts."""

import hashlib
import os
import sys
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from helpers import picture
from pdisco import PdiscoError, data
from pdisco.cli import main
from pdisco.data.download import REMOTES


class Unreliable(SimpleHTTPRequestHandler):
    """Sends the photos' archive 3,000 bytes at a time, if a file `flaky` lies beside it."""

    def do_GET(self):
        root = Path(self.directory)
        if not ((root / "flaky").exists() and self.path.endswith("flowers.tgz")):
            return super().do_GET()
        start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        rest = (root / self.path[1:]).read_bytes()[start:]
        self.send_response(206)
        self.send_header("Content-Length", str(len(rest)))
        self.end_headers()
        self.wfile.write(rest[:3000])


@pytest.fixture
def server(tmp_path, monkeypatch):
    root = tmp_path / "server"
    for folder, stem, archive in [
        ("jpg", "image", "102flowers"),
        ("segmim", "segmim", "102segmentations"),
    ]:
        (root / folder).mkdir(parents=True)
        for i in range(1, 7):
            picture(seed=i).save(root / folder / f"{stem}_{i:05}.jpg")
        with tarfile.open(root / f"{archive}.tgz", "w:gz") as tar:
            tar.add(root / folder, folder)
    savemat(root / "imagelabels.mat", {"labels": np.array([[1, 77] * 3])})
    savemat(root / "setid.mat", {"trnid": [[1, 2]], "valid": [[3, 4]], "tstid": [[5, 6]]})
    http = ThreadingHTTPServer(("127.0.0.1", 0), partial(Unreliable, directory=root))
    threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
    remotes = [
        r._replace(
            url=f"http://127.0.0.1:{http.server_port}/{r.name}",
            md5=r.md5 and hashlib.md5((root / r.name).read_bytes()).hexdigest(),
        )
        for r in REMOTES["flowers"]
    ]
    monkeypatch.setitem(REMOTES, "flowers", remotes)
    yield root
    http.shutdown()
    http.server_close()


def test_a_download_happens_once(server, said):
    assert main(["download", "flowers", "--data-dir", "data"]) == 0
    assert "Unpacking" in said()
    assert data.load("flowers", "data").classes == ["pink primrose", "passion flower"]
    assert said() == ""


@pytest.mark.parametrize("name", ["102flowers.tgz", "102segmentations.tgz"])
def test_a_truncated_archive_is_replaced(server, name):
    Path("data/flowers-102").mkdir(parents=True)
    Path("data/flowers-102", name).write_bytes((server / name).read_bytes()[:3000])
    assert len(data.load("flowers", "data").test) == 2


def test_a_wrong_checksum_is_refused(server):
    (server / "102flowers.tgz").write_bytes(b"something else")
    with pytest.raises(PdiscoError, match="wrong checksum"):
        data.load("flowers", "data")
    assert not Path("data/flowers-102/jpg").exists()


def test_an_unreachable_file_can_be_put_in_place_by_hand(server):
    (server / "102flowers.tgz").rename("102flowers.tgz")
    with pytest.raises(
        PdiscoError, match=r"answered 404.*Fetch http.*102flowers\.tgz.* in data/flowers-102"
    ):
        data.load("flowers", "data")
    Path("102flowers.tgz").rename("data/flowers-102/102flowers.tgz")
    assert len(data.load("flowers", "data").train) == 2


def test_an_archive_writes_nothing_outside_its_folder(server):
    with tarfile.open(server / "102segmentations.tgz", "w:gz") as tar:
        tar.add(server / "segmim", "segmim")
        tar.add(server / "setid.mat", "../../outside.mat")
    assert len(data.load("flowers", "data").test) == 2
    assert not list(Path().rglob("outside.mat"))


def test_a_download_that_is_cut_resumes_and_leaves_files_that_others_can_read(
    server, monkeypatch, said
):
    (server / "flaky").touch()
    monkeypatch.setattr(sys.modules["pdisco.data.download"], "CHUNK", 1000)
    before = os.umask(0o022)
    try:
        assert len(data.load("flowers", "data").test) == 2
    finally:
        os.umask(before)
    assert said().count("Trying again") == (server / "102flowers.tgz").stat().st_size // 3000
    assert all(path.stat().st_mode & 0o044 for path in Path("data/flowers-102").rglob("*"))
