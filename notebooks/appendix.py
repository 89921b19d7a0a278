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
# # Appendix: the checks
#
# These studies stand behind [the results](results.ipynb) and [the ablation](ablation.ipynb), and
# change neither's verdict. Brackets after a difference hold its 95% interval over the seeds.
#
# <p class="for-the-notebook">This reads recorded runs, so run it in a clone of pdisco.</p>

# %% tags=["remove-cell"]
from pdisco.book.chapters import find_recorded_runs

find_recorded_runs()
import pandas as pd

from experiments import charts, packaged, plan, published, records
from experiments.summaries import NAMES, paired, show, signed, summary, tell, where
from pdisco.book import figures

figures.use_style()
TV, CONCENTRATION, NONE = plan.PRIORS.values()

# %% [markdown]
# ## A fair trial: the weights
#
# Concentration's published weight was chosen for another network. So we sweep the weights of both
# priors on Flowers' validation photos, at K=4 and with all else as in the paper.

# %% tags=["remove-input"]
sweep = records.table(plan.sweep())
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
best = records.table(plan.best())
best["prior"] += best.factor.map(" × {:g}".format)
without = where(records.table(plan.priors_on_flowers()), parts=4, prior=NONE)
tuned = pd.concat([best, without[without.seed.isin(best.seed)]], ignore_index=True)
show(summary(tuned, ["prior"], ["foreground_iou", "on_object"]))

# %% [markdown]
# ## Scoring as the authors do
#
# **It changes little, and does not explain the gap with 8 parts.** The authors' script takes its
# part metrics on pixels from 0 to 1, though the model was trained on normalised ones. Here are
# [our models of birds](results.ipynb#on-birds), scored both ways on the same photos.

# %% tags=["remove-input"]
scored = records.table(plan.as_the_authors_score())
show(summary(scored.sort_values("parts", kind="stable"), ["parts", "inputs"], ["nmi", "ari"]))
change = paired(scored, "inputs", "normalised", ["parts"]).nmi
tell(f"""Over the four models, leaving the inputs as they are changes the NMI by between
{change.min():+.1f} and {change.max():+.1f}. This is on only {scored.n_test.min():.0f} of the test
photos.""")

# %% [markdown]
# ## A shorter training on birds
#
# **With a twelfth of the steps, all three seeds order the two priors as
# [the ablation](ablation.ipynb#real-birds) does, on the wings, the scenery and top-1.** These runs
# have 16 parts, ten training photos of each of the 50 classes, and 420 steps. Foreground presence
# is over the whole batch, and the features are computed in bfloat16. They score all 1,389 test
# photos.

# %% tags=["remove-input"]
short = records.table(plan.short_dose())
show(summary(short, ["prior"], ["shared_wings", "covered", "nmi", "top1"]).drop(columns="seeds"))

# %% [markdown]
# Under total variation, top-1 is over ten points below that of the whole training. The photos, the
# steps and foreground presence all differ, and we have not tested which of them is the cause.
#
# ## Leaving one thing out
#
# This is the paper's Table 2: CUB with 16 parts, and one thing left out at a time. We have three
# seeds of [that shorter training](#a-shorter-training-on-birds), with a frozen backbone. The paper
# has one run on all 200 classes, and does not leave out the classification loss.
#
# Even with every loss, our parts cover nearly the whole photo. NMI looks only at keypoints and
# misses that, so this test says little about the losses that should clear the scenery.

