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
# # Why it fails, and the anchor
#
# **The paper's training fails because no loss says where the object ends. One more loss, which
# needs no label and no mask, mends that in every seed that we tried.** That loss is ours, like
# everything else in this chapter that is not called "as published". Nothing here is evidence for
# the paper.
#
# <p class="for-the-notebook">This reads recorded runs, so run it in a clone of pdisco.</p>

# %% tags=["remove-cell"]
from pdisco.book.chapters import find_recorded_runs, source

find_recorded_runs()
from experiments import charts, frame, gallery, plan, records
from experiments.plan import ANCHOR, AS_PUBLISHED, FROZEN
from experiments.summaries import paired, show, signed, summary, tell, where
from pdisco import losses, anchor
from pdisco.book import figures

figures.use_style()
TV, CONCENTRATION, NONE = plan.PRIORS.values()


def mean(rows, metric="foreground_iou", **labels):
    return f"{where(rows, **labels)[metric].mean():.0f}"


# %% [markdown]
# ## A good seed and a bad one
#
# Here is the published recipe on Flowers, with a frozen backbone and four parts. Seed 0 is a usual
# good run, and seed 2 the worst of our first five. They differ only in their random start and in
# the order of their batches. The last row is seed 2 again, with the loss that this chapter adds.

# %% tags=["remove-input"]
figures.show(
    gallery.draw("seeds"),
    f"Two seeds of the paper's training, and the bad one mended. {gallery.credit('seeds')}",
    alt="Seed 0 covers each flower with rings of parts. Seed 2 keeps only its middle. With the "
    "anchor, seed 2 covers the whole flower.",
)

# %% [markdown]
# ## The objective allows both
#
# Go through the losses, and ask which would object to a background that takes the outer petals.
# Background presence wants *some* background, and foreground presence *some* window for each part.
# The heart of a flower tells its species, so classification is content. Total variation is glad of
# the shorter outline. So the bad runs have not failed to optimise: on average, their loss is lower.

# %% tags=["remove-input"]
tested = where(records.table(plan.flowers()), method=FROZEN).sort_values("parts")
figures.show(
    charts.loss_and_score(tested),
    "A point is a run of the published recipe, scored on the test split.",
    alt="At each K, the runs with a low IoU mostly lie at a lower loss than the good ones.",
)

# %% [markdown]
# Neither the loss nor the accuracy can pick the good run. On birds with 16 parts, the same gap
# works the other way, and [a part takes the scenery](ablation.ipynb#real-birds).
#
# ## Say where the object ends
#
# The backbone knows. As in [the first chapter](features.ipynb), two clusters divide the patches
# into object and background. We call their two prototypes the *split*, and $b_{ij}$ the share of a
# patch that it gives to the background. The *anchor* asks the model's background map
# $a = a^{K+1}$ to agree:
#
# $$\begin{aligned} \mathcal{L}_\text{anchor} &= -\frac{1}{HW} \sum_{ij} \ell_{ij} \cr
# \ell &= b \log a \cr &\quad + (1 - b) \log (1 - a) \end{aligned} \tag{16}$$

# %% tags=["remove-input"]
source(losses.anchor)

# %% [markdown]
# It sees only the sum of the parts, so it says nothing on how the object divides. Here is every
# seed before and after, from the same random start.

# %% tags=["remove-input"]
rows = records.table(plan.anchored())
rows = rows.sort_values(["parts", "method"], ascending=[True, False])
figures.show(
    charts.seeds(charts.by_metric(rows, ["foreground_iou"]), "parts", hue="method"),
    f"{charts.DOTS} Every run scores the whole test split. At K=4, five of each kind train on a "
    "second draw of the cached views.",
    alt="As published, the seeds scatter widely at each K. With the anchor they all lie in one "
    "spot, to the right of the others.",
)
before, after = (where(rows, method=method) for method in (AS_PUBLISHED, ANCHOR))
tell(f"""As published, these {len(before)} runs have an IoU from {before.foreground_iou.min():.1f}
to {before.foreground_iou.max():.1f}. With the anchor, they have from
{after.foreground_iou.min():.1f} to {after.foreground_iou.max():.1f}. **That score is the split's
doing.** It is about what k-means alone gets, and says only that the model has kept the outline
that we gave it. What the paper's losses still earn is how the object divides.""")

