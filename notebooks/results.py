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
# # Results
#
# What does a frozen ViT-S on two CPU cores give, next to the paper's ViT-B on four GPUs? Every
# figure of ours on this page is read from the recorded runs, as the mean ± the standard deviation
# over seeds. The defaults were chosen on validation photos, and then scored on the test split.

# %% tags=["hide-input"]
from pdisco.display.chapters import find_recorded_runs

find_recorded_runs()
from experiments import charts, headline, plan, records
from experiments.summaries import paired, show, signed, summary, tell, where
from pdisco.display import figures

figures.use_style()
runs = headline.rows()
flowers, birds = where(runs, dataset="flowers"), where(runs, dataset="cub")

# %% [markdown]
# ## Flowers
#
# This is the whole of Flowers-102, at the paper's image size and with its metric. *K-means alone*
# is our start with no training, so it has parts but no classifier.

# %% tags=["hide-input"]
show(headline.beside_published("flowers", ["foreground_iou", "top1"]))

# %% tags=["hide-input"]
figures.show(
    charts.seeds(charts.by_metric(flowers, ["foreground_iou", "top1"]), "parts", hue="method"),
    "Flowers. A point is a seed; a bar is the 95% interval of the mean.",
    alt="Points for each number of parts. K-means alone has a slightly higher IoU than training.",
)
gain = paired(flowers, "method", "k-means alone", ["parts"]).foreground_iou
tell(f"""{headline.flowers()}

The credit for the IoU goes to the backbone and the start. Training *lowers* it, by
{-gain.mean():.1f} on average: what it adds on Flowers is the classifier.""")

# %% [markdown]
# ### Scored as the authors score
#
# The authors' script computes its part metrics on pixels that have not been normalised. So that a
# win is not an accident of that, here are the models of seed 0 scored both ways.

# %% tags=["hide-input"]
both = records.table(plan.unnormalised())
theirs = headline.published("flowers").foreground_iou.rename("IoU, published")
ours = both.pivot(index="parts", columns="inputs", values="foreground_iou")
show(ours.add_prefix("IoU, ").join(theirs))

# %% [markdown]
# ## Birds
#
# Ours are the first 50 classes of CUB, and theirs are all 200. That makes top-1
# easier for us, so the rows are a guide and not a contest. For the keypoint error, lower is better.

# %% tags=["hide-input"]
show(headline.beside_published("cub", ["nmi", "ari", "keypoint_error", "top1"]))

# %% tags=["hide-input"]
large = where(birds, size=448)
figures.show(
    charts.seeds(charts.by_metric(large, ["nmi", "ari", "keypoint_error"]), "parts", hue="method"),
    "50 classes of CUB at 448 px. A point is a seed; a bar is the 95% interval of the mean.",
    alt="Points for 8 and 16 parts, with and without training, on three metrics.",
)
gain = where(paired(large, "method", "k-means alone", ["parts"]), parts=8)
tell(f"""At K=8, training changes the NMI of the start by {signed(gain.nmi)} and its keypoint error
by {signed(gain.keypoint_error)}; the brackets hold the 95% interval.""")

# %% [markdown]
# ## Is every part used, and on the object?
#
# For each run we take its rarest part, by the percentage of photos that show it, and its most
# wayward one, by the percentage of its patches inside the true mask or the bird's box.

# %% tags=["hide-input"]
trained = where(runs, method="pdisco").sort_values(["dataset", "parts", "size"])
show(summary(trained, ["dataset", "parts", "size"], ["least_presence", "least_on_object"]))

# %% [markdown]
# Up to 8 parts, yes. With 16, most seeds spend one part on something rare, and it is not always on
# the bird.

# %% [markdown]
# ## What the departures from the paper gain
#
# Our defaults weaken total variation and entropy, and move the prototypes a hundred times more
# slowly than the paper does. Each row puts some of the paper's choices back, and is scored on
# validation photos at 224 px, with K=4 for flowers and K=8 for birds.

# %% tags=["hide-input"]
departures = records.table(plan.departures())
metrics = ["foreground_iou", "nmi", "keypoint_error", "top1"]
show(summary(departures, ["dataset", "put back"], metrics))

# %% [markdown]
# ## Recap
#
# With a frozen backbone, a careful clustering already finds good parts, and our short training
# hardly changes them: it adds a classifier, and lowers the keypoint error. That says nothing
# against the paper's recipe, which also tunes its backbone's tokens and sees new views in every
# step. It does mean that our defaults are a poor place to study a loss. The next chapter therefore
# goes back to the paper's weights and rates, where the losses have their way.
