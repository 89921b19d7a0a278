"""The kinds of photo beyond JPEG: which they are, and decoding them in all their bits."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import imagecodecs
import numpy as np
import pillow_heif
from PIL import Image

from pdisco._support.progress import log
from pdisco.data import images
from pdisco.photos import tiff

pillow_heif.register_heif_opener()

# Pillow knows these too, but they are icons, drawings, video or tables.
NOT_PHOTOS = {"BUFR", "CUR", "EMF", "EPS", "GRIB", "HDF5", "ICNS", "ICO", "MPEG", "WMF"}
SUFFIXES = {
    suffix
    for suffix, kind in Image.registered_extensions().items()
    if kind in (*Image.OPEN, "MPO") and kind not in NOT_PHOTOS
}
FORMATS = [kind for kind in Image.ID if kind not in NOT_PHOTOS]


def decode(file: IO[bytes]) -> tuple[Image.Image, int]:
    """The first page or frame of a photo, and how many it has."""
    is_tiff = file.read(4) in tiff.SIGNATURES
    file.seek(0)
    image, pages = tiff.read(file, images.MAX_PIXELS) if is_tiff else (None, 1)
    if image is None:
        image = images.load_pixels(file)
        # A phone's HEIC holds previews and depth maps, which nobody thinks of as pages.
        if image.format not in ("TIFF", "HEIF", "PSD"):
            pages = getattr(image, "n_frames", 1)
            image.load()
        image.info |= _what_pillow_drops(image, file)
    return image, pages


def to_8_bits(image: Image.Image) -> Image.Image:
    """A greyscale image of integers or floats, with 255 as its white."""
    has_16_bits = "16" in image.mode or (image.mode == "I" and image.format == "PPM")
    grey = Image.fromarray(tiff.to_8_bits(np.asarray(image), 65535 if has_16_bits else None))
    grey.info = {key: value for key, value in image.info.items() if key != "transparency"}
    return grey


def _what_pillow_drops(image: Image.Image, file: IO[bytes]) -> dict[Any, Any]:
    """Of what tells a photo's colours: an AVIF's named primaries, and half of a PNG's 16 bits."""
    file.seek(0)
    if image.format == "AVIF":
        with suppress(ValueError, EOFError, RuntimeError):
            return {"nclx_profile": pillow_heif.open_heif(file).info.get("nclx_profile")}
    # The 25th byte of a PNG is its number of bits.
    if image.format == "PNG" and (start := file.read(25))[-1] == 16:
        samples = np.atleast_3d(imagecodecs.png_decode(start + file.read()))
        return tiff.about_depth(samples[..., : 1 if samples.shape[2] < 3 else 3], 65535)
    return {}


def mention(name: Path | str, info: Mapping[Any, Any]) -> None:
    """Say what is surprising in how a photo was read, from its `info`."""
    if (pages := info.get("pages", 1)) > 1:
        log.info(f"{name} has {pages} pages or frames: only the first is used.")
    if bits := info.get("dark"):
        log.warning(
            f"{name} uses only {bits} of its 16 bits, so it is read as nearly black. "
            "Export it with its full range."
        )


def has_photo_header(path: Path) -> bool:
    try:
        with Image.open(path, formats=FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
