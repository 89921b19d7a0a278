"""The one exception that is meant for users."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager


class PdiscoError(Exception):
    """A problem that the user can mend. Its message stands alone, without a traceback."""

    def _render_traceback_(self) -> list[str]:
        """What IPython shows, and so what papermill prints."""
        return [f"PdiscoError: {self}"]


@contextmanager
def explained() -> Iterator[None]:
    """Turn a full disk, an unusable path or a full GPU into a message that says what to do."""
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
    except RuntimeError as error:
        if "out of memory" not in str(error):
            raise
        raise PdiscoError(
            "The GPU ran out of memory. Double `accumulation`, which keeps the batch size and "
            "halves what a step holds, or choose a smaller image_size or backbone."
        ) from error
