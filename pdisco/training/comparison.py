"""`compare`: variants of a run, each trained over the same seeds, and how far they differ.

Runs of one seed see the same batches, so on a CPU they train together, on one read of each batch.
"""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from pdisco import data
from pdisco._support import files, old_paths
from pdisco._support.errors import Diverged, PdiscoError, explained
from pdisco._support.files import as_text
from pdisco._support.progress import quiet, say
from pdisco.config import Config
from pdisco.data import Dataset, Sample, views
from pdisco.display import figures
from pdisco.features import backbones, hardware
from pdisco.features.cache import maps_of
from pdisco.parts.names import agreement
from pdisco.scoring import over_seeds
from pdisco.storage import identity
from pdisco.storage.runs import Run
from pdisco.training import trainer
from pdisco.training.batches import Feed
from pdisco.training.run import check, claimed, complete, in_precision, model_of, unseen_edits

__all__ = [
    "TABLE", "Runs", "Variant", "Variants", "batches_of", "compare", "expand",
    "fit_together", "sheet", "with_agreement",
]  # fmt: skip


TABLE = "comparison.csv"
DECIDE_THE_BATCHES = (
    *("recipe", "backbone", "image_size", "views", "pairs", "view_seed", "mixed_precision"),
    *("seed", "epochs", "batch_size", "min_steps", "accumulation"),
)

_DIGEST = ".comparison-digest"

Variants = Mapping[Any, Mapping[str, Any]]

COMPARED, SHOWN = 48, 6


def compare(
    variants: Variants, seeds: int = 3, *, out: str | Path | None = None, **settings: Any
) -> pd.DataFrame:
    """Train each variant with the seeds 0, 1, …, and compare it with the first, seed by seed.

    `variants` maps a name to the settings that it changes, and `settings` hold for all. Runs go
    under `out`, by default `runs/`, and one that has finished there is not trained again.
    On a CPU, cached variants that differ only in the head or the losses train together.

    The table has a row for each `variant` and `metric`: the `mean` and `sd` over the `seeds`, the
    mean `difference` from the first variant, and its 95% interval from `low` to `high`. One seed
    gives no sd, and seeds that all differ by the same give no interval.
    The metric `agreement` is the share of the foreground on which two
    seeds find the same part. With `out`, the table is also saved there as comparison.csv, and
    comparison.png shows the same photos under each variant. A run whose loss turns NaN is named,
    left out, and listed in the table's `attrs["failed"]`.
    """
    planned = list(expand(variants, seeds, **settings))
    runs = Runs(Path(out or "runs").expanduser())
    if out:
        _check_that_nothing_is_lost(runs.folder)
    with identity.taken_once(config for _, config in planned), explained():
        for _, config in planned:
            check(config)
        rows, seen, failed = _train_all(planned, runs)
        table = with_agreement(over_seeds.tidy(pd.DataFrame(rows)), seen)
        table.attrs["failed"] = failed
        say(f"\n{over_seeds.in_words(table)}")
        if failed:
            say(f"Warning: left out, as their loss turned NaN or infinite: {'; '.join(failed)}.")
        if out:
            saved = table.assign(variant=[as_text(name) for name in table.variant])
            files.write(runs.folder / TABLE, saved.to_csv(index=False))
            files.write(runs.folder / _DIGEST, files.file_digest(runs.folder / TABLE))
            files.write(runs.folder / files.COMPARISON, figures.render(sheet(seen)))
            say(f"The parts are in {runs.folder / files.COMPARISON}")
    return table


def _check_that_nothing_is_lost(folder: Path) -> None:
    table, picture = folder / TABLE, folder / files.COMPARISON
    if not table.exists():
        is_ours = not picture.exists()
    elif (folder / _DIGEST).exists():
        is_ours = (folder / _DIGEST).read_text() == files.file_digest(table)
    else:  # An earlier release left no digest.
        columns = rb"variant,metric,seeds,mean(,sd)?(,difference)?(,low,high)?\r?\n"
        is_ours = picture.exists() and bool(re.match(columns, table.read_bytes()))
    if not is_ours:
        raise PdiscoError(
            f"{table if table.exists() else picture} is not as compare wrote it, and would be "
            "overwritten. Move it away, or choose another out."
        )


def _train_all(
    planned: list[tuple[Any, Config]], runs: "Runs"
) -> tuple[list[dict[str, Any]], dict[str, "Variant"], list[str]]:
    """A row of scores for each run, each variant's maps, and the runs that diverged."""
    rows, failed = [], []
    seen: dict[str, Variant] = {}
    todo = [c for _, c in planned if c.overwrite or not runs.run_of(c).finished]
    notes = {unseen_edits(c, runs.dataset(c)) for _, c in planned if c not in todo}
    if len(todo) < len(planned):
        say(f"{len(planned) - len(todo)} of {len(planned)} runs have finished before.{max(notes)}")
    for group in runs.in_groups(todo):
        runs.fit_together(group)
    for name, config in planned:
        title = f"{name}, seed {config.seed}"
        try:
            with quiet():
                run = runs.train(config)
        except Diverged as error:
            say(f"{title}: {error}")
            failed.append(title)
            if len(failed) == len(planned):
                raise
            continue
        scores = over_seeds.flatten(run.metrics)
        shown = [f"{m} {scores[m]:.1f}" for m in ("top1", "foreground_iou", "nmi") if m in scores]
        say(f"{title}: {', '.join([*shown, f'in {run.folder}'])}")
        rows.append({"variant": str(name), "seed": config.seed} | scores)
        scored = runs.dataset(config).splits(config.split)[1]
        variant = seen.setdefault(str(name), Variant(scored, hardware.device(config)))
        vars(run)["model"] = model_of(run, config)
        variant.add(run)
    return rows, seen, failed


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


