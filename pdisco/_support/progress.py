"""Progress as whole lines, the only form that reaches a terminal from inside papermill."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

__all__ = [
    "A_MINUTE_OR_SO", "SECONDS_BETWEEN_LINES", "T", "about", "is_first_process", "quiet", "say",
    "track",
]  # fmt: skip


T = TypeVar("T")
SECONDS_BETWEEN_LINES = 10
A_MINUTE_OR_SO = 90
_quiet: list[bool] = []


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(line: str) -> None:
    """Write a line to the terminal; of several processes, only the first one speaks."""
    if not _quiet or (_quiet[-1] and line.startswith("Warning")):
        _write(line)


def _write(line: str) -> None:
    if is_first_process():
        print(line, file=sys.__stderr__, flush=True)


@contextmanager
def quiet(warnings: bool = True) -> Iterator[None]:
    """Inside this, only `warnings` are said, and the progress of what takes long."""
    _quiet.append(warnings)
    try:
        yield
    finally:
        _quiet.pop()


def track(items: Iterable[T], total: int, task: str, per_item: int = 1) -> Iterator[T]:
    """Yield the items, and report now and then how many are done and how long the rest takes."""
    start = time.monotonic()
    due = start + (SECONDS_BETWEEN_LINES if _quiet else 2)
    for count, item in enumerate(items, 1):
        yield item
        now, done = time.monotonic(), count * per_item
        if now >= due and done < total:
            left = timedelta(seconds=round((now - start) / done * (total - done)))
            _write(f"{task}: {done}/{total}, {left} left")
            due = now + SECONDS_BETWEEN_LINES


def about(seconds: float) -> str:
    """A duration in words, no more exact than a forecast is."""
    if seconds <= A_MINUTE_OR_SO:
        return "a minute or so"
    if seconds < 90 * 60:
        return f"about {seconds / 60:.0f} minutes"
    return f"about {seconds / 3600:.1f} hours"
