"""Every loss on one batch: the same for all recipes."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pdisco import losses
from pdisco.model import PDiscoFormer, assign, attention_maps
from pdisco.warps import warp_back

__all__ = ["TENSORS", "Batch", "Objective", "tensors_for"]


TENSORS = ("maps", "other_maps", "vectors", "logits", "labels", "features")


class Batch(NamedTuple):
    """x and T x, as images or as cached features, with T (B, 3, 3) and the labels (B)."""

    x: Tensor
    warped_x: Tensor
    t: Tensor
    labels: Tensor


class Objective(nn.Module):
    """Maps a batch to the losses that have a weight. `live` batches hold images, not features.

    A loss is the function of that name in `pdisco.losses`, and gets the `TENSORS` that its
    parameters name. `prior` and `extra_loss` are a user's own. The anchor alone also gets the
    `background` under the `split` (2, D), and needs that. `window` is that of photo presence.
    """

    def __init__(
        self,
        model: PDiscoFormer,
        weights: dict[str, float],
        live: bool,
        prior: Callable[[Tensor], Tensor] | None = None,
        extra_loss: Callable[..., Tensor] | None = None,
        split: Tensor | None = None,
        window: int = 1,
    ) -> None:
        super().__init__()
        self.backbone = model.backbone if live else nn.Identity()
        weights = {n: w for n, w in weights.items() if n != "anchor" or split is not None}
        self.head, self.weights, self.split = model.head, weights, split
        special: dict[str, Any] = {
            "prior": prior and (lambda maps: prior(maps)),
            "extra_loss": extra_loss,
            "photo_presence": partial(losses.photo_presence, window=window),
        }
        self.losses = {n: special[n] if n in special else getattr(losses, n) for n in weights}
        self.needs = {name: tensors_for(loss) for name, loss in self.losses.items()}
        self.needs_warped_view = any("other_maps" in names for names in self.needs.values())

    def forward(
        self, batch: Batch, similarities: Sequence[Tensor] = (), pooled: Sequence[Tensor] = ()
    ) -> dict[str, Tensor]:
        """Heads that share their products with the features hand in the results.

        `similarities` (B, K+1, H, W) are of x and of T x. `pooled` is x's maps and part vectors.
        """
        z = self.backbone(batch.x)
        warped_z = self.backbone(batch.warped_x) if self.needs_warped_view else None

        def maps_of(view: int, features: Tensor) -> Tensor:
            if similarities:
                return assign(similarities[view], self.head.gumbel and self.training)
            return self.head.maps(features.float())

        # Only the backbone gains from mixed precision, and the logits need every digit.
        with torch.autocast(z.device.type, enabled=False):
            z = z.float()
            maps, vectors, logits = self.head(z, *pooled or [maps_of(0, z)])
            at_hand = {"features": z, "maps": maps, "vectors": vectors, "logits": logits}
            at_hand["labels"] = batch.labels
            if warped_z is not None:
                at_hand["other_maps"] = warp_back(maps_of(1, warped_z), batch.t, maps.shape[2:])
            if self.split is not None:
                at_hand["background"] = attention_maps(z.detach(), self.split.to(z))[:, -1]
            return {
                name: loss(**{tensor: at_hand[tensor] for tensor in self.needs[name]})
                for name, loss in self.losses.items()
            }


def tensors_for(loss: Callable[..., Tensor]) -> list[str]:
    """The tensors that a loss asks for."""
    function = loss.forward if isinstance(loss, nn.Module) else loss
    parameters = inspect.signature(function).parameters.values()
    return [
        p.name
        for p in parameters
        if p.name in TENSORS or (p.default is p.empty and p.kind < p.VAR_POSITIONAL)
    ]
