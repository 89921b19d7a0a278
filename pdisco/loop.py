"""The training loop.

Everything random in an epoch follows from the seed and the epoch's number. So a checkpoint needs
no generator state, and a resumed run ends with the weights of an unbroken one.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device

from pdisco.batches import Plan
from pdisco.config import Config
from pdisco.errors import PdiscoError
from pdisco.model import PDiscoFormer
from pdisco.objective import Batch, Objective
from pdisco.progress import say, track
from pdisco.weights import trained_state


def plan_epoch(config: Config, photos: int, epoch: int, process: int) -> list[Plan]:
    """One process's pieces of each batch. Photos left over from whole batches sit this out."""
    pieces = config.processes * config.accumulation
    size = min(config.batch_size, photos) // pieces
    if not size:
        raise PdiscoError(f"{photos} photos are too few for processes × accumulation = {pieces}.")
    rng = np.random.default_rng([config.seed, epoch])
    steps = photos // (size * pieces)
    passes = [rng.permutation(photos) for _ in range(math.ceil(config.min_steps / steps))]
    order = np.stack(passes)[:, : steps * size * pieces].reshape(-1, size)
    plans = [(indices.tolist(), int(rng.integers(2**63))) for indices in order]
    return plans[process :: config.processes]


def make_optimiser(model: PDiscoFormer, config: Config) -> torch.optim.Adam:
    head = model.head
    groups = [
        ([p for p in model.backbone.parameters() if p.requires_grad], config.backbone_lr),
        ([head.prototypes], config.prototype_lr),
        ([*head.modulation.parameters(), head.classifier], config.head_lr),
    ]
    scale = math.sqrt(config.batch_size / 16)
    return torch.optim.Adam([{"params": p, "first_lr": lr * scale} for p, lr in groups if p])


def fit(
    model: PDiscoFormer,
    batches: Callable[[list[Plan]], Iterable[Batch]],
    photos: int,
    config: Config,
    accelerator: Accelerator,
    checkpoint: dict[str, Any] | None = None,
) -> Iterator[dict[str, Any]]:
    """Train from the start or from a checkpoint, and yield a new checkpoint after each epoch."""
    weights = config.loss_weights
    if not model.classes:
        weights.pop("classification", None)
    objective = Objective(model, weights, live=config.recipe == "paper").to(accelerator.device)
    objective, optimiser = accelerator.prepare(objective, make_optimiser(model, config))
    history = []
    if checkpoint:
        model.load_state_dict(checkpoint["model"], strict=False)
        optimiser.load_state_dict(checkpoint["optimiser"])
        if accelerator.scaler and checkpoint["scaler"]:
            accelerator.scaler.load_state_dict(checkpoint["scaler"])
        history = checkpoint["history"]
        say(f"Resuming after epoch {len(history)}")
    trained = [p for group in optimiser.param_groups for p in group["params"]]
    weight = torch.tensor(list(weights.values()), device=accelerator.device)
    # The backbone stays in eval mode, so a CNN keeps the batch statistics that it came with.
    model.head.train()

    for epoch in range(len(history), config.epochs):
        began = time.monotonic()
        for group in optimiser.param_groups:
            group["lr"] = group["first_lr"] * 0.5 ** (epoch // config.halve_every)
        plans = plan_epoch(config, photos, epoch, accelerator.process_index)
        torch.manual_seed(plans[0][1])
        sums = torch.zeros_like(weight)
        tracked = track(batches(plans), len(plans), f"Epoch {epoch + 1}, batch")
        for i, batch in enumerate(tracked, 1):
            completes_step = i % config.accumulation == 0
            with nullcontext() if completes_step else accelerator.no_sync(objective):
                terms = torch.stack([*objective(send_to_device(batch, weight.device)).values()])
                accelerator.backward((weight * terms).sum() / config.accumulation)
            sums += terms.detach()
            if completes_step:
                accelerator.clip_grad_norm_(trained, config.clip_norm)
                optimiser.step()
                optimiser.zero_grad()

        means = accelerator.reduce(sums / len(plans), "mean")
        total = float((weight * means).sum())
        if not (math.isfinite(total) and all(p.isfinite().all() for p in trained)):
            raise PdiscoError(
                f"The loss turned NaN or infinite in epoch {epoch + 1}. Lower the learning rates "
                "or the losses' weights, or set mixed_precision to no."
            )
        history.append({"total": total} | dict(zip(weights, means.tolist(), strict=True)))
        yield {
            "model": trained_state(model),
            "optimiser": optimiser.state_dict(),
            "scaler": accelerator.scaler and accelerator.scaler.state_dict(),
            "history": history,
        }
        seconds = time.monotonic() - began
        say(f"Epoch {epoch + 1}/{config.epochs}: loss {total:.3f}, {seconds:.1f} s")
    model.eval()
