"""Checked downloads from the data sets' official servers."""

import shutil
import tarfile
import time
from datetime import timedelta
from pathlib import Path

import pooch

from pdisco._support import files, old_paths
from pdisco._support.errors import PdiscoError
from pdisco._support.progress import say
from pdisco.catalogue import CATALOGUE, Remote

__all__ = ["REMOTES", "download"]


REMOTES = {name: list(entry.remotes) for name, entry in CATALOGUE.items() if entry.remotes}


class _Bar:
    """A progress bar for pooch, in whole lines so that it shows through papermill."""

    def __init__(self, name: str) -> None:
        self.name, self.total, self.done, self.shown = name, 0, 0, 0
        self.start = time.monotonic()

    def update(self, count: int) -> None:
        self.done += count
        filled = min(20, 20 * self.done // self.total) if self.total else 0
        if filled > self.shown:
            self.shown = filled
            left = (time.monotonic() - self.start) * max(0, self.total / self.done - 1)
            bar = f"[{'#' * filled:<20}] of {self.total / 1e6:.0f} MB"
            say(f"{self.name} {bar}, {timedelta(seconds=round(left))} left")

    def reset(self) -> None: ...

    def close(self) -> None: ...


def download(dataset: str, data_dir: Path) -> None:
    """Fetch and unpack what the data directory lacks. An archive that lies there is used."""
    remotes = [remote for remote in REMOTES[dataset] if not (data_dir / remote.gives).exists()]
    if not remotes:
        return
    with files.locked(data_dir / f"{dataset}.lock"):
        for remote in remotes:
            try:
                _provide(remote, data_dir)
            except OSError as error:
                if error.errno:  # The disk, not the network: `requests` sets no number.
                    raise
                wanted = [r for r in remotes if not (data_dir / r.gives).exists()]
                raise PdiscoError(
                    f"Could not download {remote.name} ({type(error).__name__}). Fetch "
                    f"{' and '.join(r.url for r in wanted)} yourself, put what you fetched in "
                    f"{(data_dir / remote.gives).parent}, and run the same command again."
                ) from None


def _provide(remote: Remote, data_dir: Path) -> None:
    target = data_dir / remote.gives
    if target.exists():
        return
    folder = data_dir if (data_dir / remote.name).exists() else target.parent
    file = folder / remote.name
    if not remote.name.endswith(".tgz"):
        _fetch(remote, file)
        if file != target:
            target.parent.mkdir(exist_ok=True)
            shutil.copyfile(file, target)
        return
    _fetch(remote, file)
    if not _unpack(file, target):
        file.replace(file.with_suffix(".damaged"))
        _fetch(remote, file)
        if not _unpack(file, target):
            raise PdiscoError(f"{remote.url} is damaged, or holds no folder {target.name}.")


def _fetch(remote: Remote, file: Path) -> None:
    """Download the file, unless it is there with the right checksum."""
    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(progressbar=_Bar(remote.name), chunk_size=1 << 16)
    md5 = remote.md5 and f"md5:{remote.md5}"
    try:
        pooch.retrieve(remote.url, md5, file.name, file.parent, downloader=downloader)
    except ValueError:
        raise PdiscoError(
            f"{remote.url} arrived with the wrong checksum (its MD5 should be {remote.md5}). "
            f"Try again, or put a good copy in {file.parent}."
        ) from None


def _unpack(archive: Path, target: Path) -> bool:
    """Unpack beside the target and then rename, so that a half-done folder is never seen."""
    say(f"Unpacking {archive}")
    staging = target.with_name(f".{target.name}.partial")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                # Python 3.11.2 has no `filter="data"`, so only plain files inside are taken.
                file = staging / member.name
                if member.isfile() and file.resolve().is_relative_to(staging.resolve()):
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes(tar.extractfile(member).read())  # type: ignore[union-attr]
        (staging / target.name).rename(target)
    except (tarfile.TarError, EOFError, FileNotFoundError):
        return False
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return True


__getattr__ = old_paths.released_names(__name__)
