"""A whole run: data, features, the start, the loop, the metrics and the run folder."""

import time
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list

from pdisco import backbones, data, evaluation, hardware, loop, start, weights
from pdisco.batches import CachedBatches, LiveBatches
from pdisco.config import Config, check_dataset
from pdisco.data import Dataset
from pdisco.errors import explained
from pdisco.features import FeatureCache, Features, check_space
from pdisco.model import Head, PDiscoFormer
from pdisco.progress import say
from pdisco.runs import Run

# Warped views only teach equivariance, which does not need the detail of a large image.
LARGEST_WARPED_VIEW = 224

_frozen_backbone = lru_cache(maxsize=1)(backbones.create)


def train(config: Config | None = None, *, figures: bool = True, **settings: Any) -> Run:
    """Train, or resume, or show the result of, the run with these settings.

    Give a `Config`, or its settings as keywords. `figures=False` leaves out the two pictures.
    """
    config = config.replace(**settings) if config else Config(**settings)
    if processes := hardware.launched_processes():
        config = config.replace(processes=processes)
    check(config)
    with explained():
        accelerator = hardware.accelerator(config)
        dataset = data.load(config.dataset, config.data_dir)
        fingerprint = dataset.fingerprint(config.split)
        run = Run.for_settings(config, fingerprint)
        if config.processes > accelerator.num_processes:
            hardware.launch(config)
            return run
        with run.claim(config, fingerprint) if accelerator.is_main_process else nullcontext():
            if broadcast_object_list([run.finished])[0]:
                say("This run has finished before: showing its results.")
            else:
                _complete(run, config, dataset, accelerator, figures)
        accelerator.wait_for_everyone()
        if accelerator.is_main_process:
            say(f"\n{run.scores.to_string()}\n\nRun folder: {run.folder}")
    return run


def check(config: Config) -> None:
    """What `Config` cannot know by itself, checked before anything is downloaded."""
    check_dataset(config.dataset)
    hardware.device(config)
    backbones.check(config.backbone, config.image_size)


def build_model(config: Config, classes: list[str]) -> PDiscoFormer:
    if config.freeze_backbone:
        backbone = _frozen_backbone(config.backbone)
    else:
        backbone = backbones.create(config.backbone)
        backbone.unfreeze(config.image_size)
    torch.manual_seed(config.seed)
    options = config.model_dump(include={"modulation", "part_dropout", "gumbel"})
    head = Head(backbone.width, config.parts, len(classes), **options)
    return PDiscoFormer(backbone, head, classes, config.image_size, config.recipe)


def prepare(
    model: PDiscoFormer, config: Config, dataset: Dataset, accelerator: Accelerator
) -> tuple[Features, CachedBatches | LiveBatches]:
    """The features to score with and the batches to train on. For `fast`, this fills the cache."""
    train, test = dataset.splits(config.split)
    backbone, size = model.backbone, config.image_size
    device, workers = accelerator.device, hardware.workers(config)
    if config.recipe == "paper":
        features = Features(backbone, size, device, workers=workers)
        return features, LiveBatches(train, backbone, size, workers)

    small = min(size, LARGEST_WARPED_VIEW // backbone.stride * backbone.stride)
    caches = [
        FeatureCache(backbone, small if view else size, device, view, workers=workers)
        for view in range(config.views)
    ]
    check_space([(caches[0], train + test), *((cache, train) for cache in caches[1:])])
    for cache in caches:
        cache.fill(train[hardware.share(accelerator)])
        accelerator.wait_for_everyone()
        cache.fill(train)  # Nothing is left to do here unless machines keep separate caches.
    return caches[0], CachedBatches(train, caches)


def _complete(
    run: Run, config: Config, dataset: Dataset, accelerator: Accelerator, figures: bool
) -> None:
    began, writes = time.monotonic(), accelerator.is_main_process
    train, test = dataset.splits(config.split)
    say(f"{dataset.name}: {len(train)} photos to train on, {len(test)} to score")
    model = build_model(config, dataset.classes)
    features, batches = prepare(model, config, dataset, accelerator)

    checkpoint = broadcast_object_list([run.read_checkpoint() if writes else None])[0]
    if checkpoint:
        began -= checkpoint["seconds"]
    elif config.prototype_start == "kmeans":
        model.head.prototypes.data = start.from_kmeans(features, train, config.parts, config.seed)
    for state in loop.fit(model, batches, len(train), config, accelerator, checkpoint):
        if writes:
            checkpoint = state | {"seconds": time.monotonic() - began}
            run.write_checkpoint(checkpoint)

    metrics = evaluation.score(model, dataset, config.split, features, hardware.share(accelerator))
    if not config.epochs:
        metrics.pop("top1", None)
    if dataset.skipped:
        metrics["n_skipped"] = dataset.skipped
    if writes:
        run.write_history(checkpoint["history"] if checkpoint else [])
        weights.save(model, run.folder / weights.WEIGHTS_FILE)
        if figures:
            from pdisco.figures import save_run_figures  # seaborn takes seconds to import.

            save_run_figures(run, model, test)
        run.finish(metrics, accelerator.device, time.monotonic() - began)