# %% [markdown]
# ## Two smaller additions
#
# Foreground presence asks for a part somewhere in the batch, so a part may come to stand for one
# species. *Photo presence* asks for each part in each of the $B$ photos, where $\bar a$ is a map
# averaged over a small window:
#
# $$\begin{aligned} \mathcal{L}_\text{photo} &= 1 - \frac{1}{BK} \sum_{n,\, k \le K} m^k_n \cr
# m^k_n &= \max_{ij} \bar a^k_{nij} \end{aligned} \tag{17}$$
#
# And the *split start* puts every part's prototype at the split's object, with a small random
# nudge. Unlike a start from k-means, it leaves all of the dividing to the losses.

# %% tags=["remove-input"]
source(losses.photo_presence, anchor.from_split)

# %% tags=["remove-input"]
alone = records.table(plan.additions())
figures.show(
    charts.seeds(charts.by_metric(alone, ["foreground_iou"]), "addition"),
    f"Each addition alone, in the paper's setting at K=4. {charts.DOTS}",
    alt="The seeds of the anchor lie together at the right, and those of the split start just left "
    "of them. Those of photo presence lie further left, and one published run far behind.",
)
tell(f"""Alone, the split start gives {mean(alone, addition="split start")}, and photo presence
{mean(alone, addition="photo presence")}. Our recipe `fast` has the anchor. On the named data sets
it has the split start, and on birds photo presence too. It also tries a few starts and keeps the one with the lowest loss, which is sound only now that the anchor charges for
a lost petal.""")

# %% [markdown]
# ## The priors, again
#
# At a weight of 1, the anchor does not hold the edge against concentration. So we also raise it
# for all three priors, until they cover about the same area and differ only in how they divide the
# object. On Flowers, in the paper's setting:

# %% tags=["remove-input"]
held = records.table(plan.anchored_priors())
show(summary(held, ["anchor", "prior"], ["foreground_iou", "covered", "pieces"]))

# %% [markdown]
# Only `critters` have true masks of their parts, by which to judge a division. These runs use
# `fast`.

# %% tags=["remove-input"]
drawn, strong = records.table(plan.fast_priors()), plan.STRONG_ANCHOR["critters"]
TRUE_PARTS = ["iou_wings", "iou_tail", "iou_head", "iou_body"]
show(summary(drawn, ["anchor", "prior"], ["covered", *TRUE_PARTS]).drop(columns="seeds"))
cost = where(paired(where(drawn, anchor=1), "prior", TV), prior=CONCENTRATION).iou_wings
tell(f"""Under the usual anchor, concentration changes the wings' IoU by {signed(cost)}: it gives
part of them to the background. Under an anchor of {strong} it cannot, and it then divides a critter
as the others do. **Once the edge is held, total variation changes nothing here**: its parts score
the same as with no prior. On flowers, either prior still halves the number of pieces in a part,
but no ground truth says whether those parts are better.""")

# %% [markdown]
# On real birds, the keypoints tell [whether one part holds both wings](ablation.ipynb#real-birds).
# These runs are [`fast` on ViT-B](results.ipynb#the-best-bird-parts-that-we-can-make), at K=8,
# from the split start and with `position_axes=0`.

# %% tags=["remove-input"]
birds = records.table(plan.bird_priors())
show(summary(birds, ["prior"], ["covered", "shared_wings", "shared_legs", "nmi"]))
over = {p: where(paired(birds, "prior", p), prior=TV).shared_wings for p in (CONCENTRATION, NONE)}
tell(f"""Under an anchor of {plan.STRONG_ANCHOR["cub"]}, all three cover the same area. **Total
variation then keeps the wings together no better than no prior**: they differ by
{signed(over[NONE])}. Its lead over concentration is {signed(over[CONCENTRATION])}, which three
seeds cannot tell from zero. On average, concentration does best on the legs and in NMI.""")

