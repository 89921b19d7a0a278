"""`refine`: a closer look at a small object, and then masks at the photo's own edges.

The maps say roughly where the object is, and so which colours it has. Each pixel is then weighed by
its colour and by the maps, and a guided filter (He, Sun and Tang, 2010) smooths that evidence
without crossing the photo's edges. The constants were chosen on validation photos.
"""

import math

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from scipy.special import expit, logit
from torch import Tensor

from pdisco.engine.cache import of_whole_photo
from pdisco.engine.palette import on_the_object
from pdisco.model import PDiscoFormer

# An object gets a second pass if its box, with this many patches around it, leaves enough out.
MARGIN, LARGEST_SHARE = 1.5, 0.65
SECOND_PASS_WEIGHT = 0.5

# Left, top, right and bottom, as shares of the photo's width and height.
Box = np.ndarray

# The work is done on a copy of the photo in which a patch has this side. Lengths are in its pixels.
PATCH = 14
# Only the last step sees more of the photo's detail, up to this many times as much.
FINEST = 3
ROUNDS = 3

# The histograms: their bins and blur in colour, their cells and blur in space, and the weight that
# the whole photo has in each.
COLOUR_LEVELS, COLOUR_BLUR = 12, 0.5
CELL, CELL_BLUR, FAR_CELLS = 28, 1.0, 1.0
# The evidence for the object, in log-odds.
MOST_EVIDENCE, EVIDENCE_BLUR = 6.0, 1.0
MAP_BLUR, MAP_WEIGHT, MAP_DOUBT, LEANING = 9.0, 0.7, 0.001, 0.2
# The guided filter's window, and the variance in colour below which a window counts as flat.
RADIUS, FLAT = 3, 0.0001
# Cutting a blurred mask low fills its pinholes, and keeps the pixel or so in which colours mix.
RIM_BLUR, RIM_LEVEL = 1.5, 0.2
PART_BLUR, PART_COLOUR_BLUR, PART_COLOUR_WEIGHT = 3.0, 2.0, 0.5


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
        return snap(photo, first, out_size)

    box = pixels / np.tile(out_size, 2)
    crop = photo.crop(_scaled(box, photo.size))
    second = _maps_of(model, crop, size)
    before = resized(first, second.shape[:0:-1], _scaled(box, first.shape[:0:-1]))
    both = SECOND_PASS_WEIGHT * second + (1 - SECOND_PASS_WEIGHT) * before
    labels, (left, top, right, bottom) = np.zeros(out_size[::-1], np.uint8), pixels
    labels[top:bottom, left:right] = snap(crop, both, (width, height))
    return labels


def _around_the_object(maps: np.ndarray) -> Box:
    """The whole photo, if there is no object."""
    rows, columns = np.nonzero(on_the_object(maps))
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


