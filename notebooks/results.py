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
# Does the paper hold up on two CPU cores? This chapter first repeats its training on flowers and
# birds, and then scores `fast`, our own quicker variant. Every figure of ours is read from the
# [recorded runs](../book/manual/benchmarks.md#the-recorded-results), and ± is the standard
# deviation over seeds.
#
# *This chapter reads those runs, so it works only in a clone of pdisco.*

# %% tags=["hide-input"]
from pdisco.teaching.chapters import find_recorded_runs

find_recorded_runs()
from experiments import charts, headline, packaged, plan, records, reproduction
from experiments.summaries import paired, show, signed, summary, tell, where
from pdisco.display import figures

figures.use_style()

# %% [markdown]
# ## The reproduction
#
# These runs use [`recipe=frozen`](../book/manual/reproduce.md): the paper's backbone, augmentation,
# random start, losses and schedule, with nothing tuned. The backbone stays frozen, as in Table C of
# the paper's supplement. The paper's Table 1 also trains a little of the backbone: its position
# embedding, and the learned tokens that it adds to the patches. We score the whole test split.
# *K-means alone* clusters the same features with no training, and is a mean of three seeds.

# %% tags=["hide-input"]
tell(headline.reproduced())
show(headline.reproduction_table("foreground_iou").rename_axis("foreground IoU"))
show(headline.reproduction_table("top1").rename_axis("top-1"))

# %% tags=["hide-input"]
repeated = headline.reproduction_rows()
ours = where(repeated, method=reproduction.FROZEN)
marks = {name: headline.published("flowers", method) for name, method in headline.SOURCES.items()}
marks["k-means alone"] = where(repeated, method=reproduction.KMEANS).groupby("parts").mean(True)
figures.show(
    charts.beside_published(ours, marks, "foreground_iou"),
    "Every seed of ours, beside the paper's single runs.",
    alt="For 2, 4 and 8 parts, five dots of ours, scattered around and below the published marks.",
)
each_seed = ours.pivot(index="seed", columns="parts", values="foreground_iou")
show(each_seed.add_prefix("IoU, K="))

# %% [markdown]
# ### Why some seeds fall short
#
# The accuracy reproduces in every run. The IoU is close to Table 1 in most runs, and far below it
# in the others, so our means fall short. In the poor runs the parts keep to the heart of the
# flower, and the background holds the outer petals.

# %% tags=["hide-input"]
figures.show(
    charts.coverage(ours),
    "A point is a run. The poor ones are those whose parts cover too little.",
    alt="The IoU rises with the share of the photo under the parts, and levels off near 72.",
)
kinds = headline.poor_and_other_runs()
show(
    summary(kinds, ["parts", "runs"], ["foreground_iou", "covered", "top1"]).join(
        kinds.groupby(["parts", "runs"]).loss.mean().map("{:.2f}".format).rename("training loss")
    )
)

# %% [markdown]
# *Poor* means an IoU below 55. Those runs have not failed to optimise: on average they end with a
# *lower* training loss than the others. The heart alone tells the species, and no loss asks for the
# whole flower. So the start decides who gets the petals, and neither the loss nor the accuracy can
# pick the good run. The paper's own frozen figures, one run each, also swing widely with K.
#
# We have not ruled out that fresh views in every step, or training the backbone's tokens, make a
# poor run rarer. The next two sections hold what evidence we have on each.

# %% [markdown]
# ### How many cached views?
#
# The paper augments each photo afresh in every step. We draw pairs of views once, and cache their
# features. The number of pairs for each photo is our one choice, and we made it on validation
# photos, at K=4.

# %% tags=["hide-input"]
pairs = records.table(reproduction.pairs())
by_seed = pairs.pivot(index="pairs", columns="seed", values="foreground_iou").add_prefix("seed ")
show(summary(pairs, ["pairs"], ["foreground_iou"]).drop(columns="seeds").join(by_seed))
tell(f"""The recipe takes **{reproduction.fewest_good_pairs(pairs)}**. We find the count with the
best mean, and take the smallest count whose mean is within one standard deviation of that best.""")

# %% [markdown]
# ### What freezing costs
#
# The full `paper` recipe needs a GPU, and we have run it only on `critters`, with ViT-S at batch
# 32. There we can set it beside `frozen`, seed by seed, and try half precision too. The backbone's
# weights had been rounded to half precision in all of these runs.

