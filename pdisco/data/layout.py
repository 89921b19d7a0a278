"""Which of a user's folders are splits and which are classes, by their names and their contents."""

import re
import unicodedata
from collections import defaultdict
from pathlib import Path

from pdisco._support.errors import PdiscoError
from pdisco._support.progress import say

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")
# Beside a split's word, these leave no doubt: `training_set`, but not `test tube`.
FILLERS = ("set", "data", "dataset", "split", "images", "image", "imgs", "img", "photos", "pics")
NO_CLASS = ""

# Each photo, with the folders on its way down from the folder in question.
Tree = dict[Path, tuple[str, ...]]


def arrange(root: Path, photos: list[Path]) -> dict[str, dict[Path, str]]:
    """Each split's photos, with the name of their class."""
    # macOS spells accents as two code points, other systems as one.
    tree = {
        photo: tuple(unicodedata.normalize("NFC", n) for n in photo.relative_to(root).parts[:-1])
        for photo in photos
    }
    tree = _unwrapped(tree)
    found: dict[str, dict[Path, str]] = {"train": {}, "val": {}, "test": {}}
    folders = _by_folder(tree)
    if splits := _splits_among(root, folders):
        for name, split in splits.items():
            found[split] |= _classes(_without_repeat(name, folders[name]))
        if left := len(photos) - sum(map(len, found.values())):
            say(f"{left} photos in {root} lie outside {', '.join(splits)}, and are not used.")
    elif tree and all(len(way) > 1 and _is_plainly_a_split(way[1]) for way in tree.values()):
        for photo, (name, split, *_) in tree.items():
            found[_parse(split)[0]][photo] = name
    else:
        found["train"] = _classes(tree)
        _mention_equal_insides(folders)
        if inner := [way[:2] for way in tree.values() if way[1:] and _is_plainly_a_split(way[1])]:
            say(f"Warning: {'/'.join(inner[0])} is no split, as some photos lie in none.")
    return found


def _parse(name: str) -> tuple[str, tuple[str, ...]]:
    """The split that a name mentions, or "", and its other words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    spaced = re.sub(rf"({'|'.join(SPLITS)})({'|'.join(FILLERS)})", r"\1 \2", spaced)
    words = re.findall(r"[^\W\d_]+", spaced)
    split = next((SPLITS[word] for word in words if word in SPLITS), "")
    return split, tuple(word for word in words if word not in (*SPLITS, *FILLERS))


def mentions_a_split(name: str) -> bool:
    return bool(_parse(name)[0])


def _is_plainly_a_split(name: str) -> bool:
    split, other_words = _parse(name)
    return bool(split) and not other_words


def _by_folder(tree: Tree) -> dict[str, Tree]:
    folders: dict[str, Tree] = defaultdict(dict)
    for photo, way in tree.items():
        if way:
            folders[way[0]][photo] = way[1:]
    return dict(folders)


def _unwrapped(tree: Tree) -> Tree:
    """Unpacking an archive often wraps everything in one more folder."""
    while len(folders := _by_folder(tree)) == 1 and all(len(way) > 1 for way in tree.values()):
        ((name, inside),) = folders.items()
        if _is_plainly_a_split(name):
            break
        tree = inside
    return tree


def _without_repeat(name: str, inside: Tree) -> Tree:
    """An archive of one split often gives `training_set/training_set/`."""
    folders = _by_folder(inside)
    return folders[name] if list(folders) == [name] and all(inside.values()) else inside


def _splits_among(root: Path, folders: dict[str, Tree]) -> dict[str, str]:
    """The folders that are splits, with which each is; empty where the folders are classes."""
    parsed = {name: _parse(name) for name in folders}
    nested = {name for name, inside in folders.items() if all(inside.values())}

    def is_split(name: str) -> bool:
        split, words = parsed[name]
        rivals = [other for other in folders if parsed[other][0] not in ("", split)]
        # Such as `seg_train` beside `seg_test`, or any two that hold folders.
        has_partner = any(parsed[r][1] == words or {name, r} <= nested for r in rivals)
        return bool(split) and (not words or has_partner)

    splits = {name: parsed[name][0] for name in folders if is_split(name)}
    if len(splits) > 1 and len(set(splits.values())) == 1:
        return {}  # Such as test_1 and test_2: there is nothing that they are split from.
    splits = _without_companions(root, splits)
    others = [name for name in folders if name not in splits]
    if not splits or not others or len(set(splits.values())) > 1:
        return splits
    name, split = next(iter(splits.items()))
    if split == "train" and name not in nested and not nested.issuperset(others):
        say(f"Taking {name} for a class, as it holds photos like the folders beside it.")
        return {}
    if split == "train" and name in nested and len(others) == 1 and others[0] not in nested:
        return splits
    raise PdiscoError(
        f"In {root}, {name} could be a split or a class like {others[0]}. If it is a class, give "
        f"it another name, such as {name}s. If not, put the classes into folders train and test, "
        "and move other photos away."
    )


def _without_companions(root: Path, splits: dict[str, str]) -> dict[str, str]:
    """`train_masks` beside `train` holds no photos to train on."""
    kept: dict[str, str] = {}
    for split in set(splits.values()):
        names = [name for name in splits if splits[name] == split]
        plain = [name for name in names if _is_plainly_a_split(name)]
        if len(names) > 1 and not plain:
            raise PdiscoError(
                f"In {root}, {' and '.join(names)} could each be the {split} split. Keep one "
                "folder for each split, with the classes in it."
            )
        kept |= dict.fromkeys(plain or names, split)
    return dict(sorted(kept.items()))


def _classes(tree: Tree) -> dict[Path, str]:
    """A photo's class is the first folder on its way down."""
    names = {photo: way[0] if way else NO_CLASS for photo, way in tree.items()}
    if NO_CLASS in names.values() and len(set(names.values())) > 1:
        loose = next(photo for photo, name in names.items() if name == NO_CLASS)
        raise PdiscoError(f"{loose} lies beside the class folders: move it into one, or away.")
    return names


def _mention_equal_insides(folders: dict[str, Tree]) -> None:
    """Splits under names that we do not know look just like classes with equal subfolders."""
    insides = {tuple(sorted(_by_folder(inside))) for inside in folders.values()}
    if len(folders) in (2, 3) and len(insides) == 1 and len(names := insides.pop()) > 1:
        say(
            f"Warning: {' and '.join(folders)} are taken for classes, though each holds the same "
            f"folders ({', '.join(names[:4])}). If they are splits, name them train, val or test."
        )
