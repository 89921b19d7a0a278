"""What every data set is made of: photos with a class, and whatever ground truth there is."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pdisco import files
from pdisco.errors import PdiscoError
from pdisco.photos import open_photo

# Not the run's seed: any model, scored later, must meet photos that it was not trained on.
SPLIT_SEED = 0


@dataclass(frozen=True)
class Mask:
    """True labels (height, width), 0 for the background, decoded from a file or text on demand."""

    source: Path | str
    decode: Callable[[Any], np.ndarray]

    @cached_property
    def digest(self) -> str:
        source = files.file_digest(self.source) if isinstance(self.source, Path) else self.source
        return files.digest(source, self.decode.__name__)

    def open(self) -> Image.Image:
        return Image.fromarray(self.decode(self.source).astype(np.uint8))


@dataclass(frozen=True)
class Sample:
    """A photo and its class; keypoints are (x, y, visible) and the box (x, y, width, height)."""

    path: Path
    label: int
    mask: Mask | None = None
    keypoints: tuple[tuple[float, ...], ...] | None = None
    box: tuple[float, ...] | None = None

    @property
    def upright(self) -> bool:
        """Annotations refer to the pixels as stored, so only other photos follow their EXIF tag."""
        return self.mask is None and self.keypoints is None

    @cached_property
    def digest(self) -> str:
        return files.digest(files.file_digest(self.path), self.upright)

    def open(self) -> Image.Image:
        return open_photo(self.path, self.upright)


@dataclass(frozen=True)
class Dataset:
    """Three splits of samples. `classes` is empty for photos that have none.

    `true_parts` names the mask labels from 1 on; it is empty where masks show only the foreground.
    `pairs` gives the indices of keypoints that come as a left and a right one.
    """

    name: str
    classes: list[str]
    train: list[Sample]
    val: list[Sample]
    test: list[Sample]
    true_parts: list[str] = field(default_factory=list)
    pairs: dict[str, list[int]] = field(default_factory=dict)
    skipped: int = 0

    def splits(self, split: str) -> tuple[list[Sample], list[Sample]]:
        """The photos to train on and those to score, for `split` "test" or "val"."""
        if split == "test":
            return self.train, self.test
        train, val = (self.train, self.val) if self.val else hold_out(self.train)
        if not val:
            raise PdiscoError(f"{self.name} has too few photos to keep some for split=val.")
        return train, val

    def fingerprint(self, split: str) -> str:
        """A digest that changes with any photo, label or annotation that a run would use."""
        rows = [
            [(s.digest, s.label, s.mask and s.mask.digest, s.keypoints, s.box) for s in samples]
            for samples in self.splits(split)
        ]
        return files.digest(self.classes, self.true_parts, rows)


def hold_out(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Set a fifth of each class aside. A class with one photo keeps it for training.

    Photos are ordered by a digest of their content, so adding one moves few of the others.
    """
    by_class = defaultdict(list)
    for sample in sorted(samples, key=lambda s: files.digest(SPLIT_SEED, s.digest)):
        by_class[sample.label].append(sample)
    held = {
        sample.path
        for group in by_class.values()
        for sample in group[: max(1, round(len(group) / 5)) if len(group) > 1 else 0]
    }
    return [s for s in samples if s.path not in held], [s for s in samples if s.path in held]
