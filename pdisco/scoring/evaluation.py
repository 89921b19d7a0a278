"""Scoring a model on a data set. The metrics follow from the ground truth that the samples have."""

from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from torch import nn

from pdisco import data, metrics
from pdisco._support.errors import PdiscoError, explained
from pdisco._support.progress import say, track
from pdisco.config import Config
from pdisco.data import Dataset, views
from pdisco.features import backbones, hardware
from pdisco.features.cache import FeatureCache, Features, check_space, features_for, true_labels
from pdisco.model import PDiscoFormer, similarity
from pdisco.parts import refine as refining
from pdisco.scoring import accuracy
from pdisco.scoring.tally import Tally, cropped_keypoints
from pdisco.storage import weights

__all__ = ["evaluate", "score", "score_refined", "tally_up"]


_SETTINGS = ("split", "data_dir", "image_size", "device", "workers")


def evaluate(
    model: PDiscoFormer | str | Path,
    dataset: str | Dataset,
    normalise: bool = True,
    refine: bool = False,
    backbone: nn.Module | str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Score any saved model on any data set, and return the metrics in percent.

    `normalise=False` leaves the inputs between 0 and 1, as the authors' script does for its part
    metrics. `settings` may hold `split`, `data_dir`, `image_size`, `device` and `workers`.
    Besides "test" and "val", `split` may be "all": every photo of a folder. `refine` adds the
    scores of refined masks, under names that begin with `refined_`. `backbone` is as in `load`.
    """
    whole = settings.get("split") == "all"
    config = Config(dataset=dataset, **settings | ({"split": None} if whole else {}))
    if unused := [k for k, v in settings.items() if v is not None and k not in _SETTINGS]:
        say(f"Warning: evaluate scores the model as it is, and ignores {' and '.join(unused)}.")
    with explained():
        model = weights.load(model, backbone)
        size = config.image_size if settings.get("image_size") else model.image_size
        backbones.check_size(size, model.backbone.stride)
        samples, split = _photos_to_score(config, whole)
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
            say(f"No top-1, as the model does not know the class {unknown[0]}.")
        scores = score(model, samples, split, features)
        if "top1" in scores:
            say(accuracy.top1_in_words(scores))
        return scores | (score_refined(model, samples, split, features) if refine else {})


def _photos_to_score(config: Config, whole: bool) -> tuple[Dataset, str]:
    """The data set and its split. This also tells the user which photos those are."""
    is_folder = data.is_folder(config.dataset)
    if is_folder:
        dataset = data.folder.read_to_score(Path(config.dataset).expanduser().resolve(), whole)
    elif whole:
        raise PdiscoError(f"split=all is for a folder of photos, which {config.dataset} is not.")
    else:
        dataset = data.load(config.dataset, config.data_dir, to_score=True)
    if not dataset.train:
        say(f"Scoring all {len(dataset.test)} photos of {dataset.name}.")
        return dataset, "test"
    scored = len(dataset.splits(config.split)[1])
    total = len({sample.path for sample in dataset.train + dataset.val + dataset.test})
    hint = " To score them all, add --split all." if is_folder else ""
    say(
        f"Scoring {scored} of the {total} photos of {dataset.name}: those that training on it "
        f"keeps for split={config.split}.{hint}"
    )
    return dataset, config.split


def score(
    model: PDiscoFormer,
    dataset: Dataset,
    split: str,
    features: Features,
    share: slice = slice(None),
) -> dict[str, Any]:
    """The metrics, in percent."""
    counted = tally_up(model, dataset, split, features, share)
    return {"n_train": len(dataset.splits(split)[0])} | counted.result()


@torch.no_grad()
def tally_up(
    model: PDiscoFormer,
    dataset: Dataset,
    split: str,
    features: Features,
    share: slice = slice(None),
) -> Tally:
    """Each process tallies its `share` of the photos; then all hold the tally of the whole."""
    train, test = dataset.splits(split)
    head = model.head.to(features.device).eval()
    tally = Tally(dataset, head.parts, features.size, _class_indices(model, dataset))
    for samples, z in features.stream(test[share]):
        maps, vectors, logits = head(z)
        tally.add(samples, maps.cpu(), logits.cpu())
        tally.add_votes(samples, head.part_scores(vectors).cpu())
        if model.start is not None:
            tally.add_movement(similarity(z, model.start.to(z)), maps)
    for samples, z in features.stream([s for s in train[share] if s.shows_keypoints]):
        tally.add_landmarks("train", samples, head.maps(z).cpu())
    if share != slice(None):
        tally.replace_by_total(gather_object([(tally.sums, tally.landmarks)]))
    return tally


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


@torch.no_grad()
def score_refined(
    model: PDiscoFormer, dataset: Dataset, split: str, features: Features
) -> dict[str, float]:
    """The scores of refined masks, on the same crops. The paper does not refine, hence their names.

    With keypoints, `keypoints_on_parts` is the share of them that fall on any part before refining.
    """
    # With a full cache, nothing else would have moved the backbone, which the second pass needs.
    model.to(features.device)
    test, parts, size = dataset.splits(split)[1], model.head.parts, features.size
    tally, on_unrefined = Tally(dataset, parts, size, None), 0
    each = (pair for photos, z in features.stream(test) for pair in zip(photos, model.head.maps(z)))  # noqa: B905
    for sample, maps in track(each, len(test), "Refining"):
        photo = sample.open()
        square = views.centre_crop(photo, min(photo.size))
        labels = refining.refine(model, square, maps, size, (size, size))
        channels = (labels.astype(int) - 1) % (parts + 1)  # The metrics have the background last.
        if sample.mask:
            tally.add_pixels(true_labels(sample.mask, size), labels > 0, channels)
        if sample.keypoints:
            points, visible, _ = cropped_keypoints([sample], size)
            x, y = points[visible].long().numpy().T
            which, shape = visible[0].nonzero()[:, 0].numpy(), (points.shape[1], parts + 1)
            tally.sums["counts"] += metrics.count_pairs(which, channels[y, x], shape)
            unrefined = metrics.labels_at(maps[None].cpu(), points, size)[visible]
            on_unrefined += int((unrefined < parts).sum())
    scores = {f"refined_{name}": value for name, value in tally.scores().items()}
    if test[0].keypoints:
        counts = tally.sums["counts"]
        scores = {"keypoints_on_parts": 100 * on_unrefined / counts.sum()} | scores
        scores["refined_keypoints_on_parts"] = 100 * counts[:, :-1].sum() / counts.sum()
    return {name: round(float(value), 4) for name, value in scores.items()}
