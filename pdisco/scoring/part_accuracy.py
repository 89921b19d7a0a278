"""Which part tells the classes apart: how often each part's vote alone gives the right class."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from scipy.stats import binomtest

from pdisco.storage.runs import Run


def table(metrics: dict[str, Any], titles: Sequence[str]) -> pd.DataFrame:
    """A row a part: its `accuracy`, and Wilson's 95% interval from `low` to `high`, in percent.

    It is empty where the metrics have none: with no classes, or in a run of the first release.
    """
    photos, rows = metrics["n_test"], {}
    for title, accuracy in zip(titles, metrics["parts"].get("accuracy", ()), strict=False):
        low, high = binomtest(round(accuracy * photos / 100), photos).proportion_ci(method="wilson")
        rows[title] = accuracy, 100 * low, 100 * high
    return pd.DataFrame.from_dict(rows, "index", columns=["accuracy", "low", "high"])


def of_run(run: Run) -> pd.DataFrame:
    return table(run.metrics, run.names.titles)


def verdict(parts: pd.DataFrame, photos: int) -> str:
    """One part counts as better than another only if their intervals do not overlap."""
    best = parts.accuracy.idxmax()
    rivals = parts.index[parts.high >= parts.low[best]]
    if len(rivals) == len(parts):
        return f"{photos} photos are too few to tell which part is best: the intervals all overlap."
    if len(rivals) == 1:
        return f"The classes are told apart best by {best}."
    return f"The best is one of {', '.join(rivals)}; {photos} photos are too few to tell which."


def in_words(parts: pd.DataFrame, photos: int) -> str:
    if len(parts) < 2:
        return ""
    width = max(map(len, parts.index))
    lines = [
        f"  {title:{width}} {accuracy:5.1f} ({low:.1f} to {high:.1f})"
        for title, accuracy, low, high in parts.itertuples()
    ]
    heading = "Top-1 from each part's vote alone, with its 95% interval:"
    return "\n".join([heading, *lines, verdict(parts, photos), "", ""])
