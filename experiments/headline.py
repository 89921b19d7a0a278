"""Our defaults beside the paper's figures, for the README, the front page and the results."""

from collections.abc import Sequence

import pandas as pd

from experiments import plan, records
from experiments.summaries import summary, where

PAPERS_SETTING = {"flowers": "ViT-B, 224 px", "cub": "ViT-B, 518 px, 200 classes"}


def rows() -> pd.DataFrame:
    return records.table([*plan.headline(), *plan.headline(448)])


def published(dataset: str, method: str = "PDiscoFormer") -> pd.DataFrame:
    return where(records.published(), dataset=dataset, method=method).set_index("parts")


def beside_published(dataset: str, metrics: Sequence[str]) -> pd.DataFrame:
    ours = where(rows(), dataset=dataset)
    classes = ", 50 classes" if dataset == "cub" else ""
    ours = ours.assign(setting=[f"ViT-S, {size} px{classes}" for size in ours["size"]])
    theirs = published(dataset).reset_index().assign(setting=PAPERS_SETTING[dataset])
    both = pd.concat([ours, theirs[theirs.parts.isin(ours.parts)]])
    return summary(
        both.sort_values("parts", kind="stable"), ["parts", "method", "setting"], metrics
    )


def flowers() -> str:
    ours = (
        where(rows(), dataset="flowers", method="pdisco").groupby("parts").mean(numeric_only=True)
    )
    both = (ours, published("flowers").sort_index())
    our_iou, their_iou = (" / ".join(f"{v:.1f}" for v in each.foreground_iou) for each in both)
    our_top1, their_top1 = (f"{each.top1.mean():.1f}" for each in both)
    return (
        f"On Flowers-102, with {' / '.join(map(str, ours.index))} parts, our foreground IoU is "
        f"{our_iou}, where the paper has {their_iou}. Our top-1 accuracy is lower: {our_top1} "
        f"against {their_top1}."
    )
