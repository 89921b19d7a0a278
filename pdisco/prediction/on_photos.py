"""Parts in any photo: an overlay and a mask at its own size, a table and a contact sheet."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image

from pdisco._support import files
from pdisco._support.errors import PdiscoError, explained
from pdisco._support.progress import say, track
from pdisco.config import Config
from pdisco.data import views
from pdisco.data.finding import collect
from pdisco.data.photos import BadPhoto, NoRoomForPhoto, mention_pages, open_photo
from pdisco.display import palette, report
from pdisco.features import backbones, hardware
from pdisco.model import PDiscoFormer
from pdisco.storage import weights

FOLDERS = ("overlays", "masks", "thumbnails")
LARGEST_JPEG_SIDE, LONGEST_NAME = 65500, 250


class Summary(NamedTuple):
    """The folder of results, how many photos are in it, and the photos that could not be read."""

    out: Path
    done: int
    skipped: list[Path]


@torch.no_grad()
def predict(
    model: PDiscoFormer | str | Path,
    photos: str | Path | Iterable[str | Path],
    out: str | Path,
    image_size: int | None = None,
    device: str | None = None,
) -> Summary:
    """Find the parts in photos or folders of photos, and write the results to `out`.

    `model` is anything that `load` opens. Each whole photo is shown with its shorter side at
    `image_size`, by default the model's own. A photo that cannot be read is named and skipped.
    """
    config, out = Config(image_size=image_size, device=device), Path(out).expanduser()
    with explained():
        paths, where = collect(photos), hardware.device(config)
        model = weights.load(model).to(where)
        size = config.image_size if image_size else model.image_size
        backbones.check_size(size, model.backbone.stride)
        _claim(out, paths)
        # Results mirror the folders below this one, so equal file names do not collide.
        root = os.path.commonpath([os.path.abspath(path.parent) for path in paths])
        skipped, add = [], None
        with ExitStack() as written:
            for path in track(paths, len(paths), "Photos"):
                try:
                    photo = open_photo(path)
                except (BadPhoto, NoRoomForPhoto) as error:
                    say(f"Skipped: {error}")
                    skipped.append(path)
                    continue
                mention_pages(path, photo.info["pages"])
                # Not before a photo is read: an empty table must not replace a good one.
                add = add or written.enter_context(report.writer(out, model.head.parts))
                pixels = views.whole_photo(photo, size, model.backbone.stride).to(where)
                maps, _, logits = model(model.backbone.normalise(pixels)[None])
                labels = palette.label_image(maps[0].cpu().numpy(), photo.size)
                pictures = _save(out, Path(os.path.relpath(path, root)), photo, labels)
                chances = zip(model.classes, logits[0].softmax(0).tolist(), strict=True)
                add(path, max(chances, key=lambda pair: pair[1], default=None), labels, pictures)
    done = len(paths) - len(skipped)
    outcome = f"Open {out / report.SHEET}" if done else f"Nothing in {out} was changed."
    say(f"{done} photos done, {len(skipped)} skipped. {outcome}")
    return Summary(out, done, skipped)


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


def _save(out: Path, name: Path, photo: Image.Image, labels: Image.Image) -> list[str]:
    """Write the overlay, the mask and the thumbnail; return their paths inside `out`."""
    if len(os.fsencode(name.name)) > LONGEST_NAME:
        name = name.with_name(f"{name.name[:40]}-{files.digest(name.name)}")
    overlay = palette.overlay(photo, labels)
    pictures = (overlay, labels, report.thumbnail(photo, overlay))
    kinds = ("jpg" if max(photo.size) <= LARGEST_JPEG_SIDE else "png", "png", "jpg")
    paths = [Path(folder, f"{name}.{kind}") for folder, kind in zip(FOLDERS, kinds, strict=True)]
    for path, picture in zip(paths, pictures, strict=True):
        with files.atomic(out / path) as partial:
            picture.save(partial, "PNG" if path.suffix == ".png" else "JPEG", quality=90)
    return [path.as_posix() for path in paths]
