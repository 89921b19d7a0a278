"""Finding and opening photos as people really have them."""

import io
import os
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps
from pillow_heif import register_heif_opener

from pdisco._support.errors import PdiscoError
from pdisco._support.files import FIGURES, OUTPUT_MARKER

register_heif_opener()

SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp", ".heic", ".heif"}
MAX_PIXELS = 120_000_000


class BadPhoto(PdiscoError):
    """A photo that cannot be decoded, or is too large to try."""


def to_rgb(image: Image.Image) -> Image.Image:
    """Turn whatever Pillow decoded into 8-bit RGB, with transparency laid on white."""
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image)
        # 32-bit files do not say what white is.
        fits = [] if "16" in image.mode else [top for top in (1, 255) if pixels.max() <= top]
        scale = np.float32(255 / min(fits, default=65535))
        image = Image.fromarray((pixels * scale).clip(0, 255).round().astype(np.uint8))
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, 0, "RGB") or image  # type: ignore[arg-type]
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def open_photo(source: Path | io.BytesIO, upright: bool = True) -> Image.Image:
    """Decode a photo as 8-bit RGB, turned as its EXIF tag asks unless `upright` is false."""
    name = source if isinstance(source, Path) else "The photo"
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(source) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            if upright:
                with suppress(Exception):  # Damaged metadata is no reason to lose sound pixels.
                    ImageOps.exif_transpose(image, in_place=True)
            return to_rgb(image)
    except Image.DecompressionBombError:
        raise BadPhoto(f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels.") from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        cause = "not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise BadPhoto(f"{name} cannot be read: {' '.join(str(cause).split())}.") from None


def stored_size(path: Path) -> tuple[int, int]:
    """A photo's width and height as stored, from its header."""
    try:
        with Image.open(path) as photo:
            return photo.size
    except Image.UnidentifiedImageError:
        return open_photo(path, upright=False).size


def entries(folder: Path) -> list[Path]:
    """List a folder without hidden files, archive litter, or folders that pdisco wrote."""
    return [
        path
        for path in sorted(folder.iterdir())
        if not path.name.startswith(".")
        and path.name not in ("__MACOSX", "@eaDir")
        and not (path / OUTPUT_MARKER).exists()
    ]


def find_photos(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """List the photos in and below a folder; a link back to a folder above is not followed."""
    above = (*above, folder.resolve())
    found = []
    for path in entries(folder):
        if path.is_dir():
            found += [] if path.resolve() in above else find_photos(path, above)
        elif _is_photo(path):
            found.append(path)
    return found


def collect(sources: str | Path | Iterable[str | Path]) -> list[Path]:
    """The photos among some files and folders, each once. A shell's `*` may bring other files."""
    paths = [
        Path(s).expanduser() for s in ([sources] if isinstance(sources, str | Path) else sources)
    ]
    found = []
    for path in paths:
        if not path.exists():
            raise PdiscoError(f"There is no photo or folder {path}.")
        found += find_photos(path) if path.is_dir() else [path] if _is_photo(path) else []
    if not found:
        kinds = ", ".join(sorted(SUFFIXES))
        raise PdiscoError(f"Found no photos ({kinds}) in {', '.join(map(str, paths[:3]))}.")
    return list({os.path.abspath(path): path for path in found}.values())


def _is_photo(path: Path) -> bool:
    of_a_run = path.name in FIGURES and path.with_name("model.safetensors").exists()
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and not of_a_run
