"""The runs that test the paper's claim: its own setting, on frozen features, under each prior."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from experiments import RESULTS, records
from experiments.records import Experiment
from experiments.reproduction import BIRD_PARTS, BIRD_SEEDS, BIRDS, PARTS, SEEDS, SMALL
from pdisco.config import RECIPES
from pdisco.storage.identity import FIRST_LOSSES

PRIORS = {"tv": "total variation", "concentration": "concentration", "none": "no prior"}
WEIGHT_OF = {"tv": "total_variation_weight", "concentration": "concentration_weight"}
PUBLISHED_WEIGHT = {"tv": 1.0, "concentration": 1000.0}
# At batch 32, the 256 critters make about as many steps as Flowers does at 128.
SETTINGS: dict[str, dict[str, Any]] = {
    "flowers": {"dataset": "flowers", "recipe": "frozen"},
    "critters": {"dataset": "critters", "recipe": "frozen", "batch_size": 32},
    "cub": BIRDS,
}
ON_VALIDATION = SETTINGS["flowers"] | {"split": "val"}
FACTORS = {"tv": (0.1, 0.3, 1, 3, 10), "concentration": (0.003, 0.01, 0.03, 0.1, 0.3, 1)}
CHANGES: dict[str, dict[str, Any]] = {
    "nothing": {},
    "ViT-S": {"backbone": SMALL},
    "per_part": {"modulation": "per_part"},
    "k-means start": {"prototype_start": "kmeans"},
    # Given all of `frozen`'s settings, `fast` differs from it only in training on centre crops.
    "no augmentation": RECIPES["frozen"] | {"recipe": "fast"},
}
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


def _priors(
    priors: list[str], labels: dict[str, Any], seeds: int = SEEDS, **settings: Any
) -> Iterator[Experiment]:
    each = {PRIORS[prior]: {"prior": prior} for prior in priors}
    return records.variants("prior", each, seeds, labels, **settings)


def flowers() -> Iterator[Experiment]:
    for parts in PARTS:
        yield from _priors([*PRIORS], {"parts": parts}, parts=parts, **SETTINGS["flowers"])


def critters() -> Iterator[Experiment]:
    return _priors([*PRIORS], {}, **SETTINGS["critters"])


def birds() -> Iterator[Experiment]:
    for parts in BIRD_PARTS:
        yield from _priors([*PRIORS], {"parts": parts}, BIRD_SEEDS, parts=parts, **BIRDS)


def leave_one_out() -> Iterator[Experiment]:
    """The paper's Table 2."""
    return records.variants("left out", LEFT_OUT, BIRD_SEEDS, {}, parts=16, **BIRDS)


def _weighted(prior: str, factor: float) -> dict[str, Any]:
    return {"prior": prior, WEIGHT_OF[prior]: PUBLISHED_WEIGHT[prior] * factor}


def weights() -> Iterator[Experiment]:
    for prior, factors in FACTORS.items():
        each = {factor: _weighted(prior, factor) for factor in factors}
        labels = {"prior": PRIORS[prior]}
        yield from records.variants("factor", each, SEEDS, labels, **ON_VALIDATION)


def best_weights(results: Path = RESULTS) -> Iterator[Experiment]:
    """Each prior on the test split, at its best weight on validation photos, once that is known."""
    planned = list(weights())
    rows = records.table(planned, results)
    if len(rows) < len(planned):
        return
    for prior in FACTORS:
        scores = rows[rows.prior == PRIORS[prior]].groupby("factor").foreground_iou.mean()
        factor = float(scores.idxmax())
        each = {PRIORS[prior]: _weighted(prior, factor)}
        yield from records.variants("prior", each, SEEDS, {"factor": factor}, **SETTINGS["flowers"])


def dependence() -> Iterator[Experiment]:
    """Flowers at K=4, with one thing changed at a time."""
    for name, changes in CHANGES.items():
        yield from _priors(["tv", "none"], {"change": name}, SEEDS, **ON_VALIDATION | changes)
