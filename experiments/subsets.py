"""Data sets that are cut from others."""

from dataclasses import replace

import pdisco
from pdisco.data import Dataset, Sample

CLASSES, PHOTOS_EACH = 5, 20


def ten_of_each_bird() -> Dataset:
    """CUB's whole test split, but only the first ten training photos of each class."""
    cub = pdisco.data.load("cub")
    by_class = ([s for s in cub.train if s.label == label] for label in range(len(cub.classes)))
    train = [sample for group in by_class for sample in group[:10]]
    return replace(cub, name="ten of each bird", train=train)


def hundred_birds() -> Dataset:
    """A small folder of look-alikes: 20 training photos of each of CUB's first five flycatchers.

    The other training photos of those classes are its validation split.
    """
    cub = pdisco.data.load("cub")
    labels = [i for i, name in enumerate(cub.classes) if "Flycatcher" in name][:CLASSES]

    def by_class(samples: list[Sample]) -> list[list[Sample]]:
        return [
            [Sample(s.path, new, None, s.keypoints, s.box) for s in samples if s.label == old]
            for new, old in enumerate(labels)
        ]

    train = [sample for group in by_class(cub.train) for sample in group[:PHOTOS_EACH]]
    val = [sample for group in by_class(cub.train) for sample in group[PHOTOS_EACH:]]
    test = [sample for group in by_class(cub.test) for sample in group]
    classes = [cub.classes[label] for label in labels]
    return Dataset("hundred birds", classes, train, val, test, pairs=cub.pairs)
