"""The scores of refined masks. The paper does not refine, so they have names of their own."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch

from pdisco import metrics
from pdisco._support.progress import track
from pdisco.data import Dataset, views
from pdisco.features.cache import true_labels
from pdisco.features.extraction import Features
from pdisco.model import PDiscoFormer
from pdisco.scoring import refinement
from pdisco.scoring.tally import cropped_keypoints


@torch.no_grad()
def score(
    model: PDiscoFormer, dataset: Dataset, split: str, features: Features
) -> dict[str, float]:
    """On the same centre crops as the other metrics, and in percent.

    With keypoints, `keypoints_on_parts` is the share of them that fall on any part before refining.
    """
    test, parts, size = dataset.splits(split)[1], model.head.parts, features.size
    sums: dict[str, Any] = defaultdict(int)
    each = (pair for photos, z in features.stream(test) for pair in zip(photos, model.head.maps(z)))  # noqa: B905
    for sample, maps in track(each, len(test), "Refining"):
        photo = sample.open()
        square = views.centre_crop(photo, min(photo.size))
        labels = refinement.refine(model, square, maps, size, (size, size))
        channels = (labels.astype(int) - 1) % (parts + 1)  # The metrics have the background last.
        if sample.mask:
            true = true_labels(sample.mask, size)
            sums["intersection"] += np.count_nonzero((true > 0) & (labels > 0))
            sums["union"] += np.count_nonzero((true > 0) | (labels > 0))
            if named := len(dataset.true_parts):
                sums["counts"] += metrics.count_pairs(true, channels, (named + 1, parts + 1))
        if sample.keypoints:
            points, visible, _ = cropped_keypoints([sample], size)
            x, y = points[visible].long().numpy().T
            which, shape = visible[0].nonzero()[:, 0].numpy(), (points.shape[1], parts + 1)
            sums["counts"] += metrics.count_pairs(which, channels[y, x], shape)
            unrefined = metrics.labels_at(maps[None].cpu(), points, size)[visible]
            sums["on_unrefined"] += int((unrefined < parts).sum())
    return {name: round(float(value), 4) for name, value in _scores(sums, dataset).items()}


def _scores(sums: dict[str, Any], dataset: Dataset) -> dict[str, float]:
    refined, before, counts = {}, {}, sums.get("counts")
    if "union" in sums:
        refined["foreground_iou"] = 100 * sums["intersection"] / max(sums["union"], 1)
    if counts is not None:
        refined |= {"nmi": metrics.nmi(counts), "ari": metrics.ari(counts)}
        for name, iou in zip(dataset.true_parts, metrics.part_iou(counts), strict=False):
            refined[f"iou_{name}"] = iou
        if "on_unrefined" in sums:
            before["keypoints_on_parts"] = 100 * sums["on_unrefined"] / counts.sum()
            refined["keypoints_on_parts"] = 100 * counts[:, :-1].sum() / counts.sum()
    return before | {f"refined_{name}": value for name, value in refined.items()}
