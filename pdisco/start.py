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
from pdisco.features import Features
from pdisco.losses import border_mask

PHOTOS, PATCHES_PER_PHOTO, COMPONENTS, SHRINKAGE = 200, 100, 64, 0.3
# The standard deviation of the first logits. Raw centres would saturate the softmax.
LOGIT_SPREAD = 4.0


def from_kmeans(features: Features, train: Sequence[Sample], parts: int, seed: int) -> Tensor:
    """Prototypes (K+1, D) from a random sample of the training photos' patches."""
    rng = np.random.default_rng(seed)
    photos = [train[i] for i in rng.permutation(len(train))[:PHOTOS]]
    m = border_mask(*features.shape[:2]).flatten()
    where = torch.tensor(np.stack([rng.permutation(len(m))[:PATCHES_PER_PHOTO] for _ in photos]))
    grids = (z for _, batch in features.stream(photos) for z in batch)
    x = torch.stack([z.flatten(1).T.cpu()[i] for z, i in zip(grids, where, strict=True)])
    return from_patches(x.float(), m[where], parts, seed)


def from_patches(x: Tensor, m: Tensor, parts: int, seed: int) -> Tensor:
    """Patches (B, N, D) and the border mask at each (B, N) → prototypes (K+1, D)."""
    # With several threads, sums come in any order. Plain photos draw warnings of equal patches.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        pca = PCA(min(COMPONENTS, m.numel(), x.shape[2]), random_state=seed)
        y = torch.tensor(pca.fit_transform(x.flatten(0, 1).numpy()))
        labels = cluster(y.unflatten(0, m.shape), m, parts, seed).flatten()
    w, b = _discriminants(y, labels, parts + 1)
    scale = LOGIT_SPREAD / (y @ w.T).std().clamp(min=1e-6)
    return torch.tensor(pca.mean_) + _as_prototypes(scale * w, scale * b) @ torch.tensor(
        pca.components_
    )


def cluster(y: Tensor, m: Tensor, parts: int, seed: int) -> Tensor:
    """Patches (B, N, D) and the border mask at each (B, N) → labels (B, N); K is the background."""
    # Begun at the middle and the rim of the photos, 2-means splits object from background.
    halves = torch.stack([y[m >= m.median()].mean(0), y[m <= m.median()].mean(0)])
    foreground = _kmeans(y.flatten(0, 1), 2, init=halves.numpy(), n_init=1).view(m.shape) == 1
    # What a whole object has in common is its species; without that, patches group by part.
    inside = foreground[..., None]
    own_mean = (y * inside).sum(1, keepdim=True) / inside.sum(1, keepdim=True).clamp(min=1)
    within = F.normalize(y - own_mean, dim=2)[foreground]
    labels = torch.full(m.shape, parts)
    if len(within) >= parts:
        labels[foreground] = _kmeans(within, parts, n_init=4, random_state=seed)
    return labels


def _kmeans(y: Tensor, clusters: int, **options: Any) -> Tensor:
    return torch.tensor(KMeans(clusters, max_iter=40, **options).fit_predict(y.numpy())).long()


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
