"""`predict` finds the parts in any photos, and `measure` reads its masks again once corrected."""

import html
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from torch import nn

from pdisco._support.errors import PdiscoError, explained, is_lack_of_memory
from pdisco._support.progress import log, track
from pdisco.config import Config
from pdisco.data.images import BadPhoto, NoRoomForPhoto, open_photo
from pdisco.engine import backbones, hardware, palette, weights
from pdisco.engine.cache import of_whole_photo
from pdisco.engine.names import PartNames, names_of
from pdisco.engine.palette import labels_of
from pdisco.engine.training_stats import stats_of
from pdisco.model import PDiscoFormer
from pdisco.photos import refine as refining
from pdisco.photos import results
from pdisco.photos.finding import collect
from pdisco.photos.flags import flags
from pdisco.photos.folder import folder_classes
from pdisco.photos.formats import mention
from pdisco.photos.results import Record
from pdisco.photos.sheet import SHEET, TABLE
from pdisco.photos.tables import COCO_FILE, Verdict, columns_of_predictions, is_our_coco

Source = PDiscoFormer | str | Path


class Summary(NamedTuple):
    """The folder of results, how many photos are in it, and the photos that could not be read."""

    out: Path
    done: int
    skipped: list[Path]


class Finding(NamedTuple):
    """`labels` has the photo's size, with named parts merged, and `patch` is a patch's side in it.

    `best` is the likeliest class with its probability, where there are classes and an object.
    `votes` are then the K parts' shares of that class's logit.
    """

    photo: Image.Image
    labels: Image.Image
    patch: float
    best: tuple[str, float] | None
    votes: list[float]
    flags: list[str]


@torch.no_grad()
def examine(model: PDiscoFormer, photo: Image.Image, size: int, refine: bool = False) -> Finding:
    """Everything that a model finds in one whole photo."""
    head = model.head
    z = of_whole_photo(model, photo, size)
    maps, vectors, logits = head(z)
    if refine:
        labels = refining.refine(model, photo, maps[0], size)
    else:
        labels = labels_of(maps[0].cpu().numpy(), photo.size)
    best, votes, has_object = None, [], bool(labels.any())
    if model.classes and has_object:
        chance, index = logits[0].softmax(0).max(0)
        best = model.classes[int(index)], float(chance)
        votes = (head.part_scores(vectors)[0, :, index] / head.parts).tolist()
    merged, patch = palette.merged(labels, names_of(model)), photo.width / maps.shape[3]
    return Finding(photo, merged, patch, best, votes, flags(model, z, maps, has_object))


