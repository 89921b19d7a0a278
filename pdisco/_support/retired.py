"""Released helpers that the library no longer uses, as wrappers of what took their place."""

import pkgutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch import Tensor, nn

from pdisco._support.errors import Diverged
from pdisco.catalogue import CATALOGUE
from pdisco.config import Config
from pdisco.data import Dataset, Sample
from pdisco.display import sheet
from pdisco.features.cache import Features
from pdisco.model import PDiscoFormer
from pdisco.objective import Batch
from pdisco.parts import flags
from pdisco.parts.names import PartNames, names_of
from pdisco.prediction import tables
from pdisco.starts import from_patches
from pdisco.storage.runs import Run
from pdisco.storage.weights import trained_state
from pdisco.training import comparison, forecast
from pdisco.training.batches import Batches, Feed, Job, patches_for_the_start
from pdisco.training.run import watching
from pdisco.training.trainer import Contest, Learner, Trainer, build_model, descend

__all__ = [
    "BY_HAND", "LAYOUTS", "Member", "announce", "close_epoch", "fit", "fit_together", "from_kmeans",
    "next_pieces", "parts_writer", "prepare", "report_writer", "resume", "shared_step",
    "train_step", "watcher",
]  # fmt: skip


LAYOUTS = {
    name: (entry.folder, pkgutil.resolve_name(f"pdisco.data.{entry.reader}"))
    for name, entry in CATALOGUE.items()
    if entry.folder
}
BY_HAND = {name: entry.by_hand for name, entry in CATALOGUE.items() if entry.by_hand}


def prepare(
    model: PDiscoFormer, config: Config, dataset: Dataset, accelerator: Accelerator
) -> tuple[Features, Batches]:
    feed = Feed(config, dataset, model.backbone)
    feed.check_space()
    feed.fill(accelerator)
    if config.anchor_weight:  # `fit` sees only batches, and finds the split here.
        vars(model)["split"] = from_kmeans(feed.centre, feed.train, 1, config.seed)
    return feed.centre, feed.batches


def from_kmeans(features: Features, train: Sequence[Sample], parts: int, seed: int) -> Tensor:
    return from_patches(patches_for_the_start(features, train, seed), parts, seed)


def announce(
    jobs: Sequence[Job], model: PDiscoFormer, config: Config, train: int, test: int
) -> None:
    forecast.tell(jobs, config, train, test)


def fit(
    model: PDiscoFormer,
    batches: Batches,
    photos: int,
    config: Config,
    accelerator: Accelerator,
    checkpoint: dict[str, Any] | None = None,
    on_step: Callable[[Tensor], None] | None = None,
) -> Iterator[dict[str, Any]]:
    run = Contest([learner := Learner(model, config, vars(model).get("split"), accelerator)])
    if checkpoint:
        run.resume(checkpoint)

    def stepped() -> None:
        if on_step:
            on_step(torch.stack(learner.seen[-config.accumulation :]).mean(0))

    for _ in Trainer([run], batches, photos).epochs(stepped):
        yield learner.state()
    run.best.model.eval()


def close_epoch(
    model: PDiscoFormer,
    optimiser: torch.optim.Optimizer,
    config: Config,
    history: list[dict[str, float]],
    losses: dict[str, float],
) -> dict[str, Any]:
    total = sum(config.loss_weights[name] * loss for name, loss in losses.items())
    state = trained_state(model)
    if not all(x.isfinite().all() for x in (torch.tensor(total), *state.values())):
        raise Diverged(f"The loss turned NaN or infinite in epoch {len(history) + 1}.")
    history.append({"total": total} | losses)
    return {"model": state, "optimiser": optimiser.state_dict(), "scaler": None, "history": history}


def resume(
    checkpoint: dict[str, Any],
    model: PDiscoFormer,
    optimiser: torch.optim.Optimizer,
    accelerator: Accelerator,
) -> list[dict[str, float]]:
    learner = object.__new__(Learner)
    learner.model, learner.optimiser, learner.accelerator = model, optimiser, accelerator
    learner.restore(checkpoint)
    return learner.history


