"""A grid of runs on any data set and recipe, as the ablation notebook's parameters describe it."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, Literal, get_args

import pandas as pd
from pydantic import BaseModel, PositiveInt, ValidationError

from experiments import RESULTS, records
from experiments.claim import LEFT_OUT, PRIORS, PUBLISHED_WEIGHT, WEIGHT_OF
from experiments.records import Experiment
from pdisco import PdiscoError
from pdisco.config import PAPER
from pdisco.training.comparison import expand

Study = Literal["priors", "sweep", "best", "longer", "leave_one_out", "resnet"]
ABLATION = get_args(Study)
PARTS = {"flowers": 4, "cub": 8, "critters": 4}
STARTS = {"kmeans": "k-means", "random": "random"}
# The defaults hardly move the prototypes from their start, which would hide what a prior does.
PUBLISHED = {n: PAPER[n] for n in ("prototype_lr", "total_variation_weight", "entropy_weight")}
FACTORS = (0.01, 0.1, 1, 10, 100)
RESNET = "timm/resnet50.a1_in1k"
BASES = {"total variation × 1": 1.0, "total variation × 0.1": 0.1}


def main_metric(rows: pd.DataFrame) -> str:
    """The metric by which a data set's parts are judged, as far as it has ground truth."""
    return next(m for m in ("nmi", "foreground_iou", "top1", "area") if m in rows.dropna(axis=1))


class Grid(BaseModel):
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
    def is_asked_for(self) -> bool:
        return bool(self.model_dump(exclude_defaults=True))

    def train(self) -> None:
        for study in self.studies:
            records.record(getattr(self, study)(), self.results)

    def rows(self, study: Study) -> pd.DataFrame:
        return records.table(getattr(self, study)(), self.results)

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
