"""Our figures beside the paper's, for the README, the front page and the results."""

import textwrap
from collections.abc import Sequence

import pandas as pd

from experiments import claim, plan, records, reproduction
from experiments.summaries import summary, where

PAPERS_SETTING = {"flowers": "ViT-B", "cub": "ViT-B, 518 px, 200 classes"}
TABLE_1, TABLE_C = "PDiscoFormer", "PDiscoFormer, fully frozen ViT-B"
SOURCES = {"paper, frozen": TABLE_C, "paper, in full": TABLE_1}
POOR_IOU = 55


def published(dataset: str, method: str = TABLE_1) -> pd.DataFrame:
    table = where(records.published(), dataset=dataset, method=method)
    return table.set_index("parts").sort_index()


def reproduction_rows() -> pd.DataFrame:
    return records.table(reproduction.flowers()).sort_values(["parts", "seed"], kind="stable")


def reproduction_table(metric: str) -> pd.DataFrame:
    """A column for each K; a row for our mean, our median, k-means and each published figure."""
    rows = reproduction_rows()
    ours = where(rows, method=reproduction.FROZEN).groupby("parts")[metric]
    lines = {
        "ours, mean ± sd": ours.agg(lambda seeds: f"{seeds.mean():.1f} ± {seeds.std():.1f}"),
        "ours, median": ours.median(),
        "paper, frozen (Table C)": published("flowers", TABLE_C)[metric],
        "paper, in full (Table 1)": published("flowers")[metric],
        "k-means alone": where(rows, method=reproduction.KMEANS).groupby("parts")[metric].mean(),
    }
    table = pd.DataFrame(lines).dropna(axis=1).T.add_prefix("K=")
    return table.map(lambda value: value if isinstance(value, str) else f"{value:.1f}")


def poor_and_other_runs() -> pd.DataFrame:
    ours = where(reproduction_rows(), method=reproduction.FROZEN)
    kinds = ours.foreground_iou.lt(POOR_IOU).map({True: "poor", False: "others"})
    return ours.assign(runs=kinds).sort_values(["parts", "runs"])


def reproduced() -> str:
    ours = where(reproduction_rows(), method=reproduction.FROZEN, parts=4)
    full, frozen = (published("flowers", method).loc[4] for method in (TABLE_1, TABLE_C))
    iou = ours.foreground_iou
    return (
        f"On Flowers-102 with four parts, the paper's training on its own backbone, frozen, gives "
        f"us a foreground IoU of {iou.mean():.1f}, with {len(iou)} seeds from {iou.min():.1f} to "
        f"{iou.max():.1f}. The paper has {frozen.foreground_iou:.1f} frozen and "
        f"{full.foreground_iou:.1f} in full, from one run each. Our top-1 accuracy is "
        f"{ours.top1.mean():.1f}, and theirs {frozen.top1:.1f} and {full.top1:.1f}."
    )


def reproduction_markdown() -> str:
    table = reproduction_table("foreground_iou")
    lines = [["Foreground IoU", *table], ["---"] * (1 + table.shape[1]), *table.itertuples()]
    cells = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"{textwrap.fill(reproduced(), 100)}\n\n{cells}"


def birds_beside_published(metrics: Sequence[str]) -> pd.DataFrame:
    ours = records.table(reproduction.birds())
    theirs = [
        published("cub", method).loc[list(reproduction.BIRD_PARTS)].assign(method=name)
        for name, method in SOURCES.items()
    ]
    both = pd.concat([ours, pd.concat(theirs).reset_index()]).sort_values("parts", kind="stable")
    return summary(both, ["parts", "method"], metrics).drop(columns="seeds")


def priors() -> str:
    iou = where(records.table(claim.flowers()), parts=4).groupby("prior").foreground_iou.mean()
    tv, concentration, none = iou[list(claim.PRIORS.values())]
    return (
        f"On Flowers with four parts, the foreground IoU is {tv:.1f} under total variation, "
        f"{concentration:.1f} under concentration and {none:.1f} with no prior."
    )


def priors_on_birds() -> str:
    means = where(records.table(claim.birds()), parts=8).groupby("prior").mean(numeric_only=True)
    tv, concentration, none = (means.loc[prior] for prior in claim.PRIORS.values())
    return (
        f"On CUB's birds with eight parts, two wings that lie far apart share a part in "
        f"{tv.shared_wings:.0f}% of photos under total variation, "
        f"{concentration.shared_wings:.0f}% under concentration and {none.shared_wings:.0f}% with "
        f"no prior. But in our short training on a subset of CUB, concentration has the best "
        f"top-1: {concentration.top1:.1f}, against {tv.top1:.1f} under total variation."
    )


def rows() -> pd.DataFrame:
    """Those of the `fast` recipe."""
    return records.table([*plan.headline(), *plan.headline(448)])


def beside_published(dataset: str, metrics: Sequence[str]) -> pd.DataFrame:
    ours = where(rows(), dataset=dataset)
    settings = [
        "ViT-S" if dataset == "flowers" else f"ViT-S, {size} px, {classes} classes"
        for size, classes in zip(ours["size"], ours.classes, strict=True)
    ]
    theirs = published(dataset).reset_index().assign(setting=PAPERS_SETTING[dataset])
    both = pd.concat([ours.assign(setting=settings), theirs[theirs.parts.isin(ours.parts)]])
    return summary(
        both.sort_values("parts", kind="stable"), ["parts", "method", "setting"], metrics
    )


def flowers() -> str:
    ours = where(rows(), dataset="flowers", method="pdisco")
    iou = ours.groupby("parts").foreground_iou.mean()
    return (
        f"Our own quicker recipe, `fast`, has an IoU of {' / '.join(f'{v:.1f}' for v in iou)} with "
        f"{' / '.join(map(str, iou.index))} parts, and a top-1 of {ours.top1.mean():.1f}."
    )
