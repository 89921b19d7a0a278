"""How long a `frozen` run will take, from timing a little of it."""

import copy
import time
from collections.abc import Sequence

import torch

from pdisco._support.progress import A_MINUTE_OR_SO, about, say
from pdisco.config import Config
from pdisco.data import Sample
from pdisco.features.cache import FeatureCache
from pdisco.model import PDiscoFormer
from pdisco.training.epochs import plan_epoch

TIMED_PHOTOS = 16

Job = tuple[FeatureCache, Sequence[Sample]]


def announce(
    jobs: Sequence[Job], model: PDiscoFormer, config: Config, train: int, test: int
) -> None:
    """The first job is that of the centre crops. All have one size, and so one cost a view."""
    features = _extraction_seconds(jobs) / config.processes
    seen = config.epochs * sum(len(piece) for piece, _ in plan_epoch(config, train, 0, 0))
    rest = (2 * seen + test) * _head_seconds(*jobs[0], model)
    is_long = features > A_MINUTE_OR_SO
    share = f" Its features take {about(features)} of that, and later runs share them."
    say(f"This run will take {about(features + rest)}.{share if is_long else ''}")


def _extraction_seconds(jobs: Sequence[Job]) -> float:
    """The views that are timed go into the cache, so no work is lost."""
    waiting = [(cache, cache.missing(samples)) for cache, samples in jobs]
    cache, samples = max(waiting, key=lambda job: len(job[1]))
    if not samples:
        return 0
    at_once = torch.get_num_threads() if cache.device.type == "cpu" else 4
    count = at_once * cache.photos_per_batch
    # The first round also wakes the device up, so the second is the one that counts.
    for timed in filter(None, [samples[:count], samples[count : 2 * count]]):
        began = time.monotonic()
        cache.fill(timed)
        seconds_each = (time.monotonic() - began) / len(timed)
    return seconds_each * sum(len(missing) for _, missing in waiting)


def _head_seconds(cache: FeatureCache, samples: Sequence[Sample], model: PDiscoFormer) -> float:
    """For one view: reading it, and the head's forward and backward pass."""
    cache.fill(samples[:1])
    head = copy.deepcopy(model.head).to(cache.device).eval()
    for _ in range(2):
        began = time.monotonic()
        head(cache.read([samples[0]] * TIMED_PHOTOS)).vectors.sum().backward()
    return (time.monotonic() - began) / TIMED_PHOTOS
