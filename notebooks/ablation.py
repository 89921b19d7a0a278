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
# each. Here only the prior changes, and each case has five seeds. Such a test is called an
# *ablation*. Unless we say otherwise, the runs are in the paper's setting with a
# [frozen backbone](results.ipynb#the-reproduction): ViT-B, a random start, and the published
# weights and schedule.
#
# *This chapter reads the recorded runs, so it runs only in a clone of pdisco.*

# %% tags=["parameters", "remove-cell"]
# These describe a grid of your own: see the appendix.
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
from experiments import charts, claim, gallery, grid_report, headline, plan, records
from experiments.grid import Grid
from experiments.summaries import paired, show, signed, summary, tell, where
from pdisco._support.notebook import parameters
from pdisco.display import figures

figures.use_style()
grid = Grid.checked(**parameters(globals(), Grid.model_fields))
if grid.run:
    grid.train()

TV, CONCENTRATION, NONE = claim.PRIORS.values()
flowers = records.table(claim.flowers()).sort_values("parts", kind="stable")
four = where(flowers, parts=4)
critters, birds = records.table(claim.critters()), records.table(plan.priors_in_fast("cub"))
best, changed = records.table(claim.best_weights()), records.table(claim.dependence())


def mean(rows, metric="foreground_iou", **labels):
    return f"{where(rows, **labels)[metric].mean():.0f}"


def lead(rows, over, metric="foreground_iou", **labels):
    """Total variation minus another prior, seed by seed."""
    return signed(where(paired(where(rows, **labels), "prior", over), prior=TV)[metric])


# %% tags=["remove-input"]
if grid.is_asked_for:
    grid_report.report(grid)

# %% [markdown]
# ## The verdict

# %% tags=["remove-input"]
tell(f"""**The paper is right about concentration**, at its published weight. {headline.priors()}
On drawn creatures, concentration never finds the two wings. But on Flowers the blame lies with that
weight: at a hundredth of it, concentration's IoU is level with total variation's.

**Total variation keeps the parts on the object.** With no prior, only
{mean(four, "on_object", prior=NONE)}% of an average part lies on the flower. With total variation,
{mean(four, "on_object", prior=TV)}% does.

**Its gain in IoU over no prior is fragile.** At the published weight it often gives some of the
flower away, and five seeds show no clear gain at any K. With the equations' modulation, a k-means
start or no augmentation, training *without* a prior is clearly better.""")

# %% [markdown]
# ## The same photos under each prior
#
# These are the models of seed 0, with four parts. A rule picks from the test photos of a few
# classes: three at even steps, and the one on which total variation does *worst*.

# %% tags=["remove-input"]
tell(gallery.note("flowers"))
figures.show(
    gallery.draw("flowers"),
    "Parts found on Flowers. The first photo is by danielbuechele, CC BY 2.0.",
    alt="The same flowers in a row for each prior. Total variation finds the heart and rings of "
    "petals, concentration only the heart, and without a prior the parts spread over the leaves.",
)

# %% [markdown]
# A ring of petals lies far from its own centroid, so concentration gives it to the background. With
# no prior, nothing stops a part from being "leaves". You can probe these models in
# [the explorer](explore.ipynb).
#
# ## Every run
#
# [*Foreground IoU*](../book/manual/datasets.md#metrics) is how well all the parts together overlap
# the true flower, over the whole test split. A seed fixes the start and the batches, so we compare
# runs in pairs. Brackets hold the 95% interval of a difference.

# %% tags=["remove-input"]
marks = {
    "paper, in full": headline.published("flowers").foreground_iou,
    "paper, frozen": headline.published("flowers", headline.TABLE_C).foreground_iou,
}
chart = charts.seeds(charts.by_metric(flowers, ["foreground_iou"]), "parts", hue="prior")
figures.show(
    charts.with_published(chart, marks),
    f"Flowers. {charts.DOTS} The paper's runs use total variation.",
    alt="At each K, concentration lies far to the left. The seeds of total variation scatter from "
    "about 40 to the paper's figure, and overlap those of no prior.",
)
leads = {
    f"minus {other}": {k: lead(flowers, other, parts=k) for k in flowers.parts.unique()}
    for other in (CONCENTRATION, NONE)
}
show(pd.DataFrame(leads).add_prefix("total variation ").rename_axis("parts"))
tuned = best.groupby("prior").factor.first()
tell(f"""At K=4, total variation beats no prior in four seeds of five. In the fifth it keeps
[only the heart](results.ipynb#why-some-seeds-fall-short) of the flower, and that one run outweighs
much of the gain. A paper with one run could have reported either.

Is this fair to concentration? Its weight was chosen for another network, so we
[tuned both weights](appendix.ipynb) on validation photos. At {tuned[CONCENTRATION]:g} of its
weight, concentration has an IoU of {mean(best, prior=CONCENTRATION)}; at {tuned[TV]:g} of its own,
total variation has {mean(best, prior=TV)}. They differ by
{lead(best, CONCENTRATION)}, and both beat training without a prior in every seed. So for this score
the weight matters more than the choice of prior. But neither light prior keeps the parts on the
flower as well as the published total variation does.""")

