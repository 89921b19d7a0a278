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
# # pdisco: object parts from class labels alone

# %% tags=["remove-input"]
from PIL import Image

from pdisco.teaching.chapters import find_recorded_runs

find_recorded_runs()
from experiments import RESULTS, headline
from experiments.summaries import tell
from pdisco.display import figures

cover = figures.grid([[Image.open(RESULTS / "cover.webp")]])
cover.set_size_inches(7.2, 4.8)
figures.show(
    cover,
    "Each colour is a part that the model found by itself, with its outline refined afterwards. "
    "The flower is by danielbuechele, CC BY 2.0.",
    alt="A flower and two drawn creatures, each above a copy with its parts tinted: the flower's "
    "heart and rings of petals, and the creatures' head, body, wings and tail.",
)

# %% [markdown]
# Tell a model only which species each photo shows, and it can learn where the heads, wings and
# petals are. **PDiscoFormer** cuts a photo into small squares, called patches, and gives each to
# one of a few parts. It then classifies from what each part has gathered.
#
# Earlier methods had to insist that a part be one compact blob. But a *backbone* such as DINOv2, a
# network that was trained without labels, already groups patches by meaning. So this paper only
# asks that neighbouring patches agree, and a part can then be two wings, or a winding tail.
#
# This book derives the method one equation at a time, beside the code that runs it, and then puts
# it to the test. It takes about an hour, and assumes basic PyTorch.
#
# ## Does it reproduce?
#
# Parts are judged by their *foreground IoU*: how well all of them together overlap the true object,
# from 0 to 100. *Top-1 accuracy* is the percentage of photos that get the right class.

# %% tags=["remove-input"]
tell(f"""{headline.reproduced()} So a good seed comes close to the paper, but
[not every seed is good](results.ipynb).""")
tell(f"""The paper's weaker demand, *total variation*, does beat the older one, *concentration*,
on flowers at their published weights. {headline.priors()} But its lead
[hangs on those weights, the seed and the setting](ablation.ipynb).""")
tell(headline.priors_on_birds())
tell(f"""{headline.flowers()} It made the picture above. But it owes its parts to *k-means*, a plain
clustering of the patches that needs no training, and hardly to the paper's losses.""")

# %% [markdown]
# ## Where to go
#
# | If you want to | Go to |
# | --- | --- |
# | learn the method | [Patch features](features.ipynb), and on from there |
# | see it learn | [Watching parts emerge](emergence.ipynb) |
# | play with it first | [The explorer](explore.ipynb) |
# | know what holds up | [Results](results.ipynb) and [the ablation](ablation.ipynb) |
# | try it on your photos | [Your own photos](../book/manual/photos.md) |
# | try a loss of your own | [Extending](../book/manual/extending.md) |
# | reproduce the paper | [Reproducing the paper](../book/manual/reproduce.md) |
#
# ## Credit
#
# The method is the work of Ananthu Aniraj, Cassio F. Dantas, Dino Ienco and Diego Marcos:
# [*PDiscoFormer: Relaxing Part Discovery Constraints with Vision
# Transformers*](https://arxiv.org/abs/2407.04538), ECCV 2024. Please cite them; their own code is
# [on GitHub](https://github.com/ananthu-aniraj/pdiscoformer). This is an independent companion,
# which they have not reviewed, and its mistakes are ours.
#
# *This page reads the recorded runs, so as a notebook it works only in a clone of pdisco.*
