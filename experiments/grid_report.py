"""The figures and tables of a reader's own grid. They come with no verdict."""

import pandas as pd

from experiments import charts
from experiments.claim import PRIORS
from experiments.grid import Grid, main_metric
from experiments.summaries import measured, paired, show, signed, summary, tell, where
from pdisco.display import figures

TV = PRIORS["tv"]
OF_PARTS = (["iou_head", "iou_body", "iou_wings", "iou_tail"], ["shared_wings", "shared_legs"])


def report(grid: Grid) -> None:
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
