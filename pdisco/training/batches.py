"""Where a batch comes from: the one thing, besides their settings, in which the recipes differ."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision.transforms import Normalize

from pdisco import warps
from pdisco.data import Sample, views
from pdisco.features.backbones import Backbone
from pdisco.features.cache import FeatureCache
from pdisco.objective import Batch

# The indices of a batch's photos, and a seed for whatever is drawn for it.
Plan = tuple[list[int], int]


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

    def __init__(self, samples: Sequence[Sample], backbone: Backbone, size: int, workers: int):
        self.samples, self.size, self.workers = samples, size, workers
        # Workers get a copy of this object, so it holds the normalisation and not the network.
        self.normalise = Normalize(backbone.mean, backbone.std)

    def __call__(self, plans: list[Plan]) -> Iterable[Batch]:
        return DataLoader(plans, None, collate_fn=self.make, num_workers=self.workers)  # type: ignore[arg-type]

    def make(self, plan: Plan) -> Batch:
        samples, rng = [self.samples[i] for i in plan[0]], np.random.default_rng(plan[1])
        x = self.normalise(torch.stack([views.augment(s.open(), self.size, rng) for s in samples]))
        t = warps.random_affine(rng).repeat(len(x), 1, 1)
        return Batch(x, warps.warp(x, t), t, _labels(samples))
