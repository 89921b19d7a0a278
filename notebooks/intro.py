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

from pdisco.display.chapters import find_recorded_runs

find_recorded_runs()
from experiments import RESULTS, headline
from experiments.summaries import tell
from pdisco.display import figures

cover = figures.grid([[Image.open(RESULTS / "cover.webp")]])
cover.set_size_inches(7.2, 4.8)
figures.show(
    cover,
    "Each colour is a part that the model found by itself. "
    "The flower is by danielbuechele, CC BY 2.0.",
    alt="A flower and two drawn creatures, each above a copy with its parts tinted: the flower's "
    "heart and rings of petals, and the creatures' head, body, wings and tail.",
)

# %% [markdown]
# Tell a model only which species each photo shows, and it can learn where the heads, wings and
# petals are. **PDiscoFormer** does so by sending every patch of a photo to one of a few learned
# prototypes, and classifying from what each prototype has gathered. Earlier methods had to insist
# that a part be one compact blob. Its authors saw that a self-supervised vision transformer already
# groups patches by meaning, so it is enough to ask that neighbouring patches agree. A part can then
# be two wings, or a winding tail.
#
# This book derives the method one equation at a time, beside the code that runs it, and then puts
# its main claim to the test. It takes about an hour, and assumes basic PyTorch.

# %% tags=["remove-input"]
tell(f"**The headline.** {headline.flowers()} The IoU is owed mostly to a k-means start.")

# %% [markdown]
# ## Where to go
#
# | If you want to | Go to |
# | --- | --- |
# | learn the method | [Patch features](features.ipynb), and on from there |
# | play with it first | [The explorer](explore.ipynb) |
# | know what holds up | [Results](results.ipynb) and [the ablation](ablation.ipynb) |
# | try it on your photos | [Your own photos](../book/manual/photos.md) |
# | reproduce the paper | [GPUs, and reproducing the paper](../book/manual/reproduce.md) |
#
# ## Credit
#
# The method is the work of Ananthu Aniraj, Cassio F. Dantas, Dino Ienco and Diego Marcos:
# [*PDiscoFormer: Relaxing Part Discovery Constraints with Vision
# Transformers*](https://arxiv.org/abs/2407.04538), ECCV 2024. Please cite them; their own code is
# [on GitHub](https://github.com/ananthu-aniraj/pdiscoformer). This is an independent companion,
# which they have not reviewed, and its mistakes are ours.
