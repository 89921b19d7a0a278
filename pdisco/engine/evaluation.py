"""Scoring a model on a data set. The metrics follow from the ground truth that the samples have."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pdisco import data
from pdisco._support.errors import PdiscoError, explained
from pdisco._support.progress import log
from pdisco.config import Config
from pdisco.data import Dataset, Sample, spread
from pdisco.engine import accuracy, backbones, hardware, processes, training_stats, weights
from pdisco.engine.cache import (
    FLIPPED_AXIS,
    FeatureCache,
    Features,
    Flip,
    check_space,
    features_for,
)
from pdisco.engine.tally import Tally
from pdisco.model import PDiscoFormer, similarity

_SETTINGS = ("split", "data_dir", "image_size", "device", "workers")
MIRRORED_PHOTOS = 100


def evaluate(
    model: PDiscoFormer | str | Path,
    dataset: str | Dataset,
    *,
    normalise: bool = True,
    refine: bool = False,
    backbone: nn.Module | str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Score any saved model on any data set, and return the metrics in percent.

    `normalise=False` leaves the inputs between 0 and 1, as the authors' script does for its part
    metrics. `settings` may hold `split`, `data_dir`, `image_size`, `device` and `workers`.
    Besides "test" and "val", `split` may be "all": every photo of a folder. Otherwise a photo that
    the model was trained on is left out, except from an official split. `refine` adds the
    scores of refined masks, under names that begin with `refined_`. `backbone` is as in `load`.
    """
    whole = settings.get("split") == "all"
    config = Config(dataset=dataset, **settings | ({"split": None} if whole else {}))
    if unused := [k for k, v in settings.items() if v is not None and k not in _SETTINGS]:
        log.warning(f"evaluate scores the model as it is, and ignores {' and '.join(unused)}.")
    with explained():
        model = weights.load(model, backbone)
        size = config.image_size if settings.get("image_size") else model.image_size
        backbones.check_size(size, model.backbone.stride)
        samples, split = _photos_to_score(config, whole)
        left_out = samples.left_out(split)
        if not whole:
            samples, split, trained_on = _without_training_photos(model, samples, split)
            if trained_on:
                left_out["n_trained_on"] = left_out.get("n_trained_on", 0) + trained_on
        if refine and not (normalise and (samples.test[0].mask or samples.test[0].keypoints)):
            raise PdiscoError(
                "Scoring refined masks takes true masks or keypoints, and normalised inputs."
            )
        device, workers = hardware.device(config), hardware.workers(config)
        features = features_for(model, device, size, normalise=normalise, workers=workers)
        if isinstance(features, FeatureCache):
            train, test = samples.splits(split)
            check_space([(features, test + [s for s in train if s.shows_keypoints])])
        if samples.classes and not _class_indices(model, samples):
            unknown = sorted(set(samples.classes) - set(model.classes))
            log.info(f"No top-1, as the model does not know the class {unknown[0]}.")
        scores = score(model, samples, split, features) | left_out
        if "top1" in scores:
            log.info(accuracy.top1_in_words(scores))
        if refine:
            from pdisco.photos.refined_scores import score_refined

            scores |= score_refined(model, samples, split, features)
        return scores


def _without_training_photos(
    model: PDiscoFormer, dataset: Dataset, split: str
) -> tuple[Dataset, str, int]:
    """The data set and split that are left to score, and how many photos were taken out."""
    stats = training_stats.stats_of(model)
    if stats is None or (dataset.is_official and (split == "test" or dataset.val)):
        return dataset, split, 0
    train, scored = dataset.splits(split)
    unseen = [sample for sample in scored if not stats.includes(sample.path)]
    if not unseen:
        hint = " To score them anyway, add --split all." if not dataset.is_official else ""
        raise PdiscoError(f"The model was trained on all {len(scored)} of these photos.{hint}")
    if trained_on := len(scored) - len(unseen):
        log.info(f"Leaving out {trained_on} of them, which the model was trained on.")
    return replace(dataset, train=train, val=[], test=unseen), "test", trained_on


