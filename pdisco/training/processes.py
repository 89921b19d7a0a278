"""Training in several processes: starting them, and what they must share."""

import subprocess
import sys

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast
from torch import nn

from pdisco._support import old_paths, own_code
from pdisco._support.errors import PdiscoError
from pdisco.config import Config
from pdisco.features import hardware

__all__ = ["agree_on_buffers", "check", "launch", "share", "share_batch_norm"]


def check(config: Config) -> None:
    if config.processes == 1:
        return
    kind = hardware.device(config).type
    if kind == "mps":
        raise PdiscoError(
            f"processes={config.processes} needs CUDA GPUs or device=cpu: Apple's GPU takes one."
        )
    if hardware.launched_processes():
        return
    if kind == "cuda" and config.processes > torch.cuda.device_count():
        raise PdiscoError(
            f"processes={config.processes}, but this machine has {torch.cuda.device_count()} GPUs."
        )
    for name, value in config:
        if isinstance(value, own_code.Given):
            raise PdiscoError(
                f"Other processes cannot be handed an object. Give {name} as module:name."
            )


def launch(config: Config, figures: bool = True) -> None:
    """Run `pdisco train` in `config.processes` processes, and wait for them."""
    flags = [f"--{name}={value}" for name, value in config.model_dump(exclude_none=True).items()]
    flags += [] if figures else ["--no-figures"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command = [*torchrun, f"--nproc-per-node={config.processes}", "-m", "pdisco", "train", *flags]
    if subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
        raise PdiscoError("A training process failed: its message is above, after `pdisco:`.")


def share(accelerator: Accelerator) -> slice:
    """This process's share of a list. No item is repeated to even the shares out."""
    if accelerator.num_processes == 1:
        return slice(None)
    return slice(accelerator.process_index, None, accelerator.num_processes)


def share_batch_norm(objective: nn.Module, accelerator: Accelerator) -> None:
    """Like the authors, take a CNN's batch statistics over all the GPUs."""
    if accelerator.num_processes > 1 and accelerator.device.type == "cuda":
        nn.SyncBatchNorm.convert_sync_batchnorm(objective)


def agree_on_buffers(objective: nn.Module) -> None:
    """Give every process the first one's running statistics, which are the ones that are saved."""
    broadcast(list(objective.buffers()))


__getattr__ = old_paths.released_names(__name__)
