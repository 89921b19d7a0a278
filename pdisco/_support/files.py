"""Where things are kept, and how they are written so that a kill loses nothing."""

import errno
import hashlib
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from uuid import uuid4

from filelock import FileLock
from platformdirs import user_cache_path

# By these, the pictures that pdisco writes are told from a user's photos.
OUTPUT_MARKER = ".pdisco-output"
FIGURES = LOSSES_FIGURE, PARTS_FIGURE = "losses.png", "parts.png"
COMPARISON = "comparison.png"


def data_dir(given: str | Path | None = None) -> Path:
    usual = os.environ.get("PDISCO_DATA") or user_cache_path("pdisco") / "data"
    return Path(given or usual).expanduser()


def cache_dir() -> Path:
    return Path(os.environ.get("PDISCO_CACHE") or user_cache_path("pdisco") / "cache").expanduser()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Give a temporary path that takes the place of `path` once it is written whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, content: str | bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def set_aside(path: Path) -> Path:
    """Give a file a free name, such as `names (kept 1).json`, and return that."""
    names = (path.with_stem(f"{path.stem} (kept {number})") for number in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists()))


@contextmanager
def locked(path: Path, timeout: float = -1) -> Iterator[None]:
    """Hold a lock. Some network disks have none; there, go on without, as writes are atomic."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout)
    except NotImplementedError:
        pass
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
    try:
        yield
    finally:
        lock.release()


def as_text(name: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    """Identify a file by its content, so that moving it keeps its features and editing does not."""
    stat = path.stat()
    return _content_digest(path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


@cache
def _content_digest(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest()
