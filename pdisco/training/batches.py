"""Where a batch comes from: the one thing, besides their settings, in which the recipes differ."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision.transforms import Normalize

from pdisco import warps
from pdisco._support import own_code
from pdisco._support.errors import PdiscoError
from pdisco.config import Config
from pdisco.data import Dataset, Sample, views
from pdisco.features import backbones, hardware
from pdisco.features.backbones import Backbone
from pdisco.features.cache import FeatureCache, Features, check_space
from pdisco.objective import Batch
from pdisco.parts import flags
from pdisco.training import processes

__all__ = [
    "Batches", "CachedBatches", "Feed", "Job", "LiveBatches", "PairedBatches", "Plan",
    "patches_for_the_start", "photos_for_the_start", "plan_epoch",
]  # fmt: skip


# In `fast`, warped views only teach equivariance, which does not need a large image's detail.
LARGEST_WARPED_VIEW = 224
# What the split and the k-means start look at.
MOST_PHOTOS, MOST_PATCHES = 200, 100_000

# The indices of a batch's photos, and a seed for whatever is drawn for it.
Plan = tuple[list[int], int]
Batches = Callable[[list[Plan]], Iterable[Batch]]
# A view, and the photos of which the cache must hold it.
Job = tuple[FeatureCache, Sequence[Sample]]


def plan_epoch(config: Config, photos: int, epoch: int, process: int) -> list[Plan]:
    """One process's pieces of each batch. Photos left over from whole batches sit this out."""
    pieces = config.processes * config.accumulation
    size = min(config.batch_size, photos) // pieces
    if not size:
        raise PdiscoError(f"{photos} photos are too few for processes × accumulation = {pieces}.")
    rng = np.random.default_rng([config.seed, epoch])
    steps = photos // (size * pieces)
    passes = [rng.permutation(photos) for _ in range(math.ceil(config.min_steps / steps))]
    order = np.stack(passes)[:, : steps * size * pieces].reshape(-1, size)
    plans = [(indices.tolist(), int(rng.integers(2**63))) for indices in order]
    return plans[process :: config.processes]


def _labels(samples: Sequence[Sample]) -> Tensor:
    return torch.tensor([sample.label for sample in samples])


class CachedBatches:
    """`fast`: stored features of the centre crop, and of one of a few fixed warps of it."""

    def __init__(self, samples: Sequence[Sample], caches: Sequence[FeatureCache]) -> None:
        self.samples, self.centre, self.warped = samples, caches[0], caches[1:]

    def __call__(self, plans: list[Plan]) -> Iterator[Batch]:
        for indices, seed in plans:
            samples = [self.samples[i] for i in indices]
            warped = self.warped[seed % len(self.warped)]
            x, warped_x = self.centre.read(samples), warped.read(samples)
            yield Batch(x, warped_x, warped.affines(samples), _labels(samples))


class PairedBatches:
    """`frozen`: for each photo, the stored features of any one of its pairs x and T x."""

    def __init__(
        self, samples: Sequence[Sample], pairs: Sequence[tuple[FeatureCache, FeatureCache]]
    ) -> None:
        self.samples, self.pairs = samples, pairs

    def __call__(self, plans: list[Plan]) -> Iterator[Batch]:
        shape, device = self.pairs[0][0].shape, self.pairs[0][0].device
        # Every batch overwrites the last: fresh memory of this size costs as much as the step.
        dtype = torch.float32 if device.type == "cpu" else torch.float16
        z = torch.empty(2, len(plans[0][0]), *shape, dtype=dtype)
        for indices, seed in plans:
            samples = [self.samples[i] for i in indices]
            chosen = np.random.default_rng(seed).integers(len(self.pairs), size=len(samples))
            t = []
            for row, (sample, pair) in enumerate(zip(samples, chosen, strict=True)):
                plain, warped = self.pairs[pair]
                z[0, row], z[1, row] = plain.read_one(sample), warped.read_one(sample)
                t.append(warped.affines([sample]))
            x, warped_x = z.to(device).float().permute(0, 1, 4, 2, 3)
            yield Batch(x, warped_x, torch.cat(t), _labels(samples))


