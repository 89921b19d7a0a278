"""The full recipe beside its twin in `frozen`. Only the backbone's trained tokens differ."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import torch

import pdisco
from experiments import RESULTS, plan, records
from pdisco import Config
from pdisco._support import files
from pdisco.data import Sample, spread
from pdisco.engine.features.cache import Features
from pdisco.engine.storage import weights
from pdisco.engine.storage.runs import commit
from pdisco.model import PDiscoFormer

TABLE = "twins.csv"
PHOTOS = 200


def frozen_twin(seed: int, results: Path = RESULTS) -> Path:
    return results / "twins" / f"frozen-seed-{seed}.safetensors"


def keep_frozen(results: Path) -> None:
    """With these heads, the full recipe can run on a machine that lacks their 20 GB of features."""
    for shared in plan.twin_settings().values():
        run = records.train(Config(**plan.FRESH, **shared)).run
        files.write(frozen_twin(run.config.seed, results), weights.locate(run.folder).read_bytes())


@torch.no_grad()
def compare(frozen: PDiscoFormer, full: PDiscoFormer, photos: Sequence[Sample]) -> dict[str, float]:
    """In percent: how far the features moved, by their norm, and the patches that keep their part.

    Both are in full precision, as bfloat16 would move the features by itself.
    """
    features, labels = [], []
    for model in (frozen, full):
        crops = Features(model.backbone, model.image_size, torch.device("cpu"))
        features.append(torch.cat([z for _, z in crops.compute(photos)]))
        labels.append(model.head.maps(features[-1]).argmax(1))
    before, after = features
    return {
        "features_moved": float(100 * (after - before).norm() / before.norm()),
        "patches_agree": float(100 * (labels[0] == labels[1]).float().mean()),
    }


def record(results: Path) -> None:
    rows = []
    for labels, config, _ in plan.twin():
        job = records.train(config)
        frozen = pdisco.load(frozen_twin(config.seed))
        scores = compare(frozen, pdisco.load(job.run.folder), spread(job.dataset.val, PHOTOS))
        rows.append(labels | {"seed": config.seed, "commit": commit()} | scores)
    files.write(results / TABLE, pd.DataFrame(rows).round(2).to_csv(index=False))