def snap(photo: Image.Image, maps: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Maps (K+1, H, W) of a whole photo → labels of (width, height), 0 for the background."""
    if not on_the_object(maps).any():
        return np.zeros(size[::-1], np.uint8)
    small_size = PATCH * maps.shape[2], PATCH * maps.shape[1]
    fine_size = min(size[0], FINEST * small_size[0]), min(size[1], FINEST * small_size[1])
    small, fine = (photo.resize(s, Image.Resampling.BILINEAR) for s in (small_size, fine_size))
    maps = resized(maps, small_size)
    colours, guided = Colours(small), GuidedFilter(small)

    on_object = typical = 1 - maps[-1]
    roughly = ndimage.gaussian_filter(on_object, MAP_BLUR).clip(MAP_DOUBT, 1 - MAP_DOUBT)
    by_maps = MAP_WEIGHT * logit(roughly) + LEANING
    for _ in range(ROUNDS):
        by_colour = colours.log_likelihood(typical) - colours.log_likelihood(1 - on_object)
        evidence = by_maps + by_colour.clip(-MOST_EVIDENCE, MOST_EVIDENCE)
        line = guided.fit(ndimage.gaussian_filter(evidence, EVIDENCE_BLUR))
        on_object = expit(_along(line, small))
        # Otherwise a halo of sky would go on teaching that the object is blue.
        typical = on_object * expit(by_colour) ** 2

    inside = (_along(line, fine) > 0).astype(np.float32)
    inside = ndimage.gaussian_filter(inside, RIM_BLUR * fine.width / small.width)
    is_object = resized(inside[None], size)[0] > RIM_LEVEL
    parts = resized(_part_scores(maps[:-1], on_object, colours), fine_size).argmax(0) + 1
    labels = Image.fromarray(parts.astype(np.uint8)).resize(size, Image.Resampling.NEAREST)
    return np.asarray(labels) * is_object


def resized(
    planes: np.ndarray, size: tuple[int, int], box: tuple[float, float, float, float] | None = None
) -> np.ndarray:
    """Planes (N, H, W), or a box of them, at (width, height)."""
    images = [Image.fromarray(plane) for plane in planes.astype(np.float32)]
    return np.array([image.resize(size, Image.Resampling.BILINEAR, box) for image in images])


class Colours:
    """A histogram of the colours around each cell of a photo.

    One for the whole photo would confuse a white belly with a white sky far from it.
    """

    def __init__(self, photo: Image.Image) -> None:
        rows, columns = np.indices(photo.size[::-1]) // CELL
        levels = np.asarray(photo).astype(int).transpose(2, 0, 1) * COLOUR_LEVELS // 256
        self.cell = rows * (columns.max() + 1) + columns
        colour = np.ravel_multi_index(tuple(levels), (COLOUR_LEVELS,) * 3)
        self.bin = self.cell * COLOUR_LEVELS**3 + colour
        near = np.kron(_blur(rows.max() + 1, CELL_BLUR), _blur(columns.max() + 1, CELL_BLUR))
        self.near, self.alike = near + FAR_CELLS / len(near), _blur(COLOUR_LEVELS, COLOUR_BLUR)

    def log_likelihood(self, weights: np.ndarray) -> np.ndarray:
        """How usual each pixel's colour is (H, W) among nearby pixels, under these weights."""
        cells, levels = len(self.near), COLOUR_LEVELS
        counts = np.bincount(self.bin.ravel(), weights.ravel(), cells * levels**3)
        smooth = self.near @ counts.astype(np.float32).reshape(cells, -1)
        smooth = smooth.reshape(-1, levels) @ self.alike  # Along blue, green and red in turn.
        smooth = self.alike @ smooth.reshape(-1, levels, levels)
        smooth = (self.alike @ smooth.reshape(-1, levels, levels**2)).reshape(cells, -1)
        return np.log(smooth.ravel()[self.bin] / (smooth.sum(1) + 1e-6)[self.cell] + 1e-5)


def _blur(count: int, sigma: float) -> np.ndarray:
    """The matrix that blurs `count` values."""
    return ndimage.gaussian_filter1d(np.eye(count, dtype=np.float32), sigma, mode="constant")


class GuidedFilter:
    """Fits any values, in each small window, by a linear function of the photo's colour."""

    def __init__(self, photo: Image.Image) -> None:
        self.colour = _channels(photo)
        self.mean = _window_mean(self.colour)
        products = _window_mean(self.colour[:, None] * self.colour)
        ridge = FLAT * np.eye(3, dtype=np.float32)[..., None, None]
        covariance = products - self.mean[:, None] * self.mean + ridge
        # By cofactors, as numpy is slow to invert so many small matrices.
        rows = [np.cross(covariance[i - 2], covariance[i - 1], axis=0) for i in range(3)]
        self.inverse = np.stack(rows) / (rows[0] * covariance[0]).sum(0)

    def fit(self, values: np.ndarray) -> np.ndarray:
        """Values (H, W) → a slope for each channel, and an offset (4, H, W)."""
        mean = _window_mean(values)
        covariance = _window_mean(self.colour * values) - self.mean * mean
        slopes = (self.inverse * covariance).sum(1)
        return _window_mean(np.vstack([slopes, mean - (slopes * self.mean).sum(0, keepdims=True)]))


def _along(line: np.ndarray, photo: Image.Image) -> np.ndarray:
    """What a fit (4, H, W) makes of the photo's colours, at the photo's size."""
    line = resized(line, photo.size)
    return (line[:3] * _channels(photo)).sum(0) + line[3]


def _channels(photo: Image.Image) -> np.ndarray:
    return np.asarray(photo, np.float32).transpose(2, 0, 1) / 255


def _window_mean(planes: np.ndarray) -> np.ndarray:
    return ndimage.uniform_filter(planes, 2 * RADIUS + 1, axes=(-2, -1))


def _part_scores(maps: np.ndarray, on_object: np.ndarray, colours: Colours) -> np.ndarray:
    """The parts' maps (K, H, W) → their log-probabilities, with each part's colours weighed in."""
    by_maps = np.log(ndimage.gaussian_filter(maps, PART_BLUR, axes=(1, 2)) + 1e-9)
    by_colour = np.stack([colours.log_likelihood(a * on_object) for a in maps])
    by_colour = ndimage.gaussian_filter(by_colour, PART_COLOUR_BLUR, axes=(1, 2))
    return by_maps + PART_COLOUR_WEIGHT * by_colour
