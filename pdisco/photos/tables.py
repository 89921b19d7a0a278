"""The tables of `predict`: a row a photo, a row for each photo and part, and COCO JSON."""

import csv
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageCms
from pycocotools import mask as run_lengths

from pdisco._support import files
from pdisco._support.files import as_text
from pdisco._support.progress import log
from pdisco.engine.names import PartNames
from pdisco.photos import colours
from pdisco.photos.measure import Colour, measure, median_colours, pixels_and_centroid
from pdisco.photos.sheet import PARTS_TABLE, TABLE

# Programs that keep a byte order mark garble the first column's name, so an unimportant one leads.
COLUMNS = ["mask", "path", "folder_class", "trained_on", "label", "flags", "part", "name"]
COLUMNS += ["pixels", "share", "x", "y", *Colour._fields, "vote", "edited"]
COCO_FILE = "coco.json"
INFO = {"description": "Parts found by pdisco. They are model-labelled."}
DOUBTFUL_COLOURS = "doubtful colours"


@dataclass
class Verdict:
    """All that the tables say of a photo, but for what its mask and its pixels show.

    `patch`, `best`, `votes` and `flags` are those of a `Finding`.
    """

    path: str
    folder_class: str = ""
    trained_on: bool | None = None
    patch: float = 0
    best: tuple[str, float] | None = None
    votes: Sequence[float] = ()
    flags: Sequence[str] = ()
    edited: bool = False


def columns_of_predictions(names: PartNames) -> list[str]:
    per_part = [as_text(f"{name}_{what}") for name in names.groups for what in ("area", "x", "y")]
    return ["overlay", "mask", "path", "label", "confidence", *per_part, "flags", "edited"]


@contextmanager
def _rows(path: Path, columns: list[str], bare: int) -> Iterator[Callable[[list[Any]], Any]]:
    """Give a function that adds a row. The first `bare` names of columns get no quotes."""
    with (
        files.atomic(path) as partial,
        # Excel needs the byte order mark to read accents.
        partial.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        file.write(",".join(columns[:bare]) + "," * bool(columns[bare:]))
        table.writerow(columns[bare:])
        yield table.writerow


@contextmanager
def predictions_writer(
    out: Path, names: PartNames
) -> Iterator[Callable[[Verdict, Image.Image, list[str]], None]]:
    """Give a function that adds a photo, with its labels and the paths of its pictures."""
    with _rows(out / TABLE, columns_of_predictions(names), bare=1) as write:

        def add(photo: Verdict, labels: Image.Image, pictures: list[str]) -> None:
            best = [as_text(photo.best[0]), round(photo.best[1], 4)] if photo.best else ["", ""]
            cells = [*best, *measure(labels, list(names.legend)), "; ".join(photo.flags)]
            write([*pictures[:2], as_text(photo.path), *cells, photo.edited])

        yield add


@contextmanager
def parts_writer(
    out: Path, names: PartNames
) -> Iterator[Callable[[Verdict, Image.Image, str, dict[int, Colour]], None]]:
    """Give a function that adds a photo, with its labels, their file and the parts' colours."""
    with _rows(out / PARTS_TABLE, COLUMNS, bare=len(COLUMNS)) as write:

        def add(photo: Verdict, mask: Image.Image, file: str, found: dict[int, Colour]) -> None:
            trained_on = "" if photo.trained_on is None else photo.trained_on
            about = [file, as_text(photo.path), as_text(photo.folder_class), trained_on]
            about += [as_text(photo.best[0]) if photo.best else "", "; ".join(photo.flags)]
            labels = np.asarray(mask)
            whole = np.count_nonzero(labels)
            for name, numbers in names.groups.items():
                pixels, *centroid = pixels_and_centroid(labels == numbers[0])
                share = round(int(pixels) / whole, 5) if whole else ""
                colour = found.get(numbers[0], [""] * len(Colour._fields))
                vote = round(sum(photo.votes[k - 1] for k in numbers), 4) if photo.best else ""
                part = [numbers[0], as_text(name), pixels, share, *centroid, *colour, vote]
                write([*about, *part, photo.edited])

        yield add


def colours_of(verdict: Verdict, photo: Image.Image, labels: Image.Image) -> dict[int, Colour]:
    """Each part's colour. Where that is in doubt, this says so and adds a flag to the verdict."""
    try:
        found, doubt = median_colours(photo, labels, verdict.patch / 2), colours.doubt(photo)
        warning = doubt and f"the colours of {verdict.path} are doubtful: {doubt}."
    except ImageCms.PyCMSError:
        found = {}
        warning = f"the colour profile of {verdict.path} cannot be used, so its colours are blank."
    if warning:
        log.warning(f"{warning}")
        verdict.flags = [*verdict.flags, DOUBTFUL_COLOURS]
    return found


def is_our_parts_table(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.readline(200).replace('"', "").startswith(",".join(COLUMNS[:4]))


def is_our_coco(path: Path) -> bool:
    opening = json.dumps({"info": INFO})[:-1].encode()
    with path.open("rb") as file:
        return file.read(len(opening)) == opening


@contextmanager
def coco_writer(out: Path, names: PartNames) -> Iterator[Callable[[Path, Image.Image], None]]:
    """Give a function that adds a photo: a run-length code for each part, whose label is its id."""
    categories = [{"id": numbers[0], "name": name} for name, numbers in names.groups.items()]
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []

    def add(name: Path, labels: Image.Image) -> None:
        size = {"width": labels.width, "height": labels.height}
        file_name = os.fsencode(name.as_posix()).decode(errors="replace")
        images.append({"id": len(images) + 1, "file_name": file_name} | size)
        pixels = np.asfortranarray(labels)
        for label in names.legend:
            code = run_lengths.encode((pixels == label).view(np.uint8))
            if area := int(run_lengths.area(code)):
                ids = {"id": len(annotations) + 1, "image_id": len(images), "category_id": label}
                shape = {"area": area, "bbox": run_lengths.toBbox(code).tolist(), "iscrowd": 0}
                segmentation = code | {"counts": code["counts"].decode()}
                annotations.append(ids | shape | {"segmentation": segmentation})

    yield add
    content = {"info": INFO, "categories": categories, "images": images, "annotations": annotations}
    files.write(out / COCO_FILE, json.dumps(content))
