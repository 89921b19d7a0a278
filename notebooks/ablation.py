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
# each. Here only the prior changes. Such a test is called an *ablation*, and
# [one command repeats it](#run-it-yourself). Unless we say otherwise, the runs are in the paper's setting with a
# [frozen backbone](results.ipynb#on-flowers): ViT-B, a random start, and the published
# weights and schedule.
#
# <p class="for-the-notebook">This reads recorded runs, so run it in a clone of pdisco.</p>

# %% tags=["parameters", "remove-cell"]
# The last section explains these. Any setting of a run can be given too.
run = False  # true trains the ablation
dataset = None  # else flowers
recipe = None  # else frozen
studies = None  # else priors
seeds = None  # else 3
out = None  # the folder for the runs, the table, the figure and this notebook
settings = {}  # for every run

# %% tags=["remove-cell"]
from pdisco.book.chapters import find_recorded_runs, parameters, show_comparison
from pdisco.book.studies import Ablation
from pdisco.config import Config

known = [*Ablation.model_fields, *Config.model_fields]
yours = Ablation.from_parameters(parameters(globals(), known))
find_recorded_runs()
from experiments import background, charts, gallery, plan, published, records
from experiments.summaries import paired, show, signed, summary, tell, where
from pdisco.book import figures

figures.use_style()

TV, CONCENTRATION, NONE = plan.PRIORS.values()
flowers = records.table(plan.priors_on_flowers()).sort_values("parts", kind="stable")
four = where(flowers, parts=4)
critters, birds = records.table(plan.priors_on_critters()), records.table(plan.priors_on_birds())
best, changed = records.table(plan.best()), records.table(plan.dependence())


def mean(rows, metric="foreground_iou", **labels):
    return f"{where(rows, **labels)[metric].mean():.0f}"


def lead(rows, over, metric="foreground_iou", **labels):
    """Total variation minus another prior, seed by seed."""
    return signed(where(paired(where(rows, **labels), "prior", over), prior=TV)[metric])


# %% [markdown]
# ## The verdict

# %% tags=["remove-input"]
tell(f"""**The paper is right that concentration loses parts that are in pieces**, at its published
weight. On drawn creatures it never finds the two wings, and on birds it puts both wings in one part
less often than total variation does. On Flowers with four parts its foreground IoU is
{mean(four, prior=CONCENTRATION)}, against {mean(four, prior=TV)}. But there the blame lies with
that weight: at a hundredth of it, the two are level.

**Total variation keeps the parts on the flower, but is no surer than no prior.** Of a part,
{mean(four, "on_object", prior=TV)}% lies on the flower, against
{mean(four, "on_object", prior=NONE)}% with no prior. But it often gives some of the flower away.
Over ten seeds it changes the IoU by {lead(four, NONE)}, with the 95% interval in brackets.

**On birds, concentration classifies better and covers far less scenery**, which goes against the
paper. That is with 16 parts, and in one seed.""")

# %% [markdown]
# ## The same photos under each prior
#
# These are the models of seed 0, with four parts. A rule picks from the test photos of a few
# classes: three at even steps, and the one on which total variation does *worst*.

