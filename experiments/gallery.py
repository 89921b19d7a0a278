"""The same photos under each prior, for the ablation's pictures and the explorer.

What the models make of them is recorded, so no page needs ViT-B. The photos are not.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image

import pdisco
from experiments import RESULTS, claim, records
from experiments.claim import PRIORS
from experiments.grid import PARTS
from pdisco import Config, metrics
from pdisco._support import files
from pdisco.data import Sample, views
from pdisco.data.photos import open_photo
from pdisco.display import figures, palette
from pdisco.display.explorer import EXAMPLE_PHOTO, Explorer, Reading
from pdisco.features.cache import FeatureCache, true_labels
from pdisco.scoring.tally import cropped_keypoints
from pdisco.storage import weights

FOLDER = "gallery"
# Test photos of a few classes, so that a small copy of a data set is enough to show the gallery.
POOL = RESULTS / "gallery-pool.txt"
# Seed 0, whatever it scored.
SETTINGS = {name: settings | {"parts": PARTS[name]} for name, settings in claim.SETTINGS.items()}
# The side at which photos are ranked, whatever a model's own.
SIZE = 224


def _misses(sample: Sample, maps: torch.Tensor) -> float:
    """How badly maps (1, K+1, H, W) fail: by foreground IoU, or by keypoints on the background."""
    if sample.mask:
        true, found = true_labels(sample.mask, SIZE) > 0, metrics.foreground(maps, SIZE)[0].numpy()
        # Some Flowers masks are empty: a failure of the mask, not of the model.
        return 1 - (true & found).sum() / (true | found).sum() if true.any() else 0
    points, visible, _ = cropped_keypoints([sample], SIZE)
    return float(
        (metrics.labels_at(maps, points, SIZE)[visible] == maps.shape[1] - 1).float().mean()
    )


def _wingspan(sample: Sample, wings: list[int]) -> float:
    points, visible, _ = cropped_keypoints([sample], SIZE)
    return float(torch.dist(*points[0, wings]) * visible[0, wings].all())


def _features(run: pdisco.Run, sample: Sample) -> torch.Tensor:
    size, bfloat16 = run.config.image_size, run.config.mixed_precision == "bf16"
    cache = FeatureCache(run.model.backbone, size, torch.device("cpu"), bfloat16=bfloat16)
    return next(cache.stream([sample]))[1]


@torch.no_grad()
def _choose(name: str, run: pdisco.Run) -> dict[Sample, str]:
    """Evenly spaced photos, for birds the widest wingspans, and total variation's worst."""
    dataset, names = pdisco.data.load(name), set(POOL.read_text().split())
    pool = [sample for sample in dataset.test if sample.path.name in names] or dataset.test[:48]
    chosen = {Sample(EXAMPLE_PHOTO, 0): "our example"} if name == "flowers" else {}
    wings = dataset.pairs.get("wings")
    chosen |= dict.fromkeys(figures.spread(pool, 2 if wings else 4 - len(chosen)), "evenly spaced")
    if wings:
        widest = sorted((s for s in pool if s not in chosen), key=lambda s: -_wingspan(s, wings))
        chosen |= dict.fromkeys(widest[:2], "widest wings")
    rest = [sample for sample in pool if sample not in chosen]
    worst = max(rest, key=lambda s: _misses(s, run.model.head.maps(_features(run, s))))
    return chosen | {worst: "worst"}


def record(results: Path) -> None:
    """Also keeps the heads, with which a live explorer reads a reader's own photo."""
    for name, settings in SETTINGS.items():
        runs = {prior: records.train(Config(**settings, prior=prior)) for prior in PRIORS}
        chosen = _choose(name, runs["tv"])
        about: dict[str, Any] = {"photos": {s.path.name: reason for s, reason in chosen.items()}}
        about |= {"classes": runs["tv"].model.classes, "flags": {}, "commits": {}}
        arrays: dict[str, Any] = {}
        for prior, run in runs.items():
            readings = [Reading.of(run.model, _features(run, sample)) for sample in chosen]
            logits, votes, about["flags"][prior] = zip(*readings, strict=True)
            arrays[f"{prior}/logits"] = torch.stack([x - x.amax(0) for x in logits]).half().numpy()
            arrays[f"{prior}/votes"] = torch.stack(votes).half().numpy()
            about["commits"][prior] = run.provenance["commit"]
            files.write(_head(name, prior, results), weights.locate(run.folder).read_bytes())
        np.savez_compressed(results / FOLDER / name, about=json.dumps(about), **arrays)


