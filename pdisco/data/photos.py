"""Opening photos as people really have them."""

import io
import re
import warnings
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageCms, ImageOps
from pillow_heif import register_heif_opener

from pdisco._support.errors import PdiscoError
from pdisco._support.progress import say
from pdisco.data import tiff

register_heif_opener()

# Pillow knows these too, but they are icons, drawings, video or tables.
NOT_PHOTOS = {"BUFR", "CUR", "EMF", "EPS", "GRIB", "HDF5", "ICNS", "ICO", "MPEG", "WMF"}
SUFFIXES = {
    suffix
    for suffix, kind in Image.registered_extensions().items()
    if kind in (*Image.OPEN, "MPO") and kind not in NOT_PHOTOS
}
FORMATS = [kind for kind in Image.ID if kind not in NOT_PHOTOS]
# Most of these are TIFFs inside, and would open as their thumbnail.
RAW = {".3fr", ".arw", ".cr2", ".cr3", ".dng", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw"}
RAW |= {".rw2", ".srw", ".x3f"}
# Part of a photo's name in the cache. Raise one when that kind of file comes to decode otherwise.
DECODER_VERSIONS = {".tif": 2, ".tiff": 2}
MAX_PIXELS = 120_000_000


class BadPhoto(PdiscoError):
    """A photo that cannot be decoded, or is too large to try."""


class NoRoomForPhoto(PdiscoError):
    """Memory ran out. The photo may be sound, so training does not go on without it."""


def to_rgb(image: Image.Image) -> Image.Image:
    """Turn whatever Pillow decoded into 8-bit RGB, with transparency laid on white."""
    if image.mode.startswith(("I", "F")):
        has_16_bits = "16" in image.mode or (image.mode == "I" and image.format == "PPM")
        image = Image.fromarray(tiff.to_8_bits(np.asarray(image), 65535 if has_16_bits else None))
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, 0, "RGB") or image  # type: ignore[arg-type]
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        paper.info["icc_profile"] = image.info.get("icc_profile")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image.convert("RGB")


def open_photo(
    source: Path | io.BytesIO, upright: bool = True, name: str | None = None
) -> Image.Image:
    """Decode a photo as 8-bit RGB, turned as its EXIF tag asks unless `upright` is false.

    Of several pages or frames it is the first; `info["pages"]` tells how many there are.
    """
    name = name or ("The photo" if isinstance(source, io.BytesIO) else str(source))
    if Path(name).suffix.lower() in RAW:
        raise BadPhoto(f"{name} is a RAW file. Export it as JPEG or TIFF.")
    try:
        opened = nullcontext(source) if isinstance(source, io.BytesIO) else open(source, "rb")  # noqa: SIM115
        with warnings.catch_warnings(action="ignore"), opened as file:
            return _decode(file, upright)
    except Image.DecompressionBombError:
        raise BadPhoto(f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels.") from None
    except Exception as error:  # The decoders raise many kinds on damaged files.
        if re.search("MemoryError|out of memory|memory allocation", repr(error), re.IGNORECASE):
            raise NoRoomForPhoto(
                f"Memory ran out while reading {name}. Close other programs, or make it smaller."
            ) from None
        cause = "not an image" if isinstance(error, Image.UnidentifiedImageError) else str(error)
        raise BadPhoto(f"{name} cannot be read: {' '.join(cause.split()) or 'damaged'}.") from None


def _decode(file: IO[bytes], upright: bool) -> Image.Image:
    file.seek(0)
    is_tiff = file.read(4) in tiff.SIGNATURES
    file.seek(0)
    image, pages = tiff.read(file, MAX_PIXELS) if is_tiff else (None, 1)
    if image is None:
        image = Image.open(file, formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        # A phone's JPEG or HEIC holds previews and depth maps, which nobody thinks of as pages.
        if image.format not in ("TIFF", "MPO", "HEIF", "PSD"):
            pages = getattr(image, "n_frames", 1)
        image.load()
    if upright:
        try:
            ImageOps.exif_transpose(image, in_place=True)
        except MemoryError:
            raise
        except Exception:  # Damaged metadata is no reason to lose sound pixels.
            pass
    rgb = to_rgb(image)
    rgb.info["pages"] = pages
    return rgb


def mention_pages(name: Path | str, pages: int) -> None:
    if pages > 1:
        say(f"{name} has {pages} pages or frames: only the first is used.")


def has_photo_header(path: Path) -> bool:
    try:
        with Image.open(path, formats=FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False


def stored_size(path: Path) -> tuple[int, int]:
    """A photo's width and height as stored, from its header."""
    try:
        with Image.open(path, formats=FORMATS) as photo:
            return photo.size
    except Image.UnidentifiedImageError:
        return open_photo(path, upright=False).size
