"""Which runs the book rests on."""

from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any, Literal, get_args

import pandas as pd
from pydantic import BaseModel, PositiveInt, ValidationError

from experiments import RESULTS, records, reproduction
from experiments.records import Experiment
from pdisco import Config, PdiscoError
from pdisco.storage.identity import FIRST_LOSSES, FORMER_DEFAULTS
from pdisco.training.comparison import expand

Study = Literal["priors", "sweep", "best", "longer", "leave_one_out", "resnet"]
ABLATION = get_args(Study)
PARTS = {"flowers": 4, "cub": 8, "critters": 4}
PRIORS = {"tv": "total variation", "concentration": "concentration", "none": "no prior"}
STARTS = {"kmeans": "k-means", "random": "random"}
WEIGHT_OF = {"tv": "total_variation_weight", "concentration": "concentration_weight"}
PUBLISHED_WEIGHT = {"tv": 1.0, "concentration": 1000.0}
# Under these the prototypes hardly leave their k-means start.
WEAK = FORMER_DEFAULTS["fast"]
# The ablation has their backbone and modulation, with the paper's weights and rate.
ABLATED = WEAK | {"prototype_lr": 1e-3, "total_variation_weight": 1.0, "entropy_weight": 1.0}
FACTORS = (0.01, 0.1, 1, 10, 100)
RESNET = "timm/resnet50.a1_in1k"
LEFT_OUT: dict[str, dict[str, Any]] = {
    "nothing": {},
    **{
        name.replace("_", " "): {f"{name}_weight": 0}
        for name in FIRST_LOSSES
        if name != "concentration"
    },
    "Gumbel noise": {"gumbel": False},
    "part dropout": {"part_dropout": 0},
    "modulation": {"modulation": "none"},
}
LEFT_OUT["total variation"] = {"prior": "none"}
BASES = {"total variation × 1": 1.0, "total variation × 0.1": 0.1}
CANDIDATES: dict[str, dict[str, Any]] = {
    "the defaults": {},
    "a fifth": {"total_variation_weight": 0.2, "entropy_weight": 0.2},
    "weak losses": WEAK,
}


def main_metric(rows: pd.DataFrame) -> str:
    """The metric by which a data set's parts are judged, as far as it has ground truth."""
    return next(m for m in ("nmi", "foreground_iou", "top1", "area") if m in rows.dropna(axis=1))


class Grid(BaseModel):
    """The ablation, as its notebook's parameters describe it."""

    run: bool = False
    dataset: str | None = None
    recipe: str = "fast"
    studies: tuple[Study, ...] = ABLATION
    seeds: PositiveInt = 5
    settings: dict[str, Any] = {}
    results: Path = RESULTS

    @classmethod
    def checked(cls, studies: str | list[str], **given: Any) -> "Grid":
        names = studies.replace(",", " ").split() if isinstance(studies, str) else studies
        try:
            chosen = {name: value for name, value in given.items() if value is not None}
            return cls.model_validate(chosen | {"studies": names})
        except ValidationError as error:
            fault = error.errors()[0]
            raise PdiscoError(f"{fault['loc'][0]}={fault['input']}: {fault['msg']}.") from None

    @property
    def is_the_books(self) -> bool:
        return self.model_dump(exclude_defaults=True).keys() <= {"run", "studies"}

    def _runs(self, dataset: str, seeds: int, labels: dict, **changes: Any) -> Iterator[Experiment]:
        base = {"dataset": dataset, "recipe": self.recipe, "parts": PARTS.get(dataset, 4)}
        base |= {"image_size": 224, **ABLATED} if self.recipe == "fast" else {}
        for _, config in expand({"": changes}, min(seeds, self.seeds), **base | self.settings):
            yield Experiment({"dataset": dataset} | labels, config)

    def _datasets(self, *usual: str) -> tuple[str, ...]:
        return (self.dataset,) if self.dataset else usual

    def sweep(self) -> Iterator[Experiment]:
        for dataset, prior, factor in product(self._datasets("flowers", "cub"), WEIGHT_OF, FACTORS):
            weight = {WEIGHT_OF[prior]: PUBLISHED_WEIGHT[prior] * factor}
            labels = {"prior": PRIORS[prior], "factor": factor}
            yield from self._runs(dataset, 3, labels, prior=prior, split="val", **weight)

    def priors(self) -> Iterator[Experiment]:
        datasets = self._datasets("flowers", "cub", "critters")
        for dataset, start, prior in product(datasets, STARTS, PRIORS):
            labels = {"start": STARTS[start], "prior": PRIORS[prior]}
            yield from self._runs(dataset, 5, labels, prior=prior, prototype_start=start)

    def best(self) -> Iterator[Experiment]:
        """Each prior at the weight that scored best in the sweep, once that is complete."""
        planned = list(self.sweep())
        sweep = records.table(planned, self.results)
        if len(sweep) < len(planned):
            return
        for dataset, prior, start in product(sweep.dataset.unique(), WEIGHT_OF, STARTS):
            rows = sweep[(sweep.dataset == dataset) & (sweep.prior == PRIORS[prior])]
            factor = float(rows.groupby("factor")[main_metric(rows)].mean().idxmax())
            weight = {WEIGHT_OF[prior]: PUBLISHED_WEIGHT[prior] * factor}
            labels = {"start": STARTS[start], "prior": PRIORS[prior], "factor": factor}
            yield from self._runs(dataset, 5, labels, prior=prior, prototype_start=start, **weight)

    def longer(self) -> Iterator[Experiment]:
        """The priors again, with more of the paper's recipe and a schedule of the paper's shape."""
        nearer: dict[str, Any] = {"prototype_start": "random", "modulation": "joint"}
        nearer |= {"epochs": 14, "halve_every": 2, "batch_size": 32, "min_steps": 1, "split": "val"}
        for dataset, prior in product(self._datasets("flowers", "cub"), PRIORS):
            changes = nearer | self.settings | {"prior": prior}
            yield from self._runs(dataset, 3, {"prior": PRIORS[prior]}, **changes)

    def resnet(self) -> Iterator[Experiment]:
        # On validation photos: a ResNet's features of the Flowers test split would take 7 GB.
        cnn = {"backbone": self.settings.get("backbone", RESNET), "freeze_backbone": True}
        cnn |= {"image_size": self.settings.get("image_size", 224), "split": "val"}
        for dataset, prior in product(self._datasets("flowers"), PRIORS):
            yield from self._runs(dataset, 3, {"prior": PRIORS[prior]}, prior=prior, **cnn)

    def leave_one_out(self) -> Iterator[Experiment]:
        """Twice: at its published weight, total variation ruins 16 parts on a coarse grid."""
        other = "joint" if self.recipe == "fast" else "per_part"
        variants = LEFT_OUT | {f"({other} modulation)": {"modulation": other}}
        for dataset, base, name in product(self._datasets("cub"), BASES, variants):
            changes = {"parts": self.settings.get("parts", 16)} | variants[name]
            changes |= {} if name == "total variation" else {"total_variation_weight": BASES[base]}
            yield from self._runs(dataset, 3, {"base": base, "left out": name}, **changes)


