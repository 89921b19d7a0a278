"""A user's own prior, data set and callback, and comparing variants."""

import functools
import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import pdisco
from helpers import BIN, ROOT, TINY, call, flags, same_weights
from pdisco import PdiscoError, losses
from pdisco._support import own_code
from pdisco.cli import main
from pdisco.data import Dataset, Sample
from pdisco.scoring import over_seeds
from pdisco.training.trainer import Trainer

QUICK = TINY | {"prototype_lr": 0.01}


def train(photos, **settings):
    return pdisco.train(figures=False, **{"dataset": photos} | QUICK | settings)


@pytest.fixture
def module():
    """Write mine.py in the current folder, as a new process would find it."""

    def write(source):
        sys.modules.pop("mine", None)
        Path("mine.py").write_text(f"from pdisco import losses\n{source}\n")
        for stale in Path().glob("__pycache__/*"):
            stale.unlink()

    before = list(sys.path)
    yield write
    sys.path[:] = before
    sys.modules.pop("mine", None)


def test_an_own_prior_takes_the_place_of_the_built_in_one(photos):
    built_in = train(photos, total_variation_weight=0.5)
    own = train(photos, prior=lambda a: losses.total_variation(a), prior_weight=0.5)
    scaled = train(photos, total_variation_weight=2, prior_weight=0.25)
    assert "total_variation" not in own.history
    assert own.history.prior.tolist() == pytest.approx(built_in.history.total_variation, rel=1e-4)
    assert torch.allclose(own.model.head.prototypes, built_in.model.head.prototypes, atol=1e-4)
    assert same_weights(scaled.folder, built_in.folder)
    assert not same_weights(train(photos, prior="none").folder, own.folder)


def test_an_edited_prior_is_another_run_and_opening_one_imports_nothing(photos, module, said):
    module("def prior(maps): return losses.entropy(maps)")
    first, fixed = train(photos, prior="mine:prior"), train(photos, prior="mine:prior", out="fixed")
    said()
    assert train(photos, prior=sys.modules["mine"].prior).folder == first.folder
    assert "finished before" in said()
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
    warming_up(torch.rand(3))
    assert own_code.source_of(warming_up) == before


@pytest.mark.parametrize("kind", ["jpg", "alpha.png", "palette.png"])
def test_a_mask_as_an_editor_saves_it(kind):
    square = np.zeros((64, 64), np.uint8)
    square[5:35, 11:41] = 1
    mask = Image.fromarray(255 * square)
    if kind == "alpha.png":
        mask = Image.merge("RGBA", [Image.new("L", mask.size)] * 3 + [mask])
    elif kind == "palette.png":
        mask = Image.fromarray(square)
        mask.putpalette([0, 0, 0, 200, 0, 0])
    mask.save(f"mask.{kind}")
    assert (np.asarray(pdisco.data.Mask(Path(f"mask.{kind}")).open()) == square).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prior": "nowhere:f"}, "prior=nowhere:f was not found"),
        ({"prior": "mine.py:f"}, "write mine:f"),
        ({"prior": "math:pi"}, "must be a function"),
        ({"prior": lambda maps: maps.sum(1)}, "scalar tensor"),
        ({"prior": lambda maps: maps.mean().item()}, "scalar tensor"),
        ({"prior": lambda maps: maps.mean(), "processes": 2}, "Give prior as module:name"),
        ({"on_epoch": "print"}, "module:function"),
        ({"dataset": list(range(9999))}, "^dataset should be a name or a .*, not a list.$"),
        ({"dataset": "math:pi"}, "is a float, not a Dataset"),
        ({"log_with": "tensorbord"}, "Did you mean tensorboard"),
    ],
)
def test_bad_code_is_refused_before_any_work(photos, settings, message, module):
    with pytest.raises(PdiscoError, match=message):
        train(photos, **settings)
    assert not Path("runs").exists()


def test_a_dataset_object_is_the_same_run_as_its_folder(photos):
    paths = sorted(photos.glob("*/*"))
    built = Dataset.from_photos(paths, [path.parent.name for path in paths], name="cub")
    expected = train(photos)
    for dataset in (built, pdisco.data.load(str(photos))):
        run = train(dataset)
        assert same_weights(run.folder, expected.folder)
        assert pdisco.evaluate(run, dataset) == expected.metrics
    assert pdisco.Config(dataset=built).image_size == 224  # It is not taken for the birds.


def test_own_masks_and_keypoints_are_scored(photos):
    paths = sorted(photos.glob("red/*"))
    for path in paths:
        disc = np.asarray(Image.open(path))[..., 0] > 200
        Image.fromarray(disc).convert("RGB").save(path.name)
    split = 7 * ["train"] + 3 * ["test"]
    masked = Dataset.from_photos(paths, split=split, masks=[path.name for path in paths])
    assert np.unique(masked.test[0].mask.open()).tolist() == [0, 1]
    assert 0 < train(masked).metrics["foreground_iou"] <= 100
    marked = Dataset.from_photos(paths, split=split, keypoints=[[(30, 25, 1), (60, 50, 1)]] * 10)
    assert {"nmi", "keypoint_error"} <= set(train(marked).metrics)

    Image.new("L", (5, 5)).save("small.png")
    for faulty, message in [
        ({"labels": ["a"]}, "10 photos, but 1 labels"),
        ({"masks": ["small.png"] * 10}, "does not have the size"),
        ({"masks": paths}, "not of colours"),
        ({"masks": [np.zeros((64, 80))] * 10}, "save it as a PNG"),
        ({"masks": ["none.png"] * 10}, "no file none.png"),
        ({"split": ["dev"] * 10}, "split holds 'dev'"),
        ({"keypoints": [[(1, 2)]] * 10}, "x, y and visible"),
    ]:
        with pytest.raises(PdiscoError, match=message):
            Dataset.from_photos(paths, **faulty)
    samples = [Sample(str(path), 2) for path in paths]
    with pytest.raises(PdiscoError, match="label 2, but mine has 2 classes"):
        train(Dataset("mine", ["a", "b"], samples[:7], [], samples[7:]))


