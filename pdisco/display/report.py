"""The table and the contact sheet of `predict`, written a photo at a time."""

import csv
import html
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import numpy as np
from PIL import Image

from pdisco._support import files
from pdisco.display import palette
from pdisco.storage.names import PartNames

TABLE, SHEET, PARTS_TABLE = "predictions.csv", "index.html", "parts.csv"
PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Discovered parts</title><link rel="icon" href="data:,">
<style>
:root {color-scheme: light dark; font-family: system-ui, sans-serif}
body {display: flex; flex-direction: column; overflow-wrap: anywhere}
body > * {margin-block: .5rem} figure {margin: 0} mark {padding: 0 .3em; white-space: nowrap}
main {display: grid; gap: 1rem; order: 1}
main {grid-template-columns: repeat(auto-fill, minmax(min(20rem, 100%), 1fr))}
img {width: 100%; height: 11rem; object-fit: contain}
span {display: inline-block; margin-right: 1em}
i {display: inline-block; width: 1em; height: 1em; margin: 0 .3em -.15em 0}
body:has(#first:checked) .flagged {order: -1}
</style>
<h1>Discovered parts</h1>
"""


def thumbnail(photo: Image.Image, overlay: Image.Image, side: int = 240) -> Image.Image:
    """The photo beside its overlay."""
    width, height = (max(1, side * length // max(photo.size)) for length in photo.size)
    pair = Image.new("RGB", (2 * width, height))
    for i, picture in enumerate((photo, overlay)):
        pair.paste(picture.resize((width, height), reducing_gap=3), (i * width, 0))
    return pair


def as_text(name: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def pixels_and_centroid(mask: np.ndarray) -> list[float | str]:
    """The count, then x and y, which are blank for an empty mask."""
    sums = np.count_nonzero(mask, axis=0), np.count_nonzero(mask, axis=1)
    centre = [round(s @ np.arange(len(s)) / s.sum(), 1) if s.any() else "" for s in sums]
    return [int(sums[0].sum()), *centre]


def measure(labels: Image.Image, parts: int | Sequence[int]) -> list[float | str]:
    """Each part's area, as a share of the photo, and its centroid in pixels; blank if absent."""
    pixels = np.asarray(labels)
    cells: list[float | str] = []
    for part in range(1, parts + 1) if isinstance(parts, int) else parts:
        count, *centre = pixels_and_centroid(pixels == part)
        cells += [round(int(count) / pixels.size, 5), *centre]
    return cells


@contextmanager
def writer(
    out: Path, parts: int | PartNames, about: str = "", skipped: Sequence[str] = ()
) -> Iterator[Callable[..., None]]:
    """Give a function that adds a photo. Both files take their places when all are added.

    `about` says which model this is. The reasons in `skipped` are read at the end.
    """
    names = PartNames(parts) if isinstance(parts, int) else parts
    is_flagged: list[bool] = []
    with (
        files.atomic(out / TABLE) as table_path,
        files.atomic(out / SHEET) as sheet_path,
        # Excel needs the byte order mark to read accents.
        table_path.open("w", encoding="utf-8-sig", errors="replace", newline="") as table_file,
        sheet_path.open("w", encoding="utf-8", errors="replace") as sheet,
    ):
        table = csv.writer(table_file, quoting=csv.QUOTE_NONNUMERIC)
        per_part = [
            as_text(f"{name}_{what}") for name in names.groups for what in ("area", "x", "y")
        ]
        # Programs that keep the mark garble the first column's name, so an unimportant one leads.
        table_file.write("overlay,")
        table.writerow(["mask", "path", "label", "confidence", *per_part, "flags"])
        sheet.write(f"{PAGE}<p>{html.escape(about)}</p><p>{_legend(names)}</p><main>\n")

        def add(
            path: Path,
            best: tuple[str, float] | None,
            labels: Image.Image,
            pictures: list[str],
            flags: Sequence[str] = (),
        ) -> None:
            verdict = [as_text(best[0]), round(best[1], 4)] if best else ["", ""]
            cells = [*verdict, *measure(labels, list(names.legend)), "; ".join(flags)]
            table.writerow([*pictures[:2], as_text(str(path)), *cells])
            sheet.write(_card(best, pictures, flags))
            is_flagged.append(bool(flags))

        yield add
        sheet.write(f"</main>{_summary(is_flagged, skipped)}</html>\n")


def _legend(names: PartNames) -> str:
    colours = [colour.tobytes().hex() for colour in palette.colours(names.parts)]
    return " ".join(
        f'<span><i style="background:#{colours[k - 1]}"></i>{html.escape(title)}</span>'
        for k, title in names.legend.items()
    )


def _card(best: tuple[str, float] | None, pictures: list[str], flags: Sequence[str]) -> str:
    overlay, mask, small = (quote(os.fsencode(picture)) for picture in pictures)
    name = html.escape(pictures[1].removeprefix("masks/").removesuffix(".png"))
    verdict = [f"<b>{html.escape(best[0])}</b> {best[1]:.0%}"] if best else []
    verdict += [f"<mark>{flag}</mark>" for flag in flags]
    return (
        f'<figure class="{"flagged" * bool(flags)}"><a href="{overlay}"><img src="{small}" '
        f'alt="{name} and its parts" loading="lazy"></a><figcaption><div>{" ".join(verdict)}</div>'
        f'{name} · <a href="{mask}">mask</a></figcaption></figure>\n'
    )


def _summary(is_flagged: list[bool], skipped: Sequence[str]) -> str:
    """It is known last, and the style puts it above the photos."""
    tables = " · ".join(f'<a href="{name}">{name}</a>' for name in (TABLE, PARTS_TABLE))
    text = f"<p>{len(is_flagged)} photos, {sum(is_flagged)} flagged · {tables}</p>"
    if any(is_flagged):
        text += '<label><input type="checkbox" id="first"> Flagged photos first</label>'
    if skipped:
        reasons = "".join(f"<li>{html.escape(reason)}</li>" for reason in skipped)
        text += f"<details {'open' * (len(skipped) <= 10)}>"
        text += f"<summary>{len(skipped)} skipped</summary><ul>{reasons}</ul></details>"
    return text