# %% tags=["remove-input"]
figures.show(
    gallery.draw("flowers"),
    f"Parts found on Flowers. {gallery.credit('flowers')}",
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
marks = {n: published.scores("flowers", m).foreground_iou for n, m in published.SOURCES.items()}
chart = charts.seeds(charts.by_metric(flowers, ["foreground_iou"]), "parts", hue="prior")
figures.show(
    charts.with_published(chart, marks, charts.FIRST_OF_THREE),
    f"Flowers. {charts.DOTS} The paper's runs use total variation.",
    alt="At each K, concentration lies far to the left. The seeds of total variation scatter from "
    "about 40 to the paper's figure, and overlap those of no prior.",
)
show(summary(flowers, ["parts", "prior"], ["foreground_iou", "on_object"]))
wins = where(paired(four, "prior", NONE), prior=TV).foreground_iou > 0
tuned = best.groupby("prior").factor.first()
tell(f"""*On the object* is the share of a part's patches that lie on the flower. It is a mean over
the parts, in which each counts by the number of photos that show it.

At K=4, total variation beats no prior in {wins.sum()} seeds of {len(wins)}, and in the others
[loses much of the flower](anchor.ipynb). A paper with one run could have reported either.

Is this fair to concentration? Its weight was chosen for another network, so we
[tuned both weights](appendix.ipynb#a-fair-trial-the-weights) on validation photos.
At {tuned[CONCENTRATION]:g} of its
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
seeds miss the head or the body altogether.""")

# %% [markdown]
# ## Real birds
#
# **Total variation keeps two wings together in most photos, where concentration mostly does not;
# but training without a prior keeps them together too.**
#
# CUB marks *keypoints* on each bird, among them each wing and leg. Where the two are far apart, we
# count how often one part holds both. *NMI* measures how well the parts follow all the keypoints.
# These runs have 16 parts and [the paper's number of steps](results.ipynb#on-birds), on 50 species.

# %% tags=["remove-input"]
figures.show(
    gallery.draw("cub"),
    "Sixteen parts on birds, by the models of seed 0. “Widest wings” are the photos whose two wing "
    "keypoints lie furthest apart. The “worst” is picked by the keypoints that total variation "
    f"leaves to the background, which is rare here. {gallery.credit('cub')}",
    alt="Total variation divides the bird cleanly, but gives one part all the scenery. "
    "Concentration stays on the bird and drops the outer wings. Without a prior, several parts "
    "share the scenery.",
)
OF_BIRDS = ["shared_wings", "shared_legs", "covered", "nmi", "top1"]
show(summary(birds, ["prior", "seed"], OF_BIRDS).drop(columns="seeds"))
wings = {prior: mean(birds, "shared_wings", prior=prior) for prior in (TV, CONCENTRATION, NONE)}
tell(f"""**The wings bear the paper out against concentration.** They lie far apart in
{birds.n_wings.min():.0f} of the scored photos. One part holds both in {wings[TV]}% of those under
total variation, {wings[CONCENTRATION]}% under concentration, and {wings[NONE]}% with no prior. So
the wings share a part unless concentration stops them. The legs mostly share one under every prior.
[With the bird's outline held](anchor.ipynb#the-priors-again), the lead on the wings is no longer
clear.

**The rest does not.** Under total variation one part takes the scenery, in both seeds. Under
concentration the parts stay on the bird, though they drop much of a large one, and top-1 is higher.
Its NMI is about that of total variation's weaker seed, as is that of no prior.

Two of the priors have one seed here. [Three seeds of a shorter
training](appendix.ipynb#a-shorter-training-on-birds) agree on the wings, the scenery and top-1.""")

# %% [markdown]
# ### Where the background went
#
# **Under total variation with 16 parts, the background took the augmentation's black fill, and
# little else.**
# Turning a photo for training leaves its corners black, and background presence asks only for
# *some* background near the border. The table has the percentage of each region's patches that go
# to the background.

# %% tags=["remove-input"]
show(background.read().round().astype(int))
tell(f"""That is {background.PHOTOS} test photos, each in both views, under the three models of the
picture above: one seed. A corner is 3×3 patches, and the scenery is what lies outside the bird's
box. A test view has no fill, so total variation leaves the background only some of its corners.
The last column is our packaged head of `fast`, which trains with [the anchor](anchor.ipynb).""")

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

- **Nothing changed**: {both("nothing")}. Only here do these five seeds put total variation ahead.
- **A smaller backbone**, ViT-S: {both("ViT-S")}. Under both, the parts cover most of the photo.
- **The modulation that the equations print**, `per_part`: {both("per_part")}. Total variation
  [withers](modulation.ipynb#why-equation-5-collapses) at least three of the four parts.
- **A start from k-means**: {both("k-means start")}. The parts begin on the flower, and total
  variation only trims them.
- **No augmentation**, that is, training on centre crops: {both("no augmentation")}. The parts now
  mostly stay on the flower by themselves, and total variation shrinks them too far.

In these runs on flowers with ViT-B, total variation makes the parts cover less. That helps where
they would have covered too much, as in the paper's setting, and harms where they would not.""")

# %% [markdown]
# ## Limits
#
# - Our runs on birds have one or two seeds, and score a quarter of the test photos. See
#   [what has not been run](../book/manual/not_run.md).
# - Our backbone is frozen, and a photo has one fixed pair of views. The paper also trains the
#   backbone's tokens, and augments afresh in each step.
# - We tuned the weights only on Flowers at K=4, so a lighter concentration may well find wings.
# - Foreground IoU does not say whether the parts are good ones, and top-1 is about 99 on Flowers
#   under every prior.
# - The intervals cover the seeds and not the choice of photos. They are rough where seeds fall into
#   two groups, and are not corrected for the number of comparisons.
#
# [The next chapter](anchor.ipynb) asks why the seeds differ so much, and compares the priors again
# once that is mended. [The appendix](appendix.ipynb) has more.
#
# ## Run it yourself
#
# This trains the three priors in the paper's setting, with three seeds each:
#
# ```bash
# papermill notebooks/ablation.ipynb -p run true -p dataset flowers -p out my-ablation
# ```
#
# It first says what that will cost, which is mostly the backbone's features, and it ends with the
# verdict. `my-ablation` then holds the runs, their table, this notebook, and `comparison.png`: the
# same photos under each prior, beside every seed's score. If it is stopped, it resumes.
#
# On a GPU, add `-p recipe paper` for the full recipe. Any other
# [setting](../book/manual/parameters.md) can follow `-p` too, and so can `seeds`.
# `-p studies "priors, sweep"` picks from this table, and gives each study a folder of its own.
#
# | Study | Trains, for each seed |
# | --- | --- |
# | `priors` | the three priors |
# | `sweep` | both priors at five weights, from 0.01 to 100 times the published one, scored on validation photos |
# | `best` | the sweep, and then each prior at its best weight |
# | `leave_one_out` | the whole model, and ten that each lack one loss or one device |
# | `resnet` | the three priors on a frozen ResNet-50, scored on validation photos |

# %% tags=["remove-input"]
for table in yours.tables():
    show_comparison(table)
