"""The figures of a run, and the style that they share with the book."""

import base64
import html
import io
import math
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from pdisco._support import files
from pdisco.data import Dataset, Sample, spread, views
from pdisco.engine import palette
from pdisco.engine.backbones import Backbone
from pdisco.engine.names import PartNames
from pdisco.engine.runs import Run
from pdisco.model import Output, PDiscoFormer

SIDE = 280
# In inches. A wider figure's text is too small on a phone, so a grid is then wrapped.
_NARROW, _NARROW_COLUMNS = 4.5, 3
_SIDEWAYS: dict[str, Any] = {"rotation": 90, "ha": "right", "va": "center", "fontsize": 9}
_SIDEWAYS |= {"parse_math": False, "multialignment": "center"}
STYLE = sns.axes_style("ticks") | {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
}


class Grid(Figure):
    """Rows of pictures. A wide one can draw itself again in fewer columns, for a phone."""

    narrow: Callable[[], Figure] | None = None


def use_style() -> None:
    sns.set_theme("notebook", rc=STYLE, palette=palette.COLOURS, font_scale=0.9)


def render(figure: Figure, kind: str = "png") -> bytes:
    # A class name in a script that the font lacks is no reason to alarm anyone.
    with warnings.catch_warnings(action="ignore"):
        figure.savefig(buffer := io.BytesIO(), format=kind, dpi=120, bbox_inches="tight")
    return buffer.getvalue()


def show(figure: Figure, caption: str, alt: str) -> None:
    """Display a figure with a caption and alt text, alike in JupyterLab and in the book."""
    from IPython.display import HTML, display  # A run saves its figures without IPython.

    photos = any(axes.images and not axes.axison for axes in figure.axes)
    kind = "jpeg" if photos else "png"

    def address(of: Figure) -> str:
        return f"data:image/{kind};base64,{base64.b64encode(render(of, kind)).decode()}"

    image = f'<img src="{address(figure)}" alt="{html.escape(alt)}" style="max-width:100%">'
    if isinstance(figure, Grid) and (narrow := figure.narrow):
        image = f'<source media="(max-width: 600px)" srcset="{address(narrow())}">{image}'
    caption = re.sub("`(.+?)`", r"<code>\1</code>", html.escape(caption))
    display(HTML(f"<figure><picture>{image}</picture><figcaption>{caption}</figcaption></figure>"))


