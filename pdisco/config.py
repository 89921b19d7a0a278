"""Every setting, once. The notebook's parameters, the command line and the manual follow it."""

import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from pdisco.errors import PdiscoError

DATASETS = ("critters", "flowers", "cub", "nabirds", "partimagenet_ood", "partimagenet_seg")
BIRDS = ("cub", "nabirds")
LOSSES = (
    "classification",
    "total_variation",
    "concentration",
    "entropy",
    "background_presence",
    "foreground_presence",
    "orthogonality",
    "equivariance",
)
# These say where and how fast a run happens, not what it learns.
INCIDENTAL = {"data_dir", "out", "device", "workers"}

# Field defaults are the `fast` recipe; these replace them in the `paper` recipe.
PAPER = {
    "backbone": "vit_base_patch14_reg4_dinov2.lvd142m",
    "freeze_backbone": False,
    "prototype_start": "random",
    "modulation": "joint",
    "epochs": 28,
    "batch_size": 128,
    "min_steps": 1,
    "halve_every": 4,
    "prototype_lr": 1e-3,
    "total_variation_weight": 1.0,
    "entropy_weight": 1.0,
}
FOR_BIRDS = {"fast": {"image_size": 448}, "paper": {"image_size": 518, "batch_size": 32}}

Count = Annotated[int, Field(ge=1)]
Weight = Annotated[float, Field(ge=0)]


def _setting(default: Any, meaning: str, **limits: Any) -> Any:
    return Field(default, description=meaning, **limits)


