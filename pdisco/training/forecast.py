"""How long a `frozen` run will take, from timing a little of it."""

import time
from collections.abc import Sequence

import torch

from pdisco._support import old_paths
from pdisco._support.progress import A_MINUTE_OR_SO, about, say
from pdisco.config import Config
from pdisco.data import Sample
from pdisco.features.cache import FeatureCache
from pdisco.objective import Batch
from pdisco.training.batches import Job, plan_epoch
from pdisco.training.trainer import Contest, Learner, Trainer, build_model

__all__ = ["TIMED_PHOTOS", "Job", "tell"]


TIMED_PHOTOS = 16


def tell(jobs: Sequence[Job], config: Config, train: int, test: int) -> None:
    """The first job is that of the centre crops. All have one size, and so one cost a view."""
    features = _extraction_seconds(jobs) / config.processes
    seen = config.epochs * sum(len(piece) for piece, _ in plan_epoch(config, train, 0, 0))
    rest = (seen + test / 2) * _step_seconds(*jobs[0], config)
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


def _step_seconds(cache: FeatureCache, samples: Sequence[Sample], config: Config) -> float:
    """For one photo: reading its two views, and a step of a model that is then thrown away."""
    cache.fill(samples[:1])
    # A user's loss may count its calls, so only the built-in ones are timed.
    plain = Config(recipe="frozen", **config.model_dump(include={"parts", "device"}))
    learner = Learner(build_model(plain, ["a", "b"], cache.backbone), plain)
    trainer = Trainer([Contest([learner])], lambda _: (), TIMED_PHOTOS)
    learner.begin_epoch()
    t = torch.eye(3).repeat(TIMED_PHOTOS, 1, 1)
    labels = torch.zeros(TIMED_PHOTOS, dtype=torch.long, device=cache.device)
    for _ in range(2):
        began = time.monotonic()
        x, warped_x = (cache.read([samples[0]] * TIMED_PHOTOS) for _ in range(2))
        trainer.step([learner], [Batch(x, warped_x, t, labels)])
    return (time.monotonic() - began) / TIMED_PHOTOS


__getattr__ = old_paths.released_names(__name__)
