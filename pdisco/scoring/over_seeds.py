"""Scores over several seeds: paired differences, and their intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

__all__ = ["flatten", "in_words", "interval", "paired", "signed", "tidy"]


def flatten(metrics: dict[str, Any]) -> dict[str, float]:
    """A run's metrics as single numbers. Shape measures become means over the parts in use.

    `covered` is the area of all the parts together.
    """
    parts = {name: np.array(values) for name, values in metrics["parts"].items()}
    in_use = parts["presence"] + 1e-9
    scores = {name: value for name, value in metrics.items() if name != "parts"}
    scores |= {name: np.average(values, weights=in_use) for name, values in parts.items()}
    scores["covered"] = parts["area"].sum()
    return scores | {f"least_{n}": parts[n].min() for n in ("presence", "on_object") if n in parts}


def interval(values: pd.Series) -> tuple[float, float]:
    """Student's 95% interval of the mean over seeds."""
    margin = stats.t.ppf(0.975, len(values) - 1) * pd.Series(values).sem()
    return np.mean(values) - margin, np.mean(values) + margin


def signed(differences: pd.Series) -> str:
    """A mean difference with its interval, as in "+1.2 (+0.4 to +2.0)", if the seeds spread."""
    return _signed(differences.mean(), *(interval(differences) if _spread(differences) else ()))


def _spread(values: pd.Series) -> bool:
    """Seeds that all score the same say nothing of how far another might differ."""
    return bool(pd.Series(values).std() > 1e-9)


def _signed(mean: float, *bounds: float) -> str:
    text = f"{mean:+.1f}" + (f" ({bounds[0]:+.1f} to {bounds[1]:+.1f})" if bounds else "")
    return text.replace("-", "−")


def paired(rows: pd.DataFrame, factor: str, reference: Any, by: Sequence[str] = ()) -> pd.DataFrame:
    """Each run's scores minus those of the run with the same seed and `reference` as its factor."""
    scores = rows.set_index([factor, *by, "seed"]).select_dtypes("number")
    others = scores.drop(reference, level=0)
    baseline = scores.loc[reference].reindex(others.index.droplevel(0))
    return (others - baseline.to_numpy()).reset_index()


def tidy(rows: pd.DataFrame) -> pd.DataFrame:
    """From a row for each `variant` and `seed` to the table that `pdisco.compare` describes."""
    metrics = [c for c in rows.columns.drop(["variant", "seed"]) if not c.startswith("n_")]
    variants = {
        name: group.set_index("seed") for name, group in rows.groupby("variant", sort=False)
    }
    reference, lines = next(iter(variants.values())), []
    for metric in metrics:
        for name, group in variants.items():
            values = group[metric].dropna()
            if values.empty:
                continue
            line = {"variant": name, "metric": metric, "seeds": len(values)}
            line |= {"mean": values.mean(), "sd": values.std()}
            differences = (values - reference[metric]).dropna()
            line["difference"] = differences.mean()
            line["low"], line["high"] = (
                interval(differences) if _spread(differences) else 2 * [np.nan]
            )
            lines.append(line)
    table = pd.DataFrame(lines)
    return table if table.seeds.max() > 1 else table.dropna(axis=1, how="all")


def in_words(table: pd.DataFrame) -> str:
    """That table as text, with a block for each metric."""
    reference = table.variant.iloc[0]
    width = max(len(str(name)) for name in table.variant)
    spread = " ± sd over the seeds" if "sd" in table else " of one seed"
    bounds = " with its 95% interval" if "low" in table else ""
    lines = [f"The mean{spread}, and the difference from {reference}{bounds}:"]
    for metric, rows in table.groupby("metric", sort=False):
        lines.append(str(metric))
        for row in rows.to_dict("records"):
            known = {name: value for name, value in row.items() if pd.notna(value)}
            line = f"  {row['variant']!s:{width}} {row['mean']:6.1f}"
            line += f" ± {known['sd']:4.1f}" if "sd" in known else ""
            if row["variant"] != reference and "difference" in known:
                ends = [known[end] for end in ("low", "high") if end in known]
                line += f"  {_signed(known['difference'], *ends)}"
            lines.append(line)
    return "\n".join(lines)
