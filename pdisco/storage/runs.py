"""The run folder: what a run stores, and how it is read back."""

import io
import json
import os
import platform
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from filelock import Timeout

import pdisco
from pdisco._support import files, own_code
from pdisco._support.errors import PdiscoError
from pdisco._support.progress import say
from pdisco.config import Config
from pdisco.features import hardware
from pdisco.model import PDiscoFormer
from pdisco.parts.names import NAMES_FILE, PartNames
from pdisco.storage import identity, weights

__all__ = [
    "ACCURACY", "CHECKPOINT", "CONFIG", "CONFUSION", "HISTORY", "LOGS", "MATCHED", "METRICS",
    "OTHERS", "PROVENANCE", "Run", "commit", "describe", "provenance",
]  # fmt: skip


CONFIG, HISTORY, METRICS, CHECKPOINT = "config.json", "history.csv", "metrics.json", "checkpoint.pt"
PROVENANCE, ACCURACY, CONFUSION = "provenance.json", "accuracy.csv", "confusion.csv"
MATCHED, LOGS = "matched.json", "logs"
OTHERS = (HISTORY, METRICS, CHECKPOINT, PROVENANCE, weights.WEIGHTS_FILE, *files.FIGURES)

PACKAGES = ("pdisco", "torch", "torchvision", "timm", "accelerate", "scikit-learn", "pillow")


