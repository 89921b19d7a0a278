"""Which code and which machine made a run."""

import os
import platform
import subprocess
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

PACKAGES = ("pdisco", "torch", "torchvision", "timm", "accelerate", "scikit-learn", "pillow")


def record(device: torch.device, seconds: float) -> dict[str, Any]:
    return {
        "versions": {"python": platform.python_version()} | {p: version(p) for p in PACKAGES},
        "commit": commit(),
        "device": describe(device),
        "wall_seconds": round(seconds, 1),
    }


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cores = f"{torch.get_num_threads()} of {os.cpu_count()} cores"
    return f"{device.type} ({platform.machine()}, {cores})"


def commit() -> str | None:
    """The commit of the checkout that this library lies in, with `-dirty` if it was edited."""
    library = Path(__file__).parent.parent
    if not (library.parent / ".git").exists():
        return None

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", "-C", library, *arguments], text=True).strip()

    try:
        edited = git("status", "--porcelain", "*.py")
        return git("rev-parse", "--short", "HEAD") + ("-dirty" if edited else "")
    except (OSError, subprocess.CalledProcessError):
        return None
