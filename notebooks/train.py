# ---
# jupyter:
#   jupytext:
#     formats: ipynb,py:percent
#     notebook_metadata_filter: pdisco,-jupytext.text_representation.jupytext_version
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
#   pdisco:
#     output_path: optional
# ---

# %% [markdown]
# # Training
#
# Here the pieces come together. This notebook shows a model some photos and their class labels,
# never a mask or a keypoint, and then looks at the parts that it has found.
#
# It is also the way to train from a terminal. Any parameter below can follow `-p`:
#
# ```bash
# papermill notebooks/train.ipynb -p dataset flowers -p parts 4 -p prior tv
# ```
#
# ## Parameters
#
# The *recipe* fills in whatever is left at `None`. The `fast` recipe freezes the backbone, so each
# photo goes through it once and the features are kept on disk; what is left to train is so small
# that a laptop does it in seconds. The `paper` recipe is the published one, and wants a GPU.

# %% tags=["parameters"]
dataset = "critters"  # or flowers, cub, nabirds, partimagenet_ood, partimagenet_seg, or a folder
recipe = "fast"  # or paper
parts = 4  # K
prior = "tv"  # or concentration, or none
seed = 0
split = None  # score on test, or on val when tuning
data_dir = None
out = None  # the run folder

# The model
backbone = None
freeze_backbone = None
image_size = None
views = None
prototype_start = None
modulation = None
gumbel = None
part_dropout = None

# The losses
classification_weight = None
total_variation_weight = None
concentration_weight = None
entropy_weight = None
background_presence_weight = None
foreground_presence_weight = None
orthogonality_weight = None
equivariance_weight = None

# The optimiser
epochs = None
batch_size = None
min_steps = None
backbone_lr = None
prototype_lr = None
head_lr = None
halve_every = None
clip_norm = None

# The hardware
device = None
mixed_precision = None
accumulation = None
processes = None
workers = None

# %%
import pdisco
from pdisco._support.notebook import parameters

config = pdisco.Config(**parameters(globals(), pdisco.Config.model_fields))

# %% tags=["hide-input"]
import pandas as pd

from pdisco import training
from pdisco.display import figures

training.check(config)
figures.use_style()

# %% [markdown]
# ## The data
#
# The default data set, `critters`, is drawn by the library, so it needs no download and every part
# has a true mask. Its creatures have a compact head and body, wings in two pieces and a winding
# tail, and each of the four says something about the species. Masks, where a data set has them,
# serve only to score the result.

# %% tags=["remove-stderr"]
data = pdisco.data.load(config.dataset, config.data_dir)
figures.show(
    figures.preview(data),
    f"Some of the {len(data.train)} training photos of {data.name}.",
    alt="A row of training photos, each titled with its class, above any true masks.",
)

# %% [markdown]
# ## The objective
#
# A step shows the model a batch of photos $x$ and a warped copy $Tx$ of each, and descends a
# weighted sum of the losses $\mathcal{L}_n$ from the last two chapters:
#
# $$\mathcal{L} = \sum_n \lambda_n \mathcal{L}_n \tag{15}$$

# %% tags=["remove-input"]
from pdisco._support.notebook import source
from pdisco.objective import Objective

source(Objective.forward)

# %% [markdown]
# These are the weights $\lambda_n$ of this run.

# %%
pd.Series(config.loss_weights, name="weight").to_frame()

# %% [markdown]
# ## The run
#
# One call computes the features, starts the prototypes, trains, scores, and writes a run folder.
# It reports its progress in the terminal. If it is interrupted, the same call carries on.

# %% tags=["remove-stderr"]
run = pdisco.train(config)
run

# %% [markdown]
# The losses pull against each other, so they need not all fall. Classification should drop fast.
# Equivariance cannot reach zero: the warp pushes some of each photo out of the frame.

# %%
if config.epochs:
    figures.show(
        figures.loss_curves(run.history),
        "The weighted total, and each loss before its weight, averaged over an epoch.",
        alt="One small line chart for each loss, against the epoch.",
    )

# %% [markdown]
# ## The scores
#
# The metrics follow from the ground truth that the data set has, and all but the counts are in
# percent. *Foreground IoU* is the overlap between all the parts together and the true object. *NMI*
# and *ARI* say how well the discovered parts agree with the true parts or keypoints, whatever their
# numbering. The *keypoint error* is how far a linear map from the parts' centres misses the
# keypoints, so there lower is better.

# %%
run.scores.to_frame("value").style.format(precision=1)

# %% [markdown]
# ## The parts
#
# These photos were not trained on, and are taken at even steps through the classes. A part has the
# same colour in each. Look for two things: whether a colour means the same thing from one photo to
# the next, and whether the dark background keeps off the object.

# %%
figures.show(
    figures.part_maps(run.model, data.splits(config.split)[1]),
    "Unseen photos, and under each the likeliest part at every pixel.",
    alt="Rows of photos, each above a copy in which the discovered parts are tinted.",
)

# %% [markdown]
# The table describes each part over all the scored photos: in what percentage of them it is
# present, what percentage of a photo it covers, and, where present, its number of pieces, how
# elongated they are, and the length of its outline in image sides. A part that is seldom
# `on_object` has settled on the scenery.

# %%
shapes = pd.DataFrame(run.metrics["parts"], index=range(1, config.parts + 1))
shapes.rename_axis("part").round(1)

# %% [markdown]
# ## Recap
#
# Class labels and a handful of mild losses are enough to turn a backbone's patch features into
# parts. The run folder now holds the model: `pdisco.load(run.folder)` opens it,
# `pdisco.explore(run.folder, photos)` lets you poke at it, and `pdisco predict` applies it to
# photos of your own.
