"""From recorded rows to tables, and to the numbers in a sentence."""

from collections.abc import Sequence

import pandas as pd
from IPython.display import HTML, display

from pdisco.book.chapters import tell
from pdisco.engine.over_seeds import interval, paired, signed

__all__ = ["interval", "paired", "signed", "tell"]  # For the chapters.

NAMES = {
    "top1": "top-1",
    "foreground_iou": "foreground IoU",
    "nmi": "NMI",
    "ari": "ARI",
    "keypoint_error": "keypoint error",
    "on_object": "on the object",
    "mirror_agreement": "mirror agreement",
    "least_mirror_agreement": "its worst part",
    "upside_down": "upside down",
    "agreement": "two seeds agree",
    "covered": "share of the photo",
    "moved": "foreground moved",
    "shared_wings": "wings on one part",
    "shared_legs": "legs on one part",
    "least_presence": "rarest part's presence",
    "least_on_object": "worst part on object",
    **{f"iou_{part}": f"{part} IoU" for part in ("head", "body", "wings", "tail")},
}


def where(rows: pd.DataFrame, **labels: object) -> pd.DataFrame:
    return rows[(rows[list(labels)] == pd.Series(labels)).all(axis=1)] if len(rows) else rows


def main_metric(rows: pd.DataFrame) -> str:
    """The metric by which a data set's parts are judged, as far as it has ground truth."""
    return next(m for m in ("nmi", "foreground_iou", "top1", "area") if m in rows.dropna(axis=1))


def measured(rows: pd.DataFrame, metrics: Sequence[str]) -> list[str]:
    return [metric for metric in metrics if metric in rows and rows[metric].notna().any()]


def summary(rows: pd.DataFrame, by: Sequence[str], metrics: Sequence[str]) -> pd.DataFrame:
    """Mean ± standard deviation over the seeds."""

    def cell(values: pd.Series) -> str:
        spread = f" ± {values.std():.1f}" if values.count() > 1 else ""
        return f"{values.mean():.1f}{spread}" if values.count() else ""

    groups = rows.groupby(list(by), sort=False)
    return groups[measured(rows, metrics)].agg(cell).assign(seeds=groups.size())


def show(table: pd.DataFrame) -> None:
    """A row's labels share one column, which stays in view when a phone scrolls the others."""
    levels = ["K" if name == "parts" else name or "" for name in table.index.names]
    labels = [", ".join(map(str, row)) for row in table.index.to_frame().to_numpy()]
    text = table.rename(columns=NAMES).rename_axis(columns=None).reset_index(drop=True)
    text.insert(0, ", ".join(levels), labels)
    page = text.to_html(index=False, na_rep="", float_format="{:.1f}".format, justify="left")
    display(HTML(page.replace(" ± ", "&nbsp;±&nbsp;")))
