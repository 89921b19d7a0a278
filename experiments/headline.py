"""What the project found, in the words and figures that the README and the book share."""

import json
import textwrap
from collections.abc import Mapping, Sequence

import pandas as pd

from experiments import RESULTS, plan, published, records
from experiments.plan import ANCHOR, AS_PUBLISHED, FAST, FROZEN, KMEANS, PRIORS
from experiments.summaries import summary, where

# A run below this has lost the outer petals, or taken the leaves.
POOR_IOU = 55


def main_command() -> str:
    seconds = json.loads((RESULTS / "bench-main.json").read_bytes())
    return (
        "It downloads Flowers-102 (0.6 GB) and a backbone (90 MB). After that it takes "
        f"{seconds['first'] / 60:.0f} minutes on two CPU cores, and {seconds['later']} seconds "
        "for each further seed. Open the `parts.png` that it names at the end."
    )


def published_recipe() -> pd.DataFrame:
    """Its runs at K=4 on both draws of the views, with and without the anchor."""
    return where(records.table(plan.anchored()), parts=4)


def findings() -> dict[str, str]:
    """By the chapter that has the evidence."""
    runs, paper = published_recipe(), published.scores("flowers").foreground_iou[4]
    before, after = (where(runs, method=m).foreground_iou for m in (AS_PUBLISHED, ANCHOR))
    iou = where(records.table(plan.priors_on_flowers()), parts=4).groupby("prior").foreground_iou
    tv, concentration, _ = iou.mean()[list(PRIORS.values())]
    return {
        "results": "**With a frozen backbone and fixed views, the paper reproduces, but not every "
        "time.** Our best run of that training "
        f"has a foreground IoU of {before.max():.1f}, against the published {paper:.1f}, but "
        f"{(before < POOR_IOU).sum()} runs of {len(before)} stay below {POOR_IOU}.",
        "ablation": "**Total variation beats concentration** as the prior on a part's shape, by "
        f"{tv:.0f} to {concentration:.0f} at their published weights. With tuned weights they tie.",
        "anchor": "**It fails because no loss says where the object ends, and one loss of ours "
        f"mends that.** With this *anchor*, the worst of the same runs has {after.min():.0f}.",
    }


def table() -> pd.DataFrame:
    """Foreground IoU on Flowers at K=4."""
    runs, fast = published_recipe(), where(records.table(plan.fast_on_flowers()), parts=4)
    ours = {
        "the paper's training, run by us": where(runs, method=AS_PUBLISHED),
        "the same with our anchor": where(runs, method=ANCHOR),
        "`fast`, our default": where(fast, method=FAST),
    }
    lines = {}
    for how, method in [("in full", published.TABLE_1), ("frozen", published.TABLE_C)]:
        theirs = published.scores("flowers", method).foreground_iou[4]
        lines[f"the paper's figure, {how}"] = f"{theirs:.1f}", "", "1"
    for name, rows in ours.items():
        iou = rows.foreground_iou
        lines[name] = f"{iou.mean():.1f}", f"{iou.min():.1f}", str(len(iou))
    return pd.DataFrame(lines, ["Mean", "Worst", "Runs"]).T.rename_axis("Foreground IoU")


ABOUT_THE_TABLE = (
    "*Foreground IoU* is how well four parts together overlap the true flower, from 0 to 100, over "
    "the whole test split. Our runs of the paper's training freeze the backbone, and augment each "
    "photo once, not in every step. The paper's full recipe may not fail as they do. In the last "
    "two rows, the outline is the work of our additions, and no evidence for the paper."
)


def as_markdown(rows: pd.DataFrame) -> str:
    lines = [[rows.index.name, *rows], ["---"] * (1 + rows.shape[1]), *rows.itertuples()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def for_the_readme() -> str:
    points = [
        textwrap.fill(f"- {text}", 100, subsequent_indent="  ") for text in findings().values()
    ]
    return "\n\n".join(
        ["\n".join(points), as_markdown(table()), textwrap.fill(ABOUT_THE_TABLE, 100)]
    )


def reproduction_table(metric: str) -> pd.DataFrame:
    """A column for each K; a row for our mean, our median, each published figure and k-means."""
    rows = records.table(plan.flowers())
    ours = where(rows, method=FROZEN).groupby("parts")[metric]
    lines = {
        "ours, mean ± sd": ours.agg(lambda seeds: f"{seeds.mean():.1f} ± {seeds.std():.1f}"),
        "ours, median": ours.median(),
        f"our runs below {POOR_IOU}": ours.agg(lambda x: f"{(x < POOR_IOU).sum()} of {len(x)}"),
        "paper, frozen (Table C)": published.scores("flowers", published.TABLE_C)[metric],
        "paper, in full (Table 1)": published.scores("flowers")[metric],
        KMEANS: where(rows, method=KMEANS).groupby("parts")[metric].mean(),
    }
    cells = pd.DataFrame(lines).dropna(axis=1).T.add_prefix("K=")
    return cells.map(lambda value: value if isinstance(value, str) else f"{value:.1f}")


def birds_beside_published(
    metrics: Sequence[str], ours: pd.DataFrame, sources: Mapping[str, str] = published.SOURCES
) -> pd.DataFrame:
    """Every row says how many classes it is for."""
    ours = ours.assign(method=ours.method + ours.classes.map(" ({} classes)".format))
    theirs = pd.concat(
        published.scores("cub", method).assign(method=f"{name} (200)")
        for name, method in sources.items()
    ).reset_index()
    both = pd.concat([ours, theirs[theirs.parts.isin(ours.parts)]])
    both = both.sort_values("parts", kind="stable")
    return summary(both, ["parts", "method"], metrics).drop(columns="seeds")
