"""Opening photos as people really have them."""

import io
import warnings
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import IO, Any

import imagecodecs
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageOps
from pillow_heif import register_heif_opener

from pdisco._support.errors import PdiscoError, is_lack_of_memory
from pdisco._support.progress import say
from pdisco.data import tiff

__all__ = [
    "DECODER_VERSIONS", "FORMATS", "MAX_PIXELS", "NOT_PHOTOS", "RAW", "SUFFIXES", "BadPhoto",
    "NoRoomForPhoto", "has_photo_header", "mention", "mention_pages", "open_photo", "orientation",
    "size_of", "stored_size", "to_rgb",
]  # fmt: skip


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
DECODER_VERSIONS = {".tif": 3, ".tiff": 3}
MAX_PIXELS = 120_000_000
_TURN = ExifTags.Base.Orientation


class BadPhoto(PdiscoError):
    """A photo that cannot be decoded, or is too large to try."""


class NoRoomForPhoto(PdiscoError):
    """Memory ran out. The photo may be sound, so training does not go on without it."""


def to_rgb(image: Image.Image) -> Image.Image:
    """Turn whatever Pillow decoded into 8-bit RGB, with transparency laid on white."""
    if image.mode.startswith(("I", "F")):
        has_16_bits = "16" in image.mode or (image.mode == "I" and image.format == "PPM")
        info = image.info
        image = Image.fromarray(tiff.to_8_bits(np.asarray(image), 65535 if has_16_bits else None))
        image.info = {key: value for key, value in info.items() if key != "transparency"}
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, 0, "RGB") or image  # type: ignore[arg-type]
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        paper.info = {key: value for key, value in image.info.items() if key != "transparency"}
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
        if is_lack_of_memory(error):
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
        image.info |= _what_pillow_drops(image, file)
    if upright:
        try:
            for plane in image.info.get("deep", ()):
                plane.getexif()[_TURN] = image.getexif().get(_TURN, 1)
                ImageOps.exif_transpose(plane, in_place=True)
            ImageOps.exif_transpose(image, in_place=True)
        except MemoryError:
            raise
        except Exception:  # Damaged metadata is no reason to lose sound pixels.
            pass
    rgb = to_rgb(image)
    rgb.info["pages"] = pages
    return rgb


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
    mention_pages(name, info.get("pages", 1))
    if bits := info.get("dark"):
        say(
            f"Warning: {name} uses only {bits} of its 16 bits, so it is read as nearly black. "
            "Export it with its full range."
        )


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
    """A photo's width and height as stored."""
    return size_of(path, upright=False)


def size_of(path: Path, upright: bool) -> tuple[int, int]:
    """That which `open_photo` gives. The header tells it, but for a TIFF, which has many pages."""
    with suppress(Image.UnidentifiedImageError), Image.open(path, formats=FORMATS) as photo:
        if photo.format != "TIFF":
            return photo.size[::-1] if upright and orientation(path) > 4 else photo.size
    return open_photo(path, upright).size


def orientation(path: Path) -> int:
    """The EXIF tag: 1 where the stored pixels are upright, and 5 to 8 where they lie on a side."""
    try:
        with Image.open(path, formats=FORMATS) as photo:
            turn = photo.getexif().get(_TURN, 1)
    except Exception:  # As in decoding, damaged metadata turns nothing.
        return 1
    return turn if turn in range(1, 9) else 1
