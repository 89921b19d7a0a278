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
# **With a frozen backbone and fixed views, the paper reproduces on flowers, but only with a good
# seed. On birds its scores reproduce
# with 16 parts, and fall short with 8. Our own recipe, `fast`, finds its parts with every seed, on
# birds too.**
#
# Every figure of ours is read from the
# [recorded runs](../book/manual/benchmarks.md#the-recorded-results), and ± is the standard
# deviation over seeds. We have [not run the paper's full recipe](../book/manual/not_run.md), which
# augments afresh in each step, on any real data set. It may not fail as these runs do.
#
# <p class="for-the-notebook">This reads recorded runs, so run it in a clone of pdisco.</p>

# %% tags=["remove-cell"]
from pdisco.book.chapters import find_recorded_runs

find_recorded_runs()
from experiments import charts, gallery, headline, plan, published, records
from experiments.plan import FAST, FROZEN, KMEANS
from experiments.summaries import paired, show, signed, summary, tell, where
from pdisco.book import figures

figures.use_style()

# %% [markdown]
# ## On Flowers
#
# These runs use [`recipe=frozen`](../book/manual/reproduce.md): the paper's backbone, augmentation,
# random start, losses and schedule, with nothing tuned and nothing of ours. The backbone stays
# frozen, as in Table C of the paper's supplement; its Table 1 also trains a little of the backbone.
# Every run scores the whole test split. *K-means alone* clusters the same features with no
# training.

# %% tags=["remove-input"]
rows = records.table(plan.flowers())
ours = where(rows, method=FROZEN)
marks = {name: published.scores("flowers", method) for name, method in published.SOURCES.items()}
marks[KMEANS] = where(rows, method=KMEANS).groupby("parts").mean(True)
figures.show(
    charts.beside_published(ours, marks, "foreground_iou"),
    "Every seed of ours, beside the paper's single runs.",
    alt="For 2, 4 and 8 parts, our runs as dots, scattered around and below the published marks.",
)
show(headline.reproduction_table("foreground_iou").rename_axis("foreground IoU"))
poor = where(ours, parts=4).set_index(["draw", "seed"]).foreground_iou < headline.POOR_IOU
usual, second = poor[0], poor[1]
tell(f"""Top-1 reproduces in every run: it is {ours.top1.min():.1f} or more. The best seeds come
within a point of Table 1's IoU or pass it, but others fall far short. K-means scores higher than
any.

At K=4, {usual.sum()} seeds of {len(usual)} stay below {headline.POOR_IOU}. They share one draw of
each photo's augmented views, so we ran the first {len(second)} again on a second draw. Their
failures go from {usual[second.index].sum()} to {second.sum()}. The table counts both draws.
[A later chapter](anchor.ipynb) shows why they fail, and mends it.""")

# %% [markdown]
# ## On birds
#
# **With 16 parts the paper's frozen row reproduces, though one part takes the scenery; with 8, our
# NMI falls short of it.** Nothing here is tuned, and nothing is ours.
#
# CUB has 200 species of bird, with *keypoints* such as the beak marked on each photo. [NMI and
# ARI](../book/manual/datasets.md#metrics) say how well the parts agree with those. The keypoint
# error is how badly the parts predict them, so lower is better.
#
# We keep the paper's backbone, its 518 px and its 5,200 steps or so, and take foreground presence
# over 8 photos, as each of its GPUs does. We train on all 1,500 training photos of the first 50
# classes, with two seeds, and score every fourth of their test photos: 348. K-means alone has three
# seeds, and scores all 1,389.

# %% tags=["remove-input"]
OF_BIRDS = ["nmi", "ari", "keypoint_error", "top1"]
birds = records.table(plan.birds()).replace({"method": {FROZEN: "ours"}})
show(headline.birds_beside_published(OF_BIRDS, birds))
trained = where(records.table(plan.birds()), method=FROZEN)
theirs = published.scores("cub", published.TABLE_C)


def each(metric, parts, digits=1):
    return " and ".join(f"{x:.{digits}f}" for x in where(trained, parts=parts)[metric])


tell(f"""With 16 parts, both seeds pass the paper's NMI of {theirs.nmi[16]:.1f}, at
{each("nmi", 16)}. With 8, both stay below its {theirs.nmi[8]:.1f}, at {each("nmi", 8)}, and below
k-means alone. At either K, our mean top-1 is within two points of the paper's.

NMI looks only at the keypoints, and so misses a fault. With 8 parts, the parts cover
{each("covered", 8, 0)}% of the photo, which is about the bird. With 16 they cover
{each("covered", 16, 0)}%, as [a part takes the scenery](ablation.ipynb#real-birds). The paper does
not report this share, so we cannot say whether its run does the same.""")