def _head(name: str, prior: str, results: Path) -> Path:
    return results / FOLDER / f"{name}-{prior}.safetensors"


def about(name: str, results: Path = RESULTS) -> dict[str, Any]:
    """Among other things, `photos` gives the reason for which each file was picked."""
    return json.loads(str(np.load(results / FOLDER / f"{name}.npz")["about"]))


def readings(name: str, prior: str, results: Path = RESULTS) -> dict[str, Reading]:
    stored, known = np.load(results / FOLDER / f"{name}.npz"), about(name, results)
    logits, votes = (torch.tensor(stored[f"{prior}/{x}"]).float() for x in ("logits", "votes"))
    found = map(Reading, logits, votes, known["flags"][prior])
    return dict(zip(known["photos"], found, strict=True))


def photos(name: str) -> dict[str, Image.Image]:
    """The central squares of those photos of a gallery that are on disk, by file name."""
    on_disk = name == "critters" or pdisco.data.is_on_disk(name)
    samples = [Sample(EXAMPLE_PHOTO, 0), *(pdisco.data.load(name).test if on_disk else [])]
    at_hand = {sample.path.name: sample for sample in samples}
    found = {photo: at_hand[photo].open() for photo in about(name)["photos"] if photo in at_hand}
    return {key: views.centre_crop(photo, min(photo.size)) for key, photo in found.items()}


def draw(name: str) -> Figure:
    """A column for each photo, and a row for each prior."""
    found, reasons, side = photos(name), about(name)["photos"], (figures.SIDE, figures.SIDE)

    def picture(photo: str, reading: Reading) -> Image.Image:
        maps = reading.logits.softmax(0).numpy()
        if photo in found:
            return figures.tinted(found[photo], maps)
        return palette.label_image(maps, side)

    rows = {
        title: [picture(*pair) for pair in readings(name, prior).items()]
        for prior, title in PRIORS.items()
    }
    if found:
        blank = Image.new("RGB", side, "white")
        rows = {"photo": [found.get(photo, blank).resize(side) for photo in reasons]} | rows
    return figures.grid(list(rows.values()), list(reasons.values()), list(rows), PARTS[name])


def draw_example(results: Path) -> None:
    """The README's picture: the example flower under each prior."""
    photo, row = open_photo(EXAMPLE_PHOTO), []
    for prior in PRIORS:
        reading = readings("flowers", prior, results)[EXAMPLE_PHOTO.name]
        row.append(figures.tinted(photo, reading.logits.softmax(0)))
    figure = figures.grid([[views.centre_crop(photo, figures.SIDE), *row]])
    for axes, title in zip(figure.axes, ["photo", *PRIORS.values()], strict=True):
        axes.set_title(title, fontsize=16)
    files.write(results / "priors.webp", figures.render(figure, "webp"))


def explorer(name: str) -> Explorer:
    """The three priors abreast, and in the lists the packaged head with our defaults."""
    widget, found = Explorer(three_abreast=True), photos(name)
    for key, photo in found.items():
        widget.add_photo(photo, key)
    for prior, title in PRIORS.items():
        read = [reading for key, reading in readings(name, prior).items() if key in found]
        widget.add_recorded(_head(name, prior, RESULTS), title, about(name)["classes"], read)
    widget.add_model(name.replace("cub", "birds"), "the defaults of fast")
    return widget


def note(*names: str) -> str:
    """What to expect where photos are missing, and how to get them."""
    if all(len(photos(name)) == len(about(name)["photos"]) for name in names):
        return ""
    return (
        "*This copy of the book was built without the photos of Flowers or CUB, which we may not "
        "pass on. Where one is missing, its parts stand alone on black, or it is left out. "
        "`make book-with-photos` downloads them (1.7 GB) and builds the book with them.*"
    )