# %% tags=["remove-input"]
METRICS = ["nmi", "top1"]
changes = paired(records.table(plan.leave_one_out()), "left out", "nothing")
theirs = published.table_2(METRICS)
theirs -= theirs.loc["nothing"]
chart = charts.seeds(charts.by_metric(changes, ["nmi"]), "left out", difference=True)
figures.show(
    charts.with_published(chart, {"the paper": theirs.nmi}),
    f"The change from the full model with the same seed. {charts.DOTS}",
    alt="Equivariance and foreground presence lie far left of zero, near the paper's marks. Gumbel "
    "noise follows, and the rest lie around zero.",
)
ours = changes.groupby("left out", sort=False)[METRICS].mean()
columns = {
    f"Δ {NAMES[metric]}, {whose}": table[metric].reindex(ours.index)
    for metric in METRICS
    for whose, table in (("ours", ours), ("paper", theirs))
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
# learn. These runs are `frozen` with only the backbone changed, at K=4, and are scored on Flowers'
# validation photos. We did not sweep the weights for this network.

# %% tags=["remove-input"]
show(summary(records.table(plan.resnet()), ["prior"], ["foreground_iou", "top1", "pieces"]))

# %% [markdown]
# They do not bear the paper out: here too, concentration has the lowest IoU.
#
# ## What freezing costs
#
# The full `paper` recipe needs a GPU, and we have run it only on `critters`, with ViT-S at batch
# 32. There we can set it beside `frozen`, seed by seed, and try bfloat16 too. All four rows are
# runs of ours, and the backbone's weights had been rounded to half precision in each.

# %% tags=["remove-input"]
gpu = records.table(plan.on_a_gpu())
named = gpu.assign(recipe="our run of recipe=" + gpu.recipe)
show(summary(named, ["recipe", "precision"], ["top1", "foreground_iou"]))
gain = paired(where(gpu, precision="float32"), "recipe", "frozen")
half = paired(gpu, "precision", "float32", ["recipe"]).foreground_iou
tell(f"""Against `frozen`, the full recipe changes the IoU by {signed(gain.foreground_iou)} and the
top-1 by {signed(gain.top1)}. So it classifies better, but its parts hang on the seed just as much.
Half precision moves no run's IoU by more than {half.abs().max():.1f}. These runs were made on one
{records.device_of(plan.on_a_gpu())}.""")

# %% [markdown]
# ## Half precision in `fast`
#
# On hardware that has bfloat16, `fast` computes its features in it. Here are both precisions on
# a hundred photos of flycatchers, at K=8 and with `position_axes=0`.

# %% tags=["remove-input"]
halved = records.table(plan.half_precision())
show(summary(halved, ["start", "precision"], ["nmi", "top1"]))
change = paired(halved, "precision", "float32", ["start"])
tell(f"""**The scores stay within the seeds' spread.** Seed by seed, bfloat16 changes the NMI by
{signed(change.nmi)}, and the top-1 by {signed(change.top1)}.
[The benchmarks](../book/manual/benchmarks.md) have its speed.""")

# %% [markdown]
# ## Is every part used, and on the object?
#
# For each run of `fast` we take its rarest part, by the percentage of photos that show it. We also
# take its worst part, by the percentage of its patches inside the true mask or the bird's box.
# The birds are at 448 px, with `position_axes=0`.

# %% tags=["remove-input"]
studies = {"flowers": plan.fast_on_flowers, "cub": plan.fast_on_birds}
studies["critters"] = plan.fast_on_critters
fast = pd.concat(records.table(study()).assign(dataset=name) for name, study in studies.items())
fast = fast[fast.method == plan.FAST].sort_values(["dataset", "parts"])
show(summary(fast, ["dataset", "parts"], ["least_presence", "least_on_object"]))

# %% [markdown]
# ## Refined masks and flags
#
# These two are our additions for [your own photos](../book/manual/photos.md). The paper does not
# refine its masks, so **no refined score may be set against its figures**. Here are the packaged
# heads of [version 1](../book/manual/runs.md#versions) on their whole test splits, as
# `pdisco evaluate --refine` scores them. We chose the refinement's constants on validation photos.

# %% tags=["remove-input"]
show(packaged.refining())

# %% [markdown]
# The halo of a plain mask catches keypoints on the outline, such as the tip of the beak, so a
# tighter mask loses a few of them.
#
# To measure the [flags](../book/manual/photos.md#flags), we give today's `birds` head test photos
# of its own species, which it should pass, and of flowers, which it should not. The table has the
# percentage that gets each flag. Flowers are easy strangers: an unknown bird is harder to tell.

# %% tags=["remove-input"]
flagged = packaged.flagged().rename(index={"cub": "held-out birds"})
flagged.index = [f"{count} {name}" for name, count in flagged.pop("photos").items()]
show(flagged.T.rename_axis("flag"))
