"""A whole run, from its settings to its folder."""

import time
from contextlib import nullcontext
from typing import Any

from accelerate import Accelerator
from accelerate.utils import broadcast_object_list

from pdisco import data
from pdisco._support.errors import explained
from pdisco._support.progress import say
from pdisco.config import Config
from pdisco.data import Dataset
from pdisco.features import hardware
from pdisco.scoring import on_dataset, part_accuracy
from pdisco.storage import weights
from pdisco.storage.runs import Run
from pdisco.training import (
    epochs,
    kmeans_start,
    matching,
    preparation,
    processes,
    remembering,
    watching,
)

# Below this share of the foreground, in percent, the parts are still those of the start.
HARDLY_MOVED = 10


def train(config: Config | None = None, *, figures: bool = True, **settings: Any) -> Run:
    """Train, or resume, or show the result of, the run with these settings.

    Give a `Config`, or its settings as keywords. `figures=False` leaves out the two pictures.
    """
    config = config.replace(**settings) if config else Config(**settings)
    if launched := hardware.launched_processes():
        config = config.replace(processes=launched)
    if config.out and not config.overwrite:
        config = Run(config.out).with_its_former_defaults(config)
    preparation.check(config)
    with explained():
        dataset = data.load(config.dataset, config.data_dir)
        fingerprint = dataset.fingerprint(config.split)
        run = Run.for_settings(config, fingerprint)
        if config.processes > 1 and not launched:
            processes.launch(config, figures)
            return run
        accelerator = hardware.accelerator(config, run.folder / watching.LOGS)
        with run.claim(config, fingerprint) if accelerator.is_main_process else nullcontext():
            if broadcast_object_list([run.finished and not config.overwrite])[0]:
                say("This run has finished before: showing its results.")
            else:
                _complete(run, config, dataset, accelerator, figures)
        accelerator.wait_for_everyone()
        if accelerator.is_main_process:
            parts = part_accuracy.in_words(part_accuracy.of_run(run), run.metrics["n_test"])
            say(f"\n{run.scores.to_string()}\n\n{parts}{movement(run)}Run folder: {run.folder}")
    return run


def movement(run: Run) -> str:
    """A line on how far training moved the parts, and one more if the prior could not act."""
    config, moved = run.config, run.metrics.get("moved")
    if moved is None:
        return ""
    lines = f"Training changed the part of {moved:.1f}% of the foreground.\n"
    if moved < HARDLY_MOVED and config.prior != "none":
        lines += (
            f"These parts are still those of the start, so prior={config.prior} could hardly act. "
            "To see it work, use recipe=frozen with its own start and rates.\n"
        )
    return lines


def _complete(
    run: Run, config: Config, dataset: Dataset, accelerator: Accelerator, figures: bool
) -> None:
    began, writes = time.monotonic(), accelerator.is_main_process
    train, test = dataset.splits(config.split)
    say(f"{dataset.name}: {len(train)} photos to train on, {len(test)} to score")
    old = matching.old_model(config, run.folder)
    model = preparation.build_model(config, dataset.classes)
    features, batches = preparation.prepare(model, config, dataset, accelerator)
    if config.prototype_start == "kmeans":
        start = kmeans_start.from_kmeans(features, train, config.parts, config.seed)
        model.head.prototypes.data = start
    if config.epochs:
        model.start = model.head.prototypes.detach().cpu().clone()

    checkpoint = broadcast_object_list([run.read_checkpoint() if writes else None])[0]
    if checkpoint:
        began -= checkpoint["seconds"]
    with watching.watcher(config, accelerator, model, features, test) as after_epoch:
        for state in epochs.fit(model, batches, len(train), config, accelerator, checkpoint):
            if writes:
                checkpoint = state | {"seconds": time.monotonic() - began}
                run.write_checkpoint(checkpoint)
                after_epoch(len(state["history"]), state["history"][-1])

    names = matching.match(model, old, train, accelerator.device) if old else None
    metrics = on_dataset.score(model, dataset, config.split, features, processes.share(accelerator))
    if not config.epochs:
        metrics.pop("top1", None)
        metrics["parts"].pop("accuracy", None)
    if dataset.skipped:
        metrics["n_skipped"] = dataset.skipped
    if writes:
        run.write_history(checkpoint["history"] if checkpoint else [])
        seen = remembering.remember(model.head, features, config, train) if config.epochs else None
        weights.save(model, run.folder / weights.WEIGHTS_FILE, seen)
        if names and names.given:
            names.write(run.folder)
        if figures:
            from pdisco.display.figures import save_run_figures  # seaborn is slow to import.

            save_run_figures(run, model, test)
        run.finish(metrics, accelerator.device, time.monotonic() - began)
