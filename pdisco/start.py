"""The k-means start: prototypes from clusters of patch features, with no labels and no masks."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits
from torch import Tensor

from pdisco.data import Sample
from pdisco.features import Features


def from_kmeans(features: Features, train: Sequence[Sample], parts: int, seed: int) -> Tensor:
    raise NotImplementedError
