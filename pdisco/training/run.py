"""A run and its folder: checking its settings, training or resuming it, and what it then says."""

import json
import os
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from PIL import Image

from pdisco import data
from pdisco._support import files, own_code
from pdisco._support.errors import PdiscoError, explained
from pdisco._support.progress import is_first_process, say
from pdisco.config import Config, check_dataset
from pdisco.data import Dataset, Sample, views
from pdisco.display import palette
from pdisco.features import backbones, hardware
from pdisco.features.cache import Features
from pdisco.model import PDiscoFormer
from pdisco.objective import TENSORS, tensors_for
from pdisco.parts import flags, names
from pdisco.parts.names import PartNames
from pdisco.scoring import accuracy
from pdisco.scoring.evaluation import tally_up
from pdisco.storage import identity, weights
from pdisco.storage.runs import ACCURACY, CONFUSION, LOGS, MATCHED, Run
from pdisco.training import forecast, processes
from pdisco.training.batches import Feed
from pdisco.training.trainer import Trainer

__all__ = [
    "check", "check_watchers", "claimed", "complete", "in_precision", "model_of", "movement",
    "old_model", "settled", "train", "unseen_edits", "watching",
]  # fmt: skip


# Below this share of the foreground, in percent, the parts are still those of the start.
HARDLY_MOVED = 10
# The pictures that a tracker gets.
PHOTOS, SIDE = 6, 224


def train(config: Config | None = None, *, figures: bool = True, **settings: Any) -> Run:
    """Train, or resume, or show the result of, the run with these settings.

    Give a `Config`, or its settings as keywords. `figures=False` leaves out the two pictures.
    """
    config = settled(config.replace(**settings) if config else Config(**settings))
    with identity.taken_once([config]), explained():
        check(config)
        dataset = data.load(config.dataset, config.data_dir)
        run = Run.for_settings(config, dataset.fingerprint(config.split))
        complete(run, config, dataset, figures)
    has_spoken = config.processes > 1 and not hardware.launched_processes()
    if is_first_process() and not has_spoken:
        say(f"\n{_summary(run)}")
    return run


def settled(config: Config) -> Config:
    """With what the launcher decides, and the defaults under which the run in `out` was begun."""
    if launched := hardware.launched_processes():
        config = config.replace(processes=launched)
    if config.out and not config.overwrite:
        config = Run(config.out).with_its_former_defaults(config)
    return config


def check(config: Config) -> None:
    """What `Config` cannot know by itself, checked before any data is downloaded."""
    check_dataset(config.dataset)
    hardware.precision(config)
    processes.check(config)
    check_watchers(config)
    if config.has_own_prior or config.extra_loss:
        _check_own_losses(config)
    if config.augment:
        augment = own_code.resolve("augment", config.augment)
        if not callable(augment):
            raise PdiscoError(f"augment={config.augment} is not a function.")
        photo = Image.linear_gradient("L").convert("RGB").resize((2 * config.image_size,) * 2)
        views.augment(photo, config.image_size, np.random.default_rng(0), augment)
    backbones.check(config.backbone, config.image_size)


def _check_own_losses(config: Config) -> None:
    """A prior is tried on made-up maps. The first step tries an extra loss, on the real tensors."""
    if config.extra_loss:
        loss = own_code.resolve("extra_loss", config.extra_loss)
        wanted = tensors_for(loss) if callable(loss) else []
        if not wanted or not set(wanted) <= set(TENSORS):
            raise PdiscoError(
                f"extra_loss={config.extra_loss} must be a function whose parameters are among "
                f"{', '.join(TENSORS)}."
            )
    if config.has_own_prior:
        prior = own_code.resolve("prior", config.prior)
        generator = torch.Generator().manual_seed(0)
        logits = torch.randn(2, config.parts + 1, 16, 16, generator=generator)
        with torch.enable_grad():
            maps = logits.to(hardware.device(config)).requires_grad_().softmax(1)
            cost = prior(maps) if callable(prior) else None
        own_code.check_cost(cost, f"prior={config.prior}", "maps (B, K+1, H, W)")


def complete(run: Run, config: Config, dataset: Dataset, figures: bool) -> None:
    """Do whatever the folder still lacks."""
    if config.processes > 1 and not hardware.launched_processes():
        return processes.launch(config, figures)
    accelerator = hardware.accelerator(config, run.folder / LOGS)
    with claimed(run, config, dataset) if accelerator.is_main_process else nullcontext():
        state = [
            run.finished and not config.overwrite,
            accelerator.is_main_process and run.precision,
        ]
        is_finished, precision = broadcast_object_list(state)
        if not is_finished:
            _train(run, in_precision(config, precision), dataset, accelerator, figures)
        elif accelerator.is_main_process:
            _show(run, config, dataset, figures)
    accelerator.wait_for_everyone()


def claimed(run: Run, config: Config, dataset: Dataset) -> AbstractContextManager[None]:
    fingerprints = (dataset.fingerprint(config.split, former) for former in (False, True))
    return run.claim(config, *fingerprints)


