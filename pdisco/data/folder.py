"""A user's own photos: a folder for each class, or a flat folder with no classes."""

import unicodedata
from pathlib import Path

from pdisco._support import files
from pdisco._support.errors import PdiscoError
from pdisco._support.progress import say, track
from pdisco.data.photos import BadPhoto, entries, find_photos, open_photo
from pdisco.data.samples import Dataset, Sample, hold_out

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")
NO_CLASS = ""


def read(root: Path) -> Dataset:
    found = _find(root)
    paths = [path for photos in found.values() for path in photos]
    bad = {path for path in track(paths, len(paths), "Checking photos") if not _is_readable(path)}
    photos = {split: {p: c for p, c in found[split].items() if p not in bad} for split in found}
    if not photos["train"]:
        raise PdiscoError(f"{root} holds no readable photos to train on.")

    names = sorted(set(photos["train"].values()))
    for split in ("val", "test"):
        if unknown := sorted(set(photos[split].values()) - set(names)):
            raise PdiscoError(
                f"The {split} photos in {root} include a class with no training photo: "
                f"{unknown[0] or 'photos outside any class folder'}."
            )
    train, val, test = (
        [Sample(path, names.index(name)) for path, name in photos[split].items()]
        for split in ("train", "val", "test")
    )
    if len(names) == 1:
        say(f"{root} is not divided into classes: training without the classification loss.")
    if not test:
        train, test = (train, val) if val else hold_out(train)
    if not test or len(train) < 2:
        raise PdiscoError(f"{root} has too few photos to keep some for testing: add more.")
    return Dataset(root.name, names if len(names) > 1 else [], train, val, test, skipped=len(bad))


def _find(root: Path) -> dict[str, dict[Path, str]]:
    """Each split's photos, with the name of their class."""
    found: dict[str, dict[Path, str]] = {"train": {}, "val": {}, "test": {}}
    folders = [path for path in entries(root) if path.is_dir()]
    if not any(SPLITS.get(folder.name.lower()) == "train" for folder in folders):
        if splits := [folder for folder in folders if folder.name.lower() in SPLITS]:
            raise PdiscoError(f"{root} has a folder {splits[0].name}, but no folder train.")
        photos = _classes(root)
        # Unpacking an archive often wraps everything in one more folder.
        if len(names := set(photos.values())) == 1 and NO_CLASS not in names:
            wrapper = root / next(iter(photos)).relative_to(root).parts[0]
            if not wrapper.is_symlink() and all(path.parent != wrapper for path in photos):
                return _find(wrapper)
        return found | {"train": photos}
    for folder in folders:
        if split := SPLITS.get(folder.name.lower()):
            found[split] |= _classes(folder)
    if left := len(find_photos(root)) - sum(map(len, found.values())):
        say(f"{left} photos in {root} lie outside train, val and test, and are not used.")
    return found


def _classes(folder: Path) -> dict[Path, str]:
    """A photo's class is the first folder on its way down from `folder`."""
    photos = {path: path.relative_to(folder).parts[:-1] for path in find_photos(folder)}
    # macOS spells accents as two code points, other systems as one.
    names = {p: unicodedata.normalize("NFC", w[0]) if w else NO_CLASS for p, w in photos.items()}
    distinct = set(names.values())
    if NO_CLASS in distinct and len(distinct) > 1:
        loose = next(path for path, name in names.items() if name == NO_CLASS)
        raise PdiscoError(f"{loose} lies beside the class folders: move it into one, or away.")
    return names


def _is_readable(path: Path) -> bool:
    """Decode a photo once; the cache remembers those that are sound."""
    try:
        sound = files.cache_dir() / "readable" / files.file_digest(path)
    except OSError as error:
        say(f"Skipped: {path} cannot be read: {error.strerror}.")
        return False
    if not sound.exists():
        try:
            open_photo(path)
        except BadPhoto as error:
            say(f"Skipped: {error}")
            return False
        files.write(sound, "")
    return True
