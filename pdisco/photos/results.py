"""The folder that `predict` fills: writing it whole or not at all, and what was edited since."""

import csv
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from filelock import Timeout
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from pdisco._support import files
from pdisco._support.errors import PdiscoError
from pdisco._support.progress import log
from pdisco.engine import palette
from pdisco.engine.names import PartNames
from pdisco.photos import sheet, tables
from pdisco.photos.measure import measure
from pdisco.photos.sheet import PARTS_TABLE, SHEET, TABLE
from pdisco.photos.tables import COCO_FILE, Verdict

FOLDERS = ("overlays", "masks", "thumbnails")
LARGEST_JPEG_SIDE, LONGEST_NAME = 65500, 250
_RECORD, _STAGE = "masks/.record.json", ".unfinished"

# Adds a photo under its name among the results, with its labels.
Add = Callable[[Path, Verdict, Image.Image, Image.Image], None]


@dataclass
class Record:
    """What `measure` needs of a `predict`, and digests by which an edit shows.

    `photos` holds, by its name among the results, each photo's `Verdict` and where its `file` is.
    `masks` are digests of the labels that the model gave, and `tables` of the files last written.
    """

    about: str = ""
    parts: int = 0
    names: dict[str, list[int]] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    photos: dict[str, dict[str, Any]] = field(default_factory=dict)
    masks: dict[str, str] = field(default_factory=dict)
    tables: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, out: Path) -> "Record | None":
        """None for a folder of a release that kept none."""
        path = out / _RECORD
        try:
            return cls(**json.loads(path.read_bytes())) if path.exists() else None
        except (ValueError, TypeError):
            raise PdiscoError(f"{path} is damaged. Remove it, and measure with --model.") from None

    def write(self, out: Path) -> None:
        files.write(out / _RECORD, json.dumps(vars(self)))


def mask_of(name: Path) -> str:
    """The path, inside the results, of the mask of the photo with this name."""
    return _picture("masks", name, "png")


def _picture(folder: str, name: Path, kind: str) -> str:
    if len(os.fsencode(name.name)) > LONGEST_NAME:
        name = name.with_name(f"{name.name[:40]}-{files.digest(name.name)}")
    return Path(folder, f"{name}.{kind}").as_posix()


def digest_of(labels: Image.Image) -> str:
    return f"{labels.width}x{labels.height}-{hashlib.sha1(labels.tobytes()).hexdigest()}"


def read_mask(path: Path, names: PartNames) -> Image.Image:
    """A mask's labels, by its colours: an editor may have saved it in any mode, or reordered it."""
    try:
        with Image.open(path) as image:
            rgba = image.convert("RGBA")
    except FileNotFoundError:
        raise PdiscoError(f"The mask {path} is missing.") from None
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise PdiscoError(f"The mask {path} cannot be read: {error}.") from None
    pixels = np.asarray(rgba).view("<u4")[..., 0]
    # An eraser leaves a clear or a black ground.
    pixels = np.where(pixels >> 24 == 0, _code((0, 0, 0)), pixels)
    ours = np.roll(palette.colours(names.parts), 1, axis=0)
    label_of = {_code((0, 0, 0)): 0} | {_code(ours[k]): k for k in range(names.parts, -1, -1)}
    codes = np.array(sorted(label_of), np.uint32)
    places = np.searchsorted(codes, pixels).clip(max=len(codes) - 1)
    if (is_stray := codes[places] != pixels).any():
        y, x = divmod(int(is_stray.argmax()), rgba.width)
        colour = np.asarray(rgba)[y, x].tobytes().removesuffix(b"\xff").hex()
        raise PdiscoError(
            f"The mask {path} has {is_stray.sum()} pixels in no part's colour, such as #{colour} "
            f"at x={x}, y={y}. Paint with a hard pencil, in colours picked from the mask."
        )
    labels = np.array([label_of[code] for code in codes.tolist()], np.uint8)[places]
    return palette.merged(labels, names)


def _code(rgb: Iterable[int]) -> int:
    return int.from_bytes(bytes([*map(int, rgb), 255]), "little")


def earlier_rows(out: Path) -> dict[str, dict[str, str]]:
    """The rows of predictions.csv by their mask. They are all that earlier releases recorded."""
    if not (out / TABLE).exists():
        return {}
    with (out / TABLE).open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return {row.get("mask") or "": row for row in csv.DictReader(file)}


def differs_from_its_row(labels: Image.Image, row: dict[str, str]) -> bool:
    """Whether a mask no longer has the areas and centroids that its row gives."""
    ends = ("_area", "_x", "_y")
    cells = [cell for column, cell in row.items() if str(column).endswith(ends)]
    then = {tuple(cells[i : i + 3]) for i in range(0, len(cells), 3) if cells[i + 1]}
    present = [k for k in np.unique(np.asarray(labels)).tolist() if k]
    return then != {tuple(map(str, measure(labels, [k]))) for k in present}


def check_is_ours(out: Path, photos: list[Path]) -> None:
    """Write only where nothing is yet, or over earlier results that are not among the inputs."""
    folders = [out / name for name in FOLDERS]
    ours = any((folder / files.OUTPUT_MARKER).exists() for folder in folders)
    taken = [f for f in folders if any(f.glob("*")) and not (f / files.OUTPUT_MARKER).exists()]
    taken += [out / n for n in (TABLE, SHEET) if (out / n).exists() and not ours]
    real = {folder.resolve() for folder in folders}
    taken += [photo for photo in photos if real.intersection(photo.resolve().parents)]
    if taken:
        raise PdiscoError(f"{taken[0]} could be overwritten. Choose another out.")