def predict(
    model: Source,
    photos: str | Path | Iterable[str | Path],
    out: str | Path,
    image_size: int | None = None,
    device: str | None = None,
    refine: bool = False,
    coco: bool = False,
    overwrite: bool = False,
    backbone: nn.Module | str | None = None,
) -> Summary:
    """Find the parts in photos or folders of photos, and write the results to `out`.

    `model` and `backbone` are as in `load`. Each whole photo is shown with its shorter side at
    `image_size`, by default the model's own. A photo that cannot be read is named and skipped.
    `refine` moves the masks to the photo's own edges, and `coco` also writes them as COCO JSON.
    Masks and tables that were edited since an earlier `predict` are kept unless `overwrite` is set.
    """
    config, out = Config(image_size=image_size, device=device), Path(out).expanduser()
    with explained():
        raw: list[Path] = []
        paths, where = collect(photos, raw), hardware.device(config)
        source, model = model, weights.load(model, backbone).to(where)
        size = config.image_size if image_size else model.image_size
        backbones.check_size(size, model.backbone.stride)
        # Results mirror the folders below this one, so equal file names do not collide.
        root = Path(os.path.commonpath([os.path.abspath(path.parent) for path in paths]))
        name_of = {path: Path(os.path.relpath(path, root)) for path in paths}
        results.check_is_ours(out, paths)
        earlier = Record.read(out)
        masks = [] if overwrite else map(results.mask_of, name_of.values())
        edited = results.edited_masks(out, earlier, masks) + results.edited_tables(
            out, earlier, coco
        )
        _keep(edited, overwrite, f" `pdisco measure {out}` makes the tables from edited masks.")

        record = Record(
            _about(source, model, size, refine), model.head.parts, names_of(model).given
        )
        record.skipped = [f"{path} is a RAW file. Export it as JPEG or TIFF." for path in raw]
        if earlier:
            record.masks, record.tables = earlier.masks, earlier.tables
        classes, skipped, flagged = folder_classes(paths, root, model.classes), [], 0
        # With no readable photo, nothing is written: an empty table must not replace a good one.
        with suppress(_NothingToWrite), results.writer(out, record, coco, with_masks=True) as add:
            for path, name in track(name_of.items(), len(paths), "Photos"):
                try:
                    photo = open_photo(path)
                    mention(path, photo.info)
                    found = examine(model, photo, size, refine)
                    verdict = _verdict(model, path, classes[path], found)
                    _note(record, out, name, path, verdict)
                    add(name, verdict, photo, found.labels)
                except Exception as error:
                    record.photos.pop(name.as_posix(), None)
                    record.skipped.append(_why_skipped(path, error))
                    log.info(f"Skipped: {record.skipped[-1]}")
                    skipped.append(path)
                else:
                    record.masks[results.mask_of(name)] = results.digest_of(found.labels)
                    flagged += bool(verdict.flags)
            if not record.photos:
                raise _NothingToWrite
    done = len(paths) - len(skipped)
    outcome = f"{flagged} flagged. Open {out / SHEET}" if done else f"Nothing in {out} was changed."
    log.info(f"{done} photos done, {len(skipped)} skipped. {outcome}")
    return Summary(out, done, skipped)


class _NothingToWrite(Exception):
    pass


def _keep(edited: list[Path], overwrite: bool, advice: str = "") -> None:
    if edited and not overwrite:
        others = f", as were {len(edited) - 1} more files" if edited[1:] else ""
        advice = advice if edited[0].suffix == ".png" else ""
        raise PdiscoError(
            f"{edited[0]} was edited{others}, and would be lost. Move that away or choose another "
            f"folder, or add --overwrite.{advice}"
        )


def _why_skipped(path: Path, error: Exception) -> str:
    if isinstance(error, BadPhoto | NoRoomForPhoto):
        return str(error)
    if is_lack_of_memory(error):
        return f"Memory ran out on {path}. Close other programs, or make it smaller."
    raise error


def _about(source: object, model: PDiscoFormer, size: int, refine: bool) -> str:
    name = f"Model {os.fspath(source)}" if isinstance(source, str | os.PathLike) else "A model"
    text = f"{name}: {model.head.parts} parts on {model.backbone.name}, at {size} px."
    text += " The masks are refined." * refine
    if not stats_of(model):
        text += " It has no record of its training photos, so it flags only photos with no object."
    return text


def _verdict(model: PDiscoFormer, path: Path, folder_class: str, found: Finding) -> Verdict:
    stats = stats_of(model)
    trained_on = stats.includes(path) if stats else None
    return Verdict(str(path), folder_class, trained_on, *found[2:])


def _note(record: Record, out: Path, name: Path, file: Path, verdict: Verdict) -> None:
    """The photo's place is noted twice, so that either it or the results may be moved."""
    places = [os.path.abspath(file)]
    with suppress(ValueError):  # On Windows, no relative path leads to another drive.
        places.insert(0, os.path.relpath(file.resolve(), out.resolve()))
    record.photos[name.as_posix()] = vars(verdict) | {"flags": list(verdict.flags), "file": places}


