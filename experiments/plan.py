"""Every study of the book. A study crosses some factors, and repeats each case over seeds."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from experiments import RESULTS, records
from experiments.records import Experiment
from experiments.summaries import main_metric
from pdisco.config import FOR_BIRDS, PAPER, RECIPES, WITHOUT_OURS
from pdisco.engine.identity import FIRST_LOSSES, FORMER_DEFAULTS
from pdisco.engine.comparison import expand

Settings = dict[str, Any]
# A factor's levels: what a table calls each, and the settings that it changes.
Levels = Mapping[Any, Settings]
Study = list[Experiment]


def cross(seeds: int, settings: Settings, factors: Mapping[str, Levels]) -> Study:
    """Each combination of the factors' levels, with the seeds 0, 1, … A later factor wins."""
    study = []
    for case in product(*(levels.items() for levels in factors.values())):
        labels = {factor: label for factor, (label, _) in zip(factors, case, strict=True)}
        changes = {name: value for _, change in case for name, value in change.items()}
        study += [Experiment(labels, c) for _, c in expand({"": changes}, seeds, **settings)]
    return study


def values(setting: str, *each: Any) -> Levels:
    return {value: {setting: value} for value in each}


def priors(*choices: str) -> Levels:
    return {PRIORS[prior]: {"prior": prior} for prior in choices or PRIORS}


def weighted(prior: str, *factors: float) -> dict[str, Levels]:
    """One prior at some multiples of its published weight."""
    weights = {factor: {WEIGHT_OF[prior]: PUBLISHED_WEIGHT[prior] * factor} for factor in factors}
    return {"prior": priors(prior), "factor": weights}


def at_best_weights(sweep: Study, results: Path) -> list[dict[str, Levels]]:
    """Each prior at the weight that scored best in a sweep, once all of that is recorded."""
    rows = records.table(sweep, results)
    if len(rows) < len(sweep):
        return []
    means = rows.groupby(["prior", "factor"])[main_metric(rows)].mean()
    return [weighted(prior, float(means[PRIORS[prior]].idxmax())) for prior in WEIGHT_OF]


PRIORS = {"tv": "total variation", "concentration": "concentration", "none": "no prior"}
WEIGHT_OF = {"tv": "total_variation_weight", "concentration": "concentration_weight"}
PUBLISHED_WEIGHT = {"tv": 1.0, "concentration": 1000.0}
PARTS = {"flowers": 4, "cub": 8, "critters": 4}
SMALL = "facebook/dinov2-with-registers-small"
SEEDS, FEW_SEEDS, MANY_SEEDS = 5, 3, 10
PRECISIONS = {"float32": {"mixed_precision": "no"}, "bfloat16": {"mixed_precision": "bf16"}}

# What stands under the paper's name, or as k-means alone, has none of our additions.
FROZEN, KMEANS, FAST, FAST_1 = "frozen", "k-means alone", "fast", "fast, version 1"
FROM_KMEANS = "fast, from k-means"
UNTRAINED = {"prototype_start": "kmeans", "epochs": 0} | WITHOUT_OURS
VERSION_1 = FORMER_DEFAULTS["fast"] | {"mixed_precision": "no"}
# The paper's losses and rates, from k-means, on the small backbone and the short schedule.
PUBLISHED = VERSION_1 | {
    name: PAPER[name] for name in ("prototype_lr", "total_variation_weight", "entropy_weight")
}

# The paper's setting.
FLOWERS: Settings = {"dataset": "flowers", "recipe": "frozen"}
ON_VALIDATION = FLOWERS | {"split": "val"}
# At batch 32, the 256 critters make about as many steps as Flowers does at 128.
CRITTERS: Settings = {"dataset": "critters", "recipe": "frozen", "batch_size": 32}
# The paper's 5,200 steps or so, and foreground presence over the 8 photos of one of its GPUs.
FULL_DOSE: Settings = FOR_BIRDS["frozen"] | {"recipe": "frozen", "min_steps": 184}
FULL_DOSE |= {"accumulation": 4, "dataset": "experiments.subsets:birds_for_two_cores"}
# A twelfth of those steps, on a third of the photos, for studies of many runs.
BIRDS: Settings = FOR_BIRDS["frozen"] | {"recipe": "frozen", "mixed_precision": "bf16"}
BIRDS["dataset"] = "experiments.subsets:ten_of_each_bird"
INPUTS = {"normalised": True, "not normalised": False}
FLOWER_PARTS, BIRD_PARTS = values("parts", 4, 2, 8), values("parts", 8, 16)

