"""The shape of discovered parts on the grid of patches: what the two priors disagree on."""

import numpy as np
from scipy import ndimage

# Patches that touch at a corner are one piece, or a slanting tail would fall apart.
WITHIN_A_PHOTO = np.pad(np.ones((1, 3, 3), bool), ((1, 1), (0, 0), (0, 0)))


def area(masks: np.ndarray) -> np.ndarray:
    """Masks (N, H, W) → the share of each image that they cover (N)."""
    return masks.mean((1, 2))


def boundary(masks: np.ndarray) -> np.ndarray:
    """The length of each outline in image sides (N). As in total variation, the frame is free."""
    edges = sum(np.diff(masks, axis=axis).sum((1, 2)) for axis in (1, 2))
    return edges / np.sqrt(masks[0].size)


def pieces_and_elongation(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The number of connected pieces (N), and their elongation averaged by area (N).

    A piece's elongation is the ratio of the axes of its ellipse of inertia: 1 for a square or a
    disc, length over width for a bar. An empty mask has 0 of both.
    """
    labels, count = ndimage.label(masks, WITHIN_A_PHOTO)
    photo, y, x = np.nonzero(masks)
    piece = labels[photo, y, x] - 1
    size = np.bincount(piece, minlength=count)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(piece, values, count) / size

    dx, dy = x - mean(x)[piece], y - mean(y)[piece]
    # A patch is a square, not a point: its own variance is 1/12.
    xx, yy, xy = mean(dx * dx) + 1 / 12, mean(dy * dy) + 1 / 12, mean(dx * dy)
    gap = np.hypot(xx - yy, 2 * xy)
    ratio = np.sqrt((xx + yy + gap) / (xx + yy - gap))
    pieces = np.bincount(mean(photo).round().astype(int), minlength=len(masks))
    weighted = np.bincount(photo, ratio[piece], len(masks))
    return pieces, weighted / np.maximum(masks.sum((1, 2)), 1)


def shared_pairs(
    labels: np.ndarray, points: np.ndarray, visible: np.ndarray, background: int, apart: float
) -> tuple[int, int]:
    """Of pairs (N, 2) that are visible and far apart, how many lie on one part, and how many are."""
    far = visible.all(1) & (np.linalg.norm(points[:, 0] - points[:, 1], axis=1) >= apart)
    same = (labels[:, 0] == labels[:, 1]) & (labels[:, 0] != background)
    return int((far & same).sum()), int(far.sum())
