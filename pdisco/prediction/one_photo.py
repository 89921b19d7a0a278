"""Everything that a model finds in one whole photo."""

from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from pdisco.display import palette
from pdisco.features.extraction import of_whole_photo
from pdisco.model import PDiscoFormer
from pdisco.scoring import flags, refinement
from pdisco.storage import weights


class Finding(NamedTuple):
    """`labels` has the photo's size, with named parts merged, and `patch` is a patch's side in it.

    `best` is the likeliest class with its probability, where there are classes and an object.
    `votes` are then the K parts' shares of that class's logit.
    """

    photo: Image.Image
    labels: Image.Image
    patch: float
    best: tuple[str, float] | None
    votes: list[float]
    flags: list[str]


@torch.no_grad()
def examine(model: PDiscoFormer, photo: Image.Image, size: int, refine: bool = False) -> Finding:
    head = model.head
    z = of_whole_photo(model, photo, size)
    maps, vectors, logits = head(z)
    if refine:
        labels = refinement.refine(model, photo, maps[0], size)
    else:
        labels = np.asarray(palette.label_image(maps[0].cpu().numpy(), photo.size))
    best, votes, has_object = None, [], bool(labels.any())
    if model.classes and has_object:
        chance, index = logits[0].softmax(0).max(0)
        best = model.classes[int(index)], float(chance)
        votes = (head.part_scores(vectors)[0, :, index] / head.parts).tolist()
    merged = palette.merged(labels, weights.names_of(model))
    patch = photo.width / maps.shape[3]
    return Finding(photo, merged, patch, best, votes, flags.flags(model, z, maps, has_object))
