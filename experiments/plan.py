"""Every study of the book. A study crosses some factors, and repeats each case over seeds."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import wraps
from itertools import product
from pathlib import Path
from typing import Any

from experiments import RESULTS, records
from experiments.records import Experiment
from pdisco import Config, pdisconet
from pdisco.book.studies import FACTORS, LEFT_OUT, ON_THE_RESNET, PRIOR_NAMES, RESNET, STEPS
from pdisco.config import FOR_BIRDS, PAPER, WITHOUT_OURS
from pdisco.engine.training.variants import expand

Settings = dict[str, Any]
# A factor's levels: what a table calls each, and the settings that it changes.
Levels = Mapping[Any, Settings]
Study = list[Experiment]


class Named(list[Experiment]):
    """A whole study, with the `name` that its captions give and that `make results` takes."""

    def __init__(self, name: str, runs: Study) -> None:
        super().__init__(runs)
        self.name = name


STUDIES: dict[str, Callable[[], Named]] = {}


def study(plan: Callable[[], Study]) -> Callable[[], Named]:
    @wraps(plan)
    def named() -> Named:
        return Named(plan.__name__, plan())

    STUDIES[plan.__name__] = named
    return named


def cross(seeds: int, settings: Settings, factors: Mapping[str, Levels]) -> Study:
    """Each combination of the factors' levels, with the seeds 0, 1, … A later factor wins."""
    runs = []
    for case in product(*(levels.items() for levels in factors.values())):
        labels = {factor: label for factor, (label, _) in zip(factors, case, strict=True)}
        changes = {name: value for _, change in case for name, value in change.items()}
        runs += [Experiment(labels, c) for _, c in expand({"": changes}, seeds, **settings)]
    return runs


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
    means = rows.groupby(["prior", "factor"]).foreground_iou.mean()
    return [weighted(prior, float(means[PRIORS[prior]].idxmax())) for prior in WEIGHT_OF]


PRIORS = PRIOR_NAMES
WEIGHT_OF = {"tv": "total_variation_weight", "concentration": "concentration_weight"}
PUBLISHED_WEIGHT = {"tv": 1.0, "concentration": 1000.0}
SMALL = "facebook/dinov2-with-registers-small"
SEEDS, FEW_SEEDS, MANY_SEEDS, MOST_SEEDS = 5, 3, 10, 20
PRECISIONS = {"float32": {"mixed_precision": "no"}, "bfloat16": {"mixed_precision": "bf16"}}

# What stands under the paper's name, or as k-means, has none of our additions.
FROZEN, FAST = "frozen", "fast"
KMEANS, SMALL_KMEANS = "k-means on ViT-B", "k-means on ViT-S"
UNTRAINED = {"prototype_start": "kmeans", "epochs": 0} | WITHOUT_OURS
# The costly runs of `fast` on birds were made with these, and have not been repeated.
BEFORE_THE_AXES = {"position_axes": 0, "photo_presence_weight": 3, "prototype_start": "split"}
BEFORE_THE_AXES |= {"starts": 3, "start_patches": 10_000, "equivariance_weight": 3}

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
# On CUDA, the backbone then runs in half precision.
IN_FULL: Settings = {"dataset": "flowers", "recipe": "paper"}
INPUTS = {"normalised": True, "not normalised": False}
FLOWER_PARTS, BIRD_PARTS = values("parts", 4, 2, 8), values("parts", 8, 16)

CHANGES: dict[str, Settings] = {
    "nothing": {},
    "ViT-S": {"backbone": SMALL},
    "per_part": {"modulation": "per_part"},
    "k-means start": {"prototype_start": "kmeans"},
}


# Does the paper reproduce?


def _every_start(methods: Levels) -> Study:
    """Ten seeds at K=4, and five at K = 2 and 8."""
    four = cross(MANY_SEEDS, FLOWERS, {"parts": values("parts", 4), "method": methods})
    return four + cross(SEEDS, FLOWERS, {"parts": values("parts", 2, 8), "method": methods})


