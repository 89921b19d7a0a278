"""The ways in which a photo is shown to the backbone."""

import math
import random
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import transforms
from torchvision.transforms.functional import pil_to_tensor

from pdisco._support.errors import PdiscoError

__all__ = ["Augment", "augment", "centre_crop", "crop_geometry", "to_tensor", "whole_photo"]


# From a photo and a side S to pixels (3, S, S) between 0 and 1.
Augment = Callable[[Image.Image, int], Tensor]


def to_tensor(image: Image.Image) -> Tensor:
    """Pixels (3, H, W) from 0 to 1."""
    return pil_to_tensor(image).float() / 255


def crop_geometry(width: int, height: int, size: int) -> tuple[int, int, int, int]:
    """The width and height with the shorter side at `size`, and the centre crop's left and top."""
    short = min(width, height)
    width, height = size * width // short, size * height // short
    return width, height, round((width - size) / 2), round((height - size) / 2)


def centre_crop(image: Image.Image, size: int, nearest: bool = False) -> Image.Image:
    """The test view: the shorter side resized to `size`, then the square in the middle."""
    width, height, left, top = crop_geometry(*image.size, size)
    x, y = image.width / width, image.height / height
    right, bottom = min((left + size) * x, image.width), min((top + size) * y, image.height)
    resample = Image.Resampling.NEAREST if nearest else Image.Resampling.BILINEAR
    return image.resize((size, size), resample, box=(left * x, top * y, right, bottom))


def whole_photo(image: Image.Image, size: int, stride: int) -> Tensor:
    """All of a photo (3, height, width) in whole patches, with its shorter side at `size`.

    A panorama is made smaller than that: it never gets more than four times a square's patches.
    """
    scale = min(size / min(image.size), 2 * size / math.sqrt(image.width * image.height))
    longest = 8 * size // stride
    width, height = (min(max(2, round(n * scale / stride)), longest) * stride for n in image.size)
    return to_tensor(image.resize((width, height), Image.Resampling.BILINEAR))


def augment(
    image: Image.Image, size: int, rng: np.random.Generator, own: Augment | None = None
) -> Tensor:
    """A training view (3, S, S): the authors', or else a user's `own`. `rng` fixes the draw."""
    seed = int(rng.integers(2**63))
    # torchvision draws from the global generator, which the Gumbel noise uses too.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return _own_view(own, image, size, seed) if own else _authors_view(image, size)


def _authors_view(image: Image.Image, size: int) -> Tensor:
    """A turned photo's corners are filled with black."""
    steps = [
        transforms.Resize(size),
        transforms.RandomHorizontalFlip(),
        transforms.RandomAffine(degrees=90, translate=(0.2, 0.2), scale=(0.8, 1.2)),
        transforms.RandomCrop(size),
    ]
    return to_tensor(transforms.Compose(steps)(image))


def _own_view(own: Augment, image: Image.Image, size: int, seed: int) -> Tensor:
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        view = own(image, size)
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
    is_shaped = isinstance(view, Tensor) and view.shape == (3, size, size)
    if not (is_shaped and view.is_floating_point() and -0.5 < view.min() <= view.max() < 1.5):
        raise PdiscoError(
            f"augment must return a float tensor (3, {size}, {size}) of pixels from 0 to 1. "
            "Do not normalise them: pdisco does that for the backbone."
        )
    return view.float()
