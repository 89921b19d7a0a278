import importlib
import os
import sys
from pathlib import Path

import pytest

from helpers import HUB, TINY, BoxSam, write_photos

pytest_plugins = ["browsing"]

if not HUB:
    os.environ["HF_HUB_OFFLINE"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("hub") and not HUB:
        pytest.skip("needs pretrained weights: set PDISCO_TEST_HUB=1")


@pytest.fixture(scope="session", autouse=True)
def _away_from_the_users_files(request, tmp_path_factory):
    # The cache is keyed by content, so keeping it between sessions only saves drawing the critters.
    os.environ["PDISCO_CACHE"] = str(request.config.cache.mkdir("pdisco"))
    os.environ["PDISCO_DATA"] = str(tmp_path_factory.mktemp("no-data"))


@pytest.fixture(autouse=True)
def _in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _without_downloading_sam(request, monkeypatch):
    if not request.node.get_closest_marker("hub"):
        monkeypatch.setattr("pdisco.photos.sam.load", lambda device: BoxSam())


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PDISCO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def module():
    """Write Python files in the current folder, as a new process would find them."""
    before, written = list(sys.path), set()

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] in written]:
            del sys.modules[name]
        for stale in list(Path().rglob("*.pyc")):
            stale.unlink()
        importlib.invalidate_caches()

    def write(source, name="mine"):
        written.add(name.partition("/")[0])
        Path(name).parent.mkdir(exist_ok=True)
        Path(f"{name}.py").write_text(f"from pdisco import losses\n{source}\n")
        forget()

    yield write
    sys.path[:] = before
    forget()


@pytest.fixture
def said(capfd):
    """What the library has written to the terminal since the last call."""
    return lambda: capfd.readouterr().err


@pytest.fixture(scope="session")
def samples():
    if not os.environ.get("PDISCO_SAMPLES"):
        pytest.skip("needs real photos: set PDISCO_SAMPLES to a data directory with both samples")
    return Path(os.environ["PDISCO_SAMPLES"])


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Three classes of ten small photos. Tests that change them work on a copy."""
    return write_photos(tmp_path_factory.mktemp("input") / "photos")


@pytest.fixture(scope="session")
def run(photos, tmp_path_factory):
    import pdisco

    return pdisco.train(dataset=photos, out=tmp_path_factory.mktemp("run"), **TINY)