FRESH = ON_VALIDATION | {"fresh_views": True}
TUNED = {prior: f"{PRIORS[prior]}, tuned" for prior in WEIGHT_OF}


@study
def fresh_views() -> Study:
    """The paper's fully frozen row, with no shortcut. All these runs see one stream of views."""
    methods = {**priors(), ANCHOR: ANCHORED[ANCHOR]}
    for tuned in at_best_weights(sweep(), RESULTS):
        (prior,), (weight,) = tuned["prior"].values(), tuned["factor"].values()
        methods[TUNED[prior["prior"]]] = prior | weight
    return cross(MOST_SEEDS, FRESH, {"method": methods})


@study
def fixed_views() -> Study:
    """The same seeds and photos, with one pair of views of each photo."""
    return cross(MOST_SEEDS, ON_VALIDATION, {"method": priors("tv")})


def twin_settings() -> dict[str, Settings]:
    """What twins share, for the seeds that rank last and in the middle on fresh views."""
    frozen = cross(MOST_SEEDS, FRESH, {"method": priors("tv")})
    if len(rows := records.table(frozen)) < MOST_SEEDS:
        return {}
    ranked = rows.sort_values("foreground_iou").seed.tolist()
    seeds = {"worst": ranked[0], "median": ranked[len(ranked) // 2]}
    # Each kind of device draws other noise from the same seed. A CUDA card is recorded by its name.
    recorded_on = records.device_of(frozen).split()[0]
    device = recorded_on if recorded_on in ("cpu", "mps") else "cuda"
    return {rank: {"seed": seed, "device": device} for rank, seed in seeds.items()}


@study
def twin() -> Study:
    """The full recipe with the start, batches, views and noise of those runs."""
    return [
        Experiment({"twin of": rank}, Config(**IN_FULL, **shared, split="val"))
        for rank, shared in twin_settings().items()
    ]


@study
def reproduction() -> Study:
    untrained = {"method": {KMEANS: UNTRAINED}, "parts": FLOWER_PARTS}
    return _every_start({FROZEN: {}}) + cross(FEW_SEEDS, FLOWERS, untrained)


@study
def birds() -> Study:
    """K-means has rows on the same backbone and size in `best_birds`."""
    trained = cross(2, FULL_DOSE, {"parts": BIRD_PARTS, "method": {FROZEN: {}}})
    return trained + cross(FEW_SEEDS, LARGE, {"parts": BIRD_PARTS, "method": {KMEANS: UNTRAINED}})


@study
def full_dose() -> Study:
    """Every run of the paper's training on birds, so that those of a seed train together."""
    eight = cross(2, FULL_DOSE, {"parts": values("parts", 8), "prior": priors("tv")})
    return eight + priors_on_birds()


@study
def as_the_authors_score() -> Study:
    """The same models on the same photos, with and without the normalisation of their training."""
    few = {"dataset": "experiments.subsets:few_test_birds"}
    return [
        Experiment(run.labels | {"inputs": inputs}, run.config, few | {"normalise": normalise})
        for inputs, normalise in INPUTS.items()
        for run in full_dose()
        if run.config.prior == "tv"
    ]


@study
def gpu() -> Study:
    recipes = {"frozen": CRITTERS, "paper": CRITTERS | {"recipe": "paper", "accumulation": 1}}
    factors = {"recipe": recipes, "precision": PRECISIONS}
    return cross(SEEDS, {"backbone": SMALL, "device": "cuda"}, factors)


def paper_recipe(results: Path = RESULTS) -> Iterator[Study]:
    """The paper's own recipe, in stages. The early ones give a verdict by themselves."""

    def stage(seeds: int, method: str, **changes: Any) -> Study:
        settings = IN_FULL | changes
        labels = {"method": {method: {}}, "parts": values("parts", settings.pop("parts", 4))}
        return cross(seeds, settings, labels | {"dataset": values("dataset", settings["dataset"])})

    tv = PRIORS["tv"]
    yield stage(SEEDS, tv)
    for prior in ("concentration", "none"):
        yield stage(FEW_SEEDS, PRIORS[prior], prior=prior)
    yield stage(FEW_SEEDS, ANCHOR, anchor_weight=1)
    yield stage(MANY_SEEDS, tv)[SEEDS:]
    yield stage(SEEDS, "frozen backbone", freeze_backbone=True)
    for parts in (2, 8):
        yield stage(FEW_SEEDS, tv, parts=parts)
    if len(rows := records.table(stage(MANY_SEEDS, tv), results)):
        worst = rows.seed[rows.foreground_iou.idxmin()]
        yield [stage(MANY_SEEDS, "full precision", mixed_precision="no")[worst]]
    for parts in (16, 8):
        yield stage(1, tv, parts=parts, dataset="cub")
    on_resnet_101 = pdisconet.SETTINGS | {"dataset": "flowers"}
    yield cross(FEW_SEEDS, on_resnet_101, {"method": {"PDiscoNet": {}}, "prior": priors()})


# Which prior is better?


@study
def priors_on_flowers() -> Study:
    four = cross(MANY_SEEDS, FLOWERS, {"parts": values("parts", 4), "prior": priors()})
    return four + cross(SEEDS, FLOWERS, {"parts": values("parts", 2, 8), "prior": priors()})


@study
def priors_on_critters() -> Study:
    return cross(SEEDS, CRITTERS, {"prior": priors()})


@study
def priors_on_birds() -> Study:
    sixteen = {"parts": values("parts", 16)}
    tv = cross(2, FULL_DOSE, sixteen | {"prior": priors("tv")})
    return tv + cross(1, FULL_DOSE, sixteen | {"prior": priors("concentration", "none")})


@study
def short_dose() -> Study:
    """The same comparison where several seeds are cheap."""
    return cross(FEW_SEEDS, BIRDS, {"parts": values("parts", 16), "prior": priors()})


@study
def sweep() -> Study:
    each = (weighted(prior, *sorted(factors)) for prior, factors in FACTORS.items())
    return [run for factors in each for run in cross(SEEDS, ON_VALIDATION, factors)]


@study
def best() -> Study:
    return [run for it in at_best_weights(sweep(), RESULTS) for run in cross(SEEDS, FLOWERS, it)]


@study
def dependence() -> Study:
    return cross(SEEDS, ON_VALIDATION, {"change": CHANGES, "prior": priors("tv", "none")})


@study
def leave_one_out() -> Study:
    """The paper's Table 2."""
    return cross(FEW_SEEDS, BIRDS | {"parts": 16}, {"left out": LEFT_OUT})


@study
def resnet() -> Study:
    """Does a CNN that is trained whole need concentration?"""
    return cross(FEW_SEEDS, RESNET, {"prior": ON_THE_RESNET})


@study
def from_pdisconet() -> Study:
    return cross(SEEDS, ON_VALIDATION, {"step": STEPS})


# What do our additions do, in the paper's setting?

NO_ANCHOR, ANCHOR = "no anchor", "anchor"
ANCHORED: dict[str, Settings] = {NO_ANCHOR: {}, ANCHOR: {"anchor_weight": 1}}
# Under these weights of the anchor, the three priors cover about the same area.
STRONG_ANCHOR = {"critters": 30, "cub": 30}


@study
def anchored() -> Study:
    return _every_start(ANCHORED)


# How good is `fast`?

# CUB would otherwise get a larger image, and a larger window with it.
AT_224: Settings = {"image_size": 224, "photo_presence_window": 2}
STARTS = {"split": {"prototype_start": "split"}, "k-means": {"prototype_start": "kmeans"}}
HUNDRED_BIRDS: Settings = {"dataset": "experiments.subsets:hundred_birds", "parts": 8}
WITHOUT_AXES, WITH_AXES, AS_A_FOLDER = "before", "after", "after, as a folder"
FEEDER: Settings = {"dataset": "experiments.subsets:critters_at_a_feeder"} | STARTS["split"]
AT_THE_FEEDER: dict[str, Settings] = {
    "the split": {"epochs": 0},
    "the defaults": {},
    "no anchor": {"anchor_weight": 0},
}


@study
def fast_on_flowers() -> Study:
    return cross(SEEDS, {"dataset": "flowers"}, {"parts": FLOWER_PARTS})


@study
def frame() -> Study:
    """Flowers at K=4, before and after the position axes."""
    before = cross(FEW_SEEDS, {"dataset": "flowers"}, {"case": {WITHOUT_AXES: BEFORE_THE_AXES}})
    folder = {"dataset": "experiments.subsets:flowers_as_a_folder"}
    return before + cross(
        SEEDS, {"dataset": "flowers"}, {"case": {WITH_AXES: {}, AS_A_FOLDER: folder}}
    )


@study
def axes_on_birds() -> Study:
    """Birds have no such fault. What does mending it cost them?"""
    birds = {f"50 species, K={k}": {"dataset": "cub50", "parts": k} | AT_224 for k in (8, 16)}
    birds["100 photos, K=8"] = HUNDRED_BIRDS
    return cross(
        SEEDS, {}, {"birds": birds, "case": {WITHOUT_AXES: BEFORE_THE_AXES, WITH_AXES: {}}}
    )


@study
def fast_on_birds() -> Study:
    """At 448 px."""
    settings = {"dataset": "cub50"} | BEFORE_THE_AXES
    methods = {f"{name} start": start for name, start in STARTS.items()}
    runs = cross(SEEDS, settings, {"parts": BIRD_PARTS, "method": methods})
    for parts, seeds in [(8, FEW_SEEDS), (16, 1)]:
        untrained = {"parts": values("parts", parts), "method": {SMALL_KMEANS: UNTRAINED}}
        runs += cross(seeds, settings, untrained)
    return runs


@study
def fast_priors() -> Study:
    weights = values("anchor_weight", 1, STRONG_ANCHOR["critters"])
    return cross(SEEDS, {"dataset": "critters"}, {"anchor": weights, "prior": priors()})


# What are the best bird parts that we can make?

# `fast` on the paper's backbone and size. On birds, the loss does not tell a good start from a bad.
LARGE: Settings = {"dataset": "cub50", "backbone": PAPER["backbone"], "image_size": 518}
LARGE |= BEFORE_THE_AXES | {"mixed_precision": "bf16", "starts": 1}
BEST_BIRDS = LARGE | STARTS["k-means"]
CHOSEN, NO_LABELS = "k-means start", "k-means start, no labels"


@study
def best_birds() -> Study:
    methods = {CHOSEN: BEST_BIRDS, "split start": STARTS["split"], KMEANS: UNTRAINED}
    runs = cross(FEW_SEEDS, LARGE, {"parts": BIRD_PARTS, "method": methods})
    side = {"parts": values("parts", 16), "method": {NO_LABELS: {"classification_weight": 0}}}
    return runs + cross(FEW_SEEDS, BEST_BIRDS, side)


@study
def bird_priors() -> Study:
    """From the split start, which leaves all of the dividing to the losses."""
    held = LARGE | {"parts": 8, "anchor_weight": STRONG_ANCHOR["cub"]}
    return cross(FEW_SEEDS, held, {"prior": priors()})


def to_check() -> Study:
    """A few quick rows, with each prior among them, that need no data set."""
    return cross(1, {"dataset": "critters"}, {"prior": priors()})


# These need a GPU.
FOR_A_GPU = ("gpu", "paper_recipe")
# These take days on two cores, and the book lacks their rows.
UNFINISHED = ("paper_recipe", "twin")


def studies(results: Path = RESULTS) -> dict[str, Callable[[], Iterable[Study]]]:
    """By the names that `--only` takes. A stage is planned once those before it are recorded."""

    def in_one_stage(name: str) -> Callable[[], Iterable[Study]]:
        return lambda: [STUDIES[name]()]

    # The birds of the full dose come first, as other studies would train them one at a time.
    # The sweep chooses the tuned weights of later ones.
    names = dict.fromkeys(["full_dose", "sweep", *STUDIES])
    return {name: in_one_stage(name) for name in names} | {
        "paper_recipe": lambda: paper_recipe(results)
    }
