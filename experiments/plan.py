"""Which runs the book rests on."""

from collections.abc import Callable, Iterator
from itertools import chain, product
from pathlib import Path
from typing import Any

from experiments import RESULTS, claim, records, reproduction
from experiments.claim import PRIORS
from experiments.grid import PARTS, PUBLISHED, Grid
from experiments.records import Experiment
from pdisco import Config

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
# Changes to the better of those, by the number of seeds that each got.
ADJUSTMENTS: dict[int, dict[str, dict[str, Any]]] = {
    3: {"none": {}, "equivariance × 2": {"equivariance_weight": 2}},
    1: {
        "total variation × 0.5": {"total_variation_weight": 0.5},
        "prototypes' rate × 0.3": {"prototype_lr": 3e-4},
        "prototypes' rate × 3": {"prototype_lr": 3e-3},
        "rates halved half as often": {"halve_every": 2},
    },
}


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
    for seeds, changes in ADJUSTMENTS.items():
        yield from records.variants(
            "change", changes, seeds, {"split": "val"}, split="val", **better
        )


def refined() -> Iterator[Experiment]:
    """The packaged heads on their whole test splits, with `evaluate --refine`."""
    for dataset, parts in PARTS.items():
        config = Config(dataset=dataset, parts=parts, image_size=224)
        yield Experiment({"dataset": dataset}, config, {"refine": True})


def to_check() -> list[Experiment]:
    """A few quick rows, with each prior among them, that need no data set."""
    default = next(run for run in headline() if run.config.dataset == "critters")
    priors = Grid(dataset="critters", seeds=1).priors()
    return [default, *(run for run in priors if run.config.prototype_start == "kmeans")]


def studies(results: Path = RESULTS) -> dict[str, Callable[[], Iterator[Experiment]]]:
    return {
        "pairs": reproduction.pairs,
        "reproduction": lambda: chain(reproduction.flowers(), reproduction.birds()),
        "headline": headline,
        "priors": lambda: chain(claim.flowers(), claim.critters(), claim.birds()),
        "sweep": claim.weights,
        "best": lambda: claim.best_weights(results),
        "dependence": claim.dependence,
        "leave_one_out": claim.leave_one_out,
        "resnet": Grid().resnet,
        "refined": refined,
        "check": lambda: iter(to_check()),
        "departures": departures,
        "stronger_defaults": stronger_defaults,
        "stronger_on_birds": stronger_on_birds,
        "unnormalised": unnormalised,
        "birds_448": lambda: headline(448),
        "gpu": reproduction.on_a_gpu,
    }
