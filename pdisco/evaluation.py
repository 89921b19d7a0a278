"""Scoring a model on a data set. The metrics follow from the ground truth that the samples have."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from PIL import Image
from torch import Tensor

from pdisco import backbones, data, hardware, metrics, shapes, views, weights
from pdisco.config import Config
from pdisco.data import Dataset, Sample
from pdisco.errors import explained
from pdisco.features import FeatureCache, Features, check_space, true_labels
from pdisco.model import PDiscoFormer

FAR_APART = 0.15  # Of the image's side: over two patches at 224 px, so the two cannot share one.


def evaluate(
    model: PDiscoFormer | str | Path, dataset: str, normalise: bool = True, **settings: Any
) -> dict[str, Any]:
    """Score any saved model on any data set, and return the metrics in percent.

    `normalise=False` leaves the inputs between 0 and 1, as the authors' script does for its part
    metrics. `settings` may hold `split`, `data_dir`, `image_size`, `device` and `workers`.
    """
    config = Config(dataset=dataset, **settings)
    with explained():
        model = weights.load(model)
        size = config.image_size if settings.get("image_size") else model.image_size
        backbones.check_size(size, model.backbone.stride)
        samples = data.load(dataset, config.data_dir)
        kind = FeatureCache if model.recipe == "fast" else Features
        features = kind(model.backbone, size, hardware.device(config), 0, normalise)
        features.workers = hardware.workers(config)
        if isinstance(features, FeatureCache):
            train, test = samples.splits(config.split)
            check_space([(features, test + train if test[0].keypoints else test)])
        return score(model, samples, config.split, features)


@torch.no_grad()
def score(
    model: PDiscoFormer,
    dataset: Dataset,
    split: str,
    features: Features,
    share: slice = slice(None),
) -> dict[str, Any]:
    """Each process tallies its `share` of the photos; then all hold the metrics of the whole."""
    train, test = dataset.splits(split)
    head = model.head.to(features.device).eval()
    tally = _Tally(dataset, head.parts, features.size, _class_indices(model, dataset))
    for samples, z in features.stream(test[share]):
        maps, _, logits = head(z)
        tally.add(samples, maps.cpu(), logits.cpu())
    if test[0].keypoints:
        for samples, z in features.stream(train[share]):
            tally.add_landmarks("train", samples, head.maps(z).cpu())
    tallies = [(tally.sums, tally.landmarks)]
    if share != slice(None):
        tallies = gather_object(tallies)
    return {"n_train": len(train)} | tally.result(tallies)


def _class_indices(model: PDiscoFormer, dataset: Dataset) -> list[int] | None:
    """The model's index for each class of the data set; None where it does not know them all."""
    if model.classes == dataset.classes or model.classes == weights.numbered(len(dataset.classes)):
        return list(range(len(dataset.classes))) or None
    if dataset.classes and set(dataset.classes) <= set(model.classes):
        return [model.classes.index(name) for name in dataset.classes]
    return None


@lru_cache(maxsize=1 << 16)
def _photo_size(path: Path, digest: str) -> tuple[int, int]:
    with Image.open(path) as photo:
        return photo.size


