"""A reader's own grid, as the ablation notebook's parameters describe it, and its charts."""

from pathlib import Path
from typing import Any, Literal, get_args

import pandas as pd
from pydantic import BaseModel, PositiveInt, ValidationError

from experiments import RESULTS, charts, plan, records
from experiments.plan import BASES, PRIORS, Levels, Study
from experiments.summaries import main_metric, measured, paired, show, signed, summary, tell, where
from pdisco import PdiscoError
from pdisco.book import figures

Name = Literal["priors", "sweep", "best", "longer", "leave_one_out", "resnet"]
STARTS = {"k-means": {"prototype_start": "kmeans"}, "random": {"prototype_start": "random"}}
FACTORS = (0.01, 0.1, 1, 10, 100)
TV = PRIORS["tv"]
OF_PARTS = (["iou_head", "iou_body", "iou_wings", "iou_tail"], ["shared_wings", "shared_legs"])


class Grid(BaseModel):
    run: bool = False
    dataset: str | None = None
    recipe: str = "fast"
    studies: tuple[Name, ...] = get_args(Name)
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

    def rows(self, study: Name) -> pd.DataFrame:
        return records.table(getattr(self, study)(), self.results)

    def _cross(self, dataset: str, seeds: int, factors: dict[str, Levels], **fixed: Any) -> Study:
        base = {"dataset": dataset, "recipe": self.recipe, "parts": plan.PARTS.get(dataset, 4)}
        base |= {"image_size": 224, **plan.PUBLISHED} if self.recipe == "fast" else {}
        factors = {"dataset": {dataset: fixed}} | factors
        return plan.cross(min(seeds, self.seeds), base | self.settings, factors)

    def _datasets(self, *usual: str) -> tuple[str, ...]:
        return (self.dataset,) if self.dataset else usual

    def priors(self) -> Study:
        factors = {"start": STARTS, "prior": plan.priors()}
        datasets = self._datasets("flowers", "cub", "critters")
        return [run for name in datasets for run in self._cross(name, 5, factors)]

    def _sweep(self, dataset: str) -> Study:
        weights = (plan.weighted(prior, *FACTORS) for prior in plan.WEIGHT_OF)
        return [run for each in weights for run in self._cross(dataset, 3, each, split="val")]

    def sweep(self) -> Study:
        return [run for name in self._datasets("flowers", "cub") for run in self._sweep(name)]

    def best(self) -> Study:
        return [
            run
            for name in self._datasets("flowers", "cub")
            for weight in plan.at_best_weights(self._sweep(name), self.results)
            for run in self._cross(name, 5, weight | {"start": STARTS})
        ]

    def _by_prior(self, datasets: tuple[str, ...], fixed: dict[str, Any]) -> Study:
        factors = {"prior": plan.priors()}
        return [run for name in datasets for run in self._cross(name, 3, factors, **fixed)]

    def longer(self) -> Study:
        """The priors again, with more of the paper's recipe and a schedule of the paper's shape."""
        nearer: dict[str, Any] = {"prototype_start": "random", "modulation": "joint"}
        nearer |= {"epochs": 14, "halve_every": 2, "batch_size": 32, "min_steps": 1, "split": "val"}
        return self._by_prior(self._datasets("flowers", "cub"), nearer | self.settings)

    def resnet(self) -> Study:
        cnn = plan.RESNET | self.settings | {"freeze_backbone": True, "split": "val"}
        return self._by_prior(self._datasets("flowers"), cnn)

    def leave_one_out(self) -> Study:
        """Twice: at its published weight, total variation ruins 16 parts on a coarse grid."""
        other = "joint" if self.recipe == "fast" else "per_part"
        left_out = plan.LEFT_OUT | {f"({other} modulation)": {"modulation": other}}
        # Without total variation the two bases are one run.
        left_out[TV] = left_out[TV] | {"total_variation_weight": 1.0}
        (name,), parts = self._datasets("cub"), self.settings.get("parts", 16)
        return self._cross(name, 3, {"base": BASES, "left out": left_out}, parts=parts)


def report(grid: Grid) -> None:
    """Its figures and tables. They come with no verdict."""
    sections = {
        "priors": ("The three priors", _priors),
        "sweep": ("Their weights", _sweep),
        "best": ("Each at its best weight", _from_each_start),
        "longer": ("Longer, and nearer to the paper's recipe", _by_prior),
        "resnet": ("On a ResNet", _by_prior),
        "leave_one_out": ("Leaving one thing out", left_out),
    }
    tell("## Your grid")
    for study in grid.studies:
        title, draw = sections[study]
        tell(f"### {title}")
        rows, planned = grid.rows(study), len(list(getattr(grid, study)()))
        if len(rows) < planned or not planned:
            tell(f"{len(rows)} of its runs are recorded. Add `-p run true` to train the rest.")
        # Studies share some runs, so a few rows do not make a study.
        varied = {"leave_one_out": "left out", "sweep": "factor"}.get(study, "prior")
        if len(rows) and rows[varied].nunique() > 1:
            draw(rows)
    tell("---\n\n*What follows is the book's chapter, which is about its own runs.*")


def _from_each_start(rows: pd.DataFrame) -> None:
    figure = charts.seeds(charts.by_dataset(rows), "start", hue="prior")
    figures.show(figure, charts.DOTS, alt="Points for each prior from each start.")


def _priors(rows: pd.DataFrame) -> None:
    for (name, start), group in rows.groupby(["dataset", "start"]):
        if {TV, PRIORS["concentration"]} <= set(group.prior):
            lead = where(paired(group, "prior", PRIORS["concentration"]), prior=TV)
            tell(
                f"- On {name}, from a {start} start, total variation minus concentration is "
                f"{signed(lead[main_metric(group)])} in `{main_metric(group)}`."
            )
    _from_each_start(rows)
    if TV in set(rows.prior):
        panels = charts.by_dataset(paired(rows, "prior", TV, ["dataset", "start"]))
        figures.show(
            charts.seeds(panels, "start", hue="prior", difference=True),
            "Each run minus its twin under total variation. Right of zero, total variation lost.",
            alt="The same panels as paired differences, around a rule at zero.",
        )
    for metrics in (metrics for metrics in OF_PARTS if metrics[0] in rows):
        panels = charts.by_metric(rows.dropna(subset=metrics[0]), metrics)
        figure = charts.seeds(panels, "start", hue="prior")
        figures.show(figure, charts.DOTS, alt="Scores of single parts under each prior.")
    show(summary(rows, ["dataset", "start", "prior"], ["area", "pieces", "elongation", "boundary"]))


def _sweep(rows: pd.DataFrame) -> None:
    figures.show(charts.sweep(rows), charts.BANDS, alt="Each prior's score against its weight.")


def _by_prior(rows: pd.DataFrame) -> None:
    figure = charts.seeds(charts.by_dataset(rows), "prior")
    figures.show(figure, charts.DOTS, alt="Points for each prior.")


def left_out(rows: pd.DataFrame) -> None:
    metrics = [main_metric(rows), "ari", "keypoint_error", "top1"]
    metrics = measured(rows, list(dict.fromkeys(metrics)))
    if "nothing" in set(rows["left out"]):
        panels = charts.by_metric(paired(rows, "left out", "nothing", ["base"]), metrics[:3])
        figures.show(
            charts.seeds(panels, "left out", "base", difference=True),
            f"The change from the full model with the same seed. {charts.DOTS}",
            alt="For each thing left out, points for the change in each metric around zero.",
        )
    show(summary(rows, ["base", "left out"], metrics))
