"""From recorded rows to tables, and to the numbers in a sentence."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from IPython.display import HTML, Markdown, display
from scipy import stats

NAMES = {
    "top1": "top-1",
    "foreground_iou": "foreground IoU",
    "nmi": "NMI",
    "ari": "ARI",
    "keypoint_error": "keypoint error",
    "shared_wings": "wings on one part",
    "shared_legs": "legs on one part",
    "least_presence": "rarest part's presence",
    "least_on_object": "worst part on object",
    **{f"iou_{part}": f"{part} IoU" for part in ("head", "body", "wings", "tail")},
}


def interval(values: pd.Series) -> tuple[float, float]:
    """Student's 95% interval of the mean over seeds."""
    margin = stats.t.ppf(0.975, len(values) - 1) * pd.Series(values).sem()
    return np.mean(values) - margin, np.mean(values) + margin


def signed(differences: pd.Series) -> str:
    """A mean difference with its interval, as in "+1.2 (+0.4 to +2.0)"."""
    low, high = interval(differences)
    return f"{differences.mean():+.1f} ({low:+.1f} to {high:+.1f})".replace("-", "−")


def where(rows: pd.DataFrame, **labels: object) -> pd.DataFrame:
    return rows[(rows[list(labels)] == pd.Series(labels)).all(axis=1)] if len(rows) else rows


def measured(rows: pd.DataFrame, metrics: Sequence[str]) -> list[str]:
    return [metric for metric in metrics if metric in rows and rows[metric].notna().any()]


def paired(rows: pd.DataFrame, factor: str, reference: str, by: Sequence[str] = ()) -> pd.DataFrame:
    """Each run's scores minus those of the run with the same seed and `reference` as its factor."""
    keys = [*by, "seed"]
    scores = rows.set_index([factor, *keys]).select_dtypes("number")
    others = scores.drop(reference, level=0)
    baseline = scores.loc[reference].reindex(others.index.droplevel(0))
    return (others - baseline.to_numpy()).reset_index()


def summary(rows: pd.DataFrame, by: Sequence[str], metrics: Sequence[str]) -> pd.DataFrame:
    """Mean ± standard deviation over the seeds."""

    def cell(values: pd.Series) -> str:
        spread = f" ± {values.std():.1f}" if values.count() > 1 else ""
        return f"{values.mean():.1f}{spread}" if values.count() else ""

    groups = rows.groupby(list(by), sort=False)
    return groups[measured(rows, metrics)].agg(cell).assign(seeds=groups.size())


def show(table: pd.DataFrame) -> None:
    text = table.rename(columns=NAMES).reset_index().rename(columns={"parts": "K"})
    page = text.to_html(index=False, na_rep="", float_format="{:.1f}".format, justify="left")
    display(HTML(page.replace(" ± ", "&nbsp;±&nbsp;")))


def tell(text: str) -> None:
    if text:
        display(Markdown(text))
