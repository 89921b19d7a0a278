"""The contact sheet of `predict`: each photo beside its parts, or one part cut out of them all."""

import html
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import numpy as np
from PIL import Image

from pdisco._support import files
from pdisco.engine import palette
from pdisco.engine.names import PartNames
from pdisco.photos.colours import sampled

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
[hidden] {display: none !important} select {font: inherit; max-width: 100%}
#by-part {order: 1} #by-part div {display: flex; flex-wrap: wrap; gap: .4rem}
#by-part a {width: 96px; color: inherit; text-decoration: none; font-size: .7rem}
#by-part img {display: block; width: 96px; height: 96px; object-fit: cover}
#by-part b {display: block; height: 1.2rem; outline: 1px solid #8886; outline-offset: -1px}
</style>
<h1>Discovered parts</h1>
"""
# A WebP is at most 16,383 pixels wide.
_CUT_OUT_SIDE, _WIDEST, _BEHIND = 96, 16_000, (128, 128, 128)
# One picture holds a photo's cut-outs, so no other file is loaded when the part changes.
_BY_PART = """<section id="by-part" hidden></section><script>
const make = (name, properties, ...children) => {
  const node = Object.assign(document.createElement(name), properties);
  node.append(...children);
  return node;
};
const [view, section] = ["view", "by-part"].map((id) => document.getElementById(id));
view.onchange = () => {
  const part = view.selectedIndex - 1, classes = new Map();
  section.hidden = part < 0;
  document.querySelectorAll("main, label:has(#first)").forEach((x) => { x.hidden = part >= 0; });
  for (const { dataset } of part < 0 ? [] : document.querySelectorAll("main figure")) {
    const colour = dataset.colours.split(" ")[part], swatch = make("b");
    const picture = make("img", { loading: "lazy", src: dataset.parts, alt: "" });
    const count = view.length - 1;
    picture.style.objectPosition = `${count > 1 ? 100 * part / (count - 1) : 0}% 0`;
    swatch.style.background = colour && `#${colour}`;
    if (!classes.has(dataset.group)) classes.set(dataset.group, make("div"));
    const link = make("a", { href: dataset.overlay, title: dataset.name }, picture, swatch);
    link.append(dataset.name.split("/").pop().slice(-34), dataset.marks && ` (${dataset.marks})`);
    classes.get(dataset.group).append(link);
  }
  section.replaceChildren(...[...classes.keys()].sort().flatMap(
    (name) => [make("h2", {}, name || "No class"), classes.get(name)]));
};
view.onchange();
</script>"""


def thumbnail(photo: Image.Image, overlay: Image.Image, side: int = 240) -> Image.Image:
    """The photo beside its overlay."""
    width, height = (max(1, side * length // max(photo.size)) for length in photo.size)
    pair = Image.new("RGB", (2 * width, height))
    for i, picture in enumerate((photo, overlay)):
        pair.paste(picture.resize((width, height), reducing_gap=3), (i * width, 0))
    return pair


def cut_outs(photo: Image.Image, labels: Image.Image, parts: Sequence[int]) -> Image.Image:
    """Each part by itself, as large as fits a square, and those squares side by side."""
    side = min(_CUT_OUT_SIDE, _WIDEST // len(parts))
    strip, small = Image.new("RGB", (side * len(parts), side), _BEHIND), np.asarray(sampled(labels))
    colours = photo.resize(small.shape[::-1], reducing_gap=2)
    for i, part in enumerate(parts):
        mask = Image.fromarray(small == part)
        if box := mask.getbbox():
            alone = Image.composite(colours, Image.new("RGB", mask.size, _BEHIND), mask).crop(box)
            alone = alone.resize([max(1, (side - 4) * n // max(alone.size)) for n in alone.size])
            strip.paste(alone, (i * side + (side - alone.width) // 2, (side - alone.height) // 2))
    return strip


@contextmanager
def writer(
    out: Path, names: PartNames, about: str = "", skipped: Sequence[str] = ()
) -> Iterator[Callable[..., None]]:
    """Give a function that adds a photo. The sheet takes its place when all are added.

    `about` says which model this is. The reasons in `skipped` are read at the end.
    """
    flagged: list[bool] = []
    with (
        files.atomic(out / SHEET) as partial,
        partial.open("w", encoding="utf-8", errors="replace") as sheet,
    ):
        sheet.write(f"{PAGE}<p>{html.escape(about)}</p><p>{_legend(names)}</p><main>\n")

        def add(
            best: tuple[str, float] | None,
            pictures: list[str],
            flags: Sequence[str] = (),
            edited: bool = False,
            folder_class: str = "",
            colours: Mapping[int, Sequence[float]] = {},
        ) -> None:
            rgb = [bytes(map(round, colours.get(k, ())[:3])).hex() for k in names.legend]
            group = folder_class or (best[0] if best else "")
            sheet.write(_card(best, pictures, flags, edited, group, " ".join(rgb)))
            flagged.append(bool(flags))

        yield add
        sheet.write(f"</main>{_summary(flagged, skipped)}{_views(names)}{_BY_PART}</html>\n")


def _views(names: PartNames) -> str:
    titles = ["whole photos", *(f"only {title}" for title in names.legend.values())]
    options = "".join(f"<option>{html.escape(title)}</option>" for title in titles)
    return f'<label>Show <select id="view">{options}</select></label>'


def _legend(names: PartNames) -> str:
    colours = [colour.tobytes().hex() for colour in palette.colours(names.parts)]
    return " ".join(
        f'<span><i style="background:#{colours[k - 1]}"></i>{html.escape(title)}</span>'
        for k, title in names.legend.items()
    )


def _card(
    best: tuple[str, float] | None,
    pictures: list[str],
    flags: Sequence[str],
    edited: bool,
    group: str,
    colours: str,
) -> str:
    overlay, mask, small, *strip = (quote(os.fsencode(picture)) for picture in pictures)
    name, marks = (
        pictures[1].removeprefix("masks/").removesuffix(".png"),
        [*flags, *["edited"] * edited],
    )
    data = {"name": name, "group": group, "marks": ", ".join(marks), "colours": colours}
    data |= {"overlay": overlay, "parts": "".join(strip)}
    hidden = " ".join(f'data-{key}="{html.escape(value)}"' for key, value in data.items())
    verdict = [f"<b>{html.escape(best[0])}</b> {best[1]:.0%}"] if best else []
    verdict += [f"<mark>{mark}</mark>" for mark in marks]
    return (
        f'<figure class="{"flagged" * bool(flags)}" {hidden}><a href="{overlay}">'
        f'<img src="{small}" alt="{html.escape(name)} and its parts" loading="lazy"></a>'
        f"<figcaption><div>{' '.join(verdict)}</div>"
        f'{html.escape(name)} · <a href="{mask}">mask</a></figcaption></figure>\n'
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
