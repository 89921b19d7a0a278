"""Checked downloads from the data sets' official servers."""

import hashlib
import shutil
import tarfile
import time
from pathlib import Path

import requests

from pdisco._support import files
from pdisco._support.catalogue import CATALOGUE, Remote
from pdisco._support.errors import PdiscoError
from pdisco._support.progress import log, track

REMOTES = {name: list(entry.remotes) for name, entry in CATALOGUE.items() if entry.remotes}


# A download is given up after this many tries in a row that bring nothing.
TRIES, SECONDS_OF_SILENCE, CHUNK = 4, 30, 1 << 16


def download(dataset: str, data_dir: Path) -> None:
    """Fetch and unpack what the data directory lacks. An archive that lies there is used."""
    remotes = [remote for remote in REMOTES[dataset] if not (data_dir / remote.gives).exists()]
    if not remotes:
        return
    with files.locked(data_dir / f"{dataset}.lock"):
        for remote in remotes:
            try:
                _provide(remote, data_dir)
            except requests.RequestException as error:
                wanted = [r for r in remotes if not (data_dir / r.gives).exists()]
                raise PdiscoError(
                    f"Could not download {remote.name} ({cause_of(error)}). Fetch "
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
        fetch(remote.url, file, remote.md5)
        if file != target:
            target.parent.mkdir(exist_ok=True)
            shutil.copyfile(file, target)
        return
    fetch(remote.url, file, remote.md5)
    if not _unpack(file, target):
        file.replace(file.with_suffix(".damaged"))
        fetch(remote.url, file, remote.md5)
        if not _unpack(file, target):
            raise PdiscoError(f"{remote.url} is damaged, or holds no folder {target.name}.")


def cause_of(error: requests.RequestException) -> str:
    response = error.response
    if response is None:
        return type(error).__name__
    return f"the server answered {response.status_code} {response.reason}"


def fetch(url: str, file: Path, checksum: str | None, algorithm: str = "md5") -> None:
    """Download the file, unless it is there with the right checksum. A cut download resumes."""

    def is_sound(path: Path) -> bool:
        with path.open("rb") as content:
            return not checksum or hashlib.file_digest(content, algorithm).hexdigest() == checksum

    if file.exists() and is_sound(file):
        return
    partial = file.with_name(f"{file.name}.part")
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.touch()
    furthest, failures = partial.stat().st_size, 0
    while True:
        try:
            _fetch_the_rest(url, partial)
            break
        except requests.RequestException as error:
            size = partial.stat().st_size
            furthest, failures = max(furthest, size), 0 if size > furthest else failures + 1
            status = 500 if error.response is None else error.response.status_code
            if failures == TRIES or (status < 500 and status != 429):
                raise
            log.info(f"{file.name} was cut off ({cause_of(error)}). Trying again.")
            time.sleep(2**failures - 1)
    if not is_sound(partial):
        partial.unlink()
        raise PdiscoError(
            f"{url} arrived with the wrong checksum (its {algorithm.upper()} should be "
            f"{checksum}). Try again, or put a good copy in {file.parent}."
        )
    partial.replace(file)


def _fetch_the_rest(url: str, partial: Path) -> None:
    headers = {"Range": f"bytes={partial.stat().st_size}-", "Accept-Encoding": "identity"}
    with requests.get(url, headers=headers, stream=True, timeout=SECONDS_OF_SILENCE) as response:
        if response.status_code == 416:  # There is no rest.
            return
        response.raise_for_status()
        size = int(response.headers.get("Content-Length", 0))
        if size > 1e6:
            log.info(f"Downloading {size / 1e6:,.0f} MB of {partial.stem}")
        # A server that cannot send a range sends all of the file.
        with partial.open("ab" if response.status_code == 206 else "wb") as file:
            for chunk in track(
                response.iter_content(CHUNK), size // 1024, "Kilobytes", CHUNK // 1024
            ):
                file.write(chunk)


def _unpack(archive: Path, target: Path) -> bool:
    """Unpack beside the target and then rename, so that a half-done folder is never seen."""
    log.info(f"Unpacking {archive}")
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
