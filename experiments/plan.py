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
from pdisco.config import PAPER
from pdisco.storage.identity import FIRST_LOSSES
from pdisco.training.comparison import expand

Study = Literal["priors", "sweep", "best", "longer", "leave_one_out", "resnet"]
ABLATION = get_args(Study)
PARTS = {"flowers": 4, "cub": 8, "critters": 4}
PRIORS = {"tv": "total variation", "concentration": "concentration", "none": "no prior"}
STARTS = {"kmeans": "k-means", "random": "random"}
WEIGHT_OF = {"tv": "total_variation_weight", "concentration": "concentration_weight"}
PUBLISHED_WEIGHT = {"tv": 1.0, "concentration": 1000.0}
# The defaults hardly move the prototypes from their start, which would hide what a prior does.
PUBLISHED = {n: PAPER[n] for n in ("prototype_lr", "total_variation_weight", "entropy_weight")}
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
# What the `fast` recipe changes, each put back to the paper's choice.
DEPARTURES: dict[str, dict[str, Any]] = {
    "nothing": {},
    "the weights": {name: PUBLISHED[name] for name in ("total_variation_weight", "entropy_weight")},
    "the weights and the rate": PUBLISHED,
    "those, and a random start": PUBLISHED | {"prototype_start": "random"},
    "joint modulation": {"modulation": "joint"},
}
# ViT-S with registers, and the paper's modulation and rate.
WITH_REGISTERS = {"backbone": reproduction.SMALL, "modulation": "joint", "prototype_lr": 1e-3}
STRONGER: dict[str, dict[str, Any]] = {
    "the paper's weights": WITH_REGISTERS | PUBLISHED,
    "a fifth of them": WITH_REGISTERS,
}
ADJUSTMENTS: list[tuple[str, dict[str, Any]]] = [
    ("none", {}),
    ("equivariance × 2", {"equivariance_weight": 2}),
    ("total variation × 0.5", {"total_variation_weight": 0.5}),
    ("prototypes' rate × 0.3", {"prototype_lr": 3e-4}),
    ("prototypes' rate × 3", {"prototype_lr": 3e-3}),
    ("rates halved half as often", {"halve_every": 2}),
]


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
        base |= {"image_size": 224, **PUBLISHED} if self.recipe == "fast" else {}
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
        yield from records.variants("method", methods, 5, labels, **settings)


def unnormalised() -> Iterator[Experiment]:
    """The Flowers models of seed 0, scored both as we do and as the authors' script does."""
    for parts, normalise in product((2, 4, 8), (True, False)):
        labels = {"parts": parts, "inputs": "normalised" if normalise else "not normalised"}
        scoring = None if normalise else {"normalise": False}
        yield Experiment(labels, Config(dataset="flowers", parts=parts), scoring)


def departures() -> Iterator[Experiment]:
    for dataset in ("flowers", "cub"):
        settings = {"dataset": dataset, "parts": PARTS[dataset], "image_size": 224, "split": "val"}
        yield from records.variants("put back", DEPARTURES, 3, {"dataset": dataset}, **settings)


def stronger_defaults() -> Iterator[Experiment]:
    """Settings for `fast` under which the losses do act, on validation photos."""
    small_folder = "experiments.subsets:hundred_birds"
    for dataset, parts in [(small_folder, 8), ("critters", 4), ("flowers", 4)]:
        settings = {"dataset": dataset, "parts": parts, "image_size": 224, "split": "val"}
        # The defaults are the first line of `departures` too, so those rows serve both.
        for name, changes in {"the defaults": {}, **STRONGER}.items():
            priors = {PRIORS["tv"]: changes}
            if dataset == "flowers" and changes:
                priors[PRIORS["concentration"]] = changes | {"prior": "concentration"}
            labels = {"dataset": dataset.rpartition(":")[2].replace("_", " "), "settings": name}
            yield from records.variants("prior", priors, 3, labels, **settings)


def stronger_on_birds() -> Iterator[Experiment]:
    """The better of those on CUB's test split, and then changes to it on validation photos."""
    better = STRONGER["the paper's weights"] | {"dataset": "cub", "parts": PARTS["cub"]}
    yield from records.variants("change", {"none": {}}, 3, {"split": "test"}, **better)
    for changes, seeds in [(ADJUSTMENTS[:2], 3), (ADJUSTMENTS[2:], 1)]:
        yield from records.variants(
            "change", dict(changes), seeds, {"split": "val"}, split="val", **better
        )


def refined() -> Iterator[Experiment]:
    """The packaged heads on their whole test splits, with `evaluate --refine`."""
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
        "stronger_defaults": stronger_defaults,
        "stronger_on_birds": stronger_on_birds,
        "unnormalised": unnormalised,
        "birds_448": lambda: headline(448),
        "gpu": reproduction.on_a_gpu,
    }