def grid(
    rows: Sequence[Sequence[Image.Image | np.ndarray]],
    titles: Sequence[str] = (),
    row_titles: Sequence[str] = (),
    parts: int | Sequence[str] | PartNames = 0,
    decorate: Callable[[Axes, int, int], object] | None = None,
) -> Figure:
    """Rows of pictures; arrays are drawn from 0 to 1. `parts`, a count or names, adds a legend.

    `decorate` draws on the panel of each row and column.
    """
    count = len(rows[0])

    def draw(columns: int, width: float, font: int) -> Grid:
        bands, side = math.ceil(count / columns), min(2.4, width / columns)
        height = bands * ((side + 0.1) * len(rows) + 0.25 * bool(titles)) + 0.4 * bool(parts)
        figure = Grid((side * columns + 0.3 * bool(row_titles), height), layout="constrained")
        panels = figure.subplots(bands * len(rows), columns, squeeze=False)
        for axes in panels.flat:
            axes.set_axis_off()
        for r, row in enumerate(rows):
            for c, picture in enumerate(row[:count]):
                axes = panels[c // columns * len(rows) + r, c % columns]
                rgb = picture.convert("RGB") if isinstance(picture, Image.Image) else picture
                axes.imshow(rgb, cmap="cividis", vmin=0, vmax=1)
                if r * count + c < len(titles):
                    axes.set_title(titles[r * count + c], fontsize=font, parse_math=False)
                if c % columns == 0 and r < len(row_titles):
                    axes.text(-0.04, 0.5, row_titles[r], transform=axes.transAxes, **_SIDEWAYS)
                if decorate:
                    decorate(axes, r, c)
        if parts:
            _add_legend(figure, PartNames(parts) if isinstance(parts, int) else parts)
        return figure

    figure = draw(count, 8.6, 9)
    if figure.get_figwidth() > _NARROW + 0.3:
        columns = math.ceil(count / math.ceil(count / _NARROW_COLUMNS))
        figure.narrow = lambda: draw(columns, min(_NARROW, 1.8 * columns), 10)
    return figure


def _add_legend(figure: Figure, parts: Sequence[str] | PartNames) -> None:
    titles = parts.legend if isinstance(parts, PartNames) else dict(enumerate(parts, 1))
    colours = palette.colours(max(titles))[[*(label - 1 for label in titles), -1]]
    swatches = [Patch(color=colour / 255) for colour in colours]
    texts = [title.replace("$", r"\$") for title in [*titles.values(), "background"]]
    letters = int(11 * figure.get_figwidth())
    columns = min(len(texts), 9, max(2, letters // (max(map(len, texts)) + 2)))
    layout = {"ncols": columns, "handlelength": 1, "columnspacing": 1}
    figure.legend(swatches, texts, loc="outside lower center", **layout)


@torch.no_grad()
def features_of(backbone: Backbone, photos: Sequence[Image.Image], size: int = 224) -> torch.Tensor:
    """Features z (B, D, H, W) of the centre crops of a few photos."""
    crops = [views.to_tensor(views.centre_crop(photo, size)) for photo in photos]
    return backbone.cpu()(backbone.normalise(torch.stack(crops)))


@torch.no_grad()
def look(model: PDiscoFormer, photos: Sequence[Image.Image]) -> Output:
    """What a model makes of the centre crops of a few photos."""
    return model.head.cpu()(features_of(model.backbone, photos, model.image_size))


def tinted(
    photo: Image.Image, maps: torch.Tensor | np.ndarray, names: PartNames | None = None
) -> Image.Image:
    """A photo's centre crop under its maps (K+1, H, W)."""
    labels = palette.label_image(np.asarray(maps), (SIDE, SIDE))
    labels = palette.merged(np.asarray(labels), names) if names else labels
    return palette.overlay(views.centre_crop(photo, SIDE), labels)


def preview(dataset: Dataset, count: int = 6) -> Figure:
    """Some training photos with their classes, over their true masks where they have any."""
    samples = spread(dataset.train, count)
    rows = [[views.centre_crop(sample.open(), SIDE) for sample in samples]]
    if masks := [views.centre_crop(s.mask.open(), SIDE, nearest=True) for s in samples if s.mask]:
        rows.append([palette.coloured(np.asarray(m), len(dataset.true_parts) or 1) for m in masks])
    titles = [dataset.classes[sample.label][:22] for sample in samples if dataset.classes]
    names = (dataset.true_parts or ["object"]) if masks else []
    return grid(rows, titles, ["photo", "true mask"], names if len(names) < 9 else 0)


def part_maps(
    model: PDiscoFormer, samples: Sequence[Sample], count: int = 12, names: PartNames | None = None
) -> Figure:
    """Photos at even steps through `samples`, each over its discovered parts."""
    photos = [views.centre_crop(s.open(), model.image_size) for s in spread(samples, count)]
    parts = [tinted(photo, look(model, [photo]).maps[0], names) for photo in photos]
    rows = [row[i : i + 6] for i in range(0, len(photos), 6) for row in (photos, parts)]
    return grid(rows, parts=names or model.head.parts)


def loss_curves(history: pd.DataFrame) -> Figure:
    """A panel for each loss, before its weight."""
    figure = Figure((_NARROW, 1.4 * math.ceil(history.shape[1] / 2)), layout="constrained")
    for i, name in enumerate(history, 1):
        axes = figure.add_subplot(math.ceil(history.shape[1] / 2), 2, i)
        sns.lineplot(history[name], ax=axes, color=palette.COLOURS[5], marker="o", markersize=4)
        axes.set(title=name.replace("_", " "), xlabel="", ylabel="")
        axes.locator_params("x", integer=True, nbins=4)
    figure.supxlabel("epoch")
    return figure


def save_run_figures(run: Run, model: PDiscoFormer, samples: Sequence[Sample]) -> None:
    if len(history := run.history):
        files.write(run.folder / files.LOSSES_FIGURE, render(loss_curves(history)))
    files.write(run.folder / files.PARTS_FIGURE, render(part_maps(model, samples, names=run.names)))
