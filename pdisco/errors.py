"""The one exception that is meant for users."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager


class PdiscoError(Exception):
    """A problem that the user can mend. Its message stands alone, without a traceback."""

    def _render_traceback_(self) -> list[str]:
        """What IPython shows, and so what papermill prints."""
        return [f"PdiscoError: {self}"]


@contextmanager
def explained() -> Iterator[None]:
    """Turn a full disk, an unusable path or a lack of memory into advice."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise PdiscoError(
                "The disk is full. Free some space, or move `out` or PDISCO_CACHE to another disk, "
                "then run the same command again: what was finished is kept."
            ) from error
        if error.filename:
            raise PdiscoError(f"{error.filename}: {error.strerror}.") from error
        raise
    except (RuntimeError, MemoryError) as error:
        if not re.search("(out of|allocate) memory|MemoryError", repr(error)):
            raise
        raise PdiscoError(
            "The device ran out of memory. Choose a smaller image_size or backbone. In training, "
            "doubling `accumulation` keeps the batch size and halves what a step holds."
        ) from error
