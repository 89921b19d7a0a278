"""The table and the contact sheet of `predict`, written a photo at a time."""

import csv
import html
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import numpy as np
from PIL import Image

from pdisco._support import files
from pdisco.display import palette

TABLE, SHEET = "predictions.csv", "index.html"
PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Discovered parts</title><link rel="icon" href="data:,">
<style>
:root {color-scheme: light dark; font-family: system-ui, sans-serif}
main {display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(20rem, 1fr))}
figure {margin: 0; overflow-wrap: anywhere} img {width: 100%; height: 11rem; object-fit: contain}
i {display: inline-block; width: 1em; height: 1em; margin: 0 .3em -.15em 0} span {margin-right: 1em}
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


def measure(labels: Image.Image, parts: int) -> list[float | str]:
    """Each part's area, as a share of the photo, and its centroid in pixels; blank if absent."""
    pixels = np.asarray(labels)
    cells: list[float | str] = []
    for part in range(1, parts + 1):
        mask = pixels == part
        sums = mask.sum(0), mask.sum(1)
        centre = [round(s @ np.arange(len(s)) / s.sum(), 1) if s.any() else "" for s in sums]
        cells += [round(sums[0].sum() / mask.size, 5), *centre]
    return cells


@contextmanager
def writer(out: Path, parts: int) -> Iterator[Callable[..., None]]:
    """Give a function that adds a photo. Both files take their places when all are added."""
    with (
        files.atomic(out / TABLE) as table_path,
        files.atomic(out / SHEET) as sheet_path,
        # Excel needs the byte order mark to read accents.
        table_path.open("w", encoding="utf-8-sig", errors="replace", newline="") as table_file,
        sheet_path.open("w", encoding="utf-8", errors="replace") as sheet,
    ):
        table = csv.writer(table_file, quoting=csv.QUOTE_NONNUMERIC)
        per_part = [f"part{k}_{what}" for k in range(1, parts + 1) for what in ("area", "x", "y")]
        # Programs that keep the mark garble the first column's name, so an unimportant one leads.
        table_file.write("overlay,")
        table.writerow(["mask", "path", "label", "confidence", *per_part])
        legend = "".join(
            f'<span><i style="background:#{colour.tobytes().hex()}"></i>part&nbsp;{k}</span> '
            for k, colour in enumerate(palette.colours(parts)[:-1], 1)
        )
        sheet.write(f'{PAGE}<p>{legend}<a href="{TABLE}">{TABLE}</a></p><main>\n')

        def add(
            path: Path, best: tuple[str, float] | None, labels: Image.Image, pictures: list[str]
        ) -> None:
            verdict = [as_text(best[0]), round(best[1], 4)] if best else ["", ""]
            table.writerow([*pictures[:2], as_text(str(path)), *verdict, *measure(labels, parts)])
            overlay, mask, small = (quote(os.fsencode(picture)) for picture in pictures)
            name = html.escape(pictures[1].removeprefix("masks/").removesuffix(".png"))
            label = f"<b>{html.escape(best[0])}</b> {best[1]:.0%}<br>" if best else ""
            sheet.write(
                f'<figure><a href="{overlay}"><img src="{small}" alt="{name} and its parts" '
                f'loading="lazy"></a><figcaption>{label}{name} · <a href="{mask}">mask</a>'
                "</figcaption></figure>\n"
            )

        yield add
        sheet.write("</main></html>\n")
