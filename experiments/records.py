"""A row for each run in runs.jsonl: its settings, method version, data, commit and metrics."""

import json
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from filelock import Timeout

import pdisco
from experiments import RESULTS
from pdisco import Config
from pdisco._support import files
from pdisco._support.progress import quiet, log
from pdisco.engine import over_seeds
from pdisco.engine import identity
from pdisco.engine import comparison

ROWS = "runs.jsonl"
RUNS = Path("runs", "experiments")

Row = dict[str, Any]


class Experiment(NamedTuple):
    """A run, and what tables call it. `scoring` holds options to score it anew with `evaluate`."""

    labels: dict[str, Any]
    config: Config
    scoring: dict[str, Any] | None = None

    @property
    def key(self) -> str:
        return _key(self.config, identity.stamp(self.config), self.scoring)


def _key(config: Config, code: dict[str, Any], scoring: dict[str, Any] | None) -> str:
    return files.digest(identity.identity(config, code), scoring and sorted(scoring.items()))


def key_of(row: Row) -> str:
    config, code = identity.stored_config(row["settings"]), identity.stored_stamp(row)
    if (config.recipe, code["method_version"]) == ("fast", 1):
        # For the same settings, version 2 differs only in what the precision `auto` comes to.
        precision = "no" if config.mixed_precision == "auto" else config.mixed_precision
        config, code = config.replace(mixed_precision=precision), code | {"method_version": 2}
    return _key(config, code, row["scoring"])


def read(results: Path = RESULTS) -> dict[tuple[str, str], Row]:
    """The rows by their key and their data, oldest first."""
    lines = (results / ROWS).read_bytes().splitlines() if (results / ROWS).exists() else []
    return {(key_of(row), row["data"]): row for row in map(json.loads, lines)}


def train(config: Config) -> pdisco.Run:
    return comparison.Runs(RUNS).train(config)


def record(experiments: Iterable[Experiment], results: Path = RESULTS) -> None:
    """Run what has no row for today's data. Several processes may work on one list at once."""
    runs = comparison.Runs(RUNS)

    def lacking(among: Iterable[Experiment]) -> list[Experiment]:
        rows, unique = read(results), {experiment.key: experiment for experiment in among}
        data = runs.about_the_data
        return [e for key, e in unique.items() if (key, data(e.config)[0]) not in rows]

    planned = lacking(experiments)
    for group in runs.in_groups(experiment.config for experiment in planned):
        with ExitStack() as held:
            ours = set()
            for name in {runs.run_of(config).folder.name for config in group}:
                with suppress(Timeout):
                    held.enter_context(files.locked(RUNS / f"{name}.lock", timeout=0))
                    ours.add(name)
            mine = [config for config in group if runs.run_of(config).folder.name in ours]
            due = lacking(experiment for experiment in planned if experiment.config in mine)
            runs.fit_together([experiment.config for experiment in due])
            for experiment in due:
                log.info(f"{experiment.labels}, seed {experiment.config.seed}")
                with quiet():
                    _append(results / ROWS, make_row(experiment, runs))


def make_row(experiment: Experiment, runs: comparison.Runs) -> Row:
    _, config, scoring = experiment
    run = runs.train(config)
    metrics = run.metrics
    if scoring:
        options = {"dataset": config.dataset, "data_dir": config.data_dir} | scoring
        metrics = pdisco.evaluate(run.folder, **options)
    data, classes = runs.about_the_data(config)
    row: Row = {"settings": config.essence, "scoring": scoring, "metrics": metrics}
    row |= {name: run.provenance[name] for name in ("commit", "device", "wall_seconds")}
    row["precision"] = run.precision
    row["loss"] = round(run.history.total.iloc[-1], 4) if config.epochs else None
    return row | {"data": data, "classes": classes} | identity.stamp(config)


def _append(path: Path, row: Row) -> None:
    with files.locked(RUNS / "rows.lock"):
        before = path.read_bytes() if path.exists() else b""
        files.write(path, before + json.dumps(row, separators=(",", ":")).encode() + b"\n")


def matched(experiments: Iterable[Experiment], results: Path) -> list[tuple[Experiment, Row]]:
    """The recorded ones among these experiments, with their rows.

    Where a data set's rows come from different data, such as 50 classes and all 200, only those
    from the newest count, so that no table mixes them.
    """
    keyed = [(experiment.key, experiment) for experiment in experiments]
    rows, newest = read(results), {}
    source = {key: (e.config.dataset, e.config.split) for key, e in keyed}
    for key, data in rows:
        if key in source:
            newest[source[key]] = data
    found = [(e, rows.get((key, newest.get(source[key], "")))) for key, e in keyed]
    return [(experiment, row) for experiment, row in found if row]


def table(experiments: Iterable[Experiment], results: Path = RESULTS) -> pd.DataFrame:
    """A line for each `matched` experiment: its labels, seed, number of classes and scores."""
    return pd.DataFrame(
        experiment.labels
        | {"seed": experiment.config.seed, "classes": row.get("classes")}
        | ({"loss": row["loss"]} if row.get("loss") else {})
        | over_seeds.flatten(row["metrics"])
        for experiment, row in matched(experiments, results)
    )


def device_of(experiments: Iterable[Experiment]) -> str:
    return " or ".join(sorted({row["device"] for _, row in matched(experiments, RESULTS)}))