LEFT_OUT: dict[str, Settings] = {"nothing": {}}
LEFT_OUT |= {n.replace("_", " "): {f"{n}_weight": 0} for n in FIRST_LOSSES if n != "concentration"}
LEFT_OUT |= {"total variation": {"prior": "none"}, "Gumbel noise": {"gumbel": False}}
LEFT_OUT |= {"part dropout": {"part_dropout": 0}, "modulation": {"modulation": "none"}}
BASES = {f"total variation × {w:g}": {"total_variation_weight": w} for w in (1.0, 0.1)}
CHANGES: dict[str, Settings] = {
    "nothing": {},
    "ViT-S": {"backbone": SMALL},
    "per_part": {"modulation": "per_part"},
    "k-means start": {"prototype_start": "kmeans"},
    # Given all of `frozen`'s settings, `fast` differs from it only in training on centre crops.
    "no augmentation": RECIPES["frozen"] | {"recipe": "fast", "mixed_precision": "no"},
}


# Does the paper reproduce?


def pairs() -> Study:
    return cross(SEEDS, ON_VALIDATION, {"pairs": values("pairs", 1, 2, 4)})


def fewest_good_pairs(rows: pd.DataFrame) -> int:
    """The fewest pairs that score within the seeds' spread of the best."""
    scores = rows.groupby("pairs").foreground_iou.agg(["mean", "std"])
    best = scores.loc[scores["mean"].idxmax()]
    return int(scores.index[scores["mean"] >= best["mean"] - best["std"]].min())


def _every_start(methods: Levels) -> Study:
    """Five seeds at each K. At K=4 there are ten, and five more on a second draw of the views."""
    study = []
    for parts, draw, seeds in [(4, 0, MANY_SEEDS), (2, 0, SEEDS), (8, 0, SEEDS), (4, 1, SEEDS)]:
        factors = {"parts": values("parts", parts), "draw": values("view_seed", draw)}
        study += cross(seeds, FLOWERS, factors | {"method": methods})
    return study


def flowers() -> Study:
    untrained = {"method": {KMEANS: UNTRAINED}, "parts": FLOWER_PARTS}
    return _every_start({FROZEN: {}}) + cross(FEW_SEEDS, FLOWERS, untrained)


def birds() -> Study:
    """K-means alone has rows on the same backbone and size in `best_birds`."""
    trained = cross(2, FULL_DOSE, {"parts": BIRD_PARTS, "method": {FROZEN: {}}})
    return trained + cross(FEW_SEEDS, LARGE, {"parts": BIRD_PARTS, "method": {KMEANS: UNTRAINED}})


def full_dose() -> Study:
    """Every run of the paper's training on birds, so that those of a seed train together."""
    eight = cross(2, FULL_DOSE, {"parts": values("parts", 8), "prior": priors("tv")})
    return eight + priors_on_birds()


def as_the_authors_score() -> Study:
    """The same models on the same photos, with and without the normalisation of their training."""
    few = {"dataset": "experiments.subsets:few_test_birds"}
    return [
        Experiment(run.labels | {"inputs": inputs}, run.config, few | {"normalise": normalise})
        for inputs, normalise in INPUTS.items()
        for run in full_dose()
        if run.config.prior == "tv"
    ]


def on_a_gpu() -> Study:
    recipes = {"frozen": CRITTERS, "paper": CRITTERS | {"recipe": "paper"}}
    factors = {"recipe": recipes, "precision": PRECISIONS}
    return cross(SEEDS, {"backbone": SMALL, "device": "cuda"}, factors)


# Which prior is better?


def priors_on_flowers() -> Study:
    four = cross(MANY_SEEDS, FLOWERS, {"parts": values("parts", 4), "prior": priors()})
    return four + cross(SEEDS, FLOWERS, {"parts": values("parts", 2, 8), "prior": priors()})


def priors_on_critters() -> Study:
    return cross(SEEDS, CRITTERS, {"prior": priors()})


def priors_on_birds() -> Study:
    sixteen = {"parts": values("parts", 16)}
    tv = cross(2, FULL_DOSE, sixteen | {"prior": priors("tv")})
    return tv + cross(1, FULL_DOSE, sixteen | {"prior": priors("concentration", "none")})


def short_dose() -> Study:
    """The same comparison where several seeds are cheap."""
    return cross(FEW_SEEDS, BIRDS, {"parts": values("parts", 16), "prior": priors()})


def sweep() -> Study:
    tv = cross(SEEDS, ON_VALIDATION, weighted("tv", 0.1, 0.3, 1, 3, 10))
    lighter = weighted("concentration", 0.003, 0.01, 0.03, 0.1, 0.3, 1)
    return tv + cross(SEEDS, ON_VALIDATION, lighter)


