"""The ways in which a photo is shown to the backbone, and the affine maps T between them."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor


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


def random_affine(
    rng: np.random.Generator, shift: float = 0.11, scale: tuple[float, float] = (0.8, 1.4)
) -> Tensor:
    """Draw T (3, 3): a turn within ±90°, a shift as a share of the side, and a zoom.

    T acts on (x, y, 1), where the longer side of the image runs from -1 to 1.
    """
    angle, zoom = rng.uniform(-math.pi / 2, math.pi / 2), rng.uniform(*scale)
    x, y = 2 * rng.uniform(-shift, shift, size=2)
    cos, sin = zoom * math.cos(angle), zoom * math.sin(angle)
    return torch.tensor([[cos, -sin, x], [sin, cos, y], [0, 0, 1]], dtype=torch.float32)


def warp(x: Tensor, t: Tensor, mode: str = "bilinear", grid: torch.Size | None = None) -> Tensor:
    """Move x (B, C, H, W) by T (B, 3, 3) onto `grid`; what comes from outside is zero."""
    height, width = grid or x.shape[-2:]
    # grid_sample stretches both axes to [-1, 1], which would shear a turned oblong.
    aspect = t.new_tensor([width, height, max(height, width)]) / max(height, width)
    source = torch.linalg.inv(t) * aspect / aspect[:, None]
    where = F.affine_grid(source[:, :2].to(x), [len(x), 1, height, width], align_corners=False)
    return F.grid_sample(x, where, mode=mode, align_corners=False)


def warp_back(maps: Tensor, t: Tensor, grid: torch.Size | None = None) -> Tensor:
    """T⁻¹ a for maps (B, K+1, H, W), with nearest neighbours as in the authors' code."""
    return warp(maps, torch.linalg.inv(t), "nearest", grid)


def augment(image: Image.Image, size: int, rng: np.random.Generator) -> Tensor:
    """A training view (3, S, S) of the `paper` recipe: resize, flip, affine map, random crop."""
    width, height, _, _ = crop_geometry(*image.size, size)
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    pixels = to_tensor(ImageOps.mirror(image) if rng.random() < 0.5 else image)
    pixels = warp(pixels[None], random_affine(rng, shift=0.2, scale=(0.8, 1.2))[None])[0]
    top, left = rng.integers(height - size + 1), rng.integers(width - size + 1)
    return pixels[:, top : top + size, left : left + size]