def test_on_epoch_sees_each_epoch_and_changes_nothing(photos):
    seen = []

    def look(model, losses):
        seen.append((model.head.prototypes.detach().clone(), model.head.training, dict(losses)))
        torch.rand(9), losses.clear()

    run = train(photos, on_epoch=look, out="watched")
    prototypes, training, reported = zip(*seen, strict=True)
    assert pd.DataFrame(reported).to_numpy() == pytest.approx(run.history.to_numpy())
    assert [p.equal(run.model.head.prototypes) for p in prototypes] == [False, False, True]
    assert not any(training)
    assert same_weights(run.folder, train(photos).folder)


def test_tensorboard_gets_the_losses_and_a_picture(photos):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = train(photos, log_with="tensorboard")
    events = EventAccumulator(str(run.folder / "logs" / "pdisco")).Reload()
    assert [e.value for e in events.Scalars("entropy")] == pytest.approx(run.history.entropy)
    assert [e.step for e in events.Images("parts")] == [1, 2, 3]


def test_wandb_gets_them_too(photos, monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for folder in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{folder}_DIR", str(tmp_path))
    done = call(BIN / "pdisco", "train", *flags(dataset=photos, out="r", log_with="wandb", **TINY))
    assert done.returncode == 0, done.stderr
    (log,) = Path("r/logs/wandb").glob("offline-run-*/*.wandb")
    assert b"background_presence" in log.read_bytes()
    assert list(log.parent.rglob("parts_3_*.png"))


def test_compare_pairs_the_seeds_and_skips_what_is_done(photos, monkeypatch):
    variants = {"tv": {}, "=none": {"prior": "none"}}
    table = pdisco.compare(variants, seeds=3, dataset=photos, out="c", **QUICK)
    areas = {
        prior: pd.Series(
            over_seeds.flatten(train(photos, prior=prior, seed=seed).metrics)["area"]
            for seed in range(3)
        )
        for prior in ("tv", "none")
    }
    gaps, row = (
        areas["none"] - areas["tv"],
        table.set_index(["variant", "metric"]).loc["=none", "area"],
    )
    margin = 4.303 * gaps.std() / 3**0.5
    expected = [3, areas["none"].mean(), areas["none"].std(), gaps.mean()]
    assert margin > 0
    assert row.tolist() == pytest.approx(
        [*expected, gaps.mean() - margin, gaps.mean() + margin], 1e-3
    )
    assert set(pd.read_csv("c/comparison.csv").variant) == {"tv", "'=none"}
    monkeypatch.setattr(Trainer, "step", None)
    assert pdisco.compare(variants, seeds=3, dataset=photos, out="c", **QUICK).equals(table)


def test_one_seed_gives_no_interval(photos, module, said):
    module("def prior(maps): return losses.entropy(maps)")
    variants = ["prior=tv", "prior=mine:prior,prior-weight=2"]
    assert (
        main(["compare", *variants, "--seeds=1", "--out=c", *flags(dataset=photos, **QUICK)]) == 0
    )
    summary = said().partition("The mean of one seed")[2]
    assert re.search(r"prior=mine:prior,prior-weight=2 +[\d.]+  [+−][\d.]+\n", summary)
    assert "nan" not in summary.lower()
    assert list(pd.read_csv("c/comparison.csv")) == [
        "variant",
        "metric",
        "seeds",
        "mean",
        "difference",
    ]
    assert over_seeds.signed(pd.Series([1.0])) == "+1.0"


@pytest.mark.parametrize(
    ("variants", "options", "message"),
    [
        ({"a": {}, "b": {"prats": 3}}, {}, "Did you mean parts"),
        (["tv"], {}, "must map each name"),
        ({"a": {}}, {"seeds": 0}, "seeds=0"),
        ({"a": {"seed": 3}}, {}, "chooses each run's seed"),
    ],
)
def test_a_bad_comparison_trains_nothing(photos, variants, options, message):
    with pytest.raises(PdiscoError, match=message):
        pdisco.compare(variants, dataset=photos, **TINY | options)
    assert not Path("runs").exists()


def test_the_manuals_page_runs(photos, monkeypatch, module):
    """Every Python block of it, in order, with a tiny backbone under each call."""
    page = (ROOT / "book" / "manual" / "extending.md").read_text("utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len("".join(blocks[:2]).splitlines()) < 20
    Path("compact.py").write_text(blocks[0])
    Path("photos").symlink_to(photos)
    for name in ("train", "compare"):
        monkeypatch.setattr(pdisco, name, functools.partial(getattr(pdisco, name), **TINY))
    exec("\n".join(blocks[1:]), scope := {})
    nmi = scope["table"].query("metric == 'nmi'")
    assert (len(nmi), set(nmi.seeds)) == (4, {3})
    assert nmi[["low", "high"]].notna().all(axis=None)
