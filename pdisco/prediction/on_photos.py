"""Parts in any photo: an overlay and a mask at its own size, tables and a contact sheet."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from pdisco._support import files
from pdisco._support.errors import PdiscoError, explained
from pdisco._support.progress import say, track
from pdisco.config import Config
from pdisco.data.finding import collect
from pdisco.data.photos import BadPhoto, NoRoomForPhoto, mention_pages, open_photo
from pdisco.display import palette, report
from pdisco.features import backbones, hardware
from pdisco.model import PDiscoFormer
from pdisco.prediction import coco as coco_file
from pdisco.prediction import one_photo, parts_table
from pdisco.prediction.folder_classes import folder_classes
from pdisco.storage import weights
from pdisco.storage.names import PartNames

FOLDERS = ("overlays", "masks", "thumbnails")
LARGEST_JPEG_SIDE, LONGEST_NAME = 65500, 250


class Summary(NamedTuple):
    """The folder of results, how many photos are in it, and the photos that could not be read."""

    out: Path
    done: int
    skipped: list[Path]


def predict(
    model: PDiscoFormer | str | Path,
    photos: str | Path | Iterable[str | Path],
    out: str | Path,
    image_size: int | None = None,
    device: str | None = None,
    refine: bool = False,
    coco: bool = False,
) -> Summary:
    """Find the parts in photos or folders of photos, and write the results to `out`.

    `model` is anything that `load` opens. Each whole photo is shown with its shorter side at
    `image_size`, by default the model's own. A photo that cannot be read is named and skipped.
    `refine` moves the masks to the photo's own edges, and `coco` also writes them as COCO JSON.
    """
    config, out = Config(image_size=image_size, device=device), Path(out).expanduser()
    with explained():
        paths, where = collect(photos), hardware.device(config)
        source, model = model, weights.load(model).to(where)
        size = config.image_size if image_size else model.image_size
        backbones.check_size(size, model.backbone.stride)
        if coco and (out / coco_file.FILE).exists() and not coco_file.is_ours(out / coco_file.FILE):
            raise PdiscoError(f"{out / coco_file.FILE} could be overwritten. Choose another out.")
        _claim(out, paths)
        about = _about(source, model, size, refine)
        skipped, flagged, add = [], 0, None
        reasons: list[str] = []
        with ExitStack() as written:
            for path in track(paths, len(paths), "Photos"):
                try:
                    photo = open_photo(path)
                except (BadPhoto, NoRoomForPhoto) as error:
                    say(f"Skipped: {error}")
                    skipped.append(path)
                    reasons.append(str(error))
                    continue
                mention_pages(path, photo.info["pages"])
                # Not before a photo is read: an empty table must not replace a good one.
                add = add or written.enter_context(
                    _results(out, model, paths, about, reasons, coco)
                )
                found = one_photo.examine(model, photo, size, refine)
                add(path, found)
                flagged += bool(found.flags)
    done = len(paths) - len(skipped)
    outcome = f"{flagged} flagged. Open {out / report.SHEET}"
    unchanged = f"Nothing in {out} was changed."
    say(f"{done} photos done, {len(skipped)} skipped. {outcome if done else unchanged}")
    return Summary(out, done, skipped)


def _about(source: object, model: PDiscoFormer, size: int, refine: bool) -> str:
    name = f"Model {os.fspath(source)}" if isinstance(source, str | os.PathLike) else "A model"
    text = f"{name}: {model.head.parts} parts on {model.backbone.name}, at {size} px."
    text += " The masks are refined." * refine
    if not weights.experience_of(model):
        text += " It has no record of its training photos, so it flags only photos with no object."
    return text


@contextmanager
def _results(
    out: Path, model: PDiscoFormer, paths: list[Path], about: str, skipped: list[str], coco: bool
) -> Iterator[Callable[[Path, one_photo.Finding], None]]:
    """Give a function that adds a photo to every file of results."""
    # Results mirror the folders below this one, so equal file names do not collide.
    root = Path(os.path.commonpath([os.path.abspath(path.parent) for path in paths]))
    names, classes = weights.names_of(model), folder_classes(paths, root, model.classes)
    table = out / report.PARTS_TABLE
    with ExitStack() as stack:
        to_report = stack.enter_context(report.writer(out, names, about, skipped))
        to_coco = stack.enter_context(coco_file.writer(out, names)) if coco else None
        to_table = None
        if table.exists() and not parts_table.is_ours(table):
            say(f"Warning: {table} is not ours, so it stays, and no table of parts is written.")
        else:
            to_table = stack.enter_context(parts_table.writer(out, model))
        if not coco and (out / coco_file.FILE).exists():
            say(f"{out / coco_file.FILE} stays as it was: only --coco writes it anew.")

        def add(path: Path, found: one_photo.Finding) -> None:
            name = Path(os.path.relpath(path, root))
            pictures = _save(out, name, found.photo, found.labels, names)
            to_report(path, found.best, found.labels, pictures, found.flags)
            if to_table:
                to_table(path, pictures[1], classes[path], found)
            if to_coco:
                to_coco(name, found.labels)

        yield add


def _claim(out: Path, photos: list[Path]) -> None:
    """Write only where nothing is yet, or over earlier results that are not among the inputs."""
    folders = [out / name for name in FOLDERS]
    ours = any((folder / files.OUTPUT_MARKER).exists() for folder in folders)
    taken = [f for f in folders if any(f.glob("*")) and not (f / files.OUTPUT_MARKER).exists()]
    taken += [out / n for n in (report.TABLE, report.SHEET) if (out / n).exists() and not ours]
    real = {folder.resolve() for folder in folders}
    taken += [photo for photo in photos if real.intersection(photo.resolve().parents)]
    if taken:
        raise PdiscoError(f"{taken[0]} could be overwritten. Choose another out.")
    for folder in folders:
        files.write(folder / files.OUTPUT_MARKER, "")


def _save(
    out: Path, name: Path, photo: Image.Image, labels: Image.Image, names: PartNames
) -> list[str]:
    """Write the overlay, the mask and the thumbnail; return their paths inside `out`."""
    if len(os.fsencode(name.name)) > LONGEST_NAME:
        name = name.with_name(f"{name.name[:40]}-{files.digest(name.name)}")
    overlay = palette.overlay(photo, labels)
    pictures = (overlay, labels, report.thumbnail(photo, overlay))
    kinds = ("jpg" if max(photo.size) <= LARGEST_JPEG_SIDE else "png", "png", "jpg")
    paths = [Path(folder, f"{name}.{kind}") for folder, kind in zip(FOLDERS, kinds, strict=True)]
    text = PngInfo()
    if names.given:
        text.add_itxt("parts", json.dumps(names.legend, ensure_ascii=False))
    for path, picture in zip(paths, pictures, strict=True):
        with files.atomic(out / path) as partial:
            picture.save(
                partial, "PNG" if path.suffix == ".png" else "JPEG", quality=90, pnginfo=text
            )
    return [path.as_posix() for path in paths]
