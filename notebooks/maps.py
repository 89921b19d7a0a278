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
# # From prototypes to part vectors
#
# The whole model is four small steps on top of the backbone. Together they are called the
# *head*. This chapter covers the first two. The book numbers its own equations.

# %% tags=["hide-input"]
import seaborn as sns
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure

import pdisco
from pdisco.book import demos
from pdisco.book import figures
from pdisco.book.chapters import check, source
from pdisco.model import assign, attention_maps, part_vectors, similarity

figures.use_style()
torch.set_grad_enabled(False)
torch.manual_seed(0)
figures.show(
    demos.diagram(),
    "The model, for B photos, K parts and C classes. Channel K+1 is the background.",
    alt="A flow chart from images to features, maps, part vectors, modulated vectors and logits, "
    "with the shape of each and the losses that act on it.",
)

# %% [markdown]
# ## Each patch picks a prototype
#
# The model learns $K+1$ *prototypes* $p^k$: points in feature space, one for each part and one for
# the background. We choose the number of parts, $K$. The nearer patch $(i, j)$ is to a prototype,
# the more it belongs to that part. These shares form the part's *map* $a^k$:
#
# $$\begin{aligned} a^k_{ij} &= \frac{\exp s^k_{ij}}{\sum_l \exp s^l_{ij}} \cr
# s^k_{ij} &= -\lVert z_{ij} - p^k \rVert^2 + \gamma^k_{ij} \end{aligned} \tag{2}$$
#
# This is the assignment step of k-means made soft, so that gradients pass through it. The noise
# $\gamma$ is zero except in training; we come to it below. We call $s$, before the noise,
# the patch's *logit* for that part, or its similarity.

# %% tags=["remove-input"]
source(similarity, assign, attention_maps)

# %% [markdown]
# pdisco comes with a model for `critters`, trained with the paper's losses and one of ours. Here
# are its maps. [Later](emergence.ipynb) we watch prototypes being learned from nothing.

# %% tags=["parameters"]
model_name = "critters"

# %%
model = pdisco.load(model_name)
photos = [sample.open() for sample in pdisco.data.load("critters").test[:3]]
z = figures.features_of(model.backbone, photos)

maps = attention_maps(z, model.head.prototypes)
maps.shape  # photos, K+1, H, W

# %% tags=["hide-input"]
names = [f"part {k + 1}" for k in range(model.head.parts)] + ["background"]
rows = [[photo, *a, figures.tinted(photo, a)] for photo, a in zip(photos, maps, strict=True)]
figures.show(
    figures.grid(rows, ["photo", *names, "likeliest"], parts=model.head.parts),
    "Each map runs from blue (0) to yellow (1), and at every patch the maps sum to one.",
    alt="Three creatures, each beside one heat map for every part and for the background.",
)

# %% [markdown]
# ## Gumbel noise keeps the choice open
#
# A softmax soon saturates, and a part that never wins a patch gets no gradient with which to win
# one. So in training, every logit receives its own draw of Gumbel noise:
#
# $$\begin{aligned} \gamma &= -\log(-\log u) \cr
# u &\sim \mathrm{Uniform}(0, 1) \end{aligned} \tag{3}$$
#
# These are the two middle lines of `assign` above. This noise has a neat property: the
# largest noisy logit is a fair *sample* from the softmax. A patch that is 70% wing goes to the wing
# in 70% of the draws.

# %%
draws = torch.cat([attention_maps(z[:1], model.head.prototypes, gumbel=True) for _ in range(300)])
wins = F.one_hot(draws.argmax(1), len(names)).float().mean(0).permute(2, 0, 1)

# %% tags=["hide-input"]
figures.show(
    figures.grid(
        [[figures.tinted(photos[0], a) for a in (maps[0], *draws[:4])]],
        ["no noise", *(f"draw {i}" for i in range(1, 5))],
    ),
    "Noise mostly changes the patches that the model is unsure of.",
    alt="One creature's parts five times over, differing slightly along their edges.",
)
figure = Figure((4, 3))
sns.scatterplot(x=maps[0].flatten(), y=wins.flatten(), s=14, ax=figure.subplots()).set(
    xlabel="probability without noise", ylabel="share of draws won"
)
figures.show(
    figure,
    "One point for each patch and part.",
    alt="A scatter plot whose points lie along the diagonal.",
)

# %% [markdown]
# ## Pooling gives each part a vector
#
# The maps say *where* each part is. To say *what it looks like*, average the features under each:
#
# $$v^k = \frac{\sum_{ij} a^k_{ij} z_{ij}}{\sum_{ij} a^k_{ij}} \tag{4}$$

# %% tags=["remove-input"]
source(part_vectors)

# %% [markdown]
# If the parts are consistent, a part's vector should resemble the same part of another creature
# more than it resembles that creature's other parts.

# %%
v = part_vectors(z, maps)  # photos, K+1, D
cosines = F.cosine_similarity(v[0, :, None], v[1], dim=2)

# %% tags=["hide-input"]
figure = Figure((4.5, 3.6))
ticks = {"xticklabels": names, "yticklabels": names, "cbar_kws": {"label": "cosine"}}
sns.heatmap(cosines, annot=True, fmt=".2f", cmap="cividis", ax=figure.subplots(), **ticks).set(
    xlabel="second creature", ylabel="first creature"
)
figures.show(
    figure,
    "Part vectors of two creatures of different species.",
    alt="A table of cosines as a heat map, brightest along its diagonal.",
)

# %% [markdown]
# ## Recap
#
# Two matrix products take us from a grid of features to $K+1$ maps and $K+1$ vectors, and the only
# parameters so far are the prototypes. The classifier sees nothing but the vectors, so a gradient
# from the class labels can reach the maps.

# %% [markdown]
# ## Exercises
#
# To try them, [install pdisco](../book/manual/install.md) and download this page as a notebook. Put
# your answer in place of the dots, and run the cell: `check` says whether it is right.

# %% [markdown]
# **1. Equation (2) as printed.** The library never computes a distance. Write the maps (B, K+1, H,
# W) with real squared distances and no noise, and see that they are the same.


# %% tags=["exercise", "remove-output"]
def printed_maps(z, prototypes):
    return ...


check(printed_maps(z, model.head.prototypes), maps, tolerance=0.02)

# %% [markdown]
# <details>
# <summary>Solution</summary>
#
# ```python
# def printed_maps(z, prototypes):
#     differences = z[:, None] - prototypes[:, :, None, None]  # B, K+1, D, H, W
#     return (-differences.square().sum(2)).softmax(1)
# ```
#
# This holds a tensor K+1 times the size of `z`. The library expands the square, drops the term that
# all parts share, and is left with one matrix product.
#
# </details>

# %% [markdown]
# **2. A fair draw.** A patch has the logits 2, 1 and 0 for three parts. Under Gumbel noise, in what
# share of the draws does the first part win? Give a number from 0 to 1.

# %% tags=["exercise", "remove-output"]
share = ...

noise = -(-torch.rand(200_000, 3).log()).log()
winners = (torch.tensor([2.0, 1, 0]) + noise).argmax(1)
check(share, (winners == 0).float().mean(), tolerance=0.015)

# %% [markdown]
# <details>
# <summary>Solution</summary>
#
# ```python
# share = torch.tensor([2.0, 1, 0]).softmax(0)[0]
# ```
#
# About two thirds: its probability under the softmax. Even the last part wins 9% of the draws, and
# so keeps getting a gradient.
#
# </details>
