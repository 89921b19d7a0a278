"""The k-means start: prototypes from clusters of patch features, with no labels and no masks."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits
from torch import Tensor

from pdisco.data import Sample
from pdisco.features.extraction import Features
from pdisco.losses import border_mask

MOST_PHOTOS, MOST_PATCHES, FITTED_PATCHES = 200, 100_000, 10_000
COMPONENTS, SHRINKAGE = 128, 0.3
# The standard deviation of the first logits. Raw centres would saturate the softmax.
LOGIT_SPREAD = 3.0


def photos_for(features: Features, train: Sequence[Sample], seed: int) -> list[Sample]:
    """The training photos that the start looks at."""
    count = min(MOST_PHOTOS, MOST_PATCHES // features.shape[0] ** 2)
    return [train[i] for i in np.random.default_rng(seed).permutation(len(train))[:count]]


def from_kmeans(features: Features, train: Sequence[Sample], parts: int, seed: int) -> Tensor:
    """Prototypes (K+1, D) from a random sample of the training photos."""
    photos = photos_for(features, train, seed)
    grids = [z.permute(0, 2, 3, 1).float().cpu() for _, z in features.stream(photos)]
    return from_patches(torch.cat(grids), parts, seed)


def from_patches(x: Tensor, parts: int, seed: int) -> Tensor:
    """Patches (B, H, W, D) → prototypes (K+1, D)."""
    return clusters_and_prototypes(x, parts, seed)[1]


def clusters_and_prototypes(x: Tensor, parts: int, seed: int) -> tuple[Tensor, Tensor]:
    """Patches (B, H, W, D) → their clusters (B, H, W), and prototypes that imitate those."""
    # With several threads, sums come in any order. Plain photos draw warnings of equal patches.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        some = _some(x.flatten(0, 2))
        pca = PCA(min(COMPONENTS, *some.shape), random_state=seed).fit(some)
        mean, axes = torch.tensor(pca.mean_), torch.tensor(pca.components_)
        y = x @ axes.T - mean @ axes.T
        labels = cluster(y, parts, seed)
    w, b = _discriminants(y.flatten(0, 2), labels.flatten(), parts + 1)
    scale = LOGIT_SPREAD / (y @ w.T).std().clamp(min=1e-6)
    return labels, mean + _as_prototypes(scale * w, scale * b) @ axes


def cluster(y: Tensor, parts: int, seed: int) -> Tensor:
    """Patches (B, H, W, D) → labels (B, H, W), where K is the background."""
    # Begun at the rim and the middle of the photos, 2-means splits background from object.
    m = border_mask(*y.shape[1:3])
    halves = torch.stack([y[:, where].mean((0, 1)) for where in (m >= m.median(), m <= m.median())])
    split = _kmeans(y.flatten(0, 2), 2, init=halves.numpy(), n_init=1).view(y.shape[:3]).float()
    # Most of a patch's neighbours must agree, and more near the rim. This trims the object's halo.
    foreground = split * F.avg_pool2d(split, 3, 1, 1, count_include_pad=False) > (1 + m) / 2
    # What a whole object has in common is its species; without that, patches group by part.
    inside = foreground[..., None]
    own_mean = (y * inside).sum((1, 2), True) / inside.sum((1, 2), True).clamp(min=1)
    within = F.normalize((y - own_mean)[foreground])
    labels = torch.full(foreground.shape, parts)
    if len(within) >= parts:
        labels[foreground] = _kmeans(within, parts, n_init=4, random_state=seed)
    return labels


def _some(rows: Tensor) -> np.ndarray:
    return rows.numpy()[np.random.default_rng(0).permutation(len(rows))[:FITTED_PATCHES]]


def _kmeans(y: Tensor, clusters: int, **options: Any) -> Tensor:
    kmeans = KMeans(clusters, max_iter=40, **options).fit(_some(y))
    return torch.tensor(kmeans.predict(y.numpy())).long()


def _discriminants(y: Tensor, labels: Tensor, clusters: int) -> tuple[Tensor, Tensor]:
    """Fisher's linear scores w·y + b, which tell the clusters apart from one patch alone."""
    members = F.one_hot(labels, clusters).float()
    centres = members.T @ y / members.sum(0).clamp(min=1)[:, None]
    scatter = (y - centres[labels]).T.cov()
    ridge = (SHRINKAGE * scatter.diagonal().mean() + 1e-6) * torch.eye(len(scatter))
    w = torch.linalg.solve((1 - SHRINKAGE) * scatter + ridge, centres.T).T
    return w, (members.mean(0) + 1e-6).log() - (w * centres).sum(1) / 2


def _as_prototypes(w: Tensor, b: Tensor) -> Tensor:
    """Prototypes p = w/2 + d, with d such that -‖y - p‖² and w·y + b have the same softmax."""
    gap = -b - w.square().sum(1) / 4
    return w / 2 + torch.linalg.pinv(w[:-1] - w[-1], rtol=1e-4) @ (gap[:-1] - gap[-1])
