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
# # Concentration against total variation
#
# The paper says that concentration fails on parts that are in pieces or elongated, and that total
# variation does not. But its comparison with PDiscoNet changes many things at once, in one run
# each. Here only the prior changes, and every case is run with several seeds. Such a test is called
# an *ablation*. The manual defines its [data sets and metrics](../book/manual/datasets.md).
#
# **These runs are not in the paper's setting.** They use the `fast` recipe, with a small backbone,
# no augmentation and the equations' modulation. [Watching parts emerge](emergence.ipynb) compares
# the priors in the paper's own setting, though with one seed only.
#
# *This chapter reads the recorded runs, so it runs only in a clone of pdisco.*

# %% tags=["parameters", "remove-cell"]
run = False  # true trains whatever has no row yet
dataset = None  # one data set or folder, in place of flowers, cub and critters
recipe = "fast"
studies = "priors, sweep, best, longer, leave_one_out, resnet"  # which of them to train
seeds = 5  # at most
settings = {}  # for every run
results = None  # the folder of the rows; else book/results

# %% tags=["remove-cell"]
import pandas as pd

from pdisco.display.chapters import find_recorded_runs

find_recorded_runs()
from experiments import charts, gallery, plan, records, reproduce
from experiments.summaries import measured, paired, show, signed, summary, tell, where
from pdisco._support.notebook import parameters
from pdisco.display import figures

grid = plan.Grid.checked(**parameters(globals(), plan.Grid.model_fields))
if grid.run:
    for study in grid.studies:
        records.record(getattr(grid, study)(), grid.results)
priors, sweep, best, longer, left_out, resnet = (
    records.table(getattr(grid, study)(), grid.results) for study in plan.ABLATION
)
figures.use_style()

# The readings below are of the book's own grid. Any other gets the figures and tables alone.
ours = grid.is_the_books
TV, CONC, NONE = plan.PRIORS.values()
POINTS = "A dot is a seed; an open marker is their mean, with its 95% interval."


def comparable(rows, factor, reference):
    """Studies share some runs, so one that was not asked for may have a few rows."""
    return len(rows) and set(rows[factor]) > {reference}


def mean(rows, metric, **labels):
    return f"{where(rows, **labels)[metric].mean():.1f}"


def lead(rows, metric, over=CONC, **labels):
    return signed(where(paired(where(rows, **labels), "prior", over), prior=TV)[metric])


if ours:
    flowers, cub, critters = (where(priors, dataset=name, start="k-means") for name in plan.PARTS)

# %% [markdown]
# ## The verdict

# %% tags=["remove-input"]
if ours:
    tell(f"""**The paper is right about concentration.** At the published weights, it puts a
bird's two spread wings on one part in {mean(cub, "shared_wings", prior=CONC)}% of the cases, and
total variation in {mean(cub, "shared_wings", prior=TV)}%. On Flowers it keeps only the middle of
a flower, for an IoU of {mean(flowers, "foreground_iou", prior=CONC)} against
{mean(flowers, "foreground_iou", prior=TV)}.

**The paper's bird metrics do not see this.** By NMI, total variation *trails* concentration on CUB:
the difference is {lead(cub, "nmi")}, with the 95% interval in brackets.

**Against no prior, total variation improves neither IoU nor NMI here.** From k-means, it loses to
training without a prior on all three data sets, and its best weight is the smallest that we tried.
It does make the maps tidier.

All this is for a small, frozen backbone on a coarse grid: see the
limits at the end.""")
elif comparable(priors, "prior", TV):
    tell(
        "\n".join(
            f"- On {name}, from a {start} start, total variation minus concentration is "
            f"{lead(rows, plan.main_metric(rows))} in `{plan.main_metric(rows)}`."
            for (name, start), rows in priors.groupby(["dataset", "start"])
        )
    )
else:
    tell("The three priors are not recorded for this grid yet. Add `-p run true` to train them.")

# %% [markdown]
# ## The three priors at their published weights
#
# Each run uses the `fast` recipe at 224 px, but with the paper's loss weights and learning rates.
# It modulates as equation (5) does. Total variation acts more strongly with that than with the
# authors' `joint` modulation. We look for 4 parts on Flowers and `critters`, and for 8 on our 50
# classes of CUB, and score on the test split. A seed fixes the start and the batches, so runs can
# be compared in pairs.

# %% tags=["remove-input"]
if comparable(priors, "prior", TV):
    figures.show(
        charts.seeds(charts.by_dataset(priors), "start", hue="prior"),
        f"Higher is better. {POINTS}",
        alt="A panel for each data set, with points for the three priors from each start.",
    )
    differences = paired(priors, "prior", TV, ["dataset", "start"])
    figures.show(
        charts.seeds(charts.by_dataset(differences), "start", hue="prior", difference=True),
        "Each run minus its twin under total variation. Right of zero, total variation lost.",
        alt="The same panels as paired differences from total variation, around a rule at zero.",
    )
