"""The measurements. Each runs in a process of its own, so that its peak memory is its own."""

import os
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch

import pdisco
from pdisco import Config, training
from pdisco.features import PATCHES_PER_BATCH, FeatureCache, hardware
from pdisco.training import epochs, kmeans_start

FAST = Config(dataset="flowers", device="cpu")
PAPER = Config(dataset="flowers", device="cpu", recipe="paper", backbone=FAST.backbone)
PHOTOS_PER_ROUND, PAPER_BATCH, ROUNDS = 16, 4, 3


def peak_gigabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def _seconds(work: Callable[..., Any], *arguments: Any) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def _epochs(config: Config, photos: int | None = None) -> Any:
    """A generator that trains one epoch at each `next`, on the first training photos."""
    flowers = pdisco.data.load("flowers")
    dataset = replace(flowers, train=flowers.train[:photos], test=flowers.test[:1])
    model, accelerator = training.build_model(config, dataset.classes), hardware.accelerator(config)
    features, batches = training.prepare(model, config, dataset, accelerator)
    if config.prototype_start == "kmeans":
        model.head.prototypes.data = kmeans_start.from_kmeans(
            features, dataset.train, config.parts, 0
        )
    return epochs.fit(model, batches, len(dataset.train), config, accelerator)


def whole_run() -> dict[str, float]:
    """A whole run with its figures, which also fills the cache for the other probes."""
    with TemporaryDirectory() as out:
        run = pdisco.train(FAST, out=out)
        return {"photos": run.metrics["n_train"], "memory": peak_gigabytes()}


def cached_training() -> dict[str, float]:
    return {"seconds": _seconds(lambda: list(_epochs(FAST)))}


@torch.no_grad()
def extraction() -> dict[str, float]:
    """Seconds for a view: from JPEG into an empty cache, and timm's forward pass, in turns."""
    train, backbone = pdisco.data.load("flowers").train, training.build_model(FAST, []).backbone
    caches = [FeatureCache(backbone, 224, torch.device("cpu"), view) for view in range(FAST.views)]
    batches = torch.randn(len(caches) * PHOTOS_PER_ROUND, 3, 224, 224).split(
        PATCHES_PER_BATCH["cpu"] // 256
    )
    ours, bare = [], []
    with TemporaryDirectory() as os.environ["PDISCO_CACHE"]:
        for cache in caches:
            cache.fill(train[-1:])
        for i in range(ROUNDS):
            photos = train[i::ROUNDS][:PHOTOS_PER_ROUND]
            ours.append(sum(_seconds(cache.fill, photos) for cache in caches))
            bare.append(sum(_seconds(backbone.net.forward_features, x) for x in batches))
    views = len(caches) * PHOTOS_PER_ROUND
    return {"ours": median(ours) / views, "bare": median(bare) / views, "memory": peak_gigabytes()}


def paper_steps(*parts: int) -> dict[str, float]:
    """Seconds for a photo in a step of the `paper` recipe, at each K in turns."""
    config = PAPER.replace(batch_size=PAPER_BATCH)
    loops = {k: _epochs(config.replace(parts=k), PAPER_BATCH) for k in parts}
    rounds = ROUNDS + 1 if len(parts) > 1 else 1
    times = [{k: _seconds(next, steps) for k, steps in loops.items()} for _ in range(rounds)]
    seconds = {f"k{k}": median(t[k] for t in times[-ROUNDS:]) / PAPER_BATCH for k in parts}
    return seconds | {"memory": peak_gigabytes()}


def epoch(photos: int) -> dict[str, float]:
    epochs = _epochs(FAST.replace(min_steps=1, epochs=ROUNDS + 1), photos)
    times = [_seconds(next, epochs) for _ in range(ROUNDS + 1)]
    return {"seconds": median(times[1:]), "memory": peak_gigabytes()}
