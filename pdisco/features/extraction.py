"""Patch features of a data set's photos, in any of their views."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader

from pdisco import warps
from pdisco._support.progress import track
from pdisco.data import Sample, views
from pdisco.features.backbones import Backbone
from pdisco.model import PDiscoFormer

PATCHES_PER_BATCH = {"cpu": 1024, "gpu": 16384}


def affine(photo_digest: str, view: int) -> Tensor:
    """T (3, 3) of a warped view. The photo fixes it, not the run's seed."""
    return warps.random_affine(np.random.default_rng([int(photo_digest, 16), view]))


@torch.no_grad()
def of_whole_photo(model: PDiscoFormer, photo: Image.Image, size: int) -> Tensor:
    """Features z (1, D, H, W) of an uncropped photo, with its shorter side at `size`."""
    pixels = views.whole_photo(photo, size, model.backbone.stride).to(model.head.prototypes)
    return model.backbone(model.backbone.normalise(pixels)[None])


class Features:
    """One view of any photo, at one size, through one backbone: computed whenever asked for.

    The view is the centre crop or, from `augmentation=1` on, one of the photo's fixed augmented
    crops. From `view=1` on, that crop is then moved by one of the photo's fixed warps.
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
    ) -> None:
        self.backbone, self.size, self.device, self.workers = backbone, size, device, workers
        self.view, self.augmentation = view, augmentation
        self.normalise, self.bfloat16 = normalise, bfloat16
        self.shape = (size // backbone.stride, size // backbone.stride, backbone.width)
        patches = PATCHES_PER_BATCH["cpu" if device.type == "cpu" else "gpu"]
        self.photos_per_batch = max(1, patches // self.shape[0] ** 2)

    @property
    def name(self) -> str:
        crops = f"augmented crops {self.augmentation}" if self.augmentation else "centre crops"
        return f"{crops}, warped" if self.view else crops

    def affines(self, samples: Sequence[Sample]) -> Tensor:
        """T (B, 3, 3) from the crop to this view."""
        return torch.stack([affine(sample.digest, self.view) for sample in samples])

    def images(self, samples: list[Sample]) -> Tensor:
        """What the backbone sees of these samples (B, 3, S, S)."""
        x = torch.stack([self._crop(sample) for sample in samples])
        x = self.backbone.normalise(x) if self.normalise else x
        return warps.warp(x, self.affines(samples)) if self.view else x

    def _crop(self, sample: Sample) -> Tensor:
        if not self.augmentation:
            return views.to_tensor(views.centre_crop(sample.open(), self.size))
        rng = np.random.default_rng([int(sample.digest, 16), 0, self.augmentation])
        return views.augment(sample.open(), self.size, rng)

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