if ours:
    tell(f"""From k-means, total variation minus no prior is
{lead(flowers, "foreground_iou", NONE)} in IoU on Flowers, {lead(cub, "nmi", NONE)} in NMI on CUB,
and {lead(critters, "nmi", NONE)} on `critters`. From a random start the seed matters so much that
one run of each could have shown almost anything.""")

# %% [markdown]
# ## The claim itself: pieces and length
#
# Those scores lump all parts together. `critters` has a true mask for each part, so it can tell the
# compact ones from the others. CUB marks the left and the right wing and leg, so where both are in
# view and far apart, we can count how often one part holds the two.

# %% tags=["remove-input"]
for metrics, what in [
    (["iou_head", "iou_body", "iou_wings", "iou_tail"], "IoU of each true part of the critters"),
    (["shared_wings", "shared_legs"], "Percentage of far-apart pairs that share a part, on birds"),
]:
    if metrics[0] in priors:
        panels = charts.by_metric(priors.dropna(subset=metrics[0]), metrics)
        figures.show(
            charts.seeds(panels, "start", hue="prior"),
            f"{what}. {POINTS}",
            alt=f"{what}, under the three priors and from each start.",
        )
if ours:
    tell(f"""Total variation's lead over concentration is {lead(critters, "iou_head")} in IoU on
the compact head, {lead(critters, "iou_tail")} on the winding tail, and
{lead(critters, "iou_wings")} on the wings. So it is being in *pieces* that concentration punishes
most. Total variation is no friend of thin parts either: on the tail it stands at
{lead(critters, "iou_tail", NONE)} against no prior, and it keeps a bird's legs on one part in
{mean(cub, "shared_legs", prior=TV)}% of the cases. Without a prior, that is
{mean(cub, "shared_legs", prior=NONE)}%.""")

# %% [markdown]
# And this is what the priors do to the shape of a discovered part, from the k-means start. Area is
# in percent of the photo, and the boundary in image sides.

# %% tags=["remove-input"]
if len(priors):
    shape = ["area", "pieces", "elongation", "boundary"]
    show(summary(where(priors, start="k-means"), ["dataset", "prior"], shape))

# %% [markdown]
# ## The same photos under each prior
#
# These are the models of seed 0 from the k-means start. A rule picks the photos, from the test
# photos of a few classes: some at even steps, the birds whose wings are furthest apart, and the two
# on which total variation does *worst*.

# %% tags=["remove-input"]
if ours:
    tell(gallery.note("flowers", "cub"))
    for name in plan.PARTS:
        figures.show(
            gallery.draw(name),
            f"Parts found on {name}. Each column's title says why its photo was picked.",
            alt=f"Part maps of the same photos of {name}, in one row for each prior.",
        )

# %% [markdown]
# ## A fair trial: the weights
#
# Concentration's published weight was chosen for another network. So we sweep both weights over
# four orders of magnitude on validation photos, and test each prior again at its best.

# %% tags=["remove-input"]
if len(sweep):
    figures.show(
        charts.sweep(sweep),
        "From the k-means start. A point is a seed; a band is the 95% interval of the mean.",
        alt="Each prior's score against its weight on a logarithmic axis, for each data set.",
    )
if len(best):
    tuned = pd.concat([best, where(priors, prior=NONE)])
    figures.show(
        charts.seeds(charts.by_dataset(tuned[tuned.dataset.isin(best.dataset)]), "start", "prior"),
        f"Each prior at its best weight, on the test split. {POINTS}",
        alt="Points for the two tuned priors and for no prior, from each start.",
    )
if ours:
    tell(f"""On Flowers and CUB, each prior does best at {best.factor.max():g} times its
published weight, where it hardly acts. There the gap between them all but closes: from k-means it
is {lead(best, "foreground_iou", dataset="flowers", start="k-means")} in IoU on Flowers, and
{lead(best, "nmi", dataset="cub", start="k-means")} in NMI on CUB. On Flowers, total variation is
much the more forgiving of a weight that is too high.""")

# %% [markdown]
# ## Nearer to the paper's recipe
#
# Is all this an accident of a short schedule? These runs start at random, modulate as the authors'
# code does, and train for 14 epochs at batch 32, halving the rates as often as the paper does in
# its 28. They are scored on validation photos.

