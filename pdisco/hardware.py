"""Devices and processes, through Accelerate."""

import multiprocessing
import os
import subprocess
import sys

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState

from pdisco.config import Config
from pdisco.errors import PdiscoError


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


def accelerator(config: Config) -> Accelerator:
    kind, precision = device(config).type, config.mixed_precision
    if precision == "auto":
        precision = "no"
        if kind == "cuda" and config.recipe == "paper":
            precision = "bf16" if torch.cuda.is_bf16_supported(False) else "fp16"
    if precision == "fp16" and kind == "cpu":
        raise PdiscoError("mixed_precision=fp16 needs a GPU. Did you mean bf16?")
    # Accelerate remembers its first settings, but one notebook may train several models.
    AcceleratorState._reset_state(reset_partial_state=not launched_processes())
    # A loss with a weight of 0 can leave a parameter without a gradient.
    ddp = DistributedDataParallelKwargs(find_unused_parameters=True, broadcast_buffers=False)
    return Accelerator(cpu=kind == "cpu", mixed_precision=precision, kwargs_handlers=[ddp])


def launched_processes() -> int:
    """How many processes `torchrun` or `accelerate launch` started; 0 without a launcher."""
    return int(os.environ.get("WORLD_SIZE", 0))


def launch(config: Config) -> None:
    """Run `pdisco train` in `config.processes` processes, and wait for them."""
    if device(config).type == "cuda" and config.processes > torch.cuda.device_count():
        raise PdiscoError(
            f"processes={config.processes}, but this machine has {torch.cuda.device_count()} GPUs."
        )
    flags = [f"--{name}={value}" for name, value in config.model_dump(exclude_none=True).items()]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command = [*torchrun, f"--nproc-per-node={config.processes}", "-m", "pdisco", "train", *flags]
    if subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
        raise PdiscoError("A training process failed: its message is above, after `pdisco:`.")


def share(accelerator: Accelerator) -> slice:
    """This process's share of a list. No item is repeated to even the shares out."""
    if accelerator.num_processes == 1:
        return slice(None)
    return slice(accelerator.process_index, None, accelerator.num_processes)
