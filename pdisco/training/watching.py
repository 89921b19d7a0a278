"""Following a run as it goes: the user's `on_epoch`, and Accelerate's trackers."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator

from pdisco._support import files, own_code
from pdisco._support.errors import PdiscoError
from pdisco.config import Config
from pdisco.data import Sample, views
from pdisco.display import palette
from pdisco.features.extraction import Features
from pdisco.model import PDiscoFormer

LOGS, PHOTOS, SIDE = "logs", 6, 224


def check(config: Config) -> None:
    if config.on_epoch and not callable(own_code.resolve("on_epoch", config.on_epoch)):
        raise PdiscoError(f"on_epoch={config.on_epoch} is not a function.")
    if config.log_with and not find_spec(config.log_with):
        raise PdiscoError(f"log_with={config.log_with} needs `pip install {config.log_with}`.")


@contextmanager
def watcher(
    config: Config,
    accelerator: Accelerator,
    model: PDiscoFormer,
    features: Features,
    samples: Sequence[Sample],
) -> Iterator[Callable[[int, dict[str, float]], None]]:
    """Give what the first process calls after each epoch, with its number and its losses."""
    on_epoch = config.on_epoch and own_code.resolve("on_epoch", config.on_epoch)
    shown = samples[:: max(1, len(samples) // PHOTOS)][:PHOTOS]
    if config.log_with and accelerator.is_main_process:
        logs = Path(accelerator.project_dir)
        files.write(logs / files.OUTPUT_MARKER, "")
        wandb = {"dir": os.fspath(logs), "name": logs.resolve().parent.name}
        accelerator.init_trackers("pdisco", config.essence, {"wandb": wandb})

    def after_epoch(epoch: int, losses: dict[str, float]) -> None:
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
