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
# These three studies stand behind [the ablation](ablation.ipynb). The first two are in the paper's
# setting. Brackets after a difference hold its 95% interval over the seeds.
#
# *This chapter reads the recorded runs, so it works only in a clone of pdisco.*

# %% tags=["remove-cell"]
from pdisco.teaching.chapters import find_recorded_runs

find_recorded_runs()
import pandas as pd

from experiments import charts, claim, grid, records, reproduce
from experiments.summaries import NAMES, paired, show, signed, summary, tell, where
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
# This is the paper's Table 2: CUB with 16 parts, and one thing left out at a time. We have three
# seeds of [our shorter training on 50 classes](results.ipynb#on-birds), with a frozen backbone. The
# paper has one run on all 200, and does not leave out the classification loss.
#
# Even with every loss, our parts cover nearly the whole photo. NMI looks only at keypoints and
# misses that, so this test says little about the losses that should clear the scenery.

# %% tags=["remove-input"]
METRICS = ["nmi", "top1"]
changes = paired(records.table(claim.leave_one_out()), "left out", "nothing")
published = reproduce.table_2(METRICS)
published -= published.loc["nothing"]
chart = charts.seeds(charts.by_metric(changes, ["nmi"]), "left out", difference=True)
figures.show(
    charts.with_published(chart, {"the paper": published.nmi}),
    f"The change from the full model with the same seed. {charts.DOTS}",
    alt="Equivariance and foreground presence lie far left of zero, near the paper's marks. Gumbel "
    "noise follows, and the rest lie around zero.",
)
ours = changes.groupby("left out", sort=False)[METRICS].mean()
columns = {
    f"Δ {NAMES[metric]}, {whose}": table[metric].reindex(ours.index)
    for metric in METRICS
    for whose, table in (("ours", ours), ("paper", published))
}
show(pd.DataFrame(columns).round(1) + 0.0)  # Adding zero turns −0.0 into 0.0.
nmi, top1 = (changes.groupby("left out")[metric].agg(signed) for metric in METRICS)
tell(f"""**For NMI, the same two losses matter most as in the paper.** Without equivariance it
changes by {nmi["equivariance"]}, and without foreground presence by {nmi["foreground presence"]}.
Our third is Gumbel noise, at {nmi["Gumbel noise"]}; the paper's is entropy. Three seeds cannot tell
any other change in NMI from zero. That includes total variation, at {nmi["total variation"]}, and
even the *classification* loss, at {nmi["classification"]}. On flowers, by contrast,
[the parts shrink to dots](emergence.ipynb#leave-a-loss-out) without the labels.

As in the paper, top-1 falls without total variation or part dropout. Unlike the paper's, it does
not fall without equivariance. And without the modulation it *rises*, by {top1["modulation"]}, where
the paper has its largest fall. We have not tested whether our short training is the cause.""")

# %% [markdown]
# ## On a ResNet's features
#
# The paper holds that a CNN, whose features are not grouped by meaning, does need concentration.
# Our ResNet-50 is frozen, unlike PDiscoNet's, so this tests its features and not what it could
# learn. These runs use `fast` at the paper's weights and rates, and are scored on Flowers'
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
# | `leave_one_out` | each thing left out, at total variation's full weight and at a tenth of it |
# | `resnet` | the three priors on a ResNet |
#
# The book records few of these runs. All six are over a hundred, and
# `-p studies "priors, sweep"` picks some. The recipe is `fast`
# at the paper's weights and rates; `-p recipe frozen` gives the paper's setting.
# `-y "settings: {epochs: 2}"` changes a [parameter](../book/manual/parameters.md) of every run. The
# executed notebook is saved as `runs/ablation.ipynb`.
