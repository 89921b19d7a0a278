"""Training one model: the optimiser, its rates, a step and an epoch.

For each epoch, a run calls `set_rates` and then `train_epoch`. The engine works around this loop.
It starts the prototypes, makes the batches, saves a checkpoint after each epoch, and scores.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from pdisco.config import Config
from pdisco.model import PDiscoFormer
from pdisco.objective import Batch, Objective


class ClippedAdam(torch.optim.AdamW):
    """Adam, after shortening a gradient whose norm is above `clip_norm`."""

    def __init__(self, groups: list[dict[str, Any]], clip_norm: float, weight_decay: float) -> None:
        super().__init__(groups, weight_decay=weight_decay)
        self.clip_norm = clip_norm
        self.trained = [parameter for group in groups for parameter in group["params"]]
        # A hook, as PyTorch would run any other hooks twice around an overridden `step`.
        self.register_step_pre_hook(self.clip)

    def clip(self, *_: Any) -> None:
        torch.nn.utils.clip_grad_norm_(self.trained, self.clip_norm)


def make_optimiser(model: PDiscoFormer, config: Config) -> ClippedAdam:
    """One rate for the backbone, one for the prototypes, and one for the rest of the head."""
    head = model.head
    parameters_and_rates = [
        ([p for p in model.backbone.parameters() if p.requires_grad], config.backbone_lr),
        ([head.prototypes], config.prototype_lr),
        ([*head.modulation.parameters(), head.classifier], config.head_lr),
    ]
    # The paper gives its rates for a batch of 16.
    scale = math.sqrt(config.batch_size / 16)
    groups = [
        {"params": parameters, "lr": rate * scale, "first_lr": rate * scale}
        for parameters, rate in parameters_and_rates
        if parameters
    ]
    return ClippedAdam(groups, config.clip_norm, config.weight_decay)


def set_rates(optimiser: torch.optim.Optimizer, epoch: int, halve_every: int) -> None:
    """Halve the first rates once for every `halve_every` epochs. Epochs count from 0."""
    for group in optimiser.param_groups:
        group["lr"] = group["first_lr"] * 0.5 ** (epoch // halve_every)


def train_step(
    objective: Objective, optimiser: torch.optim.Optimizer, batch: Batch
) -> dict[str, Tensor]:
    """Take one step down the weighted sum of the losses, and return each loss."""
    losses = objective(batch)
    objective.total(losses).backward()
    optimiser.step()
    optimiser.zero_grad()
    return {name: loss.detach() for name, loss in losses.items()}


def train_epoch(
    objective: Objective, optimiser: torch.optim.Optimizer, batches: Iterable[Batch]
) -> dict[str, float]:
    """Take a step on each batch, and return each loss's mean, before its weight."""
    objective.train()
    steps = [train_step(objective, optimiser, batch) for batch in batches]
    objective.eval()
    return {name: torch.stack([step[name] for step in steps]).mean().item() for name in steps[0]}
