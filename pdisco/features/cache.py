"""Patch features of photos in any of their views, and the cache that keeps a frozen backbone's.

Each view of each photo is one file, named after everything that went into it and written
atomically. So runs can share the cache without locks, and a kill costs a few batches at most.
"""

import math
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader

from pdisco import warps
from pdisco._support import files, own_code
from pdisco._support.errors import PdiscoError
from pdisco._support.progress import say, track
from pdisco.data import Sample, photos, views
from pdisco.data.masks import Mask, as_scored, stored_labels
from pdisco.features import hardware
from pdisco.features.backbones import Backbone
from pdisco.model import PDiscoFormer

__all__ = [
    "BYTES_PER_READ", "VERSION", "FeatureCache", "Features", "affine", "check_space",
    "features_for", "maps_of", "of_whole_photo", "true_labels",
]  # fmt: skip


PATCHES_PER_BATCH = {"cpu": 1024, "gpu": 16384}

# Part of every key. Raise it when decoding, a view or a backbone changes what a photo's features
# are, and only then: every user computes them all again. tests/test_versions.py notices a change.
VERSION = 1
# The same for the masks that users paint.
_MASKS_VERSION = 2
BYTES_PER_READ = 3_000_000


def affine(photo_digest: str, view: int, view_seed: int = 0) -> Tensor:
    """T (3, 3) of a warped view. The photo fixes it, not the run's seed."""
    return warps.random_affine(_generator(photo_digest, [view], view_seed))


def _generator(photo_digest: str, view: list[int], view_seed: int) -> np.random.Generator:
    return np.random.default_rng([int(photo_digest, 16), *view, *[view_seed] * bool(view_seed)])


@torch.no_grad()
def of_whole_photo(model: PDiscoFormer, photo: Image.Image, size: int) -> Tensor:
    """Features z (1, D, H, W) of an uncropped photo, with its shorter side at `size`."""
    pixels = views.whole_photo(photo, size, model.backbone.stride).to(model.head.prototypes)
    return model.backbone(model.backbone.normalise(pixels)[None])