# %% [markdown]
# ## Wings and tails
#
# Foreground IoU lumps all parts together. Our drawn `critters` have a true mask for each part, so
# they can test the claim itself: two wings are in pieces, and a tail is elongated.

# %% tags=["remove-input"]
figures.show(
    gallery.draw("critters"),
    "Parts found on critters, by the models of seed 0.",
    alt="Total variation gives both wings one colour and finds the tail. Concentration finds only "
    "the tail. Without a prior, one part covers head, body and wings.",
)
TRUE_PARTS = ["iou_wings", "iou_tail", "iou_head", "iou_body"]
show(summary(critters, ["prior"], TRUE_PARTS).drop(columns="seeds"))
tell(f"""Total variation's lead over concentration is {lead(critters, CONCENTRATION, "iou_wings")}
on the wings, but only {lead(critters, CONCENTRATION, "iou_tail")} on the tail. So being *in pieces*
is what concentration cannot bear; on length we find no clear difference. Under every prior, some
seeds miss the head or the body altogether.

CUB marks each wing and leg of a real bird. Where the two are far apart, we count how often one part
holds both. **These runs are not in the paper's setting**, which we have not run on birds. They use
`fast` at the paper's weights and rates: ViT-S at 224 px, from k-means, with `per_part` modulation
and eight parts. Concentration loses the wings here too. But total variation does no better on the
legs, and training without a prior has the most of both, and the best NMI, which measures how well
the parts follow the keypoints. The coarse grid may be to blame, or `per_part`.""")
show(summary(birds, ["prior"], ["shared_wings", "shared_legs", "nmi"]).drop(columns="seeds"))

# %% [markdown]
# ## What it depends on
#
# From Flowers at K=4, we change one thing at a time, with total variation and with no prior. These
# runs are scored on validation photos.

# %% tags=["remove-input"]
figures.show(
    charts.seeds(charts.by_metric(changed, ["foreground_iou"]), "change", hue="prior"),
    charts.DOTS,
    alt="With nothing changed, most seeds of total variation lie above no prior. With any of the "
    "four changes they lie level with it or below.",
)


def both(change):
    ours, theirs = (mean(changed, change=change, prior=prior) for prior in (TV, NONE))
    return f"{ours} against {theirs}, or {lead(changed, NONE, change=change)}"


tell(f"""Here is each case's IoU with total variation and without a prior, and their difference.

- **Nothing changed**: {both("nothing")}. Only here is total variation ahead on average.
- **A smaller backbone**, ViT-S: {both("ViT-S")}. Under both, the parts cover most of the photo.
- **The modulation that the equations print**, `per_part`: {both("per_part")}. Total variation
  [withers](modulation.ipynb#why-equation-5-collapses) at least three of the four parts.
- **A start from k-means**: {both("k-means start")}. The parts begin on the flower, and total
  variation only trims them.
- **No augmentation**, that is, training on centre crops: {both("no augmentation")}. The parts now
  mostly stay on the flower by themselves, and total variation shrinks them too far.

On ViT-B, total variation makes the parts cover less in every case. That helps where they
would have covered too much, as in the paper's setting, and harms where they would not.""")

# %% [markdown]
# ## Limits
#
# - We have not run the paper's birds, at 518 px, nor PartImageNet, where it reports total
#   variation's largest gain. A finer grid makes total variation cheaper for a thin part.
# - Our backbone is frozen, and a photo has one fixed pair of views. The paper also trains the
#   backbone's tokens, and augments afresh in each step.
# - We tuned the weights only on Flowers at K=4, so a lighter concentration may well find wings.
# - Foreground IoU does not say whether the parts are good ones, and top-1 is about 99 on Flowers
#   under every prior.
# - The intervals cover the seeds and not the choice of photos. They are rough where seeds fall into
#   two groups, and are not corrected for the number of comparisons.
#
# [The appendix](appendix.ipynb) sweeps the weights, leaves each loss out, tries a ResNet, and shows
# how to run a grid of your own.
