"""For the training chapter: what the k-means start does, and what training adds to it."""

import copy
from collections.abc import Sequence

import pandas as pd
import torch.nn.functional as F
from matplotlib.figure import Figure

from pdisco.config import Config
from pdisco.data import Dataset, Sample, views
from pdisco.display import figures
from pdisco.features import hardware
from pdisco.features.cache import FeatureCache
from pdisco.model import PDiscoFormer, attention_maps
from pdisco.scoring import on_dataset
from pdisco.storage.runs import Run
from pdisco.training import kmeans_start, preparation

CLUSTERED, SHOWN = 24, 5


def kmeans_steps(config: Config, dataset: Dataset) -> Figure:
    """The start's three steps, fitted on a few training photos."""
    photos = [sample.open() for sample in dataset.train[:CLUSTERED]]
    backbone = preparation.build_model(config, []).backbone
    z = figures.features_of(backbone, photos, config.image_size)
    labels, prototypes = kmeans_start.clusters_and_prototypes(
        z.permute(0, 2, 3, 1), config.parts, config.seed
    )
    clusters = F.one_hot(labels, config.parts + 1).permute(0, 3, 1, 2)
    rows = [list((labels[:SHOWN] < config.parts).float().numpy())]
    for maps in (clusters, attention_maps(z, prototypes)):
        rows.append([figures.tinted(*pair) for pair in zip(photos, maps[:SHOWN], strict=False)])
    return figures.grid(rows, (), ["1. object", "2. clusters", "3. prototypes"], config.parts)


def at_the_start(model: PDiscoFormer) -> PDiscoFormer | None:
    """The model with the prototypes that it began with, where those are known."""
    if model.start is None:
        return None
    head = copy.deepcopy(model.head)
    head.prototypes.data = model.start.to(head.prototypes)
    return PDiscoFormer(model.backbone, head, [], model.image_size, model.recipe).eval()


def before_and_after(run: Run, config: Config, dataset: Dataset) -> pd.DataFrame:
    """The scores. Those of the start are left out where they would take the live backbone."""
    start, columns = at_the_start(run.model), {"trained": run.scores}
    if start and config.caches_features:
        device, bfloat16 = hardware.device(config), config.mixed_precision == "bf16"
        features = FeatureCache(start.backbone, config.image_size, device, bfloat16=bfloat16)
        metrics = on_dataset.score(start, dataset, config.split, features)
        columns = {"the start": pd.Series(metrics, dtype=object)} | columns
    return pd.DataFrame(columns, index=run.scores.index)


def parts_before_and_after(model: PDiscoFormer, samples: Sequence[Sample]) -> Figure:
    photos = [views.centre_crop(s.open(), model.image_size) for s in figures.spread(samples, 6)]
    z, rows = figures.features_of(model.backbone, photos, model.image_size), {"photo": photos}
    for title, prototypes in [("the start", model.start), ("trained", model.head.prototypes)]:
        if prototypes is not None:
            maps = attention_maps(z, prototypes.detach().cpu())
            rows[title] = [figures.tinted(*pair) for pair in zip(photos, maps, strict=True)]
    return figures.grid(list(rows.values()), (), list(rows), model.head.parts)
