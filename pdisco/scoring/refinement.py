"""`refine`: a closer look at a small object, and then masks at the photo's own edges."""

import math

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pdisco.features.extraction import of_whole_photo
from pdisco.model import PDiscoFormer
from pdisco.scoring import edges

# An object gets a second pass if its box, with this many patches around it, leaves enough out.
MARGIN, LARGEST_SHARE = 1.5, 0.65
SECOND_PASS_WEIGHT = 0.5

# Left, top, right and bottom, as shares of the photo's width and height.
Box = np.ndarray


@torch.no_grad()
def refine(
    model: PDiscoFormer,
    photo: Image.Image,
    maps: Tensor,
    size: int,
    out_size: tuple[int, int] | None = None,
) -> np.ndarray:
    """A whole photo's maps (K+1, H, W) → its labels (height, width), 0 for the background.

    The second pass sees about `size` × `size` pixels. `out_size` is by default the photo's.
    """
    first, out_size = maps.cpu().numpy(), out_size or photo.size
    box = _around_the_object(first)
    pixels = (box * np.tile(out_size, 2)).round().astype(int)
    width, height = (pixels[2:] - pixels[:2]).tolist()
    if np.prod(box[2:] - box[:2]) > LARGEST_SHARE or min(width, height) < 1:
        return edges.snap(photo, first, out_size)

    box = pixels / np.tile(out_size, 2)
    crop = photo.crop(_scaled(box, photo.size))
    second = _maps_of(model, crop, size)
    before = edges.resized(first, second.shape[:0:-1], _scaled(box, first.shape[:0:-1]))
    both = SECOND_PASS_WEIGHT * second + (1 - SECOND_PASS_WEIGHT) * before
    labels, (left, top, right, bottom) = np.zeros(out_size[::-1], np.uint8), pixels
    labels[top:bottom, left:right] = edges.snap(crop, both, (width, height))
    return labels


def _around_the_object(maps: np.ndarray) -> Box:
    """The whole photo, if there is no object."""
    rows, columns = np.nonzero(maps.argmax(0) < len(maps) - 1)
    if not len(rows):
        return np.array([0.0, 0, 1, 1])
    corners = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    return ((corners + MARGIN * np.array([-1, -1, 1, 1])) / np.tile(maps.shape[:0:-1], 2)).clip(
        0, 1
    )


def _scaled(box: Box, size: tuple[int, ...]) -> tuple[float, float, float, float]:
    left, top, right, bottom = (box * np.tile(size, 2)).tolist()
    return left, top, right, bottom


def _maps_of(model: PDiscoFormer, crop: Image.Image, size: int) -> np.ndarray:
    shorter_side = round(size * math.sqrt(min(crop.size) / max(crop.size)))
    return model.head.maps(of_whole_photo(model, crop, shorter_side))[0].cpu().numpy()
