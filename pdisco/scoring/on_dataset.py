"""Scoring a model on a data set. The metrics follow from the ground truth that the samples have."""

from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object

from pdisco import data
from pdisco._support.errors import PdiscoError, explained
from pdisco._support.progress import say
from pdisco.config import Config
from pdisco.data import Dataset
from pdisco.features import backbones, hardware
from pdisco.features.cache import FeatureCache, check_space
from pdisco.features.extraction import Features
from pdisco.model import PDiscoFormer, similarity
from pdisco.scoring import refined_scores
from pdisco.scoring.tally import Tally
from pdisco.storage import authors, weights


def evaluate(
    model: PDiscoFormer | str | Path,
    dataset: str | Dataset,
    normalise: bool = True,
    refine: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Score any saved model on any data set, and return the metrics in percent.

    `normalise=False` leaves the inputs between 0 and 1, as the authors' script does for its part
    metrics. `settings` may hold `split`, `data_dir`, `image_size`, `device` and `workers`.
    Besides "test" and "val", `split` may be "all": every photo of a folder. `refine` adds the
    scores of refined masks, under names that begin with `refined_`.
    """
    whole = settings.get("split") == "all"
    config = Config(dataset=dataset, **settings | ({"split": None} if whole else {}))
    with explained():
        model = weights.load(model)
        size = config.image_size if settings.get("image_size") else model.image_size
        backbones.check_size(size, model.backbone.stride)
        samples, split = _photos_to_score(config, whole)
        if refine and not (normalise and (samples.test[0].mask or samples.test[0].keypoints)):
            raise PdiscoError(
                "Scoring refined masks takes true masks or keypoints, and normalised inputs."
            )
        kind = Features if model.recipe == "paper" else FeatureCache
        device, workers = hardware.device(config), hardware.workers(config)
        features = kind(model.backbone, size, device, normalise=normalise, workers=workers)
        if isinstance(features, FeatureCache):
            train, test = samples.splits(split)
            check_space([(features, test + train if test[0].keypoints else test)])
        if samples.classes and not _class_indices(model, samples):
            unknown = sorted(set(samples.classes) - set(model.classes))
            say(f"No top-1, as the model does not know the class {unknown[0]}.")
        scores = score(model, samples, split, features)
        return scores | (refined_scores.score(model, samples, split, features) if refine else {})


def _photos_to_score(config: Config, whole: bool) -> tuple[Dataset, str]:
    """The data set and its split. This also tells the user which photos those are."""
    is_folder = data.is_folder(config.dataset)
    if is_folder:
        dataset = data.folder.read_to_score(Path(config.dataset).expanduser().resolve(), whole)
    elif whole:
        raise PdiscoError(f"split=all is for a folder of photos, which {config.dataset} is not.")
    else:
        dataset = data.load(config.dataset, config.data_dir)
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


@torch.no_grad()
def score(
    model: PDiscoFormer,
    dataset: Dataset,
    split: str,
    features: Features,
    share: slice = slice(None),
) -> dict[str, Any]:
    """Each process tallies its `share` of the photos; then all hold the metrics of the whole."""
    train, test = dataset.splits(split)
    head = model.head.to(features.device).eval()
    tally = Tally(dataset, head.parts, features.size, _class_indices(model, dataset))
    for samples, z in features.stream(test[share]):
        maps, vectors, logits = head(z)
        tally.add(samples, maps.cpu(), logits.cpu())
        tally.add_votes(samples, head.part_scores(vectors).cpu())
        if model.start is not None:
            tally.add_movement(similarity(z, model.start.to(z)), maps)
    if test[0].keypoints:
        for samples, z in features.stream(train[share]):
            tally.add_landmarks("train", samples, head.maps(z).cpu())
    if share != slice(None):
        tally.replace_by_total(gather_object([(tally.sums, tally.landmarks)]))
    return {"n_train": len(train)} | tally.result()


def _class_indices(model: PDiscoFormer, dataset: Dataset) -> list[int] | None:
    """The model's index for each class of the data set; None where it does not know them all."""
    in_order = list(range(len(dataset.classes))) or None
    if model.classes == dataset.classes:
        return in_order
    if model.classes == authors.numbered(len(dataset.classes)):
        return dataset.authors_labels or in_order
    if dataset.classes and set(dataset.classes) <= set(model.classes):
        return [model.classes.index(name) for name in dataset.classes]
    return None