class Runs:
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
            key = batches_of(config, self.dataset(config)) or self.run_of(config).folder
            groups.setdefault(key, []).append(config)
        return list(groups.values())

    def fit_together(self, group: list[Config]) -> None:
        """Take a group's unfinished runs through their epochs at once, if there are several."""
        runs = {self.run_of(config).folder: config for config in group}
        waiting = [(Run(f), c.replace(out=f)) for f, c in runs.items() if not Run(f).finished]
        if len(waiting) > 1:
            say(f"Training {len(waiting)} runs of seed {group[0].seed} together")
            with quiet():
                fit_together(waiting, self.dataset(group[0]))

    def train(self, config: Config) -> Run:
        run = self.run_of(config)
        if config.overwrite or not run.finished:
            complete(run, config.replace(out=run.folder), self.dataset(config), figures=False)
        return run


def batches_of(config: Config, dataset: Dataset) -> Hashable | None:
    """Equal for runs that can be trained together; None for one that must be trained alone."""
    is_plain = not (config.on_epoch or config.log_with or config.match or config.overwrite)
    is_built_in = not (config.augment or backbones.is_own(config.backbone))
    on_one_cpu = hardware.device(config).type == "cpu" and not hardware.launched_processes()
    is_cached = config.caches_features and config.epochs and config.processes == 1
    if not (is_plain and is_built_in and on_one_cpu and is_cached):
        return None
    photos = tuple((sample.digest, sample.label) for sample in dataset.splits(config.split)[0])
    return photos, tuple(dataset.classes), *(getattr(config, name) for name in DECIDE_THE_BATCHES)


def fit_together(runs: Sequence[tuple[Run, Config]], dataset: Dataset) -> None:
    """Leave the last epoch's checkpoint in each folder. `complete` then only has to score it."""
    with ExitStack() as held:
        for run, config in runs:
            held.enter_context(claimed(run, config, dataset))
        # A run that another machine began in another precision goes on alone.
        precision = runs[0][0].precision
        alike = {run: in_precision(c, precision) for run, c in runs if run.precision == precision}
        configs = list(alike.values())
        feed = Feed(configs[0], dataset)
        feed.check_space()
        shared = trainer.Trainer.of(configs, feed)
        folder_of = dict(zip(shared.runs, alike, strict=True))
        for contest, run in folder_of.items():
            if checkpoint := run.read_checkpoint():
                contest.resume(checkpoint)
        for contests in shared.epochs():
            for contest in contests:
                folder_of[contest].write_checkpoint(contest.checkpoint())


class Variant:
    """Some of the scored photos, and for each seed their maps (B, K+1, H, W)."""

    def __init__(self, scored: Sequence[Sample], device: torch.device) -> None:
        self.photos, self.device = figures.spread(scored, COMPARED), device
        self.maps: list[Tensor] = []

    def add(self, run: Run) -> None:
        self.maps.append(maps_of(run.model, self.photos, self.device))

    @property
    def agreement(self) -> float:
        """The mean over every two seeds."""
        return float(np.mean([agreement(*two) for two in combinations(self.maps, 2)]))


def with_agreement(table: pd.DataFrame, variants: Mapping[str, Variant]) -> pd.DataFrame:
    """A comparison's table, with a row for each variant that has more than one seed."""
    rows = [
        {"variant": name, "metric": "agreement", "seeds": len(each.maps), "mean": each.agreement}
        for name, each in variants.items()
        if len(each.maps) > 1
    ]
    return pd.concat([table, pd.DataFrame(rows)], ignore_index=True) if rows else table


def sheet(variants: Mapping[str, Variant]) -> Figure:
    """A row of the same photos for each variant, under the parts of its first seed."""
    rows, titles, above = [], [], None
    for name, variant in variants.items():
        shown = figures.spread(variant.photos, SHOWN)
        photos = [views.centre_crop(sample.open(), figures.SIDE) for sample in shown]
        if shown != above:
            rows.append(photos)
            titles.append("photo")
        maps = [variant.maps[0][variant.photos.index(sample)] for sample in shown]
        rows.append([figures.tinted(*pair) for pair in zip(photos, maps, strict=True)])
        seeds = f"\nagreement {variant.agreement:.0f}%" if len(variant.maps) > 1 else ""
        titles.append(f"{name if len(name) < 20 else name[:18] + '…'}{seeds}")
        above = shown
    most = max(variant.maps[0].shape[1] - 1 for variant in variants.values())
    width = max(map(len, rows))
    return figures.grid(
        [row + [np.ones((1, 1, 3))] * (width - len(row)) for row in rows], (), titles, most
    )


__getattr__ = old_paths.released_names(__name__)
