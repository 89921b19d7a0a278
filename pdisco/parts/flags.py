"""Flags say when a photo's result should not be trusted.

They compare it with the model's `Experience`: what it kept of the photos that it was trained on.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pdisco._support import files
from pdisco.config import Config
from pdisco.data import Sample
from pdisco.features.cache import Features
from pdisco.model import Head, PDiscoFormer, part_vectors
from pdisco.parts.names import names_of

__all__ = [
    "MISSING_PARTS", "NO_OBJECT", "UNLIKE", "Experience", "experience_of", "flags", "look",
    "parts_present", "photo_id", "photos_for", "remember",
]  # fmt: skip


NO_OBJECT, MISSING_PARTS, UNLIKE = "no object", "missing parts", "unlike training"
NEARLY_ALWAYS = 0.98

PREFIX = "experience."
# Of the training photos, this share counts as near enough to a class.
USUAL_SHARE = 0.98

ABOUT, FEWEST_A_CLASS = 300, 3


def flags(model: PDiscoFormer, z: Tensor, maps: Tensor, has_object: bool) -> list[str]:
    """For one photo's features (1, D, H, W) and maps (1, K+1, H, W).

    A model that kept nothing of its training photos can only say that there is no object.
    """
    experience = experience_of(model)
    if not has_object:
        return [NO_OBJECT]
    if experience is None:
        return []
    present = parts_present(maps)[0].cpu()
    groups = [[k - 1 for k in numbers] for numbers in names_of(model).groups.values()]
    expected = [
        g for g in groups if experience.present[:, g].any(1).double().mean() >= NEARLY_ALWAYS
    ]
    found = {
        MISSING_PARTS: not all(present[group].any() for group in expected),
        UNLIKE: bool(experience.distance(look(z, maps)) > experience.reach),
    }
    return [flag for flag, applies in found.items() if applies]


class Experience(NamedTuple):
    """`photos` (N) identifies every training file. The rest comes from n of them.

    `present` (n, K) says which parts each shows, `centres` (C, D) is each class's mean `look`, and
    `reach` is the cosine distance from the nearest centre within which nearly all of them lie.
    """

    photos: Tensor
    present: Tensor
    centres: Tensor
    reach: Tensor

    def includes(self, photo: Path) -> bool:
        return bool((self.photos == photo_id(photo)).any())

    def distance(self, looks: Tensor) -> Tensor:
        """From each of `looks` (B, D) to the nearest class (B)."""
        return 1 - (looks.cpu() @ F.normalize(self.centres.float()).T).amax(1)

    def tensors(self) -> dict[str, Tensor]:
        return {PREFIX + name: tensor.contiguous() for name, tensor in self._asdict().items()}

    @classmethod
    def taken_from(cls, tensors: dict[str, Tensor]) -> "Experience | None":
        found = [tensors.pop(PREFIX + name) for name in cls._fields if PREFIX + name in tensors]
        return cls(*found) if found else None

    @classmethod
    def of(cls, photos: list[Path], labels: Tensor, looks: Tensor, present: Tensor) -> "Experience":
        """From all training files, and the labels (n), looks (n, D) and parts (n, K) of some."""
        members = F.one_hot(labels.unique(return_inverse=True)[1]).float()
        sums = members.T @ looks
        likeness = looks @ F.normalize(sums).T
        # A new photo has no share in its class's centre, so a training photo is left out of it too.
        likeness[members > 0] = F.cosine_similarity(looks, members @ sums - looks)
        has_company = members @ members.sum(0) > 1
        distances = (1 - likeness.amax(1))[has_company | ~has_company.any()]
        ids = torch.tensor(sorted(map(photo_id, photos)))
        reach = distances.quantile(USUAL_SHARE, interpolation="higher")
        return cls(ids, present, F.normalize(sums).half(), reach)


def experience_of(model: PDiscoFormer) -> Experience | None:
    """`load` attaches this to a model. The method itself knows nothing of it."""
    return getattr(model, "experience", None)


def photo_id(photo: Path) -> int:
    """From the file's content, so that it may be moved or renamed."""
    return int(files.file_digest(photo)[:15], 16)


def look(z: Tensor, maps: Tensor) -> Tensor:
    """Features (B, D, H, W) averaged under all parts of maps (B, K+1, H, W), of length 1 (B, D)."""
    return F.normalize(part_vectors(z, maps[:, :-1].sum(1, keepdim=True))[:, 0])


def parts_present(maps: Tensor) -> Tensor:
    """Which parts (B, K) win at least one patch of maps (B, K+1, H, W)."""
    return F.one_hot(maps.argmax(1), maps.shape[1]).flatten(1, 2).any(1)[:, :-1]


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
