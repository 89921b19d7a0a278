"""`evaluate --refine`: the scores of refined masks."""

import numpy as np
import torch
from PIL import Image

from pdisco import metrics
from pdisco._support.progress import track
from pdisco.data import Dataset, views
from pdisco.engine.cache import Features, true_labels
from pdisco.engine.tally import Tally, cropped_keypoints
from pdisco.model import PDiscoFormer
from pdisco.photos import refine as refining


@torch.no_grad()
def score_refined(
    model: PDiscoFormer, dataset: Dataset, split: str, features: Features
) -> dict[str, float]:
    """The scores of refined masks, on the same crops. The paper does not refine, hence their names.

    With keypoints, `keypoints_on_parts` is the share of them that fall on any part before refining.
    """
    test, parts, size = dataset.splits(split)[1], model.head.parts, features.size
    tally, on_unrefined = Tally(dataset, parts, size, None), 0
    each = (pair for photos, z in features.stream(test) for pair in zip(photos, model.head.maps(z)))  # noqa: B905
    for sample, maps in track(each, len(test), "Refining"):
        photo = sample.open()
        square = views.centre_crop(photo, min(photo.size))
        found = Image.fromarray(refining.refine(square, maps).labels)
        labels = np.asarray(found.resize((size, size), Image.Resampling.NEAREST))
        channels = (labels.astype(int) - 1) % (parts + 1)  # The metrics have the background last.
        if sample.mask:
            tally.add_pixels(true_labels(sample.mask, size), labels > 0, channels)
        if sample.keypoints:
            points, visible, _ = cropped_keypoints([sample], size)
            x, y = points[visible].long().numpy().T
            which, shape = visible[0].nonzero()[:, 0].numpy(), (points.shape[1], parts + 1)
            tally.sums["counts"] += metrics.count_pairs(which, channels[y, x], shape)
            unrefined = metrics.labels_at(maps[None].cpu(), points, size)[visible]
            on_unrefined += int((unrefined < parts).sum())
    scores = {f"refined_{name}": value for name, value in tally.scores().items()}
    if test[0].keypoints:
        counts = tally.sums["counts"]
        scores = {"keypoints_on_parts": 100 * on_unrefined / counts.sum()} | scores
        scores["refined_keypoints_on_parts"] = 100 * counts[:, :-1].sum() / counts.sum()
    return {name: round(float(value), 4) for name, value in scores.items()}
