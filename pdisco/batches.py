"""Where a batch comes from: the one thing, besides their settings, in which the recipes differ."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchvision.transforms import Normalize

from pdisco import views
from pdisco.backbones import Backbone
from pdisco.data import Sample
from pdisco.features import FeatureCache
from pdisco.objective import Batch

# The indices of a batch's photos, and a seed for whatever is drawn for it.
Plan = tuple[list[int], int]


def _labels(samples: Sequence[Sample]) -> torch.Tensor:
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


class LiveBatches:
    """`paper`: images, augmented afresh in each step, and one T for the whole batch."""

    def __init__(self, samples: Sequence[Sample], backbone: Backbone, size: int, workers: int):
        self.samples, self.size, self.workers = samples, size, workers
        # Workers get a copy of this object, so it holds the normalisation and not the network.
        self.normalise = Normalize(backbone.mean, backbone.std)

    def __call__(self, plans: list[Plan]) -> Iterable[Batch]:
        return DataLoader(plans, None, collate_fn=self.make, num_workers=self.workers)  # type: ignore[arg-type]

    def make(self, plan: Plan) -> Batch:
        samples, rng = [self.samples[i] for i in plan[0]], np.random.default_rng(plan[1])
        x = self.normalise(torch.stack([views.augment(s.open(), self.size, rng) for s in samples]))
        t = views.random_affine(rng).repeat(len(x), 1, 1)
        return Batch(x, views.warp(x, t), t, _labels(samples))