def best(results: Path = RESULTS) -> Study:
    return [run for it in at_best_weights(sweep(), results) for run in cross(SEEDS, FLOWERS, it)]


def dependence() -> Study:
    return cross(SEEDS, ON_VALIDATION, {"change": CHANGES, "prior": priors("tv", "none")})


def leave_one_out() -> Study:
    """The paper's Table 2."""
    return cross(FEW_SEEDS, BIRDS | {"parts": 16}, {"left out": LEFT_OUT})


# On validation photos: a ResNet's features of the Flowers test split would take 7 GB.
RESNET: Settings = {"backbone": "timm/resnet50.a1_in1k", "image_size": 224, "split": "val"}


def resnet() -> Study:
    return cross(FEW_SEEDS, PUBLISHED | RESNET | {"dataset": "flowers"}, {"prior": priors()})


# What do our additions do, in the paper's setting?

AS_PUBLISHED, ANCHOR = "as published", "anchor"
ANCHORED: dict[str, Settings] = {AS_PUBLISHED: {}, ANCHOR: {"anchor_weight": 1}}
ADDITIONS = ANCHORED | {"photo presence": {"photo_presence_weight": 3}}
ADDITIONS |= {"split start": {"prototype_start": "split"}}
# Under these, the three priors cover about the same area. A flower's petals lie further out.
STRONG_ANCHOR = {"flowers": 100, "critters": 30, "cub": 30}
ANCHORS = {name: values("anchor_weight", 1, weight) for name, weight in STRONG_ANCHOR.items()}


def anchored() -> Study:
    return _every_start(ANCHORED)


def additions() -> Study:
    return cross(SEEDS, FLOWERS, {"addition": ADDITIONS})


def anchored_priors() -> Study:
    return cross(SEEDS, FLOWERS, {"anchor": ANCHORS["flowers"], "prior": priors()})


def anchored_leave_one_out() -> Study:
    """The paper's Table 2 on a model that stays on the bird, in 28 plain epochs."""
    settings = FULL_DOSE | ANCHORED[ANCHOR] | {"parts": 16, "min_steps": 1}
    return cross(FEW_SEEDS, settings, {"left out": LEFT_OUT})


# How good is `fast`?

# CUB would otherwise get a larger image, and a larger window with it.
AT_224: Settings = {"image_size": 224, "photo_presence_window": 2}
STARTS = {"split": {"prototype_start": "split"}, "k-means": {"prototype_start": "kmeans"}}
SMALL_FOLDERS = {
    "100 photos": {"dataset": "experiments.subsets:hundred_birds"},
    "40 photos, no classes": {"dataset": "experiments.subsets:forty_unlabelled_birds"},
}
FEEDER: Settings = {"dataset": "experiments.subsets:critters_at_a_feeder"}
AT_THE_FEEDER: dict[str, Settings] = {
    "the split": {"epochs": 0},
    "the defaults": {},
    "no anchor": {"anchor_weight": 0},
}


def _beside_kmeans(seeds: int, settings: Settings, parts: Levels) -> Study:
    trained = cross(seeds, settings, {"parts": parts, "method": {FAST: {}}})
    return trained + cross(FEW_SEEDS, settings, {"parts": parts, "method": {KMEANS: UNTRAINED}})


def fast_on_flowers() -> Study:
    return _beside_kmeans(SEEDS, {"dataset": "flowers"}, FLOWER_PARTS)


def fast_on_critters() -> Study:
    return _beside_kmeans(MANY_SEEDS, {"dataset": "critters"}, values("parts", 4))


def fast_on_birds() -> Study:
    methods = {FAST: {}, FROM_KMEANS: STARTS["k-means"], FAST_1: VERSION_1}
    study = cross(SEEDS, {"dataset": "cub"}, {"parts": BIRD_PARTS, "method": methods})
    for parts, seeds in [(8, FEW_SEEDS), (16, 1)]:
        untrained = {"parts": values("parts", parts), "method": {KMEANS: UNTRAINED}}
        study += cross(seeds, {"dataset": "cub"}, untrained)
    return study


def half_precision() -> Study:
    """Where `fast` would take bfloat16 by itself, does that change its scores?"""
    settings = SMALL_FOLDERS["100 photos"] | {"parts": 8}
    return cross(SEEDS, settings, {"start": STARTS, "precision": PRECISIONS})