def measure(
    folder: str | Path,
    model: Source | None = None,
    photos: str | Path | None = None,
    overwrite: bool = False,
    backbone: nn.Module | str | None = None,
) -> Summary:
    """Make the tables, pictures and sheet of a `predict` folder again, from its masks as they are.

    `photos` is the folder of the photos, if they have moved. Only the results of an earlier release
    need their `model`. A table that was edited is kept unless `overwrite` is set.
    """
    out = Path(folder).expanduser()
    if not (out / "masks").is_dir():
        raise PdiscoError(f"{out} is not a folder that predict wrote: it has no masks.")
    with explained():
        record = Record.read(out)
        coco = (out / COCO_FILE).exists() and is_our_coco(out / COCO_FILE)
        _keep(results.edited_tables(out, record, coco), overwrite)
        record = record or _recovered(out, model, photos, backbone)
        names, edited = PartNames(record.parts, record.names), 0
        with results.writer(out, record, coco, with_masks=False) as add:
            for text, noted in track(record.photos.items(), len(record.photos), "Photos"):
                name, mask = Path(text), results.mask_of(Path(text))
                photo = open_photo(_find(name, [out / place for place in noted["file"]], photos))
                labels = results.read_mask(out / mask, names)
                if labels.size != photo.size:
                    raise PdiscoError(
                        f"The mask {out / mask} has {labels.width}×{labels.height} pixels, but "
                        f"its photo has {photo.width}×{photo.height}."
                    )
                verdict = Verdict(**{key: value for key, value in noted.items() if key != "file"})
                verdict.edited = results.digest_of(labels) != record.masks[mask]
                add(name, verdict, photo, labels)
                edited += verdict.edited
    log.info(f"{len(record.photos)} masks measured, {edited} of them edited. Open {out / SHEET}")
    return Summary(out, len(record.photos), [])


def _find(name: Path, places: list[Path], photos: str | Path | None) -> Path:
    places = [Path(photos).expanduser() / name] if photos else places
    found = next((place for place in places if place.is_file()), None)
    if not found:
        raise PdiscoError(
            f"The photo {places[-1]} is not there. Give --photos the folder that holds {name}."
        )
    return found


def _recovered(
    out: Path, source: Source | None, photos: str | Path | None, backbone: nn.Module | str | None
) -> Record:
    """The record that an earlier release did not keep, from its table, its sheet and its model."""
    rows = {mask: row for mask, row in results.earlier_rows(out).items() if row.get("path")}
    if not rows:
        raise PdiscoError(
            f"{out / TABLE} is missing or empty, so nothing says which photos these are."
        )
    if source is None:
        raise PdiscoError(
            f"{out} is from an earlier release, which did not record what the model found. Add "
            f"--model with the one that made it; {out / SHEET} may name it."
        )
    model = weights.load(source, backbone)
    page = html.unescape((out / SHEET).read_text("utf-8")) if (out / SHEET).exists() else ""
    said = re.search(r", at (\d+) px\.( The masks are refined\.)?", page)
    size, refine = (int(said[1]), bool(said[2])) if said else (model.image_size, False)
    names = names_of(model)
    if not set(columns_of_predictions(names)[:-2]) <= set(next(iter(rows.values()))):
        raise PdiscoError(f"That model does not have the parts and names of {out / TABLE}.")

    record = Record(_about(source, model, size, refine), names.parts, names.given)
    typed = {mask: Path(re.sub(r"^'(?=\s*[-=+@])", "", row["path"])) for mask, row in rows.items()}
    root = Path(os.path.commonpath([os.path.abspath(path.parent) for path in typed.values()]))
    classes = folder_classes(list(typed.values()), root, model.classes)
    for mask, path in track(typed.items(), len(typed), "Finding the parts again"):
        name = Path(os.path.relpath(path, root))
        file = _find(name, [path], photos)
        found = examine(model, open_photo(file), size, refine)
        verdict = _verdict(model, file, classes[path], found)
        verdict.path = str(path)
        _note(record, out, name, file, verdict)
        # Another machine may round a pixel otherwise, so it is the row that tells of an edit.
        labels = results.read_mask(out / mask, names)
        is_edited = results.differs_from_its_row(labels, rows[mask])
        record.masks[mask] = "" if is_edited else results.digest_of(labels)
    return record
