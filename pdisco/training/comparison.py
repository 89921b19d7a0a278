"""Variants of a run, each trained over the same seeds, and how far they differ."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from pdisco import data
from pdisco._support import files
from pdisco._support.errors import PdiscoError, explained
from pdisco._support.progress import say
from pdisco.config import Config
from pdisco.display import figures
from pdisco.display.report import as_text
from pdisco.features import hardware
from pdisco.scoring import over_seeds
from pdisco.storage.runs import Run
from pdisco.training import preparation, side_by_side, together, whole_run

TABLE = "comparison.csv"

Variants = Mapping[Any, Mapping[str, Any]]


def compare(
    variants: Variants, seeds: int = 3, *, out: str | Path | None = None, **settings: Any
) -> pd.DataFrame:
    """Train each variant with the seeds 0, 1, …, and compare it with the first, seed by seed.

    `variants` maps a name to the settings that it changes, and `settings` hold for all. Runs go
    under `out`, by default `runs/`, and one that has finished there is not trained again.
    On a CPU, `frozen` variants that differ only in the head or the losses train together.

    The table has a row for each `variant` and `metric`: the `mean` and `sd` over the `seeds`, the
    mean `difference` from the first variant, and its 95% interval from `low` to `high`. One seed
    gives no sd and no interval. The metric `agreement` is the share of the foreground on which two
    seeds find the same part. With `out`, the table is also saved there as comparison.csv, and
    comparison.png shows the same photos under each variant.
    """
    planned = list(expand(variants, seeds, **settings))
    for _, config in planned:
        preparation.check(config)
    trainer, rows = Trainer(Path(out or "runs").expanduser()), []
    seen: dict[str, side_by_side.Variant] = {}
    with explained():
        for group in trainer.in_groups(config for _, config in planned):
            trainer.fit_together(group)
        for name, config in planned:
            say(f"{name}, seed {config.seed}")
            run, labels = trainer.train(config), {"variant": str(name), "seed": config.seed}
            rows.append(labels | over_seeds.flatten(run.metrics))
            scored = trainer.dataset(config).splits(config.split)[1]
            device = hardware.device(config)
            seen.setdefault(str(name), side_by_side.Variant(scored, device)).add(run)
        table = side_by_side.with_agreement(over_seeds.tidy(pd.DataFrame(rows)), seen)
        say(f"\n{over_seeds.in_words(table)}")
        if out:
            saved = table.assign(variant=[as_text(name) for name in table.variant])
            files.write(trainer.folder / TABLE, saved.to_csv(index=False))
            files.write(trainer.folder / files.COMPARISON, figures.render(side_by_side.sheet(seen)))
            say(f"The parts are in {trainer.folder / files.COMPARISON}")
    return table


def expand(variants: Variants, seeds: int, **settings: Any) -> Iterator[tuple[Any, Config]]:
    """Each variant's name with its settings, once for each seed."""
    is_table = isinstance(variants, Mapping) and variants
    if not (is_table and all(isinstance(changes, Mapping) for changes in variants.values())):
        example = "{'tv': {}, 'none': {'prior': 'none'}}"
        raise PdiscoError(f"variants must map each name to its settings, as in {example}.")
    if not str(seeds).isdecimal() or int(seeds) < 1:
        raise PdiscoError(f"seeds={seeds}: it should be their number, 1 or more.")
    for name, changes in variants.items():
        chosen = {**settings, **changes}
        for ours in ("seed", "out"):
            if chosen.pop(ours, None) is not None:
                raise PdiscoError(f"A comparison chooses each run's {ours} itself: leave it out.")
        for seed in range(int(seeds)):
            yield name, Config(**chosen, seed=seed)


class Trainer:
    """Trains runs in folders of their own under one folder, and skips those that are done."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._loaded: dict[tuple[Any, ...], tuple[data.Dataset, str]] = {}

    def _load(self, config: Config) -> tuple[data.Dataset, str]:
        own = getattr(config.dataset, "value", None)  # Two of a user's data sets may share a name.
        key = config.dataset, id(own), config.data_dir, config.split
        if key not in self._loaded:
            dataset = data.load(config.dataset, config.data_dir)
            self._loaded[key] = dataset, dataset.fingerprint(config.split)
        return self._loaded[key]

    def dataset(self, config: Config) -> data.Dataset:
        return self._load(config)[0]

    def about_the_data(self, config: Config) -> tuple[str, int]:
        """The fingerprint of a run's data, and its number of classes."""
        dataset, fingerprint = self._load(config)
        return fingerprint, len(dataset.classes)

    def run_of(self, config: Config) -> Run:
        return Run(self.folder / Run.for_settings(config, self._load(config)[1]).folder.name)

    def in_groups(self, configs: Iterable[Config]) -> list[list[Config]]:
        """Runs that see the same batches are in one group."""
        groups: dict[Hashable, list[Config]] = {}
        for config in configs:
            key = together.batches_of(config, self.dataset(config)) or self.run_of(config).folder
            groups.setdefault(key, []).append(config)
        return list(groups.values())

    def fit_together(self, group: list[Config]) -> None:
        """Take a group's unfinished runs through their epochs at once, if there are several."""
        runs = {self.run_of(config).folder: config for config in group}
        waiting = [
            (Run(folder), config.replace(out=folder), self._load(config)[1])
            for folder, config in runs.items()
            if not Run(folder).finished
        ]
        if len(waiting) > 1:
            say(f"Training {len(waiting)} runs of seed {group[0].seed} together")
            together.fit(waiting, self.dataset(group[0]))

    def train(self, config: Config) -> Run:
        run = self.run_of(config)
        if run.finished and not config.overwrite:
            return run
        return whole_run.train(config, out=run.folder, figures=False)
