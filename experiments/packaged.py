"""The packaged heads, and how well refining and the flags work with them."""

from itertools import product
from pathlib import Path

import pandas as pd

import pdisco
from experiments import RESULTS, plan, records
from pdisco import Config
from pdisco._support import files
from pdisco._support.progress import track
from pdisco.display import figures
from pdisco.model import PDiscoFormer
from pdisco.prediction.one_photo import examine
from pdisco.scoring import flags
from pdisco.storage import weights

FLAGS_FILE = "flags.csv"
FLAGGED_PHOTOS = 300
KINDS = (flags.NO_OBJECT, flags.MISSING_PARTS, flags.UNLIKE)


def write_heads(results: Path) -> None:
    """Seed 0, whatever it scored: of the defaults, and of the ablation under each prior."""
    folder = weights.HEADS if results.resolve() == RESULTS.resolve() else results / "heads"
    kinds = {f"-{prior}": plan.ABLATED | {"prior": prior} for prior in plan.WEIGHT_OF}
    kinds[""] = {}
    for dataset, kind in product(plan.PARTS, kinds):
        config = Config(dataset=dataset, parts=plan.PARTS[dataset], image_size=224, **kinds[kind])
        name = dataset.replace("cub", "birds") + kind
        trained = records.train(config).folder / weights.WEIGHTS_FILE
        files.write(folder / f"{name}.safetensors", trained.read_bytes())


def load(head: str, results: Path) -> PDiscoFormer:
    path = results / "heads" / f"{head}.safetensors"
    return pdisco.load(path if path.exists() else head)


def record_flags(results: Path) -> None:
    """The `birds` head on whole test photos, taken at even steps through each data set."""
    model, rows = load("birds", results), []
    for name in ("cub", "flowers"):
        test = pdisco.data.load(name).test
        photos = figures.spread(test, FLAGGED_PHOTOS)
        found = [
            examine(model, s.open(), model.image_size).flags
            for s in track(photos, len(photos), name)
        ]
        counts = {kind: sum(kind in each for each in found) for kind in KINDS}
        rows.append(
            {"dataset": name, "photos": len(photos), "any flag": sum(map(bool, found))} | counts
        )
    files.write(results / FLAGS_FILE, pd.DataFrame(rows).to_csv(index=False))


def flagged() -> pd.DataFrame:
    """A row for each data set: its number of photos, and the percentage with each flag."""
    counts = pd.read_csv(RESULTS / FLAGS_FILE, index_col="dataset")
    return (100 * counts.div(counts.photos, axis=0)).assign(photos=counts.photos)


def refining() -> pd.DataFrame:
    """A row for each data set and metric, with its score `plain` and `refined`."""
    runs = records.table(plan.refined()).set_index("dataset")
    runs["part_iou"] = runs.filter(regex="^iou_").mean(axis=1)
    runs["refined_part_iou"] = runs.filter(regex="^refined_iou_").mean(axis=1)
    shown = [
        ("flowers", "foreground_iou"),
        ("critters", "foreground_iou"),
        ("critters", "part_iou"),
    ]
    shown += [("cub", "keypoints_on_parts"), ("cub", "nmi")]
    scores = [(runs.at[d, metric], runs.at[d, f"refined_{metric}"]) for d, metric in shown]
    index = pd.MultiIndex.from_tuples(shown, names=["dataset", "metric"])
    return pd.DataFrame(scores, index, ["plain", "refined"])
