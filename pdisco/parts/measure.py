"""Measuring found parts: where they are, how large, of what shape and of what colour."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from pdisco.data.colours import SAMPLED_SIDE, in_srgb_and_lab, sampled

__all__ = [
    "Colour", "area", "boundary", "labels_of", "measure", "median_colours", "on_the_object",
    "pieces_and_elongation", "pixels_and_centroid", "shared_pairs",
]  # fmt: skip


# Patches that touch at a corner are one piece, or a slanting tail would fall apart.
WITHIN_A_PHOTO = np.pad(np.ones((1, 3, 3), bool), ((1, 1), (0, 0), (0, 0)))


def on_the_object(maps: np.ndarray) -> np.ndarray:
    """Maps (K+1, H, W) → the patches (H, W) that some part wins."""
    return maps.argmax(0) < len(maps) - 1


def labels_of(maps: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Maps (K+1, H, W) → labels of (width, height): 0 is the background, 1 to K the parts."""
    best = np.zeros(size[::-1], np.float32)
    labels = np.zeros(size[::-1], np.uint8)
    # One map at a time: all of them at the size of a large photo would take gigabytes.
    for label, a in enumerate(np.roll(maps, 1, axis=0).astype(np.float32)):
        pixels = np.asarray(Image.fromarray(a).resize(size, Image.Resampling.BILINEAR))
        labels[pixels > best] = label
        np.maximum(best, pixels, out=best)
    return labels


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


def area(masks: np.ndarray) -> np.ndarray:
    """Masks (N, H, W) → the share of each image that they cover (N)."""
    return masks.mean((1, 2))


def boundary(masks: np.ndarray) -> np.ndarray:
    """The length of each outline in image sides (N). As in total variation, the frame is free."""
    edges = sum(np.diff(masks, axis=axis).sum((1, 2)) for axis in (1, 2))
    return edges / np.sqrt(masks[0].size)


def pieces_and_elongation(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The number of connected pieces (N), and their elongation averaged by area (N).

    A piece's elongation is its area over that of the largest square inside it: 1 for a square,
    about 1.6 for a disc, and length over width for a ribbon, however it winds. An empty mask has
    0 of both.
    """
    labels, count = ndimage.label(masks, WITHIN_A_PHOTO)
    side, fits = np.zeros(count + 1), labels
    while fits.any():  # Round n keeps the patches that are the corner of an n×n square.
        side[fits] += 1
        fits = fits[:, 1:, 1:] * (
            (fits[:, :-1, 1:] > 0) & (fits[:, 1:, :-1] > 0) & (fits[:, :-1, :-1] > 0)
        )
    ratio = np.bincount(labels.ravel()) / np.maximum(side, 1) ** 2
    # Pieces are numbered on from one mask to the next.
    pieces = np.diff(np.maximum.accumulate(labels.max((1, 2))), prepend=0)
    return pieces, (ratio[labels] * masks).sum((1, 2)) / np.maximum(masks.sum((1, 2)), 1)


def shared_pairs(
    labels: np.ndarray, points: np.ndarray, visible: np.ndarray, background: int, apart: float
) -> tuple[int, int]:
    """How many pairs (N, 2) that are visible and far apart lie on one part, and of how many."""
    far = visible.all(1) & (np.linalg.norm(points[:, 0] - points[:, 1], axis=1) >= apart)
    same = (labels[:, 0] == labels[:, 1]) & (labels[:, 0] != background)
    return int((far & same).sum()), int(far.sum())
