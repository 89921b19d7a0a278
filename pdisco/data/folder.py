"""A user's own photos: a folder for each class, or a flat folder with no classes."""

from collections import Counter
from pathlib import Path

from pdisco._support import files
from pdisco._support.errors import PdiscoError
from pdisco._support.progress import say, track
from pdisco.data import layout, photos
from pdisco.data.finding import find_photos
from pdisco.data.layout import NO_CLASS, SPLITS
from pdisco.data.samples import Dataset, Sample, hold_out

__all__ = ["NO_CLASS", "SPLITS", "read", "read_to_score"]

# Each split's photos, with the name of their class.
Found = dict[str, dict[Path, str]]


def read(root: Path) -> Dataset:
    return _for_training(root, *_readable(root))


def read_to_score(root: Path, whole: bool) -> Dataset:
    """As `read`; but with `whole`, or with no photos to train on, every photo is a test photo."""
    found, skipped = _readable(root)
    if found["train"] and not whole:
        return _for_training(root, found, skipped)
    everything = found["train"] | found["val"] | found["test"]
    if not everything:
        raise PdiscoError(f"{root} holds no readable photos.")
    names = sorted(set(everything.values()))
    samples = [Sample(path, names.index(name)) for path, name in everything.items()]
    return Dataset(root.name, [] if NO_CLASS in names else names, [], [], samples, skipped=skipped)


def _readable(root: Path) -> tuple[Found, int]:
    """The photos that can be decoded, and how many cannot."""
    found = layout.arrange(root, find_photos(root))
    paths = [path for split in found.values() for path in split]
    bad = {path for path in track(paths, len(paths), "Checking photos") if not _is_readable(path)}
    for split, classes in found.items():
        found[split] = {path: name for path, name in classes.items() if path not in bad}
        if counts := sorted(Counter(found[split].values()).items()):
            listed = ", ".join(f"{name or 'no class'} ({count})" for name, count in counts)
            where = f"{root}, {split}" if len(classes) < len(paths) else root
            say(f"Photos in {where}: {listed}")
    return found, len(bad)


def _for_training(root: Path, found: Found, skipped: int) -> Dataset:
    if not found["train"]:
        lack = ": it has no folder train" if found["val"] or found["test"] else ""
        raise PdiscoError(f"{root} holds no readable photos to train on{lack}.")
    names = sorted(set(found["train"].values()))
    for split in ("val", "test"):
        if unknown := sorted(set(found[split].values()) - set(names)):
            raise PdiscoError(
                f"The {split} photos in {root} include a class with no training photo: "
                f"{unknown[0] or 'photos outside any class folder'}."
            )
    train, val, test = (
        [Sample(path, names.index(name)) for path, name in found[split].items()]
        for split in ("train", "val", "test")
    )
    if len(names) == 1:
        say(f"{root} is not divided into classes: training without the classification loss.")
    if not test:
        train, test = (train, val) if val else hold_out(train)
    if not test or len(train) < 2:
        raise PdiscoError(f"{root} has too few photos to keep some for testing: add more.")
    dataset = Dataset(root.name, names if len(names) > 1 else [], train, val, test, skipped=skipped)
    dataset.warn_of_repeats()
    return dataset


def _is_readable(path: Path) -> bool:
    """Decode a photo once; the cache remembers those that are sound, and their pages."""
    try:
        sound = files.cache_dir() / "pages" / files.file_digest(path)
    except OSError as error:
        say(f"Skipped: {path} cannot be read: {error.strerror}.")
        return False
    if not sound.exists():
        try:
            files.write(sound, str(photos.open_photo(path).info["pages"]))
        except photos.BadPhoto as error:
            say(f"Skipped: {error}")
            return False
    photos.mention_pages(path, int(sound.read_text() or 1))
    return True