class Config(BaseModel):
    """The settings of a run. What is left out, or None, comes from the recipe.

    Raises `PdiscoError` for a misspelt name, a wrong type or an impossible value.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    dataset: str = _setting("critters", f"{', '.join(DATASETS)}, or a folder of photos")
    recipe: Literal["fast", "paper"] = _setting("fast", "cached features, or the live backbone")
    parts: Count = _setting(4, "K, the number of parts besides the background", le=254)
    prior: Literal["tv", "concentration", "none"] = _setting("tv", "the loss on a part's shape")
    seed: int = _setting(0, "fixes the start, the batches and the noise", ge=0, lt=2**32)
    split: Literal["test", "val"] = _setting("test", "the photos to score; tune on val")
    data_dir: str | None = _setting(None, "where data sets live; else $PDISCO_DATA or a user cache")
    out: str | None = _setting(None, "the run folder; else one under runs/, named after the rest")

    backbone: str = _setting("facebook/dinov2-small", "this, or a ViT or a CNN of timm")
    freeze_backbone: bool = _setting(True, "false trains a ViT's tokens and positions, or a CNN")
    image_size: int = _setting(224, "side of the input in pixels", ge=1, le=2048)
    views: int = _setting(2, "cached views of a training photo, centre crop included", ge=2)
    prototype_start: Literal["kmeans", "random"] = _setting("kmeans", "where the prototypes begin")
    modulation: Literal["per_part", "joint", "none"] = _setting(
        "per_part", "as in the equations, as in the authors' code, or left out"
    )
    gumbel: bool = _setting(True, "add Gumbel noise to the maps in training")
    part_dropout: float = _setting(0.3, "chance that a part is hidden in training", ge=0, lt=1)

    classification_weight: Weight = _setting(1.0, "weight of the cross-entropy")
    total_variation_weight: Weight = _setting(0.2, "weight of the prior, where it is tv")
    concentration_weight: Weight = _setting(1000.0, "the same, where it is concentration")
    entropy_weight: Weight = _setting(0.2, "weight of the entropy loss")
    background_presence_weight: Weight = _setting(2.0, "weight of the background's presence")
    foreground_presence_weight: Weight = _setting(1.0, "weight of the parts' presence")
    orthogonality_weight: Weight = _setting(1.0, "weight of the orthogonality loss")
    equivariance_weight: Weight = _setting(1.0, "weight of the equivariance loss")

    epochs: int = _setting(4, "passes over the training photos; 0 scores the start alone", ge=0)
    batch_size: Count = _setting(16, "photos in a step, over all processes and accumulation")
    min_steps: Count = _setting(48, "an epoch repeats a small data set up to this many steps")
    backbone_lr: Weight = _setting(1e-6, "Adam's rate at batch 16; scaled by sqrt(batch_size/16)")
    prototype_lr: Weight = _setting(1e-5, "the same for the prototypes")
    head_lr: Weight = _setting(1e-2, "the same for the modulation and the classifier")
    halve_every: Count = _setting(1, "epochs between halvings of the rates")
    clip_norm: float = _setting(2.0, "largest norm of the gradient", gt=0)

    device: Literal["auto", "cpu", "cuda", "mps"] = _setting("auto", "auto takes a GPU if any")
    mixed_precision: Literal["auto", "no", "fp16", "bf16"] = _setting(
        "auto", "for the live backbone; auto is bf16 or fp16 on CUDA, and no elsewhere"
    )
    accumulation: Count = _setting(1, "pieces that a batch is cut into, to save memory")
    processes: Count = _setting(1, "processes to start on this machine, one for each GPU")
    workers: int | None = _setting(None, "loaders a process; else 4 for CUDA on Linux, or 0", ge=0)

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise PdiscoError(" ".join(map(_explain, error.errors()))) from None

    @model_validator(mode="before")
    @classmethod
    def _fill_from_recipe(cls, settings: dict[str, Any]) -> dict[str, Any]:
        given = {
            name: _as_meant(name, value)
            for name, value in settings.items()
            if value is not None or name not in cls.model_fields
        }
        recipe = "paper" if given.get("recipe") == "paper" else "fast"
        birds = FOR_BIRDS[recipe] if given.get("dataset") in BIRDS else {}
        return (PAPER if recipe == "paper" else {}) | birds | given

    @model_validator(mode="after")
    def _check_together(self) -> "Config":
        if self.recipe == "fast" and not self.freeze_backbone:
            raise ValueError("freeze_backbone=false needs recipe=paper: fast caches its features.")
        if self.batch_size % (self.processes * self.accumulation):
            raise ValueError(
                f"batch_size={self.batch_size} must be a multiple of processes × accumulation, "
                f"which is {self.processes * self.accumulation}."
            )
        if not self.loss_weights:
            raise ValueError("Every loss has a weight of 0, so there is nothing to train.")
        return self

    @property
    def loss_weights(self) -> dict[str, float]:
        """The losses in use, with their weights. `prior` picks at most one of the two priors."""
        weights = {name: getattr(self, f"{name}_weight") for name in LOSSES}
        weights["total_variation"] *= self.prior == "tv"
        weights["concentration"] *= self.prior == "concentration"
        return {name: weight for name, weight in weights.items() if weight}

    @property
    def essence(self) -> dict[str, Any]:
        """The settings that decide the result."""
        return self.model_dump(exclude=INCIDENTAL)

    def replace(self, **changes: Any) -> "Config":
        """A copy with changes. What merely followed the recipe follows a new recipe or data set."""
        basis = {"dataset": self.dataset, "recipe": self.recipe}
        usual = Config(**basis).model_dump()
        return Config(**basis | {k: v for k, v in self if v != usual[k]} | changes)


def nearest(word: object, choices: Iterable[str]) -> str:
    """A sentence that suggests the choice most like `word`."""
    match = difflib.get_close_matches(str(word).lower(), list(choices), n=1, cutoff=0)
    return f"Did you mean {match[0]}?"


def check_dataset(dataset: str) -> None:
    if dataset not in DATASETS and not (dataset and Path(dataset).expanduser().is_dir()):
        raise PdiscoError(
            f"dataset={dataset} is neither a folder nor one of {', '.join(DATASETS)}. "
            + nearest(dataset, DATASETS)
        )


def _as_meant(name: str, value: Any) -> Any:
    """Undo what YAML makes of `no`, and keep `true` from passing for the number 1."""
    if isinstance(value, bool):
        return "no" if name == "mixed_precision" and not value else str(value).lower()
    if isinstance(value, Path):
        return f"./{value}" if name == "dataset" and str(value) in DATASETS else str(value)
    return value


def _explain(error: Any) -> str:
    if not error["loc"]:
        return str(error["ctx"]["error"])
    name, value = error["loc"][0], error["input"]
    if error["type"] == "extra_forbidden":
        aliases = {"k": "parts", "lr": "head_lr", "learning_rate": "head_lr", "size": "image_size"}
        hint = nearest(aliases.get(name.lower(), name), Config.model_fields)
        return f"There is no parameter {name}. {hint}"
    message = f"{name}={value}: {error['msg'].replace('Input', 'it', 1)}."
    if error["type"] == "literal_error":
        meant = "tv" if "variation" in str(value) else value
        return f"{message} {nearest(meant, get_args(Config.model_fields[name].annotation))}"
    return message
