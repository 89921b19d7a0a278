"""Patch features of a data set's photos, and the cache that keeps those of a frozen backbone.

Each view of each photo is one file, named after everything that went into it and written
atomically. So runs can share the cache without locks, and a kill costs one batch at most.
"""

import math
import shutil
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from pdisco import files, views
from pdisco.backbones import Backbone
from pdisco.data.samples import Mask, Sample
from pdisco.errors import PdiscoError
from pdisco.progress import say, track

# Raise this when decoding, cropping or warping changes: it is part of every key.
VERSION = 1
PATCHES_PER_BATCH = {"cpu": 1024, "gpu": 16384}
BYTES_PER_READ = 3_000_000


def affine(photo_digest: str, view: int) -> Tensor:
    """T (3, 3) from the centre crop to a warped view. The photo fixes it, not the run's seed."""
    return views.random_affine(np.random.default_rng([int(photo_digest, 16), view]))


def _is_whole(path: Path, size: int) -> bool:
    try:
        return path.stat().st_size == size
    except FileNotFoundError:
        return False


class Features:
    """One view of any photo, at one size, through one backbone: computed whenever asked for."""

    def __init__(
        self,
        backbone: Backbone,
        size: int,
        device: torch.device,
        view: int = 0,
        normalise: bool = True,
        workers: int = 0,
    ) -> None:
        self.backbone, self.size, self.device, self.workers = backbone, size, device, workers
        self.view, self.normalise = view, normalise
        self.shape = (size // backbone.stride, size // backbone.stride, backbone.width)

    def affines(self, samples: Sequence[Sample]) -> Tensor:
        """T (B, 3, 3) from the centre crop to this view."""
        return torch.stack([affine(sample.digest, self.view) for sample in samples])

    def images(self, samples: list[Sample]) -> Tensor:
        """What the backbone sees of these samples (B, 3, S, S)."""
        x = torch.stack([views.to_tensor(views.centre_crop(s.open(), self.size)) for s in samples])
        x = self.backbone.normalise(x) if self.normalise else x
        return views.warp(x, self.affines(samples)) if self.view else x

    @torch.no_grad()
    def compute(self, samples: Sequence[Sample]) -> Iterator[tuple[Sequence[Sample], Tensor]]:
        """A few samples at a time, with their features z (B, D, H, W)."""
        patches = PATCHES_PER_BATCH["cpu" if self.device.type == "cpu" else "gpu"]
        count = max(1, patches // self.shape[0] ** 2)
        loader = DataLoader(samples, count, collate_fn=self.images, num_workers=self.workers)  # type: ignore[arg-type,var-annotated]
        self.backbone.to(self.device).eval()
        task = f"Features of the {'warped views' if self.view else 'centre crops'}"
        network = self.backbone.at_size(self.size)
        for i, images in enumerate(track(loader, len(samples), task, count)):
            yield samples[i * count : (i + 1) * count], network(images.to(self.device))

    def stream(self, samples: Sequence[Sample]) -> Iterator[tuple[Sequence[Sample], Tensor]]:
        return self.compute(samples)


class FeatureCache(Features):
    """The same features, computed once and then read from disk in half precision."""

    @cached_property
    def folder(self) -> Path:
        key = files.digest(VERSION, self.backbone.fingerprint, self.size, self.view, self.normalise)
        return files.cache_dir() / "features" / key

    @cached_property
    def bytes_each(self) -> int:
        return 2 * math.prod(self.shape)

    def missing(self, samples: Sequence[Sample]) -> list[Sample]:
        """The samples whose file is absent or was cut short."""
        unique = {sample.digest: sample for sample in samples}
        return [s for key, s in unique.items() if not _is_whole(self.folder / key, self.bytes_each)]

    def fill(self, samples: Sequence[Sample]) -> None:
        for chunk, z in self.compute(self.missing(samples)):
            for sample, features in zip(chunk, z.permute(0, 2, 3, 1).half().cpu(), strict=True):
                files.write(self.folder / sample.digest, features.numpy().tobytes())

    def read(self, samples: Sequence[Sample]) -> Tensor:
        """Features z (B, D, H, W), with D last in memory, as the head's products want it."""
        z = torch.empty(len(samples), *self.shape)
        stored = torch.empty(self.shape, dtype=torch.float16)
        buffer = stored.numpy().data
        for row, sample in zip(z, samples, strict=True):
            with open(f"{self.folder}/{sample.digest}", "rb", buffering=0) as file:
                if file.readinto(buffer) != self.bytes_each:
                    raise PdiscoError(f"{file.name} was cut short. Run the same command again.")
            row.copy_(stored)
        return z.permute(0, 3, 1, 2).to(self.device)

    def stream(self, samples: Sequence[Sample]) -> Iterator[tuple[Sequence[Sample], Tensor]]:
        self.fill(samples)
        count = max(1, BYTES_PER_READ // self.bytes_each)
        for i in range(0, len(samples), count):
            yield samples[i : i + count], self.read(samples[i : i + count])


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
    path = files.cache_dir() / "masks" / f"{VERSION}-{size}" / mask.digest
    if not _is_whole(path, size * size):
        files.write(path, views.centre_crop(mask.open(), size, nearest=True).tobytes())
    return np.fromfile(path, np.uint8).reshape(size, size)
