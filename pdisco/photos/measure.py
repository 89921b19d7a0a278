"""Measuring found parts: where they are, how large, of what shape and of what colour."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from pdisco.photos.colours import SAMPLED_SIDE, in_srgb_and_lab, sampled


def pixels_and_centroid(mask: np.ndarray) -> list[float | str]:
    """The count, then x and y, which are blank for an empty mask."""
    sums = np.count_nonzero(mask, axis=0), np.count_nonzero(mask, axis=1)
    centre = [round(s @ np.arange(len(s)) / s.sum(), 1) if s.any() else "" for s in sums]
    return [int(sums[0].sum()), *centre]


def measure(labels: Image.Image, parts: int | Sequence[int]) -> list[float | str]:
    """Each part's area, as a share of the photo, and its centroid in pixels; blank if absent."""
    pixels = np.asarray(labels)
    cells: list[float | str] = []
    for part in range(1, parts + 1) if isinstance(parts, int) else parts:
        count, *centre = pixels_and_centroid(pixels == part)
        cells += [round(int(count) / pixels.size, 5), *centre]
    return cells


class Colour(NamedTuple):
    """sRGB from 0 to 255, and CIELAB under D50, which also holds colours beyond sRGB."""

    red: float
    green: float
    blue: float
    lab_l: float
    lab_a: float
    lab_b: float


def median_colours(photo: Image.Image, labels: Image.Image, margin: float) -> dict[int, Colour]:
    """For each label but 0, over its pixels that lie `margin` pixels or more from its outline.

    A part that is too thin for that is measured on its inner half. Raises `ImageCms.PyCMSError` if
    the photo's profile is damaged, or of a kind that we do not know.
    """
    channels, scale = in_srgb_and_lab(photo), min(1, SAMPLED_SIDE / max(photo.size))
    small = np.asarray(sampled(labels))
    colours = {}
    for label in np.unique(small[small > 0]).tolist():
        depth = ndimage.distance_transform_edt(np.pad(small == label, 1))[1:-1, 1:-1]
        interior = depth > min(margin * scale, depth.max() / 2)
        colours[label] = Colour(*np.median(channels[interior], 0).round(1).tolist())
    return colours
