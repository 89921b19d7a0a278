"""The k-means start: prototypes from clusters of patch features, with no labels and no masks."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits
from torch import Tensor

from pdisco.data import Sample
from pdisco.features import Features
from pdisco.losses import border_mask

PHOTOS, PATCHES_PER_PHOTO, COMPONENTS = 200, 80, 48
# The standard deviation of the first logits. Raw centres would saturate the softmax.
LOGIT_SPREAD = 4.0


def from_kmeans(features: Features, train: Sequence[Sample], parts: int, seed: int) -> Tensor:
    """Prototypes (K+1, D) from a random sample of the training photos' patches."""
    rng = np.random.default_rng(seed)
    photos = [train[i] for i in rng.permutation(len(train))[:PHOTOS]]
    m = border_mask(*features.shape[:2]).flatten()
    where = torch.tensor(np.stack([rng.permutation(len(m))[:PATCHES_PER_PHOTO] for _ in photos]))
    grids = (z for _, batch in features.stream(photos) for z in batch)
    x = torch.stack([z.flatten(1).T.cpu()[i] for z, i in zip(grids, where, strict=True)]).float()
    return prototypes_for(x.flatten(0, 1), cluster(x, m[where], parts, seed).flatten(), parts)


def cluster(x: Tensor, m: Tensor, parts: int, seed: int) -> Tensor:
    """Patches (B, N, D) and the border mask at each (B, N) → labels (B, N); K is background."""
    y = x - x.mean((0, 1))
    y = y @ torch.linalg.eigh(y.flatten(0, 1).T @ y.flatten(0, 1))[1][:, -COMPONENTS:]
    halves = _kmeans(y.flatten(0, 1), 2, seed).view(m.shape)
    foreground = halves == int(m[halves == 1].mean() < m[halves == 0].mean())
    labels = torch.full(m.shape, parts)
    labels[foreground] = _kmeans(y[foreground], parts, seed)
    return labels


def prototypes_for(x: Tensor, labels: Tensor, parts: int) -> Tensor:
    """Prototypes (K+1, D) whose maps give patches (N, D) their labels (N), softly."""
    mean = x.mean(0)
    members = F.one_hot(labels, parts + 1).float()
    centres = members.T @ (x - mean) / members.sum(0).clamp(min=1)[:, None]
    return mean + LOGIT_SPREAD / (2 * (x - mean) @ centres.T).std().clamp(min=1e-6) * centres


def _kmeans(x: Tensor, clusters: int, seed: int) -> Tensor:
    kmeans = KMeans(min(clusters, len(x)), n_init=1, max_iter=40, tol=1e-3, random_state=seed)
    # With several threads its sums come in any order. It warns of photos with few distinct patches.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        return torch.from_numpy(kmeans.fit_predict(x.numpy())).long()
