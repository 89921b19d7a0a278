"""The same photos under each prior. Only maps are recorded; photos go under them if at hand."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image

import pdisco
from experiments import RESULTS, plan, records
from pdisco import Config, metrics
from pdisco.data import Sample, views
from pdisco.data.photos import open_photo
from pdisco.display import figures, palette
from pdisco.display.explorer import EXAMPLE_PHOTO
from pdisco.features.cache import true_labels
from pdisco.scoring import refinement
from pdisco.scoring.tally import cropped_keypoints

FILE = RESULTS / "gallery.npz"
# Test photos of a few classes, so that a small copy of a data set is enough to show the gallery.
POOL = RESULTS / "gallery-pool.txt"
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


def _choose(dataset: pdisco.data.Dataset, model: Any) -> dict[Sample, str]:
    """Evenly spaced photos, for birds the widest wingspans, and total variation's two worst."""
    names = set(POOL.read_text().split())
    pool = [sample for sample in dataset.test if sample.path.name in names] or dataset.test[:48]
    wings = dataset.pairs.get("wings")
    chosen = dict.fromkeys(figures.spread(pool, 2 if wings else 4), "evenly spaced")
    if wings:
        widest = sorted((s for s in pool if s not in chosen), key=lambda s: -_wingspan(s, wings))
        chosen |= dict.fromkeys(widest[:3], "widest wings")
    rest = [sample for sample in pool if sample not in chosen]
    rest.sort(key=lambda s: -_misses(s, figures.look(model, [s.open()]).maps))
    return chosen | dict.fromkeys(rest[:2], "worst")


def record(results: Path) -> None:
    arrays: dict[str, Any] = {}
    for name, parts in plan.PARTS.items():
        base = Config(dataset=name, parts=parts, image_size=SIZE, **plan.PUBLISHED)
        model = records.train(base).model
        chosen = _choose(pdisco.data.load(name), model)
        arrays[f"{name}/photos"] = [sample.path.name for sample in chosen]
        arrays[f"{name}/reasons"] = list(chosen.values())
        z = figures.features_of(model.backbone, [sample.open() for sample in chosen], SIZE)
        for start, prior in product(plan.STARTS, plan.PRIORS):
            head = records.train(base.replace(prior=prior, prototype_start=start)).model.head
            arrays[f"{name}/{start}/{prior}"] = (255 * head.maps(z)).round().byte().numpy()
    np.savez_compressed(results / FILE.name, **arrays)


def photos(name: str) -> dict[str, Image.Image]:
    """Those photos of a data set's gallery that are on disk, by file name."""
    if name != "critters" and not pdisco.data.is_on_disk(name):
        return {}
    at_hand = {sample.path.name: sample for sample in pdisco.data.load(name).test}
    return {str(n): at_hand[n].open() for n in np.load(FILE)[f"{name}/photos"] if n in at_hand}


def draw(name: str, start: str = "kmeans", priors: tuple[str, ...] = tuple(plan.PRIORS)) -> Figure:
    """A column for each photo, and a row for each prior."""
    recorded, found = np.load(FILE), photos(name)
    under = [found.get(photo) for photo in recorded[f"{name}/photos"]]
    side = (figures.SIDE, figures.SIDE)
    rows = {
        plan.PRIORS[prior]: [
            figures.tinted(photo, maps) if photo else palette.label_image(maps, side)
            for photo, maps in zip(under, recorded[f"{name}/{start}/{prior}"], strict=True)
        ]
        for prior in priors
    }
    if found:
        blank = Image.new("RGB", side, "white")
        rows = {"photo": [views.centre_crop(photo or blank, side[0]) for photo in under]} | rows
    reasons = list(recorded[f"{name}/reasons"])
    return figures.grid(list(rows.values()), reasons, list(rows), plan.PARTS[name])


def note(*names: str) -> str:
    """What to expect where photos are missing, and how to get them."""
    if all(photos(name) for name in names):
        return ""
    return (
        "*This copy of the book was built without the photos of Flowers or CUB, which we may not "
        "pass on. Where one is missing, its parts stand alone on black, or it is left out. "
        "`make book-with-photos` downloads them (1.7 GB) and builds the book with them.*"
    )


def draw_cover(results: Path) -> None:
    """The front page's picture: the example photo and the first two test critters, refined."""
    critters = [sample.open() for sample in pdisco.data.load("critters").test[:2]]
    pairs = [("flowers", open_photo(EXAMPLE_PHOTO))] + [("critters", photo) for photo in critters]
    side, gap = figures.SIDE, 8
    cover = Image.new("RGB", (3 * side + 2 * gap, 2 * side + gap), "white")
    for i, (head, photo) in enumerate(pairs):
        packaged = results / "heads" / f"{head}.safetensors"
        model = pdisco.load(packaged if packaged.exists() else head)
        square = views.centre_crop(photo, min(photo.size))
        maps = figures.look(model, [photo]).maps[0]
        labels = refinement.refine(model, square, maps, model.image_size, (side, side))
        small = views.centre_crop(photo, side)
        tinted = palette.overlay(small, palette.coloured(labels, model.head.parts))
        cover.paste(small, (i * (side + gap), 0))
        cover.paste(tinted, (i * (side + gap), side + gap))
    cover.save(results / "cover.webp", quality=85)
