"""The one training loop: any number of heads, over the same batches.

A `Learner` is one model with its objective and its optimiser. A run is a `Contest` between one or
more of them, which differ only in their start. The `Trainer` shows each batch to every learner of
every run that it is given: one run for `train`, and a seed's variants for `compare`. Both call
`Trainer.of`, loop over `epochs`, and write a checkpoint after each.

Everything random in an epoch follows from the seed and the epoch's number. So a checkpoint needs
no generator state, and a resumed run ends with the weights of an unbroken one.
"""

import copy
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch import Tensor

from pdisco import starts
from pdisco._support import own_code
from pdisco._support.errors import Diverged, PdiscoError
from pdisco._support.progress import say, track
from pdisco.config import Config
from pdisco.features import backbones, hardware
from pdisco.model import Head, PDiscoFormer, assign, part_vectors, similarity
from pdisco.objective import Batch, Objective
from pdisco.storage.weights import trained_state
from pdisco.training import processes
from pdisco.training.batches import Batches, Feed, plan_epoch

__all__ = [
    "Contest", "Learner", "Trainer", "build_model", "descend", "make_objective", "make_optimiser",
    "set_rates",
]  # fmt: skip


# The share of a run's epochs after which only its best start goes on.
_TRIAL = 1 / 4


def build_model(
    config: Config, classes: list[str], backbone: backbones.Backbone | None = None
) -> PDiscoFormer:
    """A model at the paper's random start."""
    backbone = backbone or backbones.pretrained(config.backbone, config.image_size)
    if not config.freeze_backbone:
        backbone = copy.deepcopy(backbone)
        backbone.unfreeze(config.image_size)
    torch.manual_seed(config.seed)
    options = config.model_dump(include={"modulation", "part_dropout", "gumbel"})
    head = Head(backbone.width, config.parts, len(classes), **options)
    return PDiscoFormer(backbone, head, classes, config.image_size, config.recipe)


def make_objective(model: PDiscoFormer, config: Config, split: Tensor | None = None) -> Objective:
    weights = config.loss_weights
    if not model.classes:
        weights.pop("classification", None)
    if not weights:
        raise PdiscoError("Only classification has a weight, and these photos have no classes.")
    prior = own_code.resolve("prior", config.prior) if config.has_own_prior else None
    extra = own_code.resolve("extra_loss", config.extra_loss) if config.extra_loss else None
    live = not config.caches_features
    return Objective(model, weights, live, prior, extra, split, config.photo_presence_window)


def make_optimiser(model: PDiscoFormer, config: Config) -> torch.optim.Adam:
    """Adam, with one rate for the backbone, one for the prototypes and one for the rest."""
    head = model.head
    groups = [
        ([p for p in model.backbone.parameters() if p.requires_grad], config.backbone_lr),
        ([head.prototypes], config.prototype_lr),
        ([*head.modulation.parameters(), head.classifier], config.head_lr),
    ]
    scale = math.sqrt(config.batch_size / 16)
    in_use = [{"params": p, "first_lr": lr * scale} for p, lr in groups if p]
    return torch.optim.Adam(in_use, weight_decay=config.weight_decay, decoupled_weight_decay=True)


