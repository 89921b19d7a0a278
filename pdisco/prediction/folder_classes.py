"""The class that each photo's place in the user's folders gives it."""

import os
import unicodedata
from pathlib import Path

from pdisco.data.layout import NO_CLASS, mentions_a_split


def folder_classes(photos: list[Path], root: Path, known: list[str]) -> dict[Path, str]:
    """A folder named after a `known` class, or else the first below `root` that is no split."""
    ways = {photo: _way(photo, root) for photo in photos}
    has_splits = all(mentions_a_split(way[1]) for way in ways.values() if way[1:])

    def class_of(way: list[str]) -> str:
        below = [name for name in way[1:] if not (has_splits and mentions_a_split(name))]
        candidates = [*(name for name in [*below, way[0]] if name in known), *below, NO_CLASS]
        return candidates[0]

    return {photo: class_of(way) for photo, way in ways.items()}


def _way(photo: Path, root: Path) -> list[str]:
    names = root.name, *Path(os.path.relpath(photo, root)).parts[:-1]
    return [unicodedata.normalize("NFC", name) for name in names]
