"""What a comparison's scores cannot show: the parts themselves, and whether seeds agree on them."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from pdisco.data import Sample, views
from pdisco.display import figures
from pdisco.scoring.agreement import agreement, maps_of
from pdisco.storage.runs import Run

COMPARED, SHOWN = 48, 6


class Variant:
    """Some of the scored photos, and for each seed their maps (B, K+1, H, W)."""

    def __init__(self, scored: Sequence[Sample], device: torch.device) -> None:
        self.photos, self.device = figures.spread(scored, COMPARED), device
        self.maps: list[Tensor] = []

    def add(self, run: Run) -> None:
        self.maps.append(maps_of(run.model, self.photos, self.device))

    @property
    def agreement(self) -> float:
        """The mean over every two seeds."""
        return float(np.mean([agreement(*two) for two in combinations(self.maps, 2)]))


def with_agreement(table: pd.DataFrame, variants: Mapping[str, Variant]) -> pd.DataFrame:
    """A comparison's table, with a row for each variant that has more than one seed."""
    rows = [
        {"variant": name, "metric": "agreement", "seeds": len(each.maps), "mean": each.agreement}
        for name, each in variants.items()
        if len(each.maps) > 1
    ]
    return pd.concat([table, pd.DataFrame(rows)], ignore_index=True) if rows else table


def sheet(variants: Mapping[str, Variant]) -> Figure:
    """A row of the same photos for each variant, under the parts of its first seed."""
    rows, titles, above = [], [], None
    for name, variant in variants.items():
        shown = figures.spread(variant.photos, SHOWN)
        photos = [views.centre_crop(sample.open(), figures.SIDE) for sample in shown]
        if shown != above:
            rows.append(photos)
            titles.append("photo")
        maps = [variant.maps[0][variant.photos.index(sample)] for sample in shown]
        rows.append([figures.tinted(*pair) for pair in zip(photos, maps, strict=True)])
        seeds = f"\nagreement {variant.agreement:.0f}%" if len(variant.maps) > 1 else ""
        titles.append(f"{name if len(name) < 20 else name[:18] + '…'}{seeds}")
        above = shown
    most = max(variant.maps[0].shape[1] - 1 for variant in variants.values())
    width = max(map(len, rows))
    return figures.grid(
        [row + [np.ones((1, 1, 3))] * (width - len(row)) for row in rows], (), titles, most
    )
