"""The run folder: what a run stores, and how it is read back."""

import io
import json
import os
import platform
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from filelock import FileLock, Timeout

from pdisco import files, weights
from pdisco.config import Config
from pdisco.errors import PdiscoError
from pdisco.model import PDiscoFormer

CONFIG, HISTORY, METRICS, CHECKPOINT = "config.json", "history.csv", "metrics.json", "checkpoint.pt"
PROVENANCE = "provenance.json"
OTHERS = (HISTORY, METRICS, CHECKPOINT, PROVENANCE, weights.WEIGHTS_FILE, *files.FIGURES)
PACKAGES = ("pdisco", "torch", "torchvision", "timm", "accelerate", "scikit-learn", "pillow")


class Run:
    """A run folder, with its `config`, `history`, `metrics`, `provenance` and `model`."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    def __fspath__(self) -> str:
        return str(self.folder)

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, str], dict[str, str]]:
        # The papermill engine finds the folder in this metadata.
        return {"text/plain": f"Run folder: {self.folder}"}, {"run": str(self.folder.resolve())}

    @property
    def config(self) -> Config:
        stored = weights.read_settings(self.folder)
        return Config(**{name: stored[name] for name in Config.model_fields if name in stored})

    @property
    def history(self) -> pd.DataFrame:
        """A row an epoch, a column a loss, before its weight."""
        return pd.read_csv(self.folder / HISTORY, index_col="epoch")

    @property
    def metrics(self) -> dict[str, Any]:
        return json.loads((self.folder / METRICS).read_bytes())

    @property
    def provenance(self) -> dict[str, Any]:
        return json.loads((self.folder / PROVENANCE).read_bytes())

    @cached_property
    def model(self) -> PDiscoFormer:
        return weights.load(self.folder)

    @property
    def finished(self) -> bool:
        return (self.folder / METRICS).exists()

    @property
    def scores(self) -> pd.Series:
        """The metrics that are single numbers."""
        return pd.Series({k: v for k, v in self.metrics.items() if k != "parts"}, dtype=object)

    @classmethod
    def for_settings(cls, config: Config, data: str) -> "Run":
        """The folder `out`, or else one whose name changes with the settings and the data."""
        dataset = re.sub(r"\W+", "_", Path(os.path.abspath(config.dataset)).name)[:40]
        name = f"{dataset}-{config.recipe}-k{config.parts}-{config.prior}-seed{config.seed}"
        digest = files.digest(config.essence | {"dataset": data})
        return cls(config.out or Path("runs", f"{name}-{digest[:8]}"))

    @contextmanager
    def claim(self, config: Config, data: str) -> Iterator[None]:
        """Hold the folder for this run, unless it belongs to another one."""
        if (self.folder / CONFIG).exists():
            self._check_same(config, data)
            if self.finished:
                yield
                return
        elif any((self.folder / n).exists() for n in OTHERS):
            raise PdiscoError(f"{self.folder} holds files of something else. Choose another out.")
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / ".lock").acquire(timeout=0)
        except Timeout:
            raise PdiscoError(f"Another process is training in {self.folder}.") from None
        with lock:
            for leftover in self.folder.glob(".*.partial"):
                leftover.unlink()
            if not (self.folder / CONFIG).exists():
                stamp = {"format_version": weights.FORMAT_VERSION, "data_fingerprint": data}
                self.write_json(CONFIG, stamp | config.model_dump())
            self._check_same(config, data)
            yield

    def _check_same(self, config: Config, data: str) -> None:
        stored = weights.read_settings(self.folder)
        if "data_fingerprint" not in stored:
            raise PdiscoError(f"{self.folder} holds files of something else. Choose another out.")
        # The fingerprint stands for the data set, so a folder of photos may move.
        old = self.config.essence | {"dataset": config.dataset}
        changes = [f"{k}={old[k]}, not {v}" for k, v in config.essence.items() if old[k] != v]
        if changes or stored["data_fingerprint"] != data:
            raise PdiscoError(
                f"{self.folder} holds a run with {'; '.join(changes) or 'other photos or labels'}. "
                "Choose another out."
            )

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        files.write(self.folder / name, json.dumps(content, indent=2) + "\n")

    def write_history(self, history: list[dict[str, float]]) -> None:
        table = pd.DataFrame(history, index=pd.RangeIndex(1, len(history) + 1, name="epoch"))
        files.write(self.folder / HISTORY, table.to_csv())

    def write_checkpoint(self, state: dict[str, Any]) -> None:
        torch.save(state, buffer := io.BytesIO())
        files.write(self.folder / CHECKPOINT, buffer.getvalue())
        self.write_history(state["history"])

    def read_checkpoint(self) -> dict[str, Any] | None:
        path = self.folder / CHECKPOINT
        if not path.exists():
            return None
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:
            raise PdiscoError(f"{path} is damaged. Remove it to train from the start.") from error

    def finish(self, metrics: dict[str, Any], device: torch.device, seconds: float) -> None:
        """metrics.json comes last: it is what marks a run as finished."""
        provenance = {
            "versions": {"python": platform.python_version()} | {p: version(p) for p in PACKAGES},
            "commit": commit(),
            "device": describe(device),
            "wall_seconds": round(seconds, 1),
        }
        self.write_json(PROVENANCE, provenance)
        self.write_json(METRICS, metrics)
        (self.folder / CHECKPOINT).unlink(missing_ok=True)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cores = f"{torch.get_num_threads()} of {os.cpu_count()} cores"
    return f"{device.type} ({platform.machine()}, {cores})"


def commit() -> str | None:
    """The commit of the checkout that this library lies in, with `-dirty` if it was edited."""
    library = Path(__file__).parent
    if not (library.parent / ".git").exists():
        return None

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", "-C", library, *arguments], text=True).strip()

    try:
        edited = git("status", "--porcelain", "*.py")
        return git("rev-parse", "--short", "HEAD") + ("-dirty" if edited else "")
    except (OSError, subprocess.CalledProcessError):
        return None
