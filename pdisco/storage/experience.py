"""What a model keeps of the photos that it was trained on, to know them and their like again."""

from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pdisco._support import files
from pdisco.model import part_vectors

PREFIX = "experience."
# Of the training photos, this share counts as near enough to a class.
USUAL_SHARE = 0.98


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


def photo_id(photo: Path) -> int:
    """From the file's content, so that it may be moved or renamed."""
    return int(files.file_digest(photo)[:15], 16)


def look(z: Tensor, maps: Tensor) -> Tensor:
    """Features (B, D, H, W) averaged under all parts of maps (B, K+1, H, W), of length 1 (B, D)."""
    return F.normalize(part_vectors(z, maps[:, :-1].sum(1, keepdim=True))[:, 0])


def parts_present(maps: Tensor) -> Tensor:
    """Which parts (B, K) win at least one patch of maps (B, K+1, H, W)."""
    return F.one_hot(maps.argmax(1), maps.shape[1]).flatten(1, 2).any(1)[:, :-1]