# %% tags=["remove-input"]
if len(longer):
    figures.show(
        charts.seeds(charts.by_dataset(longer), "prior"),
        POINTS,
        alt="Points for the three priors after longer training, for each data set.",
    )
if ours:
    tell(f"""The pattern holds. Total variation minus concentration is
{lead(longer, "foreground_iou", dataset="flowers")} in IoU on Flowers, and
{lead(longer, "nmi", dataset="cub")} in NMI on CUB. But here the
priors do earn something. On birds, top-1 is {mean(longer, "top1", dataset="cub", prior=TV)} with
total variation and {mean(longer, "top1", dataset="cub", prior=NONE)} with no prior, whose parts
spread over the scenery.""")

# %% [markdown]
# ## On a ResNet's features
#
# The paper holds that a CNN, whose features are not grouped by meaning, does need concentration.
# Our ResNet-50 is frozen, unlike PDiscoNet's, so this tests its features and not what it could
# learn. These runs start from k-means, and are scored on validation photos.

# %% tags=["remove-input"]
if len(resnet):
    metrics = [plan.main_metric(resnet), "top1", "pieces"]
    figures.show(
        charts.seeds(charts.by_metric(resnet, metrics), "prior"),
        POINTS,
        alt="Points for the three priors on a ResNet: their score, accuracy and number of pieces.",
    )
if ours:
    tell(f"""They do not bear that out. Concentration gives an IoU of
{mean(resnet, "foreground_iou", prior=CONC)}, total variation
{mean(resnet, "foreground_iou", prior=TV)}, and no prior
{mean(resnet, "foreground_iou", prior=NONE)}: the same order as on DINOv2. We did not sweep the
weights for this network.""")

# %% [markdown]
# ## Leaving one thing out
#
# We repeat the paper's Table 2 on CUB, with 16 parts and 3 seeds. The paper's figures, in brackets,
# are for a ViT-B at 518 px on 200 classes. Ours are for a frozen ViT-S at 224 px on 50 classes, so
# compare the changes and not the levels. We run it twice, because the published weight of total
# variation wears our small parts away before anything is left out.

# %% tags=["remove-input"]
if comparable(left_out, "left out", "nothing"):
    metrics = [plan.main_metric(left_out), "ari", "keypoint_error", "top1"]
    metrics = measured(left_out, list(dict.fromkeys(metrics)))
    changes = paired(left_out, "left out", "nothing", ["base"])
    figures.show(
        charts.seeds(charts.by_metric(changes, metrics[:3]), "left out", "base", difference=True),
        f"The change from the full model with the same seed. {POINTS}",
        alt="For each thing left out, points for the change in each metric around a rule at zero.",
    )
    for base, rows in left_out.groupby("base", sort=False):
        table = summary(rows, ["left out"], metrics)
        if ours:
            theirs = reproduce.table_2(metrics).map(" ({:.1f})".format).reindex(table.index)
            table[metrics] += theirs.fillna("")
        tell(f"With **{base}**:")
        show(table.drop(columns="seeds"))
if ours:
    heavy, light = (where(changes, base=base).set_index("left out").nmi for base in plan.BASES)
    tell(f"""With the lighter prior, equivariance matters most to NMI, as it does in the paper:
leaving it out changes NMI by {signed(light["equivariance"])}. Leaving out the *classification* loss
changes it by {signed(light["classification"])}, so on these features the labels do little for the
parts. With the full weight, the other losses mainly stop total variation from erasing the parts.
So does the authors' `joint` modulation, which changes NMI by
{signed(heavy["(joint modulation)"])}. It divides a
vector by the area of the photo and not of the part, which may be what keeps a part large.""")

# %% [markdown]
# ## What these runs cannot show
#
# The backbone is small and frozen, the maps have 16×16 patches, and a photo has two fixed views. On
# so coarse a grid nearly every patch of a leg is a boundary, which makes total variation dear; the
# paper's birds have 37×37. The paper also trains its backbone's tokens, which may both need a prior
# and profit from one. We have not run PartImageNet, where the paper reports total variation's
# largest gain. The intervals cover the seeds, not the choice of photos, and are not corrected for
# the number of comparisons.
#
# ## Run it yourself
#
# This page is drawn from the rows in `book/results`. The same notebook trains a grid for any data
# set and any recipe, and skips the runs that are already recorded:
#
# ```bash
# papermill notebooks/ablation.ipynb -p run true -p dataset critters -p seeds 2 -p results my-rows
# ```
#
# That is still over a hundred runs. `-p studies "priors, sweep"` makes it smaller, and
# `-y "settings: {epochs: 2}"` changes a [parameter](../book/manual/parameters.md) of every run. The
# executed notebook is saved as `runs/ablation.ipynb`.
