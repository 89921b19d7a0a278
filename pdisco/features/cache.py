"""The cache that keeps a frozen backbone's features.

Each view of each photo is one file, named after everything that went into it and written
atomically. So runs can share the cache without locks, and a kill costs a few batches at most.
"""

import math
import shutil
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pdisco._support import files
from pdisco._support.errors import PdiscoError
from pdisco._support.progress import say
from pdisco.data import photos, views
from pdisco.data.samples import Mask, Sample
from pdisco.features.extraction import Features

# Part of every key. Raise it when decoding, a view or a backbone changes what a photo's features
# are, and only then: every user computes them all again. tests/test_versions.py notices a change.
VERSION = 1
BYTES_PER_READ = 3_000_000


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