def _photos_to_score(config: Config, whole: bool) -> tuple[Dataset, str]:
    """The data set and its split. This also tells the user which photos those are."""
    is_folder = data.is_folder(config.dataset)
    if is_folder:
        from pdisco.photos import folder

        dataset = folder.read_to_score(Path(config.dataset).expanduser().resolve(), whole)
    elif whole:
        raise PdiscoError(f"split=all is for a folder of photos, which {config.dataset} is not.")
    else:
        dataset = data.load(config.dataset, config.data_dir, to_score=True)
    if not dataset.train:
        log.info(f"{dataset.name} has {len(dataset.test)} photos to score.")
        return dataset, "test"
    scored = len(dataset.splits(config.split)[1])
    total = len({sample.path for sample in dataset.train + dataset.val + dataset.test})
    hint = " To score them all, add --split all." if is_folder else ""
    log.info(
        f"Scoring {scored} of the {total} photos of {dataset.name}: those that training on it "
        f"keeps for split={config.split}.{hint}"
    )
    return dataset, config.split


def score(model: PDiscoFormer, dataset: Dataset, split: str, features: Features) -> dict[str, Any]:
    """The metrics, in percent."""
    tally = tally_up(model, dataset, split, features)
    return {"n_train": len(dataset.splits(split)[0])} | tally.result()


@torch.no_grad()
def tally_up(
    model: PDiscoFormer,
    dataset: Dataset,
    split: str,
    features: Features,
    *,
    in_all_processes: bool = False,
) -> Tally:
    """Count all that the metrics need. Several processes each take a share, and get the total."""
    train, test = dataset.splits(split)
    share = processes.share() if in_all_processes else slice(None)
    head = model.head.to(features.device).eval()
    tally = Tally(dataset, head.parts, features.size, _class_indices(model, dataset))
    start = None if model.start is None else model.start.to(features.device)
    mirrored = {sample.path for sample in photos_to_mirror(test)}
    to_mirror: list[tuple[Sample, Tensor]] = []

    def count(samples: Sequence[Sample], maps: Tensor, logits: Tensor, *more: Tensor) -> None:
        votes, *start_maps = more
        tally.add(samples, maps, logits)
        tally.add_votes(samples, votes)
        if start_maps:
            tally.add_movement(start_maps[0], maps)
        to_mirror.extend(
            pair for pair in zip(samples, maps, strict=True) if pair[0].path in mirrored
        )

    # The counting is done in a thread, so that a GPU can go on to the next batch.
    with ThreadPoolExecutor(1) as counter:
        pending: deque[Future[None]] = deque()
        for samples, z in features.stream(test[share]):
            maps, vectors, logits = head(z)
            found = [maps, logits, head.part_scores(vectors)]
            found += [] if start is None else [similarity(z, start)]
            pending.append(counter.submit(count, samples, *(x.cpu() for x in found)))
            while len(pending) > (0 if features.kind == "cpu" else 8):
                pending.popleft().result()
        for future in pending:
            future.result()
    if to_mirror:
        photos, plain = zip(*to_mirror, strict=True)
        flipped = labels_when_flipped(model, photos, features, "mirror")
        tally.add_mirrored(torch.stack(plain).argmax(1), flipped)
    for samples, z in features.stream([s for s in train[share] if s.shows_keypoints]):
        tally.add_landmarks("train", samples, head.maps(z).cpu())
    if in_all_processes:
        tally.replace_by_total(processes.gather((tally.sums, tally.landmarks)))
    return tally


def photos_to_mirror(scored: Sequence[Sample]) -> list[Sample]:
    return spread(scored, MIRRORED_PHOTOS)


@torch.no_grad()
def labels_when_flipped(
    model: PDiscoFormer, samples: Sequence[Sample], features: Features, flip: Flip
) -> Tensor:
    """Each patch's part (B, H, W) when the photos are turned over, put back in its place."""
    maps = torch.cat([model.head.maps(z).cpu() for _, z in features.flipped(flip).stream(samples)])
    return maps.argmax(1).flip(FLIPPED_AXIS[flip])


def _class_indices(model: PDiscoFormer, dataset: Dataset) -> list[int] | None:
    """The model's index for each class of the data set; None where it does not know them all."""
    in_order = list(range(len(dataset.classes))) or None
    if model.classes == dataset.classes:
        return in_order
    if model.classes == weights.numbered(len(dataset.classes)):
        return dataset.authors_labels or in_order
    if dataset.classes and set(dataset.classes) <= set(model.classes):
        return [model.classes.index(name) for name in dataset.classes]
    return None
