"""parts.csv: a row for each photo and part, to measure traits with."""

import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ImageCms

from pdisco._support import files
from pdisco._support.progress import say
from pdisco.display.report import PARTS_TABLE, as_text, pixels_and_centroid
from pdisco.model import PDiscoFormer
from pdisco.prediction.one_photo import Finding
from pdisco.scoring.part_colours import Colour, median_colours
from pdisco.storage import weights

# As in predictions.csv, the column whose name a byte order mark can garble is an unimportant one.
COLUMNS = ["mask", "path", "folder_class", "trained_on", "label", "flags", "part", "name"]
COLUMNS += ["pixels", "share", "x", "y", *Colour._fields, "vote"]


def is_ours(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.readline(200).replace('"', "").startswith(",".join(COLUMNS[:4]))


@contextmanager
def writer(out: Path, model: PDiscoFormer) -> Iterator[Callable[[Path, str, str, Finding], None]]:
    """Give a function that adds a photo, with its mask's path, its folder's class and its parts."""
    experience, groups = weights.experience_of(model), weights.names_of(model).groups
    with (
        files.atomic(out / PARTS_TABLE) as partial,
        partial.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        file.write(",".join(COLUMNS) + "\r\n")
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)

        def add(path: Path, mask: str, folder_class: str, found: Finding) -> None:
            trained_on = experience.includes(path) if experience else ""
            label = as_text(found.best[0]) if found.best else ""
            photo = [mask, as_text(str(path)), as_text(folder_class), trained_on, label]
            labels, colours = np.asarray(found.labels), _colours(path, found)
            whole = np.count_nonzero(labels)
            for name, numbers in groups.items():
                pixels, *centroid = pixels_and_centroid(labels == numbers[0])
                share = round(int(pixels) / whole, 5) if whole else ""
                colour = colours.get(numbers[0], [""] * len(Colour._fields))
                vote = round(sum(found.votes[k - 1] for k in numbers), 4) if found.best else ""
                part = [numbers[0], as_text(name), pixels, share, *centroid, *colour, vote]
                table.writerow([*photo, "; ".join(found.flags), *part])

        yield add


def _colours(path: Path, found: Finding) -> dict[int, Colour]:
    try:
        return median_colours(found.photo, found.labels, margin=found.patch / 2)
    except ImageCms.PyCMSError:
        say(f"Warning: the colour profile of {path} cannot be used, so its colours are blank.")
        return {}
