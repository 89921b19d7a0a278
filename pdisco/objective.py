"""Every loss on one batch: the same for both recipes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pdisco import losses
from pdisco.model import PDiscoFormer
from pdisco.views import warp_back


class Batch(NamedTuple):
    """x and T x, as images or as cached features, with T (B, 3, 3) and the labels (B)."""

    x: Tensor
    warped_x: Tensor
    t: Tensor
    labels: Tensor


class Objective(nn.Module):
    """Maps a batch to the losses that have a weight. `live` batches hold images, not features."""

    def __init__(self, model: PDiscoFormer, weights: dict[str, float], live: bool) -> None:
        super().__init__()
        self.backbone = model.backbone if live else nn.Identity()
        self.head, self.weights = model.head, weights

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        z = self.backbone(batch.x)
        warped_z = self.backbone(batch.warped_x) if "equivariance" in self.weights else z
        # Only the backbone gains from mixed precision, and the logits need every digit.
        with torch.autocast(z.device.type, enabled=False):
            maps, vectors, logits = self.head(z.float())
            terms = {
                "classification": lambda: losses.classification(logits, batch.labels),
                "total_variation": lambda: losses.total_variation(maps),
                "concentration": lambda: losses.concentration(maps),
                "entropy": lambda: losses.entropy(maps),
                "background_presence": lambda: losses.background_presence(maps),
                "foreground_presence": lambda: losses.foreground_presence(maps),
                "orthogonality": lambda: losses.orthogonality(vectors),
                "equivariance": lambda: losses.equivariance(
                    maps, warp_back(self.head.maps(warped_z.float()), batch.t, maps.shape[2:])
                ),
            }
            return {name: terms[name]() for name in self.weights}