def in_precision(config: Config, precision: str) -> Config:
    """Cached features stay in the precision that a run began with, on whatever machine."""
    return config.replace(mixed_precision=precision) if config.caches_features else config


def _train(
    run: Run, config: Config, dataset: Dataset, accelerator: Accelerator, figures: bool
) -> None:
    began, writes = time.monotonic(), accelerator.is_main_process
    old, feed = old_model(config, run.folder), Feed(config, dataset)
    say(f"{dataset.name}: {len(feed.train)} photos to train on, {len(feed.test)} to score")
    feed.check_space()
    if config.recipe == "frozen":
        forecast.tell(feed.jobs, config, len(feed.train), len(feed.test))
    trainer = Trainer.of([config], feed)
    (contest,) = trainer.runs
    if config.epochs:
        say(f"Losses: {', '.join(f'{n} × {w:g}' for n, w in contest.best.weights.items())}")
    if checkpoint := broadcast_object_list([run.read_checkpoint() if writes else None])[0]:
        contest.resume(checkpoint)
        began -= contest.seconds

    with watching(config, accelerator, feed.test) as after_epoch:
        for _ in trainer.epochs():
            if writes:
                contest.seconds, best = time.monotonic() - began, contest.best
                run.write_checkpoint(contest.checkpoint())
                after_epoch(
                    best.model, _features(best.model, feed), len(best.history), best.history[-1]
                )

    model, features = contest.best.model.eval(), _features(contest.best.model, feed)
    vars(model)["bfloat16"] = features.bfloat16
    inherited = names.match(model, old, feed.train, accelerator.device) if old else None
    tally = tally_up(model, dataset, config.split, features, processes.share(accelerator))
    metrics: dict[str, Any] = {"n_train": len(feed.train)} | tally.result()
    if not config.epochs:
        metrics.pop("top1", None)
        metrics["parts"].pop("accuracy", None)
    if dataset.skipped:
        metrics["n_skipped"] = dataset.skipped
    if not writes:
        return
    run.write_history(contest.best.history)
    seen = flags.remember(model.head, features, config, feed.train) if config.epochs else None
    weights.save(model, run.folder / weights.WEIGHTS_FILE, seen)
    if old and inherited:
        _take_over(run, old, inherited)
    if "top1" in metrics:
        files.write(run.folder / ACCURACY, accuracy.as_csv(metrics, run.names.titles))
        confusion = accuracy.confusion_as_csv(tally.sums["confusion"], model.classes)
        files.write(run.folder / CONFUSION, confusion)
    if figures:
        _draw(run, model, feed.test)
    run.finish(metrics, accelerator.device, time.monotonic() - began)


def _features(model: PDiscoFormer, feed: Feed) -> Features:
    """The centre crops, through the model's own backbone where training changes that."""
    centre = feed.centre
    if feed.config.freeze_backbone:
        return centre
    return Features(model.backbone, centre.size, centre.device, workers=centre.workers)


def model_of(run: Run, config: Config) -> PDiscoFormer:
    """A finished run's model. The settings come from the user, so their backbone may be run."""
    return weights.load(run.folder, config.backbone if backbones.is_own(config.backbone) else None)


def _draw(run: Run, model: PDiscoFormer, test: Sequence[Sample]) -> None:
    from pdisco.display.figures import save_run_figures  # seaborn is slow to import.

    save_run_figures(run, model, test)


def _show(run: Run, config: Config, dataset: Dataset, figures: bool) -> None:
    """A finished run is not trained again, but it may lack its pictures, or names given since."""
    say(f"This run has finished before: showing its results.{unseen_edits(config, dataset)}")
    train, test = dataset.splits(config.split)
    if not os.access(run.folder, os.W_OK):
        return
    is_renamed = bool(config.match) and _catch_up(run, config, train)
    if figures and (is_renamed or not (run.folder / files.FIGURES[1]).exists()):
        with suppress(PdiscoError):  # The scores need no backbone, and are shown without one.
            _draw(run, model_of(run, config), test)


def unseen_edits(config: Config, dataset: Dataset) -> str:
    own = [name for name in identity.OWN_CODE if f"{name}_source" in identity.stamp(config)]
    own += ["mask decoder"] * any(s.mask.is_own for s in dataset.test if s.mask)
    if not own:
        return ""
    return (
        f" A change in a data file or an installed library that your {' or '.join(own)} uses goes "
        "unseen: after one, add overwrite=true."
    )


def _summary(run: Run) -> str:
    scores, folder = run.scores, run.folder
    counts = [name for name in scores.index if name.startswith("n_")]
    shown = ", ".join(f"{name} {value:.1f}" for name, value in scores.drop(counts).items())
    lines = [f"Scores on {scores.n_test:,} photos: {shown}"] if shown else []
    lines += [accuracy.top1_in_words(run.metrics)] if "top1" in scores else []
    lines += [movement(run).strip()] if scores.get("moved", 100) < HARDLY_MOVED else []
    lines.append(f"Run folder: {folder}")
    if (folder / files.FIGURES[1]).exists():
        lines.append(f"Open {folder / files.FIGURES[1]} to see the parts.")
    backbone = run.config.backbone
    again = f" --backbone {backbone}" if backbones.is_code(backbone) else ""
    lines.append(f"Next: pdisco predict {shlex.quote(str(folder))} PHOTOS --out results{again}")
    return "\n".join(lines)