# %% [markdown]
# These limits remain. The first three may explain the gap with 8 parts.
#
# - **The views stay fixed.** A photo has one pair of them, which the head sees about 110 times. The
#   paper draws a new pair in every step.
# - The paper's figures are for 200 classes and ours for 50, among which it is easier to classify.
# - Two seeds show only roughly how runs differ. The paper has one, and keeps its best epoch.
# - The keypoint error's map is fitted on 300 of the training photos, which raises that error.
#
# [The appendix](appendix.ipynb#scoring-as-the-authors-do) scores these models as the authors do.
#
# ## Our own recipe
#
# `fast` has a smaller backbone, a shorter schedule and [our additions](anchor.ipynb). We chose its
# settings on validation photos, and then scored the test splits. Its foreground IoU is the work of
# our split, so **it is no evidence for the paper**. How the object divides, which NMI measures, is
# the work of the losses.

# %% tags=["remove-input"]
flowers = records.table(plan.fast_on_flowers()).sort_values("parts", kind="stable")
show(summary(flowers, ["parts", "method"], ["foreground_iou", "top1", "least_mirror_agreement"]))
critters = where(records.table(plan.fast_on_critters()), method=FAST)
found = critters.filter(regex="^iou_").min(axis=1) >= 50
tell(f"""That is Flowers, where no seed is below
{where(flowers, method=FAST).foreground_iou.min():.1f}. On `critters`, {found.sum()} seeds of
{len(found)} find head, body, wings and tail, each with an IoU of 50 or more. Here are our 50
classes of CUB, at 448 px. These runs have `position_axes=0`, where today's default is 8. At 224 px
we measured [what that changes on birds](anchor.ipynb#parts-of-the-flower-not-of-the-frame).""")
birds = records.table(plan.fast_on_birds()).sort_values("parts", kind="stable")
show(summary(birds, ["parts", "method"], OF_BIRDS))
nmi = birds.groupby(["method", "parts"]).nmi.mean()
gain = nmi[FAST] - nmi[KMEANS]
tell(f"""Against k-means on the same features, the losses change the NMI by {signed(gain[[8]])}
with 8 parts, and by {signed(gain[[16]])} with 16, where k-means has one run. So on this backbone
the losses learn parts about as good as k-means finds, and no better.""")

# %% [markdown]
# ## The best bird parts that we can make
#
# **On the paper's backbone, our additions clear the scenery. With 16 parts, the losses then beat
# k-means in all three seeds.** These runs are `fast` on ViT-B at 518 px, for 8 epochs on all 1,500
# training photos of our 50 classes. They train on centre crops, without the paper's augmentation.
# They start from k-means, and have `position_axes=0`.

# %% tags=["remove-input"]
figures.show(
    gallery.draw("birds"),
    "The models of seed 0, on four photos of the ablation. On the large bird, every model leaves "
    f"holes in the breast. {gallery.credit('birds')}",
    alt="In every row the parts stay on the bird. Eight parts divide it into bands from the beak "
    "to the tail, and sixteen divide the head and the wings further.",
)
best = records.table(plan.best_birds())
sources = published.SOURCES | {"MPAE, the best published": "MPAE"}
names = {name: f"ours, {name}" for name in best.method.unique() if name != KMEANS}
show(headline.birds_beside_published(OF_BIRDS, best.replace({"method": names}), sources))
chosen = where(best, method=plan.CHOSEN)
gain = where(paired(best, "method", KMEANS, ["parts"]), method=plan.CHOSEN)
gain = gain.groupby("parts").nmi.agg(signed)
tell(f"""Against k-means alone with the same seed, the chosen runs change the NMI by
{gain[16]} with 16 parts, {gain[8]} with 8, and {gain[4]}
with 4. Brackets hold the 95% interval, and with so few seeds each includes zero. The parts cover
at most {chosen.covered.max():.0f}% of the photo. Without the labels they score about the same.

The outline is our split's doing. From k-means, so is most of the division: with 16 parts, the
losses move {where(chosen, parts=16).moved.mean():.0f}% of the foreground. From the split start, the
division is all theirs.

With 16 parts, [the paper's own training](#on-birds) comes near this NMI. There, our additions gain
the outline and a better top-1.

**This is no record, and no evidence for the paper.** The published figures are for 200 classes and
ours for 50. Even so we stay below MPAE with 16 parts, and below the paper's full recipe with 8. With 8
or 16 parts, the split start does as well as the k-means start.""")

# %% [markdown]
# [The appendix](appendix.ipynb) checks what freezing costs, and measures our refined
# masks and flags.
