"""How far two models find the same parts in the same photos, whatever their numbers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from pdisco import metrics
from pdisco.data import Sample
from pdisco.features.cache import FeatureCache
from pdisco.features.extraction import Features
from pdisco.model import PDiscoFormer

# Models may differ in their grids, so their maps are compared on this one.
SIDE = 64


class Pair(NamedTuple):
    """A part of each model, counted from 0, and their IoU in percent."""

    first: int
    second: int
    iou: float


@torch.no_grad()
def maps_of(model: PDiscoFormer, samples: Sequence[Sample], device: torch.device) -> Tensor:
    """Maps (B, K+1, H, W) of the centre crops."""
    kind = Features if model.recipe == "paper" else FeatureCache
    features, head = kind(model.backbone, model.image_size, device), model.head.to(device).eval()
    return torch.cat([head.maps(z).cpu() for _, z in features.stream(samples)])


def _counts(first: Tensor, second: Tensor) -> np.ndarray:
    labels = [metrics.part_labels(maps, SIDE).numpy() for maps in (first, second)]
    return metrics.count_pairs(labels[0], labels[1], (first.shape[1], second.shape[1]))


def pair_parts(first: Tensor, second: Tensor) -> list[Pair]:
    """The parts of two stacks of maps (B, K+1, H, W), paired one to one for the greatest IoU."""
    counts = _counts(first, second)
    union = counts.sum(1, keepdims=True) + counts.sum(0) - counts
    iou = (100 * counts / np.maximum(union, 1))[:-1, :-1]
    best = zip(*linear_sum_assignment(iou, maximize=True), strict=True)
    return [Pair(int(i), int(j), float(iou[i, j])) for i, j in best]


def agreement(first: Tensor, second: Tensor) -> float:
    """Of the pixels that either takes for foreground, the percentage on parts that are paired."""
    counts = _counts(first, second)
    same = sum(counts[i, j] for i, j, _ in pair_parts(first, second))
    return float(100 * same / max(counts.sum() - counts[-1, -1], 1))