def train_step(
    objective: Callable[[Batch], dict[str, Tensor]],
    pieces: Iterable[Batch],
    optimiser: torch.optim.Optimizer,
    config: Config,
    accelerator: Accelerator,
) -> Tensor:
    seen = []
    for losses in map(objective, pieces):
        total = sum(config.loss_weights[name] * loss for name, loss in losses.items())
        accelerator.backward(total / config.accumulation)
        seen.append(torch.stack([*losses.values()]).detach())
    descend(optimiser, config, accelerator)
    return torch.stack(seen).mean(0)


def next_pieces(
    stream: Iterator[Batch], count: int, objective: nn.Module, accelerator: Accelerator
) -> Iterator[Batch]:
    for piece in range(1, count + 1):
        with nullcontext() if piece == count else accelerator.no_sync(objective):
            yield send_to_device(next(stream), accelerator.device)


@contextmanager
def watcher(
    config: Config,
    accelerator: Accelerator,
    model: PDiscoFormer,
    features: Features,
    samples: Sequence[Sample],
) -> Iterator[Callable[[int, dict[str, float]], None]]:
    with watching(config, accelerator, samples) as after_epoch:
        yield partial(after_epoch, model, features)


class Member(Learner):
    def __init__(self, run: Run, config: Config, dataset: Dataset) -> None:
        super().__init__(build_model(config, dataset.classes), config)
        self.run, self.seconds = run, 0.0

    def begin_epoch(self, seed: int) -> None:  # type: ignore[override]
        torch.manual_seed(seed)
        super().begin_epoch()

    def backward(self, batch: Batch, shares: Sequence[Tensor]) -> list[Tensor]:
        leaves = [share.detach().requires_grad_() for share in shares]
        self.loss(batch, leaves).backward()
        return [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]

    def end_epoch(self, seconds: float) -> None:  # type: ignore[override]
        super().end_epoch()
        if self.has_diverged:
            self.history.pop()
        else:
            self.seconds += seconds
            self.run.write_checkpoint(self.state() | {"seconds": self.seconds})


def shared_step(members: Sequence[Member], batch: Batch, accelerator: Accelerator) -> None:
    Trainer([Contest(members)], lambda _: (), len(batch.x)).step(members, [batch])


def fit_together(runs: Sequence[tuple[Run, Config, str]], dataset: Dataset) -> None:
    comparison.fit_together([(run, config) for run, config, _ in runs], dataset)


@contextmanager
def report_writer(
    out: Path, parts: int | PartNames, about: str = "", skipped: Sequence[str] = ()
) -> Iterator[Callable[..., None]]:
    names = PartNames(parts) if isinstance(parts, int) else parts
    with (
        tables.predictions_writer(out, names) as row,
        sheet.writer(out, names, about, skipped) as card,
    ):

        def add(path: Path, best: Any, labels: Any, pictures: list[str], flags: Any = ()) -> None:
            verdict = tables.Verdict(str(path), best=best, flags=list(flags))
            row(verdict, labels, pictures)
            card(best, pictures, flags)

        yield add


@contextmanager
def parts_writer(out: Path, model: PDiscoFormer) -> Iterator[Callable[..., None]]:
    experience = flags.experience_of(model)

    def add(rows: Any, path: Path, mask: str, folder_class: str, found: Any) -> None:
        known = {name: getattr(found, name) for name in ("patch", "best", "votes", "flags")}
        trained_on = experience.includes(path) if experience else None
        verdict = tables.Verdict(str(path), folder_class, trained_on, **known)
        rows(verdict, found.labels, mask, tables.colours_of(verdict, found.photo, found.labels))

    with tables.parts_writer(out, names_of(model)) as rows:
        yield partial(add, rows)
