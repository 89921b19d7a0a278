"""An edit to a user's code is another run, and nothing else is."""

import functools
import json
import re
import sys
from pathlib import Path

import pytest
import torch

import pdisco
from helpers import TINY, train
from pdisco import Config, PdiscoError, losses
from pdisco._support import own_code
from pdisco.engine import identity


def test_an_edited_prior_is_another_run_and_opening_one_imports_nothing(photos, module, said):
    module("def prior(maps): return losses.entropy(maps)")
    first, fixed = train(photos, prior="mine:prior"), train(photos, prior="mine:prior", out="fixed")
    said()
    assert train(photos, prior=sys.modules["mine"].prior).folder == first.folder
    assert re.search("finished before.*goes unseen.*overwrite", said())
    assert "losses.entropy" in json.loads(Path("fixed/config.json").read_bytes())["prior_source"]

    module("def prior(maps): return losses.concentration(maps)")
    assert train(photos, prior="mine:prior").folder != first.folder
    with pytest.raises(PdiscoError, match="another source of mine:prior"):
        train(photos, prior="mine:prior", out="fixed")

    module("open('imported', 'w')")
    assert pdisco.Run("fixed").config.prior == "mine:prior"
    assert pdisco.evaluate("fixed", str(photos)) == fixed.metrics
    assert pdisco.predict("fixed", photos / "red", "out").done == 10
    assert not Path("imported").exists()


def test_priors_with_the_same_text_are_told_apart():
    def factory(power):
        return lambda maps: (maps**power).mean()

    class Power:
        def __init__(self, power):
            self.power = power

        def __call__(self, maps):
            return (maps**self.power).mean()

    def typed(constant, helper):
        exec(f"P = {constant}\ndef g(a): return a{helper}\ndef f(a): return g(a) * P", scope := {})
        return scope["f"]

    makers = [
        factory,
        Power,
        lambda n: factory([n, 1]),
        lambda n: type("Child", (type("Base", (), {"__call__": factory(n)}),), {})(),
        lambda n: factory(torch.tensor(n)),
        lambda n: functools.partial(losses.entropy, reduction=["sum", "mean"][n - 2]),
        lambda n: typed(n, ".sum()"),
        lambda n: typed(1, f".sum({n})"),
    ]
    for make in makers:
        assert own_code.source_of(make(2)) == own_code.source_of(make(2))
        assert own_code.source_of(make(2)) != own_code.source_of(make(3))


def test_a_prior_that_counts_its_calls_stays_the_same_prior():
    calls, log = 0, []

    def warming_up(maps):
        nonlocal calls
        calls += 1
        log.append(calls)
        return min(1, calls / 10) * maps.var()

    before = own_code.source_of(warming_up)
    with own_code.pinned([warming_up]):
        warming_up(torch.rand(3))
    assert own_code.source_of(warming_up) == before


@pytest.mark.parametrize(
    "sources",
    [
        {"mine": "POWERS = {{1, {}}}\ndef prior(maps): return (maps ** max(POWERS)).mean()"},
        {"mine": "def prior(maps):\n import helper\n return helper.f(maps)", "helper": "N = {}"},
        {"mine": "import kit.deep\ndef prior(a): return kit.deep.f(a)", "kit/deep": "N = {}"},
    ],
    ids=["a constant in a set", "an import inside", "a helper in a package"],
)
def test_an_edit_is_seen_wherever_it_is(sources, module):
    def stamp(number):
        for name, source in sources.items():
            module(source.format(number), name)
        return identity.stamp(Config(prior="mine:prior"))

    assert stamp(2) == stamp(2) != stamp(3)


def test_a_prior_that_keeps_a_grid_is_trained_once(photos, module):
    module(
        "import torch\nGRIDS = {}\ndef prior(maps):\n"
        " return (maps * GRIDS.setdefault(maps.shape[2:], torch.ones(maps.shape[2:]))).var()"
    )
    for _ in range(2):
        pdisco.compare({"mine": {"prior": "mine:prior"}}, 1, dataset=photos, **TINY)
    assert len(list(Path("runs").iterdir())) == 1


def test_a_mended_decoder_is_run(photos, module):
    source = """import numpy as np, pdisco
from dataclasses import replace
def decode(text): return np.full((64, 80), {})
def masked():
    mask, photos = pdisco.data.Mask("text", decode), pdisco.data.load({!r})
    return photos.with_samples(lambda samples: [replace(s, mask=mask) for s in samples])"""
    scores = []
    for label in (0, 1):
        module(source.format(label, str(photos)))
        scores.append(train("mine:masked").metrics["foreground_iou"])
    assert scores[0] == 0 < scores[1]