class LiveBatches:
    """`paper`: images, augmented afresh in each step, and one T for each piece of a batch."""

    def __init__(
        self,
        samples: Sequence[Sample],
        backbone: Backbone,
        size: int,
        workers: int,
        augment: views.Augment | None = None,
    ) -> None:
        self.samples, self.size, self.workers, self.augment = samples, size, workers, augment
        # Workers get a copy of this object, so it holds the normalisation and not the network.
        self.normalise = Normalize(backbone.mean, backbone.std)

    def __call__(self, plans: list[Plan]) -> Iterable[Batch]:
        return DataLoader(plans, None, collate_fn=self.make, num_workers=self.workers)  # type: ignore[arg-type]

    def make(self, plan: Plan) -> Batch:
        samples, rng = [self.samples[i] for i in plan[0]], np.random.default_rng(plan[1])
        drawn = [views.augment(sample.open(), self.size, rng, self.augment) for sample in samples]
        x = self.normalise(torch.stack(drawn))
        t = warps.random_affine(rng).repeat(len(x), 1, 1)
        return Batch(x, warps.warp(x, t), t, _labels(samples))


class Feed:
    """A run's photos as the head gets them: `batches` to train on, and `centre` crops to look at.

    Making one computes nothing. `jobs` lists what the cache must hold, and `fill` computes that.
    """

    def __init__(self, config: Config, dataset: Dataset, backbone: Backbone | None = None) -> None:
        self.config, self.classes, size = config, dataset.classes, config.image_size
        self.train, self.test = dataset.splits(config.split)
        self.backbone = backbone or backbones.pretrained(config.backbone, size)
        self.jobs: list[Job] = []
        self.centre: Features
        self.batches: CachedBatches | PairedBatches | LiveBatches
        device, workers = hardware.device(config), hardware.workers(config)
        augment = own_code.resolve("augment", config.augment) if config.augment else None
        if not config.caches_features:
            self.centre = Features(self.backbone, size, device, workers=workers)
            self.batches = LiveBatches(self.train, self.backbone, size, workers, augment)
            return

        half = hardware.precision(config) == "bf16"
        cache = partial(FeatureCache, self.backbone, device=device, workers=workers, bfloat16=half)
        drawn = partial(cache, view_seed=config.view_seed, augment=augment)
        self.centre = centre = cache(size)
        if config.recipe == "fast":
            stride = self.backbone.stride
            small = min(size, LARGEST_WARPED_VIEW // stride * stride)
            others = [drawn(small, view=view) for view in range(1, config.views)]
            self.batches = CachedBatches(self.train, [centre, *others])
        else:
            pairs = [
                (drawn(size, augmentation=n), drawn(size, augmentation=n, view=n))
                for n in range(1, config.pairs + 1)
            ]
            others = [view for pair in pairs for view in pair]
            self.batches = PairedBatches(self.train, pairs)
        self.jobs = [(centre, [*self._cropped(), *self.test])]
        self.jobs += [(view, self.train) for view in others if config.epochs]

    def _cropped(self) -> Sequence[Sample]:
        """`frozen` does not train on centre crops, and needs many only for the keypoint error."""
        config = self.config
        marked = [sample for sample in self.train if sample.shows_keypoints]
        if config.recipe == "fast" or len(marked) == len(self.train):
            return self.train
        photos = flags.photos_for(config, self.train) if config.epochs else []
        if config.prototype_start != "random" or config.anchor_weight:
            photos += photos_for_the_start(self.centre, self.train, config.seed)
        return marked + photos

    def check_space(self) -> None:
        check_space(self.jobs)

    def fill(self, accelerator: Accelerator) -> None:
        """The scored photos are left to the end, so that a run that fails does so early."""
        for cache, samples in self.jobs:
            samples = self._cropped() if cache is self.centre else samples
            cache.fill(samples[processes.share(accelerator)])
            accelerator.wait_for_everyone()
            cache.fill(samples)  # Nothing is left to do here unless machines keep separate caches.

    def patches(self, seed: int) -> Tensor:
        """What the starts look at (B, H, W, D)."""
        return patches_for_the_start(self.centre, self.train, seed)


def photos_for_the_start(features: Features, train: Sequence[Sample], seed: int) -> list[Sample]:
    count = min(MOST_PHOTOS, MOST_PATCHES // features.shape[0] ** 2)
    return [train[i] for i in np.random.default_rng(seed).permutation(len(train))[:count]]


def patches_for_the_start(features: Features, train: Sequence[Sample], seed: int) -> Tensor:
    photos = photos_for_the_start(features, train, seed)
    return torch.cat([z.permute(0, 2, 3, 1).float().cpu() for _, z in features.stream(photos)])
