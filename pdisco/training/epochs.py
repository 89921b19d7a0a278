"""The loop over epochs and steps.

Everything random in an epoch follows from the seed and the epoch's number. So a checkpoint needs
no generator state, and a resumed run ends with the weights of an unbroken one.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator

from pdisco._support import own_code
from pdisco._support.errors import PdiscoError
from pdisco._support.progress import say, track
from pdisco.config import Config
from pdisco.model import PDiscoFormer
from pdisco.objective import Batch, Objective
from pdisco.storage.weights import trained_state
from pdisco.training import processes
from pdisco.training.batches import Plan
from pdisco.training.step import make_optimiser, set_rates, train_step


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


def make_objective(model: PDiscoFormer, config: Config) -> Objective:
    weights = config.loss_weights
    if not model.classes:
        weights.pop("classification", None)
    prior = own_code.resolve("prior", config.prior) if config.has_own_prior else None
    return Objective(model, weights, not config.caches_features, prior)


def fit(
    model: PDiscoFormer,
    batches: Callable[[list[Plan]], Iterable[Batch]],
    photos: int,
    config: Config,
    accelerator: Accelerator,
    checkpoint: dict[str, Any] | None = None,
    on_step: Callable[[torch.Tensor], None] | None = None,
) -> Iterator[dict[str, Any]]:
    """Train from the start or from a checkpoint, and yield a new checkpoint after each epoch."""
    objective = make_objective(model, config).to(accelerator.device)
    weights = objective.weights
    processes.share_batch_norm(objective, accelerator)
    objective, optimiser = accelerator.prepare(objective, make_optimiser(model, config))
    history = resume(checkpoint, model, optimiser, accelerator) if checkpoint else []

    for epoch in range(len(history), config.epochs):
        began = time.monotonic()
        set_rates(optimiser, epoch, config.halve_every)
        plans = plan_epoch(config, photos, epoch, accelerator.process_index)
        torch.manual_seed(plans[0][1])
        stream, steps = iter(batches(plans)), len(plans) // config.accumulation
        objective.train()
        seen = []
        for _ in track(range(steps), steps, f"Epoch {epoch + 1}, step"):
            pieces = processes.next_pieces(stream, config.accumulation, objective, accelerator)
            seen.append(train_step(objective, pieces, optimiser, config, accelerator))
            if on_step:
                on_step(seen[-1])
        objective.eval()
        processes.agree_on_buffers(objective)

        means = accelerator.reduce(torch.stack(seen).mean(0), "mean").tolist()
        losses = dict(zip(weights, means, strict=True))
        state = close_epoch(model, optimiser, config, history, losses)
        seconds = time.monotonic() - began
        yield state | {"scaler": accelerator.scaler and accelerator.scaler.state_dict()}
        say(f"Epoch {epoch + 1}/{config.epochs}: loss {history[-1]['total']:.3f}, {seconds:.1f} s")
    model.eval()


def close_epoch(
    model: PDiscoFormer,
    optimiser: torch.optim.Optimizer,
    config: Config,
    history: list[dict[str, float]],
    losses: dict[str, float],
) -> dict[str, Any]:
    """Add an epoch's mean losses to the history, and return a checkpoint."""
    total = sum(config.loss_weights[name] * loss for name, loss in losses.items())
    state = trained_state(model)
    if not (math.isfinite(total) and all(p.isfinite().all() for p in state.values())):
        raise PdiscoError(
            f"The loss turned NaN or infinite in epoch {len(history) + 1}. Lower the learning "
            "rates or the losses' weights, or set mixed_precision to no."
        )
    history.append({"total": total} | losses)
    return {"model": state, "optimiser": optimiser.state_dict(), "scaler": None, "history": history}


def resume(
    checkpoint: dict[str, Any],
    model: PDiscoFormer,
    optimiser: torch.optim.Optimizer,
    accelerator: Accelerator,
) -> list[dict[str, float]]:
    model.load_state_dict(checkpoint["model"], strict=False)
    optimiser.load_state_dict(checkpoint["optimiser"])
    if accelerator.scaler and checkpoint["scaler"]:
        accelerator.scaler.load_state_dict(checkpoint["scaler"])
    say(f"Resuming after epoch {len(checkpoint['history'])}")
    return checkpoint["history"]