class Run:
    """A run folder, with its `config`, `history`, `metrics`, `provenance` and `model`."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self._replacement: dict[str, Any] | None = None

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    def __fspath__(self) -> str:
        return str(self.folder)

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, str], dict[str, str]]:
        # The papermill engine finds the folder in this metadata.
        return {"text/plain": f"Run folder: {self.folder}"}, {"run": str(self.folder.resolve())}

    @property
    def config(self) -> Config:
        return identity.stored_config(weights.read_settings(self.folder))

    @property
    def history(self) -> pd.DataFrame:
        """A row an epoch, a column a loss, before its weight."""
        return self._read(HISTORY, lambda file: pd.read_csv(file, index_col="epoch"))

    @property
    def metrics(self) -> dict[str, Any]:
        return self._read(METRICS, json.load)

    @property
    def provenance(self) -> dict[str, Any]:
        return self._read(PROVENANCE, json.load)

    @property
    def names(self) -> PartNames:
        return PartNames.read(self.folder, self.config.parts)

    def _read(self, name: str, parse: Callable[[Any], Any]) -> Any:
        try:
            with (self.folder / name).open("rb") as file:
                return parse(file)
        except ValueError:
            raise PdiscoError(
                f"{self.folder / name} is empty or damaged. `pdisco evaluate` can still score the "
                "run's model, and overwrite=true trains it afresh."
            ) from None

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
        prior = re.sub(r"\W", "", re.split("[:.]", config.prior)[-1])[:40]
        name = f"{dataset}-{config.recipe}-k{config.parts}-{prior}-seed{config.seed}"
        digest = files.digest(identity.identity(config, identity.stamp(config)) | {"dataset": data})
        return cls(config.out or Path("runs", f"{name}-{digest[:8]}"))

    def with_its_former_defaults(self, config: Config) -> Config:
        """`config`, with the defaults of its day if this folder is from version 1 of its recipe."""
        stored = weights.read_settings(self.folder) if (self.folder / CONFIG).exists() else {}
        is_old = stored.get("recipe") == config.recipe and stored.get("method_version", 1) == 1
        if not (is_old and self._holds_work):
            return config
        usual, then = Config(dataset=config.dataset, recipe=config.recipe), self.config
        chosen = config.model_fields_set - usual.model_fields_set
        kept = {
            name: former
            for name, former in identity.FORMER_DEFAULTS.get(config.recipe, {}).items()
            if getattr(then, name) == former and getattr(config, name) == getattr(usual, name)
            if name not in chosen
        }
        if kept:
            say(f"{self.folder} keeps the defaults of its day for {', '.join(kept)}.")
        return config.replace(**kept)

    @property
    def _holds_work(self) -> bool:
        return any((self.folder / name).exists() for name in OTHERS)

    @contextmanager
    def claim(self, config: Config, data: str, former_data: str = "") -> Iterator[None]:
        """Hold the folder for this run, unless it holds the work of another one.

        With `overwrite`, that work stays until the new run has something to write. `former_data`
        is the fingerprint that earlier releases gave the same data.
        """
        if (self.folder / CONFIG).exists():
            is_foreign = "data_fingerprint" not in weights.read_settings(self.folder)
        else:
            is_foreign = self._holds_work
        if is_foreign:
            raise PdiscoError(f"{self.folder} holds files of something else. Choose another out.")
        with ExitStack() as held:
            # A finished run is only read, and may lie where nothing can be written.
            if config.overwrite or not self.finished:
                held.enter_context(self._locked())
            stamp = {"format_version": weights.FORMAT_VERSION, "data_fingerprint": data}
            settings = stamp | identity.stamp(config) | config.model_dump() | {"overwrite": False}
            settings["precision"] = hardware.precision(config)
            if not self._holds_work:
                self.write_json(CONFIG, settings)
            elif config.overwrite:
                self._replacement = settings
            else:
                self._check_same(config, data, former_data)
            yield

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with files.locked(self.folder / ".lock", timeout=0):
                for leftover in self.folder.glob(".*.partial"):
                    leftover.unlink()
                yield
        except Timeout:
            raise PdiscoError(f"Another process is training in {self.folder}.") from None

    @property
    def precision(self) -> str:
        """That in which the run began. Before it was stored, `auto` cached in full precision."""
        stored = self._replacement or weights.read_settings(self.folder)
        asked = stored.get("mixed_precision", "auto")
        return stored.get("precision", "no" if asked == "auto" else asked)

    def _make_way(self) -> None:
        if self._replacement:
            # metrics.json goes first: it is what marks a run as finished.
            for name in (METRICS, *OTHERS, NAMES_FILE, MATCHED, ACCURACY, CONFUSION):
                (self.folder / name).unlink(missing_ok=True)
            self.write_json(CONFIG, self._replacement)
            self._replacement = None

    def _check_same(self, config: Config, data: str, former_data: str) -> None:
        stored = weights.read_settings(self.folder)
        then, now = identity.stored_stamp(stored), identity.stamp(config)
        # The fingerprint stands for the data set, so a folder of photos may move.
        old = self.config.essence | {"dataset": config.dataset}
        if config.caches_features and config.mixed_precision == self.precision:
            old["mixed_precision"] = config.mixed_precision
        if config.match and old["match"] and _is_same_path(config.match, old["match"]):
            old["match"] = config.match
        changes = [f"{k}={old[k]}, not {v}" for k, v in config.essence.items() if old[k] != v]
        if stored["data_fingerprint"] not in (data, former_data):
            other_data = "other photos or labels"
            if "method_version" not in stored:
                other_data += " (or the same, which an earlier release read or split otherwise)"
            if "method_version" not in stored and self.finished and not changes:
                say(f"Warning: {self.folder} holds a run with {other_data}.")
            else:
                changes.append(other_data)
        for name in () if changes else identity.OWN_CODE:
            if not own_code.is_same_source(then.get(f"{name}_source"), now.get(f"{name}_source")):
                changes.append(f"another source of {getattr(config, name)}")
        if changes:
            raise PdiscoError(
                f"{self.folder} holds a run with {'; '.join(changes)}. "
                "Choose another out, or replace that run with overwrite=true."
            )
        if then["method_version"] != now["method_version"]:
            say(
                f"{self.folder} was made by version {then['method_version']} of this recipe, and "
                f"version {now['method_version']} gives other numbers. "
                "overwrite=true trains it afresh."
            )

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        files.write(self.folder / name, json.dumps(content, indent=2) + "\n")

    def write_history(self, history: list[dict[str, float]]) -> None:
        self._make_way()
        table = pd.DataFrame(history, index=pd.RangeIndex(1, len(history) + 1, name="epoch"))
        files.write(self.folder / HISTORY, table.to_csv())

    def write_checkpoint(self, state: dict[str, Any]) -> None:
        torch.save(state, buffer := io.BytesIO())
        self._make_way()
        files.write(self.folder / CHECKPOINT, buffer.getvalue())
        self.write_history(state["history"])

    def read_checkpoint(self) -> dict[str, Any] | None:
        path = self.folder / CHECKPOINT
        if self._replacement or not path.exists():
            return None
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:
            raise PdiscoError(f"{path} is damaged. Remove it to train from the start.") from error

    def finish(self, metrics: dict[str, Any], device: torch.device, seconds: float) -> None:
        """metrics.json comes last: it is what marks a run as finished."""
        self.write_json(PROVENANCE, provenance(device, seconds))
        self.write_json(METRICS, metrics)
        (self.folder / CHECKPOINT).unlink(missing_ok=True)


def _is_same_path(*paths: str) -> bool:
    return len({Path(path).expanduser().resolve() for path in paths}) == 1


def provenance(device: torch.device, seconds: float) -> dict[str, Any]:
    versions = {"python": platform.python_version()} | {p: version(p) for p in PACKAGES}
    return {
        "versions": versions | {"pdisco": pdisco.__version__},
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
