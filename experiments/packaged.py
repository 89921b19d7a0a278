"""The packaged heads, and how well refining and the flags work with them."""

from itertools import product
from pathlib import Path

import pandas as pd

import pdisco
from experiments import RESULTS, plan, records
from experiments.plan import PARTS, PUBLISHED, VERSION_1, WEIGHT_OF
from experiments.summaries import NAMES
from pdisco import Config
from pdisco.data import spread
from pdisco._support import files
from pdisco._support.progress import track
from pdisco.book import figures
from pdisco.model import PDiscoFormer
from pdisco.engine import training_stats
from pdisco.photos.predictions import examine
from pdisco.engine import weights
from pdisco.engine.runs import commit

FLAGS_FILE = "flags.csv"
FLAGGED_PHOTOS = 300
KINDS = (training_stats.NO_OBJECT, training_stats.MISSING_PARTS, training_stats.UNLIKE)
REFINED = {
    "flowers": ["foreground_iou"],
    "critters": ["foreground_iou", "part_iou"],
    "cub": ["keypoints_on_parts", "nmi"],
}


# By the end of their names. The heads of the two priors have none of our additions.
OLD_HEADS = {f"-{prior}": PUBLISHED | {"prior": prior} for prior in WEIGHT_OF} | {"-v1": VERSION_1}


def write_old_heads(results: Path) -> None:
    for dataset, ending in product(PARTS, OLD_HEADS):
        _write_head(dataset, ending, OLD_HEADS[ending], results)


def write_heads(results: Path) -> None:
    """The defaults, with their parts numbered after those of version 1."""
    for dataset in PARTS:
        _write_head(
            dataset, "", plan.AT_224 | {"match": dataset.replace("cub", "birds") + "-v1"}, results
        )


def _write_head(dataset: str, ending: str, settings: plan.Settings, results: Path) -> None:
    """Seed 0, whatever it scored."""
    folder = weights.HEADS if results.resolve() == RESULTS.resolve() else results / "heads"
    run = records.train(
        Config(dataset=dataset, parts=PARTS[dataset], **{"image_size": 224} | settings)
    )
    name = dataset.replace("cub", "birds") + ending
    files.write(folder / f"{name}.safetensors", weights.locate(run.folder).read_bytes())


def load(head: str, results: Path) -> PDiscoFormer:
    path = results / "heads" / f"{head}.safetensors"
    return pdisco.load(path if path.exists() else head)


def record_flags(results: Path) -> None:
    """The `birds` head on whole test photos, taken at even steps through each data set."""
    model, rows = load("birds", results), []
    for name in ("cub", "flowers"):
        photos = spread(pdisco.data.load(name).test, FLAGGED_PHOTOS)
        each = track(photos, len(photos), name)
        found = [examine(model, sample.open(), model.image_size).flags for sample in each]
        row = {"dataset": name, "commit": commit(), "photos": len(photos)}
        row["any flag"] = sum(map(bool, found))
        rows.append(row | {kind: sum(kind in given for given in found) for kind in KINDS})
    files.write(results / FLAGS_FILE, pd.DataFrame(rows).to_csv(index=False))


def flagged() -> pd.DataFrame:
    """A row for each data set: its number of photos, and the percentage with each flag."""
    counts = pd.read_csv(RESULTS / FLAGS_FILE, index_col="dataset").drop(columns="commit")
    return (100 * counts.div(counts.photos, axis=0)).assign(photos=counts.photos)


def refining() -> pd.DataFrame:
    """A row for each data set and metric, with its score `plain` and `refined`, and the `gain`."""
    runs = records.table(plan.refined()).set_index("dataset")
    for kind in ("", "refined_"):
        runs[f"{kind}part_iou"] = runs.filter(regex=f"^{kind}iou_").mean(axis=1)
    scores = {
        (dataset, NAMES[metric]): runs.loc[dataset, [metric, f"refined_{metric}"]].tolist()
        for dataset, metrics in REFINED.items()
        for metric in metrics
    }
    table = pd.DataFrame(scores, ["plain", "refined"]).T.rename_axis(["dataset", "metric"])
    return table.assign(gain=table.refined - table.plain)
