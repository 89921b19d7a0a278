"""Every loss on one batch: the same for all recipes."""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pdisco import losses
from pdisco.model import PDiscoFormer
from pdisco.warps import warp_back


class Batch(NamedTuple):
    """x and T x, as images or as cached features, with T (B, 3, 3) and the labels (B)."""

    x: Tensor
    warped_x: Tensor
    t: Tensor
    labels: Tensor


class Objective(nn.Module):
    """Maps a batch to the losses that have a weight. `live` batches hold images, not features.

    A loss is the function of that name in `pdisco.losses`, and gets the tensors that its
    parameters name: maps, other_maps, vectors, logits or labels. `prior` is a user's own.
    """

    def __init__(
        self,
        model: PDiscoFormer,
        weights: dict[str, float],
        live: bool,
        prior: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.backbone = model.backbone if live else nn.Identity()
        self.head, self.weights = model.head, weights
        self.losses = {name: getattr(losses, name) for name in weights if name != "prior"}
        if prior is not None and "prior" in weights:
            self.losses["prior"] = lambda maps: prior(maps)
        self.needs = {name: _required_parameters(loss) for name, loss in self.losses.items()}
        self.needs_warped_view = any("other_maps" in names for names in self.needs.values())

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        z = self.backbone(batch.x)
        warped_z = self.backbone(batch.warped_x) if self.needs_warped_view else None
        # Only the backbone gains from mixed precision, and the logits need every digit.
        with torch.autocast(z.device.type, enabled=False):
            maps, vectors, logits = self.head(z.float())
            at_hand = {"maps": maps, "vectors": vectors, "logits": logits, "labels": batch.labels}
            if warped_z is not None:
                warped_maps = self.head.maps(warped_z.float())
                at_hand["other_maps"] = warp_back(warped_maps, batch.t, maps.shape[2:])
            return {
                name: loss(*(at_hand[tensor] for tensor in self.needs[name]))
                for name, loss in self.losses.items()
            }


def _required_parameters(function: Callable[..., Tensor]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [parameter.name for parameter in parameters if parameter.default is parameter.empty]
