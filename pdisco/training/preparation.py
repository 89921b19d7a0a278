"""What a run needs before its first step: checked settings, a model, and filled caches."""

from collections.abc import Sequence
from functools import lru_cache, partial

import torch
from accelerate import Accelerator

from pdisco._support import own_code
from pdisco._support.errors import PdiscoError
from pdisco.config import Config, check_dataset
from pdisco.data import Dataset, Sample
from pdisco.features import backbones, hardware
from pdisco.features.cache import FeatureCache, check_space
from pdisco.features.extraction import Features
from pdisco.model import Head, PDiscoFormer
from pdisco.training import forecast, kmeans_start, processes, remembering, watching
from pdisco.training.batches import CachedBatches, LiveBatches, PairedBatches

# In `fast`, warped views only teach equivariance, which does not need a large image's detail.
LARGEST_WARPED_VIEW = 224

_frozen_backbone = lru_cache(maxsize=1)(backbones.create)


def check(config: Config) -> None:
    """What `Config` cannot know by itself, checked before anything is downloaded."""
    check_dataset(config.dataset)
    hardware.precision(config)
    processes.check(config)
    watching.check(config)
    if config.has_own_prior:
        _check_prior(config)
    backbones.check(config.backbone, config.image_size)


def _check_prior(config: Config) -> None:
    prior = own_code.resolve("prior", config.prior)
    generator = torch.Generator().manual_seed(0)
    side = 16
    logits = torch.randn(2, config.parts + 1, side, side, generator=generator)
    with torch.enable_grad():
        maps = logits.to(hardware.device(config)).requires_grad_().softmax(1)
        cost = prior(maps) if callable(prior) else None
    if not (isinstance(cost, torch.Tensor) and cost.ndim == 0 and cost.requires_grad):
        raise PdiscoError(
            f"prior={config.prior} must be a function from maps (B, K+1, H, W) to a scalar tensor "
            "that depends on them. End it with .mean(), and leave out .item() and argmax."
        )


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
) -> tuple[Features, CachedBatches | PairedBatches | LiveBatches]:
    """The features to score with, and the batches to train on, with their cache filled."""
    train, test = dataset.splits(config.split)
    backbone, size = model.backbone, config.image_size
    device, workers = accelerator.device, hardware.workers(config)
    if not config.caches_features:
        features = Features(backbone, size, device, workers=workers)
        return features, LiveBatches(train, backbone, size, workers)

    bfloat16 = config.mixed_precision == "bf16"
    cache = partial(FeatureCache, backbone, device=device, workers=workers, bfloat16=bfloat16)
    centre = cache(size)
    batches: CachedBatches | PairedBatches
    if config.recipe == "fast":
        small = min(size, LARGEST_WARPED_VIEW // backbone.stride * backbone.stride)
        for_training = [cache(small, view=view) for view in range(1, config.views)]
        batches = CachedBatches(train, [centre, *for_training])
    else:
        pairs = [
            (cache(size, augmentation=n), cache(size, augmentation=n, view=n))
            for n in range(1, config.pairs + 1)
        ]
        for_training = [half for pair in pairs for half in pair] if config.epochs else []
        batches = PairedBatches(train, pairs)

    cropped = _cropped_training_photos(config, centre, train)
    jobs = [(centre, [*cropped, *test]), *((views, train) for views in for_training)]
    check_space(jobs)
    if config.recipe == "frozen":
        forecast.announce(jobs, model, config, len(train), len(test))
    for views, samples in [(centre, cropped), *jobs[1:]]:
        views.fill(samples[processes.share(accelerator)])
        accelerator.wait_for_everyone()
        views.fill(samples)  # Nothing is left to do here unless machines keep separate caches.
    return centre, batches


def _cropped_training_photos(
    config: Config, centre: Features, train: Sequence[Sample]
) -> Sequence[Sample]:
    """`frozen` does not train on their centre crops, and needs all only for the keypoint error."""
    if config.recipe == "fast" or train[0].keypoints:
        return train
    photos = remembering.photos_for(config, train) if config.epochs else []
    if config.prototype_start == "kmeans":
        photos += kmeans_start.photos_for(centre, train, config.seed)
    return photos
