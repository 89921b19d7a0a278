"""Training several `frozen` runs on one read of each batch.

Most of a step goes on moving features through memory: from disk, and past the prototypes. Runs
with one seed see the same batches, so they can share both. Each keeps its own noise and optimiser.
"""

import time
from collections.abc import Hashable, Sequence
from contextlib import ExitStack

import torch
from accelerate import Accelerator
from torch import Tensor

from pdisco._support.errors import PdiscoError
from pdisco._support.progress import say, track
from pdisco.config import Config
from pdisco.data import Dataset
from pdisco.features import hardware
from pdisco.model import assign, similarity
from pdisco.objective import Batch
from pdisco.storage.runs import Run
from pdisco.training import epochs, kmeans_start, preparation, step

DECIDE_THE_BATCHES = (
    *("backbone", "image_size", "pairs", "mixed_precision"),
    *("seed", "epochs", "batch_size", "min_steps"),
)


def batches_of(config: Config, dataset: Dataset) -> Hashable | None:
    """Equal for runs that can be trained together; None for one that must be trained alone."""
    is_plain = not (config.on_epoch or config.log_with or config.match or config.overwrite)
    in_one_piece = config.accumulation == config.processes == 1
    on_one_cpu = hardware.device(config).type == "cpu" and not hardware.launched_processes()
    if not (
        config.recipe == "frozen" and config.epochs and is_plain and in_one_piece and on_one_cpu
    ):
        return None
    photos = tuple((sample.digest, sample.label) for sample in dataset.splits(config.split)[0])
    return photos, tuple(dataset.classes), *(getattr(config, name) for name in DECIDE_THE_BATCHES)


class Member:
    """One of the runs, whose head is handed its similarities instead of computing them."""

    def __init__(self, run: Run, config: Config, dataset: Dataset) -> None:
        self.run, self.config = run, config
        self.model = preparation.build_model(config, dataset.classes)
        self.objective = epochs.make_objective(self.model, config).train()
        self.optimiser = step.make_optimiser(self.model, config)
        self.history: list[dict[str, float]] = []
        self.seconds = 0.0

    def begin_epoch(self, seed: int) -> None:
        step.set_rates(self.optimiser, len(self.history), self.config.halve_every)
        self.random_state = torch.manual_seed(seed).get_state()
        self.seen: list[Tensor] = []

    def backward(self, batch: Batch, shares: Sequence[Tensor]) -> list[Tensor]:
        """From its similarities (B, K+1, H, W) in x and in T x, to its loss's gradient in them."""
        leaves = [share.detach().contiguous().requires_grad_() for share in shares]
        # The objective asks for the maps of x, and then perhaps for those of T x.
        maps = (assign(leaf, self.config.gumbel) for leaf in leaves)
        self.model.head.maps = lambda z: next(maps)  # type: ignore[method-assign]
        torch.set_rng_state(self.random_state)
        losses = self.objective(batch)
        self.random_state = torch.get_rng_state()
        weights = self.objective.weights
        torch.stack([weights[name] * loss for name, loss in losses.items()]).sum().backward()
        self.seen.append(torch.stack([*losses.values()]).detach())
        return [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]

    def end_epoch(self, seconds: float) -> None:
        means = torch.stack(self.seen).mean(0).tolist()
        losses = dict(zip(self.objective.weights, means, strict=True))
        try:
            state = epochs.close_epoch(
                self.model, self.optimiser, self.config, self.history, losses
            )
        except PdiscoError:
            return  # It has diverged, and falls behind. `train` will report that under its name.
        self.seconds += seconds
        self.run.write_checkpoint(state | {"seconds": self.seconds})


def shared_step(members: Sequence[Member], batch: Batch, accelerator: Accelerator) -> None:
    prototypes: list[Tensor] = [member.model.head.prototypes for member in members]
    stacked, sizes = torch.cat(prototypes), [len(p) for p in prototypes]
    views = [similarity(z, stacked) for z in (batch.x, batch.warped_x)]
    shares = zip(*(view.split(sizes, 1) for view in views), strict=True)
    gradients = [member.backward(batch, own) for member, own in zip(members, shares, strict=True)]
    torch.autograd.backward(views, [torch.cat(view, 1) for view in zip(*gradients, strict=True)])
    for member in members:
        step.descend(member.optimiser, member.config, accelerator)


def fit(runs: Sequence[tuple[Run, Config, str]], dataset: Dataset) -> None:
    """Leave the last epoch's checkpoint in each folder. `train` then only has to score it.

    Each run comes with its settings and the fingerprint of its data.
    """
    first = runs[0][1]
    train, accelerator = dataset.splits(first.split)[0], hardware.accelerator(first)
    with ExitStack() as held:
        for run, config, fingerprint in runs:
            held.enter_context(run.claim(config, fingerprint))
        members = [Member(run, config, dataset) for run, config, _ in runs]
        features, batches = preparation.prepare(members[0].model, first, dataset, accelerator)
        for member in members:
            model, config = member.model, member.config
            if checkpoint := member.run.read_checkpoint():
                member.history = epochs.resume(checkpoint, model, member.optimiser, accelerator)
                member.seconds = checkpoint["seconds"]
            elif config.prototype_start == "kmeans":
                start = kmeans_start.from_kmeans(features, train, config.parts, config.seed)
                model.head.prototypes.data = start

        for epoch in range(min(len(member.history) for member in members), first.epochs):
            began, plans = time.monotonic(), epochs.plan_epoch(first, len(train), epoch, 0)
            due = [member for member in members if len(member.history) == epoch]
            if not due:
                continue
            for member in due:
                member.begin_epoch(plans[0][1])
            for batch in track(batches(plans), len(plans), f"Epoch {epoch + 1}, step"):
                shared_step(due, batch, accelerator)
            seconds = time.monotonic() - began
            for member in due:
                member.end_epoch(seconds / len(due))
            say(f"Epoch {epoch + 1}/{first.epochs} of {len(due)} runs: {seconds:.1f} s")
