# ---
# jupyter:
#   jupytext:
#     formats: ipynb,py:percent
#     notebook_metadata_filter: pdisco,-jupytext.text_representation
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
#   pdisco:
#     output_path: optional
# ---

# %% [markdown]
# # Comparing variants
#
# This notebook is `pdisco.compare` for papermill. It trains each variant with the same seeds, skips
# the runs that have finished, and compares each variant with the first:
#
# ```bash
# papermill notebooks/compare.ipynb -y "variants: {tv: {}, none: {prior: none}}" -p seeds 3
# ```
#
# [Extending](../book/manual/extending.md) explains the table, and how to bring a prior of your own.

# %% tags=["parameters"]
variants = None  # a name for each, with the settings that it changes; else the three priors
settings = {}  # for every variant
seeds = 3
out = None  # the folder for the runs and comparison.csv; else the runs go under runs/

# %%
import seaborn as sns
from matplotlib.figure import Figure

import pdisco
from pdisco.book.chapters import parameters
from pdisco.book import figures

parameters(globals(), ["variants", "settings", "seeds", "out"])
priors = {prior: {"prior": prior} for prior in pdisco.config.PRIORS}
table = pdisco.compare(variants or priors, seeds, out=out, **settings)
table.round(2)

# %%
metric = next(m for m in ("nmi", "foreground_iou", "top1", "area") if m in set(table.metric))
rows = table[table.metric == metric]

figures.use_style()
figure = Figure((4.5, 1.2 + 0.4 * len(rows)))
axes = sns.stripplot(rows, x="difference", y="variant", size=8, jitter=False, ax=figure.subplots())
if "low" in rows:
    axes.hlines(range(len(rows)), rows.low, rows.high)
axes.axvline(0, color="grey", linewidth=0.8, zorder=0)
axes.set(xlabel=f"difference in {metric}", ylabel="")
figures.show(
    figure,
    "The mean difference from the first variant. With several seeds, a bar is its 95% interval.",
    alt="A point for each variant, beside a rule at zero.",
)
