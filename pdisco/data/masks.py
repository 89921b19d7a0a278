"""True masks, as data sets publish them and as people paint them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pdisco._support import files, own_code
from pdisco._support.errors import PdiscoError

__all__ = [
    "IGNORE", "Mask", "as_scored", "forget_decoders", "is_painted_in_colours", "stored_labels",
]  # fmt: skip


# As in Pascal VOC, pixels with this label are left out of the score.
IGNORE = 255
# With more values than this, a mask has soft edges. With higher ones, its labels are just greys.
_MOST_LABELS = 64

# A data set has thousands of masks and one decoder.
_source_of = lru_cache(maxsize=8)(own_code.source_of)
forget_decoders = _source_of.cache_clear


def stored_labels(path: Path) -> np.ndarray:
    """The labels in a greyscale or palette image. A mask in black and white marks one object.

    So does paint on a clear ground, unless it is in labels: in a palette, or in several greys.
    """
    with Image.open(path) as image:
        if image.has_transparency_data and image.mode != "I;16":
            rgba = np.asarray(image.convert("RGBA"))
            # Paint may be sheer, and its edges fade from however opaque it is.
            painted = rgba[..., 3] > rgba[..., 3].max() / 2
            if not painted.all():
                return _on_a_clear_ground(image, rgba[..., :3], painted)
        labels, is_lossy = _values(image), image.format == "JPEG"
    if labels.ndim == 3 or labels.max() > 255 or (is_lossy and 0 < labels.max() < 128):
        raise PdiscoError(f"The mask {path} must be a PNG of labels up to 255, not of colours.")
    values = np.unique(labels)
    has_soft_edges = is_lossy or len(values) > _MOST_LABELS
    return labels > 127 if has_soft_edges or set(values) <= {0, 255} else labels


def _values(image: Image.Image) -> np.ndarray:
    """(height, width) where every pixel is a label or a grey, and else with its colours."""
    if image.mode != "P" and len(image.getbands()) == 1:
        labels = np.asarray(image)
        return labels > 0 if set(np.unique(labels)) == {0, 65535} else labels
    colours = np.asarray(image.convert("RGB"))
    is_grey, greys = (colours == colours[..., :1]).all(), np.unique(colours[..., 0])
    if image.mode != "P":
        return colours[..., 0] if is_grey else colours
    # An editor orders a palette as it likes, so black and white count by their looks.
    is_a_picture = is_grey and (set(greys) <= {0, 255} or len(greys) > _MOST_LABELS)
    is_bare = is_grey and len(greys) == 1 and greys[0] == 0
    return colours[..., 0] if is_a_picture and not is_bare else np.asarray(image)


def _on_a_clear_ground(image: Image.Image, colours: np.ndarray, painted: np.ndarray) -> np.ndarray:
    if image.mode == "P" and (np.asarray(image)[painted] > 0).all():
        labels = np.asarray(image) * painted
    elif (colours[painted] == colours[painted][:, :1]).all():
        labels = colours[..., 0] * painted
    else:
        return painted
    values = set(np.unique(labels[painted])) - {IGNORE}
    return labels if values and min(values) > 0 and max(values) <= _MOST_LABELS else painted


def is_painted_in_colours(path: Path) -> bool:
    """Whether a mask has several paints on a clear ground, which do not say which part is which."""
    with Image.open(path) as image:
        if not image.has_transparency_data or stored_labels(path).dtype != bool:
            return False
        rgba = np.asarray(image.convert("RGBA"))
    is_full = rgba[..., 3] == rgba[..., 3].max()
    return not is_full.all() and len(np.unique(rgba[is_full], axis=0)) > 1


def as_scored(labels: np.ndarray) -> np.ndarray:
    """255 means `IGNORE` only beside small labels. Alone, or as the whitest grey, it is object."""
    others = labels[(labels > 0) & (labels != IGNORE)]
    if others.size and others.max() <= _MOST_LABELS:
        return labels
    return np.where(labels == IGNORE, 254 if others.size else 1, labels).astype(np.uint8)


@dataclass(frozen=True)
class Mask:
    """True labels (height, width), 0 for the background, decoded from a file or text on demand."""

    source: Path | str
    decode: Callable[[Any], np.ndarray] = stored_labels

    @property
    def is_own(self) -> bool:
        """Whether `decode` is the user's, so that mending it must make this another mask."""
        return not getattr(self.decode, "__module__", "").startswith("pdisco.")

    @cached_property
    def digest_by_name(self) -> str:
        source = files.file_digest(self.source) if isinstance(self.source, Path) else self.source
        return files.digest(source, getattr(self.decode, "__name__", ""))

    @cached_property
    def digest(self) -> str:
        if self.is_own:
            return files.digest(self.digest_by_name, _source_of(self.decode))
        return self.digest_by_name

    def open(self) -> Image.Image:
        return Image.fromarray(self.decode(self.source).astype(np.uint8))