def small_folders() -> Study:
    methods = {f"{name} start": start for name, start in STARTS.items()} | {"version 1": VERSION_1}
    return cross(SEEDS, {"parts": 8}, {"folder": SMALL_FOLDERS, "method": methods})


def variants_of_fast() -> Study:
    """Either start, and no labels. Their agreement is taken on these runs too."""
    datasets = {name: {"dataset": name, "parts": parts} for name, parts in PARTS.items()}
    variants: dict[str, Settings] = {f"{name} start": start for name, start in STARTS.items()}
    variants["no labels"] = {"classification_weight": 0}
    return cross(FEW_SEEDS, AT_224, {"dataset": datasets, "variant": variants})


def fast_priors() -> Study:
    return cross(SEEDS, {"dataset": "critters"}, {"anchor": ANCHORS["critters"], "prior": priors()})


def feeder() -> Study:
    return cross(FEW_SEEDS, FEEDER, {"method": AT_THE_FEEDER})


def refined() -> Study:
    """The packaged heads of version 1 on their whole test splits, with `evaluate --refine`."""
    datasets = {name: {"dataset": name, "parts": parts} for name, parts in PARTS.items()}
    runs = cross(1, VERSION_1 | {"image_size": 224}, {"dataset": datasets})
    return [run._replace(scoring={"refine": True}) for run in runs]


# What are the best bird parts that we can make?

# `fast` on the paper's backbone and size. On birds, the loss does not tell a good start from a bad.
LARGE: Settings = {"dataset": "cub", "backbone": PAPER["backbone"], "image_size": 518}
LARGE |= {"mixed_precision": "bf16", "starts": 1}
TRIED: dict[str, Settings] = {
    "nothing": {},
    "k-means start": STARTS["k-means"],
    "equivariance at 1": {"equivariance_weight": 1},
    "weight decay of 0.05": {"weight_decay": 0.05},
    "classification at 0.1": {"classification_weight": 0.1},
    "no classification": {"classification_weight": 0},
    "window of 1": {"photo_presence_window": 1},
    "window of 2": {"photo_presence_window": 2},
    "no photo presence": {"photo_presence_weight": 0},
    KMEANS: UNTRAINED,
}


def bird_tuning() -> Study:
    return cross(2, LARGE | {"split": "val", "parts": 16}, {"change": TRIED})


# Of all that we tried, the k-means start had the highest NMI on validation photos.
CHOSEN, NO_LABELS = "k-means start", "k-means start, no labels"
BEST_BIRDS = LARGE | TRIED[CHOSEN]


def best_birds() -> Study:
    methods = {CHOSEN: BEST_BIRDS, "split start": STARTS["split"], KMEANS: UNTRAINED}
    study = cross(FEW_SEEDS, LARGE, {"parts": values("parts", 4, 8, 16), "method": methods})
    side = {"parts": values("parts", 16), "method": {NO_LABELS: TRIED["no classification"]}}
    return study + cross(FEW_SEEDS, BEST_BIRDS, side)


def bird_priors() -> Study:
    """From the split start, which leaves all of the dividing to the losses."""
    held = LARGE | {"parts": 8, "anchor_weight": STRONG_ANCHOR["cub"]}
    return cross(FEW_SEEDS, held, {"prior": priors()})


def to_check() -> Study:
    """A few quick rows, with each prior among them, that need no data set."""
    return fast_on_critters()[:1] + cross(1, PUBLISHED, {"prior": priors()})


# The book lacks rows of these studies, and says so.
NOT_RUN = ("anchored_leave_one_out",)


def studies(results: Path = RESULTS) -> dict[str, Callable[[], Study]]:
    """By the names that `--only` takes."""

    def joined(*parts: Callable[[], Study]) -> Callable[[], Study]:
        return lambda: [run for part in parts for run in part()]

    alone: Sequence[Callable[[], Study]] = (
        *(pairs, as_the_authors_score, short_dose, sweep, dependence, leave_one_out, resnet),
        *(small_folders, variants_of_fast, half_precision, fast_priors, feeder, refined),
        *(bird_tuning, best_birds, bird_priors, anchored_leave_one_out),
    )
    return {
        "full_dose": full_dose,
        "reproduction": joined(flowers, birds),
        "headline": joined(fast_on_flowers, fast_on_critters, fast_on_birds),
        "priors": joined(priors_on_flowers, priors_on_critters, priors_on_birds),
        **{study.__name__: study for study in alone},
        "anchor": joined(anchored, additions, anchored_priors),
        "best": lambda: best(results),
        "birds_448": fast_on_birds,
        "check": to_check,
        "gpu": on_a_gpu,
    }