# %% tags=["hide-input"]
gpu = records.table(reproduction.on_a_gpu())
by_seed = gpu.pivot_table("foreground_iou", ["recipe", "precision"], "seed", sort=False)
table = summary(gpu, ["recipe", "precision"], ["top1", "foreground_iou"]).drop(columns="seeds")
show(table.join(by_seed.add_prefix("IoU, seed ")))
gain = paired(where(gpu, precision="full"), "recipe", "frozen").query("recipe == 'paper'")
half = paired(gpu, "precision", "full", ["recipe"]).foreground_iou
tell(f"""Against `frozen`, the full recipe changes the IoU by {signed(gain.foreground_iou)} and the
top-1 by {signed(gain.top1)}; the brackets hold the 95% interval. So it classifies better, but its
parts hang on the seed just as much. Half precision moves no run's IoU by more than
{half.abs().max():.1f}. These runs were made on one
{records.device_of(reproduction.on_a_gpu())}.""")

# %% [markdown]
# ### On birds
#
# CUB has 200 species of bird, with *keypoints* such as the beak marked on each photo. [NMI and
# ARI](../book/manual/datasets.md#metrics) say how well the parts agree with those. The keypoint
# error is how badly the parts predict them, so lower is better.
#
# We keep the paper's backbone, 518 px and 28 epochs. To fit two cores, we take the first 50
# classes, train on ten photos of each, and compute the features in bfloat16. With so few photos,
# the epochs make 420 steps, against the paper's 5,200 or so. We score all 1,389 test photos of
# those classes, with three seeds. So our rows are not directly comparable with the paper's.

# %% tags=["hide-input"]
show(headline.birds_beside_published(["nmi", "ari", "keypoint_error", "top1"]))

# %% [markdown]
# With 16 parts, our NMI is within the seeds' spread of the paper's frozen run. With 8 it falls well
# short. Our top-1 is over ten points lower at both K, even with fewer classes. On average, k-means
# alone beats the training on NMI, ARI and keypoint error.
#
# In most of these runs [a part takes the scenery](ablation.ipynb#real-birds). In the three of those
# whose training views we looked at, the background has settled on the black corners that the
# augmentation leaves. One such corner is enough to satisfy the background presence loss.

# %% [markdown]
# ## Our quicker variant on Flowers
#
# `fast` takes a smaller backbone, starts from k-means and trains for seconds. We chose its defaults
# on validation photos, and then scored the test split.

# %% tags=["hide-input"]
runs = headline.rows()
flowers, birds = where(runs, dataset="flowers"), where(runs, dataset="cub")
show(headline.beside_published("flowers", ["foreground_iou", "top1"]))
gain = paired(flowers, "method", "k-means alone", ["parts"]).foreground_iou
tell(f"""That IoU is above the paper's, but the paper's method did not earn it. The credit goes to
the backbone and to k-means. Training *lowers* the IoU, by {-gain.mean():.1f} on average, and what
it adds is the classifier.""")

# %% [markdown]
# ### Scored as the authors score
#
# The authors' script computes its part metrics on pixels that have not been normalised. So that a
# win is not an accident of that, here are the models of seed 0 scored both ways.

# %% tags=["hide-input"]
both = records.table(plan.unnormalised())
theirs = headline.published("flowers").foreground_iou.rename("IoU, published")
scored = both.pivot(index="parts", columns="inputs", values="foreground_iou")
show(scored.add_prefix("IoU, ").join(theirs))

# %% [markdown]
# ## Our quicker variant on birds
#
# These runs train on all the training photos of their classes. Fewer classes than the paper's make
# top-1 easier.

# %% tags=["hide-input"]
show(headline.beside_published("cub", ["nmi", "ari", "keypoint_error", "top1"]))

# %% tags=["hide-input"]
large = where(birds, size=448)
figures.show(
    charts.seeds(charts.by_metric(large, ["nmi", "ari", "keypoint_error"]), "parts", hue="method"),
    f"{large.classes.max()} classes of CUB at 448 px. {charts.DOTS}",
    alt="Points for 8 and 16 parts, with and without training, on three metrics.",
)
gain = where(paired(large, "method", "k-means alone", ["parts"]), parts=8)
tell(f"""At K=8, training changes the NMI of the start by {signed(gain.nmi)} and its keypoint error
by {signed(gain.keypoint_error)}.""")

# %% [markdown]
# ## Is every part used, and on the object?
#
# For each run of `fast` we take its rarest part, by the percentage of photos that show it. We also
# take its worst part, by the percentage of its patches inside the true mask or the bird's box.

