"""TIFFs with more than 8 bits a sample or unusual channels, which Pillow garbles or refuses."""

from typing import IO, Any

import numpy as np
import tifffile
from PIL import ExifTags, Image
from tifffile import COMPRESSION, EXTRASAMPLE, FILETYPE, PHOTOMETRIC, SAMPLEFORMAT

from pdisco.photos.colours import deep_planes

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MODES = {
    PHOTOMETRIC.MINISWHITE: "L",
    PHOTOMETRIC.MINISBLACK: "L",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.SEPARATED: "CMYK",
}
# Floats and signed or 32-bit integers do not say what white is. These are the usual scales, each
# with the range in which the brightest samples must lie for a picture to be on it.
SCALES = {1: (0, 2), 255: (16, 300), 65535: (4096, 75000)}


def to_8_bits(samples: np.ndarray, white: int | None = None) -> np.ndarray:
    """A few stray samples do not change the scale: they are clipped, and NaN is black."""
    scaled = samples.astype(np.float32) * np.float32(255 / (white or _white(samples)))
    return np.nan_to_num(scaled, copy=False).clip(0, 255).round().astype(np.uint8)


def _white(samples: np.ndarray) -> int:
    finite = samples[np.isfinite(samples)]
    if not finite.size:
        raise ValueError("all its values are NaN")
    darkest, brightest = np.percentile(finite[finite != 0] if finite.any() else 0, [1, 99])
    for white, (least, most) in SCALES.items():
        if least <= brightest <= most and darkest >= -white / 10:
            return white
    raise ValueError(
        f"its values run from about {darkest:.3g} to {brightest:.3g}, which does not show what "
        "black and white are. Export it with 8 or 16 bits"
    )


def about_depth(samples: np.ndarray, white: int) -> dict[Any, Any]:
    """For a photo's `info`: its `deep` planes, and the bits in use if they leave it `dark`."""
    bits = int(samples.max()).bit_length() if samples.dtype == np.uint16 and white == 65535 else 0
    return {"deep": deep_planes(samples, white), "dark": bits if bits <= 14 else 0}


def read(file: IO[bytes], max_pixels: int) -> tuple[Image.Image | None, int]:
    """The first real page in 8 bits, or None where Pillow reads it well; and the pages."""
    with tifffile.TiffFile(file) as tiff:
        # Previews and masks are stored as pages too, and marked with these two bits.
        extras = FILETYPE.REDUCEDIMAGE | FILETYPE.MASK
        first = tiff.pages.first
        below = list(first.pages or ()) if first.subfiletype & extras else []
        real = [p for p in [*below, *tiff.pages] if not getattr(p, "subfiletype", 0) & extras]
        page, pages = real[0].aspage() if real else first, len(real)
        if page.imagewidth * page.imagelength * page.imagedepth > max_pixels:
            raise Image.DecompressionBombError
        if page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW):
            raise ValueError("it holds RAW sensor data. Export it as an RGB picture")
        is_plain = page.bitspersample <= 8 and page.sampleformat == SAMPLEFORMAT.UINT
        if page.offset == first.offset:
            is_for_pillow = page.photometric not in MODES or (is_plain and not page.extrasamples)
            return None if is_for_pillow else _picture(page), pages
        if page.photometric not in MODES and page.compression != COMPRESSION.JPEG:
            raise ValueError("its first page is only a preview. Export it as an RGB picture")
        return _picture(page), pages


def _picture(page: tifffile.TiffPage) -> Image.Image:
    mode, alphas = MODES.get(PHOTOMETRIC(page.photometric), "RGB"), set(page.extrasamples) - {0}
    has_alpha = bool(alphas) and mode != "CMYK" and page.samplesperpixel == len(mode) + 1
    if mode == "L" and page.samplesperpixel > 1 + has_alpha:
        raise ValueError(
            f"it has {page.samplesperpixel} channels that are not marked as colours. Export it as "
            "an RGB or grey picture"
        )
    planes, _, height, width, inner = page.shaped
    samples = page.asarray().reshape(planes, -1, height, width, inner)[:, 0]
    samples = np.moveaxis(samples, 0, 2).reshape(height, width, -1)[..., : len(mode) + has_alpha]
    says_white = page.sampleformat == SAMPLEFORMAT.UINT and page.bitspersample <= 16
    white = 2**page.bitspersample - 1 if says_white else None
    pixels = to_8_bits(samples, white)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        pixels[..., 0] = 255 - pixels[..., 0]

    alpha = ("a" if EXTRASAMPLE.ASSOCALPHA in alphas else "A") * has_alpha
    image = Image.frombytes(mode + alpha, (width, height), pixels.tobytes())
    image = image.convert(image.mode.upper())
    image.info["icc_profile"] = page.tags.valueof("InterColorProfile")
    if page.bitspersample > 8 and page.photometric != PHOTOMETRIC.MINISWHITE and mode != "CMYK":
        image.info |= about_depth(samples[..., : len(mode)], white or _white(samples))
    image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    return image
