"""The device, its precision and its loaders."""

import multiprocessing
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState

from pdisco._support.errors import PdiscoError
from pdisco.config import Config

__all__ = [
    "Noise", "accelerator", "device", "has_bfloat16", "launched_processes", "precision",
    "without_subnormals", "workers",
]  # fmt: skip


def device(config: Config) -> torch.device:
    at_hand = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    best = next(name for name in at_hand if at_hand[name])
    if not at_hand.get(config.device, True):
        raise PdiscoError(f"device={config.device}: this machine has none. Did you mean {best}?")
    return torch.device(best if config.device == "auto" else config.device)


def workers(config: Config) -> int:
    if config.workers is not None:
        return config.workers
    # Workers that are not forked would run the user's script again.
    forked = multiprocessing.get_all_start_methods()[0] == "fork"
    return min(4, os.cpu_count() or 0) if forked and device(config).type == "cuda" else 0


def precision(config: Config) -> str:
    """What `mixed_precision` comes to on this machine."""
    kind, asked = device(config).type, config.mixed_precision
    if asked == "fp16" and kind == "cpu":
        raise PdiscoError("mixed_precision=fp16 needs a GPU. Did you mean bf16?")
    if asked != "auto":
        return asked
    if kind == "cuda" and not config.caches_features:
        return "bf16" if torch.cuda.is_bf16_supported(False) else "fp16"
    return "bf16" if config.recipe == "fast" and has_bfloat16(device(config)) else "no"


def has_bfloat16(where: torch.device) -> bool:
    """Whether a device has instructions for it. One that emulates them is slower than without."""
    if where.type == "cuda":
        return torch.cuda.is_bf16_supported(False)
    is_native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return where.type == "cpu" and is_native


def accelerator(config: Config, logs: Path | None = None) -> Accelerator:
    """`logs` is the folder for the tracker that `log_with` names."""
    # Accelerate remembers its first settings, but one notebook may train several models.
    AcceleratorState._reset_state(reset_partial_state=not launched_processes())
    # A loss with a weight of 0 can leave a parameter without a gradient.
    ddp = DistributedDataParallelKwargs(find_unused_parameters=True, broadcast_buffers=False)
    return Accelerator(
        cpu=device(config).type == "cpu",
        mixed_precision=precision(config),
        log_with=config.log_with if logs else None,
        project_dir=logs,
        kwargs_handlers=[ddp],
    )


@contextmanager
def without_subnormals() -> Iterator[None]:
    """Let this thread take numbers below 1e-38 as zero.

    A sharp softmax can give them, and an Intel CPU may multiply them over ten times more slowly.
    """
    was_without = not torch.tensor(1e-30) * 1e-10
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_without)


class Noise:
    """A copy of a device's random generator. Inside `with`, it stands in for the real one."""

    def __init__(self, where: torch.device) -> None:
        self._generator = torch if where.type == "cpu" else torch.get_device_module(where)
        self._state = self._generator.get_rng_state()

    def __enter__(self) -> None:
        self._generator.set_rng_state(self._state)

    def __exit__(self, *_: object) -> None:
        self._state = self._generator.get_rng_state()


def launched_processes() -> int:
    """How many processes `torchrun` or `accelerate launch` started; 0 without a launcher."""
    return int(os.environ.get("WORLD_SIZE", 0))
