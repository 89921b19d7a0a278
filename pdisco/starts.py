"""Where the prototypes begin. The paper draws them at random, in `Head`; these starts are ours.

They look at the patches x (B, H, W, D) of some training photos, and at no label and no mask.
"""

import warnings
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits
from torch import Tensor

from pdisco.losses import border_mask

__all__ = ["cluster", "clusters_and_prototypes", "from_patches", "from_split", "split"]


FITTED_PATCHES = 10_000
COMPONENTS, SHRINKAGE = 128, 0.3
# The standard deviation of the first logits. Raw centres would saturate the softmax.
LOGIT_SPREAD = 3.0
# How much of the random start sets the parts apart in the split start.
_NUDGE = 0.3


def split(x: Tensor, seed: int) -> Tensor:
    """The split: prototypes (2, D) of the object and of the background."""
    return from_patches(x, 1, seed)


def from_split(split: Tensor, random: Tensor) -> Tensor:
    """The split start (K+1, D): all parts begin alike, so only the losses can tell them apart."""
    return torch.cat([split[:1] + _NUDGE * random[:-1], split[1:]])


def from_patches(x: Tensor, parts: int, seed: int) -> Tensor:
    """The k-means start (K+1, D): the object is already divided, before any loss has acted."""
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
    side = _kmeans(y.flatten(0, 2), 2, init=halves.numpy(), n_init=1).view(y.shape[:3]).float()
    # Most of a patch's neighbours must agree, and more near the rim. This trims the object's halo.
    foreground = side * F.avg_pool2d(side, 3, 1, 1, count_include_pad=False) > (1 + m) / 2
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