def movement(run: Run) -> str:
    """A line on how far training moved the parts, and one more if the prior could not act."""
    config, moved = run.config, run.metrics.get("moved")
    if moved is None:
        return ""
    lines = f"Training changed the part of {moved:.1f}% of the foreground.\n"
    if moved < HARDLY_MOVED and config.prior != "none":
        lines += (
            f"These parts are still those of the start, so prior={config.prior} could hardly act.\n"
        )
    return lines


def old_model(config: Config, folder: Path) -> PDiscoFormer | None:
    """The model that `match` names."""
    if not config.match:
        return None
    own = folder.resolve(), folder.resolve() / weights.WEIGHTS_FILE
    if Path(config.match).expanduser().resolve() in own:
        raise PdiscoError(f"match={config.match} is this run's own folder. Choose another out.")
    needs_code = backbones.is_code(weights.backbone_name(config.match))
    return weights.load(config.match, config.backbone if needs_code else None)


def _take_over(run: Run, old: PDiscoFormer, inherited: PartNames) -> None:
    """The old run's names are noted too, so that a later change in them shows."""
    run.write_json(MATCHED, names.names_of(old).given)
    if inherited.given or (run.folder / names.NAMES_FILE).exists():
        inherited.write(run.folder)


def _catch_up(run: Run, config: Config, train: Sequence[Sample]) -> bool:
    """Take over the names that the old run got since. Those given to this one by hand stay."""
    try:
        old = old_model(config, run.folder)
    except PdiscoError:  # A finished run does not need the old one.
        return False
    assert old
    noted = (
        json.loads((run.folder / MATCHED).read_bytes()) if (run.folder / MATCHED).exists() else {}
    )
    then, now = PartNames(old.head.parts, noted), names.names_of(old)
    if then == now:
        return False
    pairs = names.pairs_on(train, old, model_of(run, config), hardware.device(config))
    before, after = (names.inherited(each, pairs, config.parts) for each in (then, now))
    by_hand = {name: ks for name, ks in run.names.given.items() if before.given.get(name) != ks}
    _take_over(run, old, after.updated(by_hand))
    say(f"With the names that {config.match} has now: {run.names}")
    return True


def check_watchers(config: Config) -> None:
    if config.on_epoch and not callable(own_code.resolve("on_epoch", config.on_epoch)):
        raise PdiscoError(f"on_epoch={config.on_epoch} is not a function.")
    if config.log_with and not find_spec(config.log_with):
        raise PdiscoError(f"log_with={config.log_with} needs `pip install {config.log_with}`.")


@contextmanager
def watching(
    config: Config, accelerator: Accelerator, samples: Sequence[Sample]
) -> Iterator[Callable[[PDiscoFormer, Features, int, dict[str, float]], None]]:
    """Give what the first process calls after each epoch: the user's `on_epoch`, and trackers."""
    on_epoch = config.on_epoch and own_code.resolve("on_epoch", config.on_epoch)
    shown = samples[:: max(1, len(samples) // PHOTOS)][:PHOTOS]
    logs, outdated = Path(accelerator.project_dir or LOGS), []
    if accelerator.is_main_process and config.overwrite:
        outdated = list(logs.glob("pdisco/events.out.tfevents.*"))
    if config.log_with and accelerator.is_main_process:
        files.write(logs / files.OUTPUT_MARKER, "")
        wandb = {"dir": os.fspath(logs), "name": logs.resolve().parent.name}
        accelerator.init_trackers("pdisco", config.essence, {"wandb": wandb})

    def after_epoch(
        model: PDiscoFormer, features: Features, epoch: int, losses: dict[str, float]
    ) -> None:
        while outdated:  # The old curves go when the old run does.
            outdated.pop().unlink(missing_ok=True)
        for tracker in accelerator.trackers:
            tracker.log(losses, step=epoch)
            layout = {"dataformats": "NHWC"} if tracker.name == "tensorboard" else {}
            tracker.log_images({"parts": _pictures(model, features, shown)}, step=epoch, **layout)
        if on_epoch:
            on_epoch(model, dict(losses))

    try:
        yield after_epoch
    finally:
        for tracker in accelerator.trackers:
            tracker.finish()


@torch.no_grad()
def _pictures(model: PDiscoFormer, features: Features, samples: Sequence[Sample]) -> np.ndarray:
    """The photos under their parts (N, S, S, 3)."""
    maps = torch.cat([model.head.maps(z) for _, z in features.stream(samples)]).cpu().numpy()
    pictures = [
        palette.overlay(views.centre_crop(s.open(), SIDE), palette.label_image(a, (SIDE, SIDE)))
        for s, a in zip(samples, maps, strict=True)
    ]
    return np.stack([np.asarray(picture) for picture in pictures])
