"""The runs of the paper's own training: `frozen` on Flowers and CUB, and every recipe on a GPU."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from experiments.records import Experiment, variants
from pdisco.config import FOR_BIRDS

SEEDS = 5
PARTS = (4, 2, 8)
FROZEN, KMEANS = "pdisco, frozen", "k-means alone"
SMALL = "facebook/dinov2-with-registers-small"
UNTRAINED = {"prototype_start": "kmeans", "epochs": 0}

BIRD_SEEDS = 3
BIRD_PARTS = (8, 16)
# A view at 518 px takes five times the patches. To bring the study within a few core-hours, we
# train on a third of the photos and compute the features in bfloat16.
BIRDS: dict[str, Any] = FOR_BIRDS["frozen"] | {
    "dataset": "experiments.subsets:ten_of_each_bird",
    "recipe": "frozen",
    "mixed_precision": "bf16",
}


def pairs() -> Iterator[Experiment]:
    """How many cached pairs of views a photo needs, on validation photos."""
    counts = {count: {"pairs": count} for count in (1, 2, 4)}
    return variants("pairs", counts, SEEDS, {}, dataset="flowers", recipe="frozen", split="val")


def fewest_good_pairs(rows: pd.DataFrame) -> int:
    """The fewest pairs that score within the seeds' spread of the best."""
    scores = rows.groupby("pairs").foreground_iou.agg(["mean", "std"])
    best = scores.loc[scores["mean"].idxmax()]
    return int(scores.index[scores["mean"] >= best["mean"] - best["std"]].min())


def flowers() -> Iterator[Experiment]:
    """The recipe as it stands, and the k-means start on the same features with no training."""
    for method, changes, seeds in [(FROZEN, {}, SEEDS), (KMEANS, UNTRAINED, 3)]:
        each_k = {parts: {"parts": parts} | changes for parts in PARTS}
        labels = {"method": method}
        yield from variants("parts", each_k, seeds, labels, dataset="flowers", recipe="frozen")


def birds() -> Iterator[Experiment]:
    methods = {FROZEN: {}, KMEANS: UNTRAINED}
    for parts in BIRD_PARTS:
        yield from variants("method", methods, BIRD_SEEDS, {"parts": parts}, parts=parts, **BIRDS)


def on_a_gpu() -> Iterator[Experiment]:
    """Each recipe in full and in half precision, on `critters` with ViT-S."""
    precisions = {"full": {"mixed_precision": "no"}, "bfloat16": {"mixed_precision": "bf16"}}
    # At batch 32, these 256 photos make about as many steps as Flowers does at 128.
    recipes = {"fast": {}, "frozen": {"batch_size": 32, "pairs": 1}, "paper": {"batch_size": 32}}
    for recipe, settings in recipes.items():
        common = {"recipe": recipe, "backbone": SMALL, "device": "cuda"} | settings
        yield from variants("precision", precisions, SEEDS, {"recipe": recipe}, **common)