def cropped_keypoints(samples: Sequence[Sample], size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Keypoints (B, P, 2), whether they are visible (B, P), and boxes (B, 4) in the centre crop."""
    sizes = [_photo_size(sample.path, sample.digest) for sample in samples]
    crops = torch.tensor([views.crop_geometry(*original, size) for original in sizes])
    scale, offset = crops[:, :2] / torch.tensor(sizes), crops[:, 2:]
    keypoints = torch.tensor([sample.keypoints for sample in samples])
    points = keypoints[..., :2] * scale[:, None] - offset[:, None]
    visible = (keypoints[..., 2] > 0) & ((points >= 0) & (points < size)).all(2)
    boxes = torch.tensor([sample.box for sample in samples]) * scale.repeat(1, 2)
    # Like the authors, clamp the box's origin to the crop and keep its size.
    boxes[:, :2] = (boxes[:, :2] - offset).clamp(0, size)
    return points, visible, boxes


class _Tally:
    """Running sums, and a few numbers a photo for the keypoint error: no pixels are kept."""

    def __init__(self, dataset: Dataset, parts: int, size: int, classes: list[int] | None) -> None:
        self.dataset, self.parts, self.size, self.classes = dataset, parts, size, classes
        self.sums: dict[str, Any] = defaultdict(int)
        self.landmarks: dict[str, list[list[np.ndarray]]] = {"train": [], "test": []}

    def add(self, samples: Sequence[Sample], maps: Tensor, logits: Tensor) -> None:
        self.sums["photos"] += len(samples)
        if self.classes:
            truth = torch.tensor([self.classes[sample.label] for sample in samples])
            self.sums["correct"] += int((logits.argmax(1) == truth).sum())
        on_object = None
        if samples[0].mask:
            on_object = self._add_masks(samples, maps)
        if samples[0].keypoints:
            on_object = self._add_keypoints(samples, maps)
        self._add_shapes(maps.max(1).indices.numpy(), on_object)

    def _add_masks(self, samples: Sequence[Sample], maps: Tensor) -> np.ndarray:
        true = np.stack([true_labels(s.mask, self.size) for s in samples if s.mask])
        found, inside = metrics.foreground(maps, self.size).numpy(), true > 0
        self.sums["intersection"] += np.count_nonzero(found & inside)
        self.sums["union"] += np.count_nonzero(found | inside)
        if self.dataset.true_parts:
            labels = metrics.part_labels(maps, self.size).numpy()
            shape = (len(self.dataset.true_parts) + 1, self.parts + 1)
            self.sums["counts"] += metrics.count_pairs(true, labels, shape)
        patch = self.size // maps.shape[2]
        return inside[:, patch // 2 :: patch, patch // 2 :: patch]

    def _add_keypoints(self, samples: Sequence[Sample], maps: Tensor) -> np.ndarray:
        points, visible, boxes = self.add_landmarks("test", samples, maps)
        labels = metrics.labels_at(maps, torch.from_numpy(points), self.size).numpy()
        shape = (points.shape[1], self.parts + 1)
        self.sums["counts"] += metrics.count_pairs(visible.nonzero()[1], labels[visible], shape)
        for name, pair in self.dataset.pairs.items():
            both = labels[:, pair], points[:, pair], visible[:, pair]
            counts = shapes.shared_pairs(*both, background=self.parts, apart=FAR_APART * self.size)
            self.sums[name] += np.array(counts)
        centres = (np.arange(maps.shape[2]) + 0.5) * self.size / maps.shape[2]
        offsets = centres - boxes[:, :2, None]
        x, y = ((offsets >= 0) & (offsets <= boxes[:, 2:, None])).transpose(1, 0, 2)
        return y[:, :, None] & x[:, None]

    def add_landmarks(
        self, split: str, samples: Sequence[Sample], maps: Tensor
    ) -> list[np.ndarray]:
        points, visible, boxes = cropped_keypoints(samples, self.size)
        found = metrics.landmarks(maps, points, boxes, self.size)
        self.landmarks[split].append([*found, visible.numpy()])
        return [x.numpy() for x in (points, visible, boxes)]

    def _add_shapes(self, labels: np.ndarray, on_object: np.ndarray | None) -> None:
        masks = labels[:, None] == np.arange(self.parts)[:, None, None]  # (B, K, H, W)
        flat = masks.reshape(-1, *labels.shape[1:])
        pieces, elongation = shapes.pieces_and_elongation(flat)
        measures = [pieces > 0, shapes.area(flat), pieces, elongation, shapes.boundary(flat)]
        self.sums["shapes"] += np.reshape(measures, (len(measures), -1, self.parts)).sum(1)
        if on_object is not None:
            self.sums["on_object"] += (masks & on_object[:, None]).mean((2, 3)).sum(0)

    def result(self, tallies: list[Any]) -> dict[str, Any]:
        sums: Any = {key: sum(s.get(key, 0) for s, _ in tallies) for key in tallies[0][0]}
        scores = {}
        if "correct" in sums:
            scores["top1"] = 100 * sums["correct"] / sums["photos"]
        if "union" in sums:
            scores["foreground_iou"] = 100 * sums["intersection"] / max(sums["union"], 1)
        if "counts" in sums:
            scores |= {"nmi": metrics.nmi(sums["counts"]), "ari": metrics.ari(sums["counts"])}
        if "counts" in sums and self.dataset.true_parts:
            ious = zip(self.dataset.true_parts, metrics.part_iou(sums["counts"]), strict=True)
            scores |= {f"iou_{name}": iou for name, iou in ious}
        if tallies[0][1]["test"]:
            batches = ([b for _, kept in tallies for b in kept[s]] for s in ("train", "test"))
            train, test = ([np.concatenate(x) for x in zip(*b, strict=True)] for b in batches)
            scores["keypoint_error"] = metrics.keypoint_error(train, test)
        counts = {"n_test": sums["photos"]}
        for name in self.dataset.pairs:
            if name in sums and sums[name][1]:
                scores[f"shared_{name}"] = 100 * sums[name][0] / sums[name][1]
                counts[f"n_{name}"] = int(sums[name][1])

        present, area, *others = sums["shapes"]
        per_part = {"presence": 100 * present / sums["photos"], "area": 100 * area / sums["photos"]}
        for name, total in zip(("pieces", "elongation", "boundary"), others, strict=True):
            per_part[name] = total / np.maximum(present, 1)
        if "on_object" in sums:
            per_part["on_object"] = 100 * sums["on_object"] / np.maximum(area, 1e-9)
        rounded = {name: round(float(value), 4) for name, value in scores.items()}
        return counts | rounded | {"parts": {k: v.round(3).tolist() for k, v in per_part.items()}}