# %% tags=["hide-input"]
trained = where(runs, method="pdisco").sort_values(["dataset", "parts", "size"])
show(summary(trained, ["dataset", "parts", "size"], ["least_presence", "least_on_object"]))
worst = trained.groupby(["dataset", "parts"])[["least_presence", "least_on_object"]].mean()
tell(f"""On flowers, the worst part keeps {worst.loc["flowers"].least_on_object.min():.0f}% of
its patches on the object. On `critters` that falls to
{worst.loc["critters"].least_on_object.min():.0f}%, as a patch is coarse beside a thin tail. With
16 parts on birds, the rarest shows in only
{worst.loc["cub", 16].least_presence:.0f}% of photos, averaged over the two sizes.""")

# %% [markdown]
# ## What `fast` gains by departing from the paper
#
# Our defaults weaken total variation and entropy, and give the prototypes a hundredth of the
# paper's learning rate. Each row puts some of the paper's choices back, and is scored on validation
# photos at 224 px, with K=4 for flowers and K=8 for birds.

# %% tags=["hide-input"]
departures = records.table(plan.departures())
metrics = ["foreground_iou", "nmi", "keypoint_error", "top1"]
show(summary(departures, ["dataset", "put back"], metrics))

# %% [markdown]
# ### Why the losses do so little in `fast`
#
# We would rather have a default in which they act, and we tried to find one. These settings take
# ViT-S with registers, the authors' `joint` modulation and the paper's rates, with either its
# weights or a fifth of them. They are scored on validation photos at 224 px. *Hundred birds* is a
# small folder of five look-alike species, at K=8.

# %% tags=["hide-input"]
tried = records.table(plan.stronger_defaults())
tried.loc[tried.prior == "concentration", "settings"] += ", with concentration"
metrics = ["foreground_iou", "nmi", "iou_wings", "iou_tail"]
show(summary(tried, ["dataset", "settings"], metrics).drop(columns="seeds"))
harder = records.table(plan.stronger_on_birds())
loss = where(large, parts=8, method="pdisco").nmi.mean() - where(harder, split="test").nmi.mean()
tell(f"""With the paper's weights, the prior makes a large difference on flowers, and the small
folder of birds gains. But on CUB at 448 px they lose {loss:.1f} of NMI, where we had allowed
ourselves 2. So they are not the default. Here is that test, and the changes that we then
tried on validation photos. None of them helped.""")
show(summary(harder, ["split", "change"], ["nmi", "top1"]))

# %% [markdown]
# For a small folder of your own, they are worth a try:
#
# ```bash
# pdisco train --dataset photos --backbone facebook/dinov2-with-registers-small --modulation joint \
#     --prototype-lr 1e-3 --total-variation-weight 1 --entropy-weight 1
# ```

# %% [markdown]
# ## Refined masks and flags
#
# These two are our additions for [your own photos](../book/manual/photos.md). The paper does not
# refine its masks, so **no refined score may be set against its figures**. Here are the packaged
# heads on their whole test splits, as `pdisco evaluate --refine` scores them. We chose the
# refinement's constants on validation photos.

# %% tags=["hide-input"]
show(packaged.refining())

# %% [markdown]
# The halo of a plain mask catches keypoints on the outline, such as the tip of the beak, so a
# tighter mask loses a few of them.
#
# To measure the [flags](../book/manual/photos.md#flags), we give the `birds` head test photos of
# its own species, which it should pass, and of flowers, which it should not. The table has the
# percentage that gets each flag. Flowers are easy strangers: an unknown bird is harder to tell.

# %% tags=["hide-input"]
flagged = packaged.flagged().rename(index={"cub": "held-out birds"})
flagged.index = [f"{count} {name}" for name, count in flagged.pop("photos").items()]
show(flagged.T.rename_axis("flag"))

# %% [markdown]
# ## Recap
#
# - On Flowers the paper's accuracy reproduces, and a good seed comes close to its IoU. But some
#   find only the heart of the flower, so one run says little.
# - On birds, our short training nears the paper's frozen NMI with 16 parts, but not with 8. Its
#   top-1 is far lower, and a part usually takes the scenery.
# - K-means on the same features has a higher IoU than any run of the method. That score rewards
#   the backbone; what the method adds is a classifier that rests on the parts.
# - `fast` scores well for the same reason. To study the losses, use `recipe=frozen`, as
#   [the ablation](ablation.ipynb) does.
