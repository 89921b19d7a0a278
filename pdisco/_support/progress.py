"""Messages and progress, through the logger `pdisco`.

They are whole lines on the process's own stderr: nothing else reaches a terminal from papermill.
"""

import logging
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

T = TypeVar("T")
SECONDS_BETWEEN_LINES = 10


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if os.environ.get("RANK", "0") == "0":  # Of several processes, only the first speaks.
            prefix = "Warning: " if record.levelno == logging.WARNING else ""
            print(prefix + record.getMessage(), file=sys.__stderr__, flush=True)


log = logging.getLogger("pdisco")
log.addHandler(_Terminal())
log.setLevel(log.level or logging.INFO)
log.propagate = False
_progress = log.getChild("progress")


@contextmanager
def quiet(warnings: bool = True) -> Iterator[None]:
    """Show only the `warnings`, and the progress of what takes long."""
    levels = log.level, _progress.level
    _progress.setLevel(_progress.getEffectiveLevel())
    log.setLevel(max(log.level, logging.WARNING if warnings else logging.ERROR))
    try:
        yield
    finally:
        log.setLevel(levels[0])
        _progress.setLevel(levels[1])


def track(items: Iterable[T], total: int, task: str, per_item: int = 1) -> Iterator[T]:
    """Yield the items, and report now and then how many are done and how long the rest takes."""
    start = time.monotonic()
    due = start + (2 if log.isEnabledFor(logging.INFO) else SECONDS_BETWEEN_LINES)
    for count, item in enumerate(items, 1):
        yield item
        now, done = time.monotonic(), count * per_item
        if now >= due and done < total:
            left = timedelta(seconds=round((now - start) / done * (total - done)))
            _progress.info(f"{task}: {done}/{total}, {left} left")
            due = now + SECONDS_BETWEEN_LINES
