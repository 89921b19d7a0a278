"""Finding the photos among a user's files and folders, and saying what was passed over."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from pdisco._support.errors import PdiscoError
from pdisco._support.files import COMPARISON, FIGURES, OUTPUT_MARKER
from pdisco._support.progress import log
from pdisco.data.images import RAW
from pdisco.photos.formats import SUFFIXES, has_photo_header

# What systems, archives and network disks leave among the files, in lower case.
LITTER = {
    *("__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "recycler", "lost+found"),
    *("system volume information", "@eadir", "@recycle", "#recycle", "#snapshot"),
}


def entries(folder: Path) -> list[Path]:
    """List a folder without hidden files, litter, or folders that pdisco wrote."""
    return [
        path
        for path in sorted(folder.iterdir())
        if not path.name.startswith(".")
        and path.name.lower() not in LITTER
        and not os.path.exists(path / OUTPUT_MARKER)
    ]


def find_photos(
    folder: Path, above: tuple[Path, ...] = (), raw: list[Path] | None = None
) -> list[Path]:
    """List the photos in and below a folder, and count the other files in a notice.

    RAW files are among those others, and are also added to `raw`.
    """
    found = _files(folder, above)
    _mention([path for path in found if not _is_named_as_a_photo(path)], f" in {folder}")
    if raw is not None:
        raw += [path for path in found if path.suffix.lower() in RAW]
    return [path for path in found if _is_named_as_a_photo(path)]


def _files(folder: Path, above: tuple[Path, ...]) -> list[Path]:
    """A link back to a folder above is not followed."""
    above = (*above, folder.resolve())
    found = []
    for path in entries(folder):
        try:
            if not path.is_dir():
                found += [] if _is_a_runs_figure(path) else [path]
            elif path.resolve() not in above:
                found += _files(path, above)
        except OSError as error:
            log.info(f"Skipped: {path} cannot be opened: {error.strerror}.")
    return found


def collect(
    sources: str | Path | Iterable[str | Path], raw: list[Path] | None = None
) -> list[Path]:
    """The photos among some files and folders, each once. A shell's `*` may bring other files."""
    paths = [
        Path(s).expanduser() for s in ([sources] if isinstance(sources, str | Path) else sources)
    ]
    found = []
    for path in paths:
        if not path.exists():
            raise PdiscoError(f"There is no photo or folder {path}.")
        if path.is_dir():
            found += _inside_or_skipped(path, raw)
        elif _is_named_as_a_photo(path) or path.suffix.lower() in RAW or has_photo_header(path):
            found.append(path)
        else:
            log.info(f"Ignored: {path} is not a photo.")
    if not found:
        raise PdiscoError(f"Found no photos in {', '.join(map(str, paths[:3]))}.")
    return list({os.path.abspath(path): path for path in found}.values())


def _inside_or_skipped(folder: Path, raw: list[Path] | None) -> list[Path]:
    try:
        return find_photos(folder, raw=raw)
    except PermissionError as error:
        log.info(f"Skipped: {folder} cannot be opened: {error.strerror}.")
        return []


def _mention(others: list[Path], where: str) -> None:
    if not others:
        return
    kinds = Counter(path.suffix.lower() or "with no suffix" for path in others)
    counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
    advice = " Export RAW files as JPEG or TIFF." if RAW & set(kinds) else ""
    log.info(f"Ignored{where}, as they are not photos that Pillow reads: {counts}.{advice}")


def _is_named_as_a_photo(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def _is_a_runs_figure(path: Path) -> bool:
    if path.name == COMPARISON:
        return path.with_suffix(".csv").exists()
    return path.name in FIGURES and path.with_name("model.safetensors").exists()