def headline(size: int = 224) -> Iterator[Experiment]:
    """The defaults at each K, and beside them the k-means start with no training."""
    cases = [("cub", 8), ("cub", 16)]
    if size == 224:
        cases = [("flowers", 4), ("flowers", 2), ("flowers", 8), *cases, ("critters", 4)]
    methods: dict[str, dict[str, Any]] = {"pdisco": {}, "k-means alone": {"epochs": 0}}
    for dataset, parts in cases:
        labels = {"dataset": dataset, "parts": parts, "size": size}
        settings = {"dataset": dataset, "parts": parts, "image_size": size}
        seeds = 5 if parts == PARTS[dataset] else 3
        yield from records.variants("method", methods, seeds, labels, **settings)


def unnormalised() -> Iterator[Experiment]:
    """Flowers models with weak losses, scored both as we do and as the authors' script does."""
    for parts, normalise in product((2, 4, 8), (True, False)):
        labels = {"parts": parts, "inputs": "normalised" if normalise else "not normalised"}
        scoring = None if normalise else {"normalise": False}
        yield Experiment(labels, Config(dataset="flowers", parts=parts, **WEAK), scoring)


def departures() -> Iterator[Experiment]:
    """The settings among which those of `fast` were chosen, on validation photos."""
    small_folder = "experiments.subsets:hundred_birds"
    for dataset, parts in [(small_folder, 8), ("critters", 4), ("flowers", 4)]:
        settings = {"dataset": dataset, "parts": parts, "image_size": 224, "split": "val"}
        for name, changes in CANDIDATES.items():
            priors = {PRIORS["tv"]: changes}
            if dataset == "flowers" and changes != WEAK:
                priors[PRIORS["concentration"]] = changes | {"prior": "concentration"}
            labels = {"dataset": dataset.rpartition(":")[2].replace("_", " "), "settings": name}
            yield from records.variants("prior", priors, 3, labels, **settings)


def weak_losses() -> Iterator[Experiment]:
    """Twins of some `headline` runs, to show what letting the losses act costs."""
    for dataset, size in [("flowers", 224), ("cub", 448), ("cub", 224), ("critters", 224)]:
        settings = {"dataset": dataset, "parts": PARTS[dataset], "image_size": size}
        labels = {"dataset": dataset, "parts": PARTS[dataset], "size": size}
        yield from records.variants("method", {"weak losses": WEAK}, 5, labels, **settings)


def refined() -> Iterator[Experiment]:
    """The packaged heads on the whole test split, with their masks refined."""
    for dataset, parts in PARTS.items():
        config = Config(dataset=dataset, parts=parts, image_size=224)
        yield Experiment({"dataset": dataset}, config, {"refine": True})


def to_check() -> list[Experiment]:
    """A few quick rows, with each prior among them, that need no download."""
    runs = Grid(dataset="critters", seeds=1).priors()
    from_kmeans = [run for run in runs if run.config.prototype_start == "kmeans"]
    return [next(run for run in headline() if run.config.dataset == "critters"), *from_kmeans]


def studies(results: Path = RESULTS) -> dict[str, Callable[[], Iterator[Experiment]]]:
    return {
        "pairs": reproduction.pairs,
        "reproduction": reproduction.flowers,
        "headline": headline,
        **{name: getattr(Grid(results=results), name) for name in ABLATION},
        "departures": departures,
        "weak_losses": weak_losses,
        "refined": refined,
        "unnormalised": unnormalised,
        "birds_448": lambda: headline(448),
        "gpu": reproduction.on_a_gpu,
    }
