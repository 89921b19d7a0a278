"""After training, a look at the training photos, so that `predict` can tell when one is strange."""

from collections import defaultdict
from collections.abc import Sequence

import torch

from pdisco.config import Config
from pdisco.data import Sample
from pdisco.features.extraction import Features
from pdisco.model import Head
from pdisco.storage.experience import Experience, look, parts_present

ABOUT, FEWEST_A_CLASS = 300, 3


def photos_for(config: Config, train: Sequence[Sample]) -> list[Sample]:
    """All of them in `fast`. The other recipes would need the backbone for each, and take some."""
    if config.recipe == "fast":
        return list(train)
    by_class = defaultdict(list)
    for sample in sorted(train, key=lambda sample: sample.digest):
        by_class[sample.label].append(sample)
    each = max(FEWEST_A_CLASS, ABOUT // len(by_class))
    return [sample for group in by_class.values() for sample in group[:each]]


@torch.no_grad()
def remember(head: Head, features: Features, config: Config, train: Sequence[Sample]) -> Experience:
    photos = photos_for(config, train)
    looks, present = [], []
    for _, z in features.stream(photos):
        maps = head.eval().maps(z)
        looks.append(look(z, maps).cpu())
        present.append(parts_present(maps).cpu())
    labels = torch.tensor([sample.label for sample in photos])
    return Experience.of([s.path for s in train], labels, torch.cat(looks), torch.cat(present))
