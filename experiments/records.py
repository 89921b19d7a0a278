"""A row for each run in runs.jsonl: its settings, data, commit, device and metrics."""

import json
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

import pdisco
from experiments import RESULTS
from pdisco import Config
from pdisco._support import files
from pdisco._support.progress import say

ROWS = "runs.jsonl"
RUNS = Path("runs", "experiments")


class Experiment(NamedTuple):
    """A run, and what tables call it. `scoring` holds options to score it anew with `evaluate`."""

    labels: dict[str, Any]
    config: Config
    scoring: dict[str, Any] | None = None

    @property
    def key(self) -> str:
        return _key(self.config, self.scoring)


def _key(config: Config, scoring: dict[str, Any] | None) -> str:
    return files.digest(config.essence, scoring and sorted(scoring.items()))


@cache
def _fingerprint(dataset: str, data_dir: str | None, split: str) -> str:
    return pdisco.data.load(dataset, data_dir).fingerprint(split)


def read(results: Path = RESULTS) -> dict[str, dict[str, Any]]:
    """The latest row of each experiment, by its key."""
    lines = (results / ROWS).read_bytes().splitlines() if (results / ROWS).exists() else []
    return {_key(Config(**r["settings"]), r["scoring"]): r for r in map(json.loads, lines)}


def train(config: Config) -> pdisco.Run:
    data = _fingerprint(config.dataset, config.data_dir, config.split)
    folder = RUNS / pdisco.Run.for_settings(config, data).folder.name
    return pdisco.train(config, out=folder, figures=False)


def record(experiments: Iterable[Experiment], results: Path = RESULTS) -> None:
    """Run what has no row for today's data. Several processes may work on one list at once."""
    for folder in (results, RUNS):
        folder.mkdir(parents=True, exist_ok=True)
    rows = read(results)
    for experiment in experiments:
        labels, config, scoring = experiment
        data = _fingerprint(config.dataset, config.data_dir, config.split)
        if rows.get(experiment.key, {}).get("data") == data:
            continue
        with suppress(Timeout), FileLock(RUNS / f"{_key(config, None)}.lock", timeout=0):
            rows = read(results)
            if rows.get(experiment.key, {}).get("data") != data:
                say(f"\n{labels}, seed {config.seed}")
                _append(results / ROWS, _row(config, scoring) | {"data": data})


def _row(config: Config, scoring: dict[str, Any] | None) -> dict[str, Any]:
    run = train(config)
    metrics = run.metrics
    if scoring:
        metrics = pdisco.evaluate(run.folder, config.dataset, data_dir=config.data_dir, **scoring)
    made = {name: run.provenance[name] for name in ("commit", "device", "wall_seconds")}
    return {"settings": config.essence, "scoring": scoring, "metrics": metrics} | made


def _append(path: Path, row: dict[str, Any]) -> None:
    with FileLock(RUNS / "rows.lock"):
        before = path.read_bytes() if path.exists() else b""
        files.write(path, before + json.dumps(row, separators=(",", ":")).encode() + b"\n")


def table(experiments: Iterable[Experiment], results: Path = RESULTS) -> pd.DataFrame:
    """The recorded ones among these experiments. Shape measures are means over the parts in use."""
    rows, lines = read(results), []
    for experiment in experiments:
        if row := rows.get(experiment.key):
            parts = {name: np.array(values) for name, values in row["metrics"]["parts"].items()}
            weight = parts["presence"] + 1e-9
            shape = {name: np.average(values, weights=weight) for name, values in parts.items()}
            shape |= {f"least_{n}": parts[n].min() for n in ("presence", "on_object") if n in parts}
            scores = {name: value for name, value in row["metrics"].items() if name != "parts"}
            lines.append(experiment.labels | {"seed": experiment.config.seed} | scores | shape)
    return pd.DataFrame(lines)


def published() -> pd.DataFrame:
    return pd.read_csv(RESULTS / "published.csv")