class Features:
    """One view of any photo, at one size, through one backbone: computed whenever asked for.

    The view is the centre crop or, from `augmentation=1` on, one of the photo's fixed augmented
    crops. From `view=1` on, that crop is then moved by one of the photo's fixed warps.
    `view_seed` draws those anew, and `augment` is a user's own augmentation.
    """

    def __init__(
        self,
        backbone: Backbone,
        size: int,
        device: torch.device,
        view: int = 0,
        normalise: bool = True,
        workers: int = 0,
        augmentation: int = 0,
        bfloat16: bool = False,
        view_seed: int = 0,
        augment: views.Augment | None = None,
    ) -> None:
        self.backbone, self.size, self.device, self.workers = backbone, size, device, workers
        self.view, self.augmentation = view, augmentation
        self.normalise, self.bfloat16 = normalise, bfloat16
        self.view_seed, self.augment = view_seed, augment
        self.shape = (size // backbone.stride, size // backbone.stride, backbone.width)
        patches = PATCHES_PER_BATCH["cpu" if device.type == "cpu" else "gpu"]
        self.photos_per_batch = max(1, patches // self.shape[0] ** 2)

    @property
    def name(self) -> str:
        crops = f"augmented crops {self.augmentation}" if self.augmentation else "centre crops"
        return f"{crops}, warped" if self.view else crops

    def affines(self, samples: Sequence[Sample]) -> Tensor:
        """T (B, 3, 3) from the crop to this view."""
        return torch.stack([affine(sample.digest, self.view, self.view_seed) for sample in samples])

    def images(self, samples: list[Sample]) -> Tensor:
        """What the backbone sees of these samples (B, 3, S, S)."""
        x = torch.stack([self._crop(sample) for sample in samples])
        x = self.backbone.normalise(x) if self.normalise else x
        return warps.warp(x, self.affines(samples)) if self.view else x

    def _crop(self, sample: Sample) -> Tensor:
        if not self.augmentation:
            return views.to_tensor(views.centre_crop(sample.open(), self.size))
        rng = _generator(sample.digest, [0, self.augmentation], self.view_seed)
        return views.augment(sample.open(), self.size, rng, self.augment)

    def compute(self, samples: Sequence[Sample]) -> Iterator[tuple[Sequence[Sample], Tensor]]:
        """A few samples at a time, with their features z (B, D, H, W)."""
        if not samples:
            return
        count = self.photos_per_batch
        loader = DataLoader(samples, count, collate_fn=self.images, num_workers=self.workers)  # type: ignore[arg-type,var-annotated]
        network = self.backbone.to(self.device).eval().at_size(self.size)

        def forward(images: Tensor) -> Tensor:
            with torch.no_grad(), torch.autocast(self.device.type, torch.bfloat16, self.bfloat16):
                return network(images.to(self.device)).float()

        each = _a_batch_a_core if self.device.type == "cpu" else map
        task = f"Features of the {self.name}"
        for i, z in enumerate(track(each(forward, loader), len(samples), task, count)):
            yield samples[i * count : (i + 1) * count], z

    def stream(self, samples: Sequence[Sample]) -> Iterator[tuple[Sequence[Sample], Tensor]]:
        return self.compute(samples)


def _a_batch_a_core(
    forward: Callable[[Tensor], Tensor], batches: Iterable[Tensor]
) -> Iterator[Tensor]:
    """Like `map`, with each of torch's threads on a batch of its own.

    Threads that share a batch wait for each other after every layer, so one busy core stalls all.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Tensor]] = deque()
    try:
        for images in batches:
            pending.append(pool.submit(forward, images))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def _is_whole(path: Path, size: int) -> bool:
    try:
        return path.stat().st_size == size
    except FileNotFoundError:
        return False


class FeatureCache(Features):
    """The same features, computed once and then read from disk in half precision."""

    @cached_property
    def folder(self) -> Path:
        key: list[object] = [self.backbone.fingerprint, self.size, self.view, self.normalise]
        if self.augmentation or self.bfloat16:
            key += [self.augmentation, self.bfloat16]
        if self.view_seed or self.augment:
            key += [self.view_seed, self.augment and own_code.source_of(self.augment)]
        return files.cache_dir() / "features" / files.digest(VERSION, *key)

    @cached_property
    def bytes_each(self) -> int:
        return 2 * math.prod(self.shape)

    def path(self, sample: Sample) -> Path:
        decoder = photos.DECODER_VERSIONS.get(sample.path.suffix.lower())
        return self.folder / (f"{sample.digest}-{decoder}" if decoder else sample.digest)

    def missing(self, samples: Sequence[Sample]) -> list[Sample]:
        """The samples whose file is absent or was cut short."""
        unique = {self.path(sample): sample for sample in samples}
        return [sample for path, sample in unique.items() if not _is_whole(path, self.bytes_each)]

    def fill(self, samples: Sequence[Sample]) -> None:
        for chunk, z in self.compute(self.missing(samples)):
            for sample, features in zip(chunk, z.permute(0, 2, 3, 1).half().cpu(), strict=True):
                files.write(self.path(sample), features.numpy().tobytes())

    def read_one(self, sample: Sample) -> Tensor:
        """One photo's features (H, W, D), as they are stored."""
        stored = torch.empty(self.shape, dtype=torch.float16)
        with self.path(sample).open("rb", buffering=0) as file:
            if file.readinto(stored.numpy().data) != self.bytes_each:
                raise PdiscoError(f"{file.name} was cut short. Run the same command again.")
        return stored

    def read(self, samples: Sequence[Sample]) -> Tensor:
        """Features z (B, D, H, W), with D last in memory, as the head's products want it."""
        z = torch.stack([self.read_one(sample) for sample in samples])
        return z.to(self.device).float().permute(0, 3, 1, 2)

    def stream(self, samples: Sequence[Sample]) -> Iterator[tuple[Sequence[Sample], Tensor]]:
        self.fill(samples)
        count = max(1, BYTES_PER_READ // self.bytes_each)
        for i in range(0, len(samples), count):
            yield samples[i : i + count], self.read(samples[i : i + count])


def features_for(
    model: PDiscoFormer, device: torch.device, size: int | None = None, **options: Any
) -> Features:
    """The centre crops, as this model's training had them: cached or not, and as precise."""
    kind = Features if model.recipe == "paper" else FeatureCache
    bfloat16 = getattr(model, "bfloat16", False) and hardware.has_bfloat16(device)
    return kind(model.backbone, size or model.image_size, device, bfloat16=bfloat16, **options)


@torch.no_grad()
def maps_of(model: PDiscoFormer, samples: Sequence[Sample], device: torch.device) -> Tensor:
    """Maps (B, K+1, H, W) of the centre crops."""
    head = model.head.to(device).eval()
    return torch.cat([head.maps(z).cpu() for _, z in features_for(model, device).stream(samples)])


def check_space(jobs: Sequence[tuple[FeatureCache, Sequence[Sample]]]) -> None:
    """Say how much disk the missing features take, and refuse if there is too little."""
    counts = [(cache, len(cache.missing(samples))) for cache, samples in jobs]
    needed = sum(count * cache.bytes_each for cache, count in counts)
    if not needed:
        return
    folder = files.cache_dir()
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    need = f"Features of {sum(count for _, count in counts)} views take {needed / 1e6:,.0f} MB"
    if needed * 1.3 > free:  # Masks and the run folder need room too.
        raise PdiscoError(
            f"{need}, but {folder} has only {free / 1e6:,.0f} MB free. Free some space, point "
            "PDISCO_CACHE at another disk, or choose a smaller image_size."
        )
    say(f"{need} in {folder}")


def true_labels(mask: Mask, size: int) -> np.ndarray:
    """A mask's centre crop (S, S). It is cached because decoding it takes longer than scoring."""
    name = f"{mask.digest}-{_MASKS_VERSION}" if mask.decode is stored_labels else mask.digest
    path = files.cache_dir() / "masks" / f"{VERSION}-{size}" / name
    if not _is_whole(path, size * size):
        labels = Image.fromarray(as_scored(np.asarray(mask.open())))
        files.write(path, views.centre_crop(labels, size, nearest=True).tobytes())
    return np.fromfile(path, np.uint8).reshape(size, size)
