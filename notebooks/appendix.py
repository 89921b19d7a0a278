# ---
# jupyter:
#   jupytext:
#     formats: ipynb,py:percent
#     notebook_metadata_filter: pdisco,-jupytext.text_representation
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Appendix: more ablations
#
# These three studies stand behind [the ablation](ablation.ipynb). Only the first is in the paper's
# setting. Brackets after a difference hold its 95% interval over the seeds.
#
# *This chapter reads the recorded runs, so it works only in a clone of pdisco.*

# %% tags=["remove-cell"]
from pdisco.display.chapters import find_recorded_runs

find_recorded_runs()
import pandas as pd

from experiments import charts, claim, grid, records, reproduce
from experiments.summaries import paired, show, signed, summary, tell, where
from pdisco.display import figures

figures.use_style()
TV, CONCENTRATION, NONE = claim.PRIORS.values()

# %% [markdown]
# ## A fair trial: the weights
#
# Concentration's published weight was chosen for another network. So we sweep the weights of both
# priors on Flowers' validation photos, at K=4 and with all else as in the paper.

# %% tags=["remove-input"]
sweep = records.table(claim.weights()).assign(dataset="flowers")
figures.show(
    charts.sweep(sweep),
    charts.BANDS,
    alt="Each prior's IoU against its weight on a logarithmic axis. Both rise a little from the "
    "smallest weight and then fall steeply.",
)

# %% [markdown]
# Each prior works only in a narrow range of weights. Below it, the score falls towards that without
# a prior; above it, most parts shrink away. For total variation, 0.3 and 1 all but tie, and we take
# the higher mean as it stands. Here is each prior at its best weight, on the test split.

# %% tags=["remove-input"]
best = records.table(claim.best_weights())
best["prior"] += best.factor.map(" × {:g}".format)
without = where(records.table(claim.flowers()), parts=4, prior=NONE)
tuned = pd.concat([best, without], ignore_index=True)
by_seed = tuned.pivot(index="prior", columns="seed", values="foreground_iou")
table = summary(tuned, ["prior"], ["foreground_iou", "on_object"]).drop(columns="seeds")
show(table.join(by_seed.add_prefix("IoU, seed ")))

# %% [markdown]
# ## Leaving one thing out
#
# This is the paper's Table 2 on CUB, with 16 parts and 3 seeds, but **not in the paper's setting**.
# Its figures are for a ViT-B at 518 px on 200 classes. Ours are for the `fast` recipe at the
# paper's weights and rates: a ViT-S at 224 px on 50 classes, from k-means, with `per_part`
# modulation. In that setting total variation wears small parts away before anything is left out, so
# we also run it at a tenth of its weight.

# %% tags=["remove-input"]
METRICS = ["nmi", "ari", "keypoint_error", "top1"]
changes = paired(grid.Grid().rows("leave_one_out"), "left out", "nothing", ["base"])
figures.show(
    charts.seeds(charts.by_metric(changes, METRICS[:3]), "left out", "base", difference=True),
    f"The change from the full model with the same seed. {charts.DOTS}",
    alt="For each thing left out, points for the change in each metric around a rule at zero.",
)
published = reproduce.table_2(METRICS)
nmi = changes.pivot_table("nmi", "left out", "base", sort=False)
nmi["the paper"] = published.nmi - published.nmi["nothing"]
show(nmi.rename_axis("Δ NMI without"))
heavy, light = (where(changes, base=base).set_index("left out").nmi for base in grid.BASES)
tell(f"""At its full weight, total variation is the trouble here, against the paper: leaving it out
changes NMI by {signed(heavy["total variation"])}. Foreground presence does most to hold it back,
and leaving that out changes NMI by {signed(heavy["foreground presence"])}. The authors' `joint`
modulation changes it by {signed(heavy["(joint modulation)"])}, which fits
[what it does on Flowers](modulation.ipynb#why-equation-5-collapses).

With the lighter prior, equivariance matters most, as it does in the paper: leaving it out changes
NMI by {signed(light["equivariance"])}. Leaving out the *classification* loss then changes it by
only {signed(light["classification"])}.""")

# %% [markdown]
# ## On a ResNet's features
#
# The paper holds that a CNN, whose features are not grouped by meaning, does need concentration.
# Our ResNet-50 is frozen, unlike PDiscoNet's, so this tests its features and not what it could
# learn. These runs also use `fast` at the paper's weights and rates, and are scored on Flowers'
# validation photos. We did not sweep the weights for this network.

# %% tags=["remove-input"]
show(summary(grid.Grid().rows("resnet"), ["prior"], ["foreground_iou", "top1", "pieces"]))

# %% [markdown]
# They do not bear the paper out: here too, concentration has the lowest IoU.
#
# ## A grid of your own
#
# The ablation's notebook also trains a grid on any data set with any recipe, skips the runs that
# are already recorded, and puts its charts before the chapter:
#
# ```bash
# papermill notebooks/ablation.ipynb -p run true -p dataset critters -p seeds 2 -p results my-rows
# ```
#
# | In `studies` | Trains |
# | --- | --- |
# | `priors` | the three priors, from a random start and from k-means |
# | `sweep`, `best` | both weights over four orders of magnitude, and then each at its best |
# | `longer` | the priors with `joint` modulation and a schedule of the paper's shape |
# | `leave_one_out`, `resnet` | the two studies above |
#
# The book records few of these runs. All six are over a hundred, and
# `-p studies "priors, sweep"` picks some. The recipe is `fast`
# at the paper's weights and rates; `-p recipe frozen` gives the paper's setting.
# `-y "settings: {epochs: 2}"` changes a [parameter](../book/manual/parameters.md) of every run. The
# executed notebook is saved as `runs/ablation.ipynb`.