def edited_tables(out: Path, record: Record | None, coco: bool) -> list[Path]:
    """Those that would be written anew, and are no longer as they were written."""
    if coco and (out / COCO_FILE).exists() and not tables.is_our_coco(out / COCO_FILE):
        raise PdiscoError(f"{out / COCO_FILE} could be overwritten. Choose another out.")
    names = [TABLE, *[PARTS_TABLE] * _may_write_parts(out), *[COCO_FILE] * coco]
    there = [out / name for name in names if (out / name).exists()]
    known = record.tables if record else {}

    def is_edited(path: Path) -> bool:
        if path.name in known:
            return files.file_digest(path) != known[path.name]
        return _has_other_columns(path)

    return list(filter(is_edited, there))


def _has_other_columns(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        columns = next(csv.reader(file), []) if path.suffix == ".csv" else []
    ours = {*tables.COLUMNS, *tables.columns_of_predictions(PartNames(0))}
    return any(name not in ours and not re.search("_(area|x|y)$", name) for name in columns)


def _may_write_parts(out: Path) -> bool:
    return not (out / PARTS_TABLE).exists() or tables.is_our_parts_table(out / PARTS_TABLE)


def edited_masks(out: Path, record: Record | None, masks: Iterable[str]) -> list[Path]:
    """Those of these masks that are there, and are not as a model made them."""
    rows = {} if record else earlier_rows(out)

    def is_edited(mask: str) -> bool:
        try:
            with Image.open(out / mask) as image:
                is_indexed, labels = image.mode == "P", image.copy()
            if record and mask in record.masks:
                if is_indexed and digest_of(labels) == record.masks[mask]:
                    return False
                names = PartNames(record.parts, record.names)
                return digest_of(read_mask(out / mask, names)) != record.masks[mask]
            return not is_indexed or mask not in rows or differs_from_its_row(labels, rows[mask])
        except (OSError, PdiscoError):
            return True

    return [out / mask for mask in masks if (out / mask).exists() and is_edited(mask)]


@contextmanager
def writer(out: Path, record: Record, coco: bool, with_masks: bool) -> Iterator[Add]:
    """Give a function that adds a photo. Nothing in `out` changes until the last one is added.

    Without `with_masks`, the masks are the user's, and stay as they are.
    """
    stage, names = out / _STAGE, PartNames(record.parts, record.names)
    with_parts = _may_write_parts(out)
    if not with_parts:
        log.warning(f"{out / PARTS_TABLE} is not ours, so it stays, and ours is not written.")
    if not coco and (out / COCO_FILE).exists():
        log.info(f"{out / COCO_FILE} stays as it was: only --coco writes it anew.")
    with _staged(out, stage):
        with ExitStack() as stack:
            card = stack.enter_context(sheet.writer(stage, names, record.about, record.skipped))
            row = stack.enter_context(tables.predictions_writer(stage, names))
            rows = stack.enter_context(tables.parts_writer(stage, names)) if with_parts else None
            codes = stack.enter_context(tables.coco_writer(stage, names)) if coco else None

            def add(name: Path, verdict: Verdict, photo: Image.Image, labels: Image.Image) -> None:
                # What takes memory comes first, so that a photo that lacks it gets no row.
                colours = tables.colours_of(verdict, photo, labels)
                pictures = _save(stage, name, photo, labels, names, with_masks)
                if codes:
                    codes(name, labels)
                if rows:
                    rows(verdict, labels, pictures[1], colours)
                row(verdict, labels, pictures)
                card(
                    verdict.best,
                    pictures,
                    verdict.flags,
                    verdict.edited,
                    verdict.folder_class,
                    colours,
                )

            yield add
        written = [name for name in (TABLE, PARTS_TABLE, COCO_FILE) if (stage / name).exists()]
        record.tables |= {name: files.file_digest(stage / name) for name in written}
        record.write(stage)


@contextmanager
def _staged(out: Path, stage: Path) -> Iterator[None]:
    try:
        with files.locked(out / ".lock", timeout=0):
            shutil.rmtree(stage, ignore_errors=True)
            try:
                yield
                for folder in FOLDERS:
                    files.write(out / folder / files.OUTPUT_MARKER, "")
                # The tables go last, so that they never speak of pictures that are not there.
                for path in sorted(stage.rglob("*"), key=lambda path: path.parent == stage):
                    if path.is_file():
                        target = out / path.relative_to(stage)
                        target.parent.mkdir(parents=True, exist_ok=True)
                        path.replace(target)
            finally:
                shutil.rmtree(stage, ignore_errors=True)
    except Timeout:
        raise PdiscoError(f"Another process is writing results to {out}.") from None


def _save(
    out: Path,
    name: Path,
    photo: Image.Image,
    labels: Image.Image,
    names: PartNames,
    with_mask: bool,
) -> list[str]:
    """Write the overlay, the mask, the thumbnail and the cut-outs; return their paths in `out`."""
    overlay = palette.overlay(photo, labels)
    kind = "jpg" if max(photo.size) <= LARGEST_JPEG_SIDE else "png"
    pictures = {
        _picture("overlays", name, kind): overlay,
        mask_of(name): labels,
        _picture("thumbnails", name, "jpg"): sheet.thumbnail(photo, overlay),
        _picture("thumbnails", name, "webp"): sheet.cut_outs(photo, labels, list(names.legend)),
    }
    text = PngInfo()
    if names.given:
        text.add_itxt("parts", json.dumps(names.legend, ensure_ascii=False))
    for path, picture in pictures.items():
        if with_mask or picture is not labels:
            (out / path).parent.mkdir(parents=True, exist_ok=True)
            picture.save(out / path, quality=90, pnginfo=text)
    return list(pictures)