# %% [markdown]
# ## Parts of the flower, not of the frame
#
# **A part can be just "the left of the picture", and none of the paper's scores sees it.** A ViT's
# features also say where a patch lies. Mirror the photo, and such a part stays where it was, while
# the petals under it change. Our own recipe had this fault, as photo presence rewards any part that
# is in every photo.

# %% tags=["remove-input"]
figures.show(
    frame.draw(),
    "One flower and its mirror image, under seed 0 of our recipe. Before, some colours keep their side "
    "of the picture. After, they move with the petals. The photo is by danielbuechele, CC BY 2.0.",
    alt="Before, the left and the right petals have two colours that do not swap in the mirror "
    "image. After, the colours are rings around the heart, the same in both.",
)

# %% [markdown]
# Images of noise show nothing, so what their features have in common at each place is the position.
# We call the eight strongest directions in that the *position axes*, and keep the prototypes
# orthogonal to them. What is stored is still an ordinary model.

# %% tags=["remove-input"]
source(anchor.position_axes, anchor.without_position)

# %% [markdown]
# *Mirror agreement* measures the fault: it is the percentage of the foreground that keeps its part
# when the photo is mirrored. Every run reports it. Here is `fast` on Flowers at K=4. *Before* has
# no position axes, and photo presence; *after* is today's default.

# %% tags=["remove-input"]
framed = frame.table()
MIRRORED = ["mirror_agreement", "least_mirror_agreement", "upside_down", "agreement"]
show(summary(framed, ["case"], [*MIRRORED, "foreground_iou"]).replace(" ± 0.0", "", regex=True))
cost = paired(records.table(plan.axes_on_birds()), "case", plan.WITHOUT_AXES, ["birds"])
changes = cost.groupby("birds", sort=False).nmi.agg(signed)
tell(f"""Turning the photos upside down shows that the fault has not just moved to top and bottom.

*Two seeds agree* is the share of the foreground on which two seeds find the same part. From
the split start it is low: a flower can be divided in several ways, and the losses have no
favourite. So any photos of your own start from k-means, which is steady but leaves the losses less
to do. The last row is such a folder, of 120 flowers.

Birds never had the fault. At 224 px, today's defaults change their NMI by
{"; ".join(f"{change} on {name}" for name, change in changes.items())}.""")

# %% [markdown]
# ## Where the split is wrong
#
# The split takes what looks like the rim of the photos for background, and everything else for the
# object. Put the critters on a table, as a camera at a feeder would see them, and the table is
# object too.

# %% tags=["remove-input"]
figures.show(
    gallery.draw("feeder"),
    "The split start, and where seed 0 ends with and without the anchor.",
    alt="Creatures on a round table. In every row the parts cover the table too.",
)
feeder = records.table(plan.feeder())
show(summary(feeder, ["method"], ["foreground_iou", "nmi", "covered"]))

# %% [markdown]
# The anchor holds that wrong edge as firmly as a right one, and a part is spent on the table.
# `anchor_weight=0` frees the edge, but does not mend it: the parts begin on the table, and no loss
# asks them to leave. So look at `parts.png`. Where a part has taken the furniture, crop the photos
# closer, or [correct the masks](../book/manual/photos.md#5-correct-a-mask).
#
# ## Recap
#
# - The paper's losses leave the object's edge open, and a bad seed can reach a lower loss.
# - The anchor fixes that edge from two clusters. The foreground IoU is then the split's doing.
# - How the object divides is still the doing of the losses. The position axes keep them from
#   dividing the frame instead.
# - `frozen` and `paper` stay the paper's, with none of this. `--anchor-weight 1` adds the anchor.
