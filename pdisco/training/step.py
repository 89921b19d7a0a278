"""One step of training, and the optimiser that takes it."""

import math
from collections.abc import Callable, Iterable

import torch
from accelerate import Accelerator
from torch import Tensor

from pdisco.config import Config
from pdisco.model import PDiscoFormer
from pdisco.objective import Batch


def train_step(
    objective: Callable[[Batch], dict[str, Tensor]],
    pieces: Iterable[Batch],
    optimiser: torch.optim.Optimizer,
    config: Config,
    accelerator: Accelerator,
) -> Tensor:
    """Descend the weighted losses of a batch, which may come in pieces. Returns each loss."""
    weights, seen = config.loss_weights, []
    for piece in pieces:
        losses = objective(piece)
        total = sum(weights[name] * loss for name, loss in losses.items())
        accelerator.backward(total / config.accumulation)
        seen.append(torch.stack([*losses.values()]).detach())
    descend(optimiser, config, accelerator)
    return torch.stack(seen).mean(0)


def descend(optimiser: torch.optim.Optimizer, config: Config, accelerator: Accelerator) -> None:
    trained = [p for group in optimiser.param_groups for p in group["params"]]
    accelerator.clip_grad_norm_(trained, config.clip_norm)
    optimiser.step()
    optimiser.zero_grad()


def make_optimiser(model: PDiscoFormer, config: Config) -> torch.optim.Adam:
    """Adam, with one rate for the backbone, one for the prototypes and one for the rest."""
    head = model.head
    groups = [
        ([p for p in model.backbone.parameters() if p.requires_grad], config.backbone_lr),
        ([head.prototypes], config.prototype_lr),
        ([*head.modulation.parameters(), head.classifier], config.head_lr),
    ]
    scale = math.sqrt(config.batch_size / 16)
    return torch.optim.Adam([{"params": p, "first_lr": lr * scale} for p, lr in groups if p])


def set_rates(optimiser: torch.optim.Optimizer, epoch: int, halve_every: int) -> None:
    for group in optimiser.param_groups:
        group["lr"] = group["first_lr"] * 0.5 ** (epoch // halve_every)
