"""The colour of each part's interior, as the photo's own colour profile defines it."""

import io
from typing import NamedTuple

import imagecodecs
import numpy as np
from PIL import Image, ImageCms
from scipy import ndimage

SAMPLED_SIDE = 512
# A HEIC may name its primaries by a number of ITU-T H.273, in place of holding a profile.
SRGB_OR_UNSAID, DISPLAY_P3 = (1, 2), 12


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
    scale = min(1, SAMPLED_SIDE / max(photo.size))
    size = max(1, round(photo.width * scale)), max(1, round(photo.height * scale))
    # Averaging would mix colours that the photo does not have.
    small = np.asarray(labels.resize(size, Image.Resampling.NEAREST))
    channels = _in_srgb_and_lab(photo.resize(size, Image.Resampling.NEAREST))
    colours = {}
    for label in np.unique(small[small > 0]).tolist():
        depth = ndimage.distance_transform_edt(np.pad(small == label, 1))[1:-1, 1:-1]
        interior = depth > min(margin * scale, depth.max() / 2)
        colours[label] = Colour(*np.median(channels[interior], 0).round(1).tolist())
    return colours


def _in_srgb_and_lab(photo: Image.Image) -> np.ndarray:
    """(height, width, 6). A photo without a profile is taken to be sRGB."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
    if stored := photo.info.get("icc_profile") or _named_profile(photo):
        own = ImageCms.getOpenProfile(io.BytesIO(stored))
        # Other kinds, such as CMYK, describe pixels that have been converted since.
        if mode := {"RGB": "RGB", "GRAY": "L"}.get(own.profile.xcolor_space.strip()):
            profile, photo = own, photo.convert(mode)

    def converted(target: str, mode: str) -> np.ndarray:
        intent = ImageCms.Intent.RELATIVE_COLORIMETRIC
        to = ImageCms.createProfile(target)  # type: ignore[arg-type]
        return np.asarray(ImageCms.profileToProfile(photo, profile, to, intent, mode))

    lab = converted("LAB", "LAB")
    return np.dstack([converted("sRGB", "RGB"), lab[..., 0] / 2.55, lab[..., 1:].view(np.int8)])


def _named_profile(photo: Image.Image) -> bytes | None:
    primaries = photo.info.get("nclx_profile", {}).get("color_primaries", SRGB_OR_UNSAID[0])
    if primaries not in (*SRGB_OR_UNSAID, DISPLAY_P3):
        raise ImageCms.PyCMSError(f"unknown primaries {primaries}")
    return display_p3() if primaries == DISPLAY_P3 else None


def display_p3() -> bytes:
    """Its ICC profile: wider primaries than sRGB's, with the same white and curve."""
    coded = np.linspace(0, 1, 1024, dtype=np.float32)
    light = np.where(coded <= 0.04045, coded / 12.92, ((coded + 0.055) / 1.055) ** 2.4)
    primaries = [0.68, 0.32, 1, 0.265, 0.69, 1, 0.15, 0.06, 1]
    return imagecodecs.cms_profile(
        "rgb", whitepoint=[0.3127, 0.329, 1], primaries=primaries, transferfunction=light
    )