def set_rates(optimiser: torch.optim.Optimizer, epoch: int, halve_every: int) -> None:
    for group in optimiser.param_groups:
        group["lr"] = group["first_lr"] * 0.5 ** (epoch // halve_every)


def descend(optimiser: torch.optim.Optimizer, config: Config, accelerator: Accelerator) -> None:
    trained = [p for group in optimiser.param_groups for p in group["params"]]
    accelerator.clip_grad_norm_(trained, config.clip_norm)
    optimiser.step()
    optimiser.zero_grad()


class Learner:
    """One model in training. `history` has each epoch's mean losses, before their weights."""

    def __init__(
        self,
        model: PDiscoFormer,
        config: Config,
        split: Tensor | None = None,
        accelerator: Accelerator | None = None,
    ) -> None:
        # In half precision, each learner needs a scale of its own for its gradients.
        self.accelerator = accelerator or hardware.accelerator(config)
        self.model, self.config = model, config
        objective = make_objective(model, config, split).to(self.accelerator.device)
        processes.share_batch_norm(objective, self.accelerator)
        self.weights, optimiser = objective.weights, make_optimiser(model, config)
        self.objective, self.optimiser = self.accelerator.prepare(objective, optimiser)
        self.history: list[dict[str, float]] = []

    def begin_epoch(self) -> None:
        set_rates(self.optimiser, len(self.history), self.config.halve_every)
        self.objective.train()
        self.noise = hardware.Noise(self.accelerator.device)
        self.seen: list[Tensor] = []

    def loss(
        self, batch: Batch, similarities: Sequence[Tensor] = (), pooled: Sequence[Tensor] = ()
    ) -> Tensor:
        """The weighted sum of the losses, on a batch or on one of its pieces."""
        with self.noise:  # Its own, so that it ends as it would have without the other learners.
            losses = self.objective(batch, similarities, pooled)
        if "extra_loss" in losses:
            setting = f"extra_loss={self.config.extra_loss}"
            own_code.check_cost(losses["extra_loss"], setting, "the model's tensors")
        self.seen.append(torch.stack([*losses.values()]).detach())
        total: Any = sum(self.weights[name] * loss for name, loss in losses.items())
        return total / self.config.accumulation

    def end_epoch(self) -> None:
        self.objective.eval()
        self.model.eval()
        processes.agree_on_buffers(self.objective)
        means = self.accelerator.reduce(torch.stack(self.seen).mean(0), "mean").tolist()
        losses = dict(zip(self.weights, means, strict=True))
        total = sum(self.weights[name] * loss for name, loss in losses.items())
        self.history.append({"total": total} | losses)

    @property
    def has_diverged(self) -> bool:
        is_finite = all(p.isfinite().all() for p in trained_state(self.model).values())
        return not (is_finite and math.isfinite(self.history[-1]["total"]))

    @property
    def loss_of_the_parts(self) -> float:
        """Classification is left aside: it says little about how the object is divided."""
        last = self.history[-1]
        return sum(w * last[name] for name, w in self.weights.items() if name != "classification")

    def state(self) -> dict[str, Any]:
        scaler = self.accelerator.scaler
        state = {"model": trained_state(self.model), "optimiser": self.optimiser.state_dict()}
        return state | {"scaler": scaler and scaler.state_dict(), "history": self.history}

    def restore(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"], strict=False)
        self.optimiser.load_state_dict(state["optimiser"])
        if self.accelerator.scaler and state["scaler"]:
            self.accelerator.scaler.load_state_dict(state["scaler"])
        self.history = state["history"]


class Contest:
    """A run: its `learners` by the number of their start, with the lowest loss first."""

    def __init__(self, learners: Iterable[Learner]) -> None:
        self.learners = dict(enumerate(learners))
        self.config, self.epochs_done, self.seconds = self.best.config, 0, 0.0

    @property
    def best(self) -> Learner:
        """Raises `Diverged` if no start is left."""
        if not self.learners:
            raise Diverged(
                f"The loss turned NaN or infinite in epoch {self.epochs_done}. Lower the learning "
                "rates or the losses' weights, or set mixed_precision to no."
            )
        return next(iter(self.learners.values()))

    def end_epoch(self) -> None:
        self.epochs_done += 1
        for learner in self.learners.values():
            learner.end_epoch()
        sound = [pair for pair in self.learners.items() if not pair[1].has_diverged]
        sound.sort(key=lambda pair: pair[1].loss_of_the_parts)
        if len(sound) > 1 and self.epochs_done >= _TRIAL * self.config.epochs:
            losses = ", ".join(f"{learner.loss_of_the_parts:.3f}" for _, learner in sound)
            say(f"Going on with the best of {len(sound)} starts, whose parts' losses are {losses}.")
            sound = sound[:1]
        self.learners = dict(sound)

    def checkpoint(self) -> dict[str, Any]:
        rivals = [learner.state() for learner in self.learners.values()][1:]
        about = {"starts": list(self.learners), "rivals": rivals, "seconds": self.seconds}
        return self.best.state() | about

    def resume(self, checkpoint: dict[str, Any]) -> None:
        self.learners = {number: self.learners[number] for number in checkpoint.get("starts", [0])}
        states = [checkpoint, *checkpoint.get("rivals", [])]
        for learner, state in zip(self.learners.values(), states, strict=True):
            learner.restore(state)
        self.epochs_done, self.seconds = len(self.best.history), checkpoint.get("seconds", 0.0)
        say(f"Resuming after epoch {self.epochs_done}")


class Trainer:
    """Takes `runs` through their epochs. They must agree on all that decides the batches."""

    def __init__(self, runs: Sequence[Contest], batches: Batches, photos: int) -> None:
        self.runs, self.batches, self.photos = runs, batches, photos
        self.config, self.accelerator = runs[0].config, runs[0].best.accelerator

    @classmethod
    def of(cls, configs: Sequence[Config], feed: Feed) -> "Trainer":
        """Compute the features, and put each start of each run in place."""
        feed.fill(hardware.accelerator(configs[0]))
        patches = cache(feed.patches)
        split = cache(lambda seed: starts.split(patches(seed), seed))

        def learner(config: Config, number: int) -> Learner:
            seed = config.seed
            if number:
                seed = int(np.random.default_rng([seed, number]).integers(2**32))
            model = build_model(config.replace(seed=seed), feed.classes, feed.backbone)
            prototypes = model.head.prototypes
            if config.prototype_start == "split":
                prototypes.data = starts.from_split(split(config.seed), prototypes.data)
            elif config.prototype_start == "kmeans":
                prototypes.data = starts.from_patches(patches(config.seed), config.parts, seed)
            model.start = prototypes.detach().clone() if config.epochs else None
            anchored = config.anchor_weight and config.epochs
            return Learner(model, config, split(config.seed) if anchored else None)

        runs = [Contest(learner(c, n) for n in range(c.tried_starts)) for c in configs]
        return cls(runs, feed.batches, len(feed.train))

    def step(self, learners: Sequence[Learner], pieces: Iterable[Batch]) -> None:
        """One batch, which comes in pieces only under `accumulation`."""
        for batch in pieces:
            if len(learners) > 1 and self._can_share_products:
                shares = zip(learners, _shared_products(learners, batch), strict=True)
                torch.stack([learner.loss(batch, *own) for learner, own in shares]).sum().backward()
            else:
                for learner in learners:
                    learner.accelerator.backward(learner.loss(batch))
        for learner in learners:
            descend(learner.optimiser, learner.config, learner.accelerator)

    def epochs(self, on_step: Callable[[], None] | None = None) -> Iterator[list[Contest]]:
        """Train, and after each epoch yield the runs that took it. One that diverges drops out."""
        config = self.config
        for epoch in range(config.epochs):
            due = [run for run in self.runs if run.learners and run.epochs_done == epoch]
            if not due:
                continue
            began, learners = time.monotonic(), [x for run in due for x in run.learners.values()]
            plans = plan_epoch(config, self.photos, epoch, self.accelerator.process_index)
            torch.manual_seed(plans[0][1])
            stream, steps = iter(self.batches(plans)), len(plans) // config.accumulation
            for learner in learners:
                learner.begin_epoch()
            for _ in track(range(steps), steps, f"Epoch {epoch + 1}, step"):
                with hardware.without_subnormals():
                    self.step(learners, self._pieces(stream, learners))
                if on_step:
                    on_step()
            seconds = time.monotonic() - began
            for run in due:
                run.end_epoch()
                run.seconds += seconds / len(due)
            if sound := [run for run in due if run.learners]:
                yield sound
                losses = ", ".join(f"{run.best.history[-1]['total']:.3f}" for run in sound)
                say(f"Epoch {epoch + 1}/{config.epochs}: loss {losses}, {seconds:.1f} s")

    @property
    def _can_share_products(self) -> bool:
        is_one_cpu = self.accelerator.device.type == "cpu" and self.accelerator.num_processes == 1
        return is_one_cpu and self.config.caches_features

    def _pieces(self, stream: Iterator[Batch], learners: Sequence[Learner]) -> Iterator[Batch]:
        """On the device. Processes exchange their gradients only after the last piece."""
        for left in reversed(range(self.config.accumulation)):
            with ExitStack() as waiting:
                for learner in learners if left else ():
                    waiting.enter_context(learner.accelerator.no_sync(learner.objective))
                yield send_to_device(next(stream), self.accelerator.device)


def _shared_products(
    learners: Sequence[Learner], batch: Batch
) -> Iterator[tuple[Sequence[Tensor], Sequence[Tensor]]]:
    """Each learner's `similarities` and `pooled`, for its objective.

    On a CPU, most of a step goes on moving the features past the prototypes, and then past the
    maps. One wide product for everyone does each of those once.
    """
    heads = [learner.model.head for learner in learners]
    sizes = [head.parts + 1 for head in heads]
    stacked = torch.cat([head.prototypes for head in heads])
    plain, warped = (similarity(z, stacked).split(sizes, 1) for z in (batch.x, batch.warped_x))
    maps = []
    for learner, head, logits in zip(learners, heads, plain, strict=True):
        with learner.noise:
            maps.append(assign(logits, head.gumbel))
    vectors = part_vectors(batch.x, torch.cat(maps, 1)).split(sizes, 1)
    return zip(zip(plain, warped, strict=True), zip(maps, vectors, strict=True), strict=True)
