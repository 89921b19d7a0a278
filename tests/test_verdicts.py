"""The chapters compute their numbers, but their words are fixed: the rows must bear them out."""

import pandas as pd
import pytest
import torch

from experiments import (
    RESULTS,
    agreement,
    background,
    gallery,
    headline,
    plan,
    published,
    pulls,
    records,
    subsets,
)
from experiments.summaries import interval, paired, where
from helpers import TINY
from pdisco import Config
from pdisco.book.chapters import PULLS
from pdisco.data import Dataset, Sample
from pdisco.engine import restarts, training_stats
from pdisco.engine.batches import plan_epoch
from pdisco.objective import Batch

TV, CONCENTRATION, NONE = plan.PRIORS.values()


def leads(rows, over, metric="foreground_iou", **labels):
    return where(paired(where(rows, **labels), "prior", over), prior=TV)[metric]


def outcome(differences):
    low, high = interval(differences)
    return "wins" if low > 0 else "loses" if high < 0 else "unclear"


@pytest.mark.parametrize("parts", [2, 4, 8])
def test_on_flowers(parts):
    rows = where(records.table(plan.priors_on_flowers()), parts=parts)
    assert outcome(leads(rows, CONCENTRATION)) == "wins"
    assert outcome(leads(rows, NONE)) == "unclear"
    assert leads(rows, NONE, "on_object").mean() > 10
    assert rows.top1.min() > 98.5
    if parts == 4:
        behind = where(rows, prior=TV).foreground_iou[(leads(rows, NONE) < 0).to_numpy()]
        assert len(behind) == 4
        assert behind.max() < headline.POOR_IOU
        assert outcome(leads(rows, NONE, "on_object")) == "wins"


def test_on_wings_and_tails():
    critters = records.table(plan.priors_on_critters())
    assert where(critters, prior=CONCENTRATION).iou_wings.max() < 1
    assert outcome(leads(critters, CONCENTRATION, "iou_wings")) == "wins"
    assert outcome(leads(critters, CONCENTRATION, "iou_tail")) == "unclear"
    assert (critters.groupby("prior")[["iou_head", "iou_body"]].min() < 2).all(axis=None)


def test_on_the_priors_on_birds():
    rows = records.table(plan.priors_on_birds())
    tv, concentration, none = (where(rows, prior=prior) for prior in (TV, CONCENTRATION, NONE))
    assert (len(tv), len(concentration), len(none)) == (2, 1, 1)
    assert concentration.shared_wings.item() < 40 < 50 < tv.shared_wings.min()
    assert none.shared_wings.item() > 50
    assert rows.shared_legs.min() > 50
    assert concentration.covered.item() < 30 < 95 < tv.covered.min()
    assert concentration.top1.item() > tv.top1.max() + 2
    for other in (concentration, none):
        assert abs(other.nmi.item() - tv.nmi.min()) < 2
    with_tv = [run for run in plan.priors_on_birds() if run.config.prior == "tv"]
    for _, row in records.matched(with_tv, RESULTS):
        *others, largest = sorted(row["metrics"]["parts"]["area"])
        assert largest > 2 * sum(others)


def test_on_scoring_as_the_authors_do():
    change = paired(records.table(plan.as_the_authors_score()), "inputs", "normalised", ["parts"])
    assert len(change) == 4
    assert 0 < change.nmi.abs().min() <= change.nmi.abs().max() < 2
    assert where(change, parts=8).nmi.abs().max() < 0.5


def test_on_the_shorter_training_on_birds():
    rows = records.table(plan.short_dose())
    for metric in ("shared_wings", "covered"):
        assert leads(rows, CONCENTRATION, metric).min() > 0
    assert leads(rows, CONCENTRATION, "top1").max() < 0
    whole = where(records.table(plan.priors_on_birds()), prior=TV)
    assert where(rows, prior=TV).top1.max() < whole.top1.min() - 10
    assert set(zip(rows.n_train, rows.n_test, strict=True)) == {(500, 1389)}


def test_on_where_the_background_went():
    shares = background.read()
    assert shares.loc[background.TURNED, "black fill"].min() > 98
    scenery = shares.drop(["black fill", "bird's box"], level="region")
    assert scenery[TV].max() < 25
    assert scenery[[TV, NONE]].xs("other scenery", level="region").max(axis=None) < 10
    assert scenery[[CONCENTRATION, plan.FAST]].min(axis=None) > 95


def test_the_full_dose_has_the_papers_steps_in_pieces_of_eight():
    config = plan.full_dose()[0].config
    pieces = plan_epoch(config, photos=1500, epoch=0, process=0)
    assert {len(photos) for photos, _ in pieces} == {8}
    assert config.epochs * len(pieces) / config.accumulation == 5152


def test_the_best_birds_are_those_with_the_highest_nmi_on_validation_photos():
    assert {run.config.split for run in plan.bird_tuning()} == {"val"}
    rows = records.table(plan.bird_tuning())
    gain = paired(rows, "change", "nothing").groupby("change").nmi.mean().drop(plan.KMEANS)
    assert plan.LARGE | plan.TRIED[gain.idxmax()] == plan.BEST_BIRDS
    assert gain.drop(gain.idxmax()).max() < 1 < 3 < gain.max()
    assert abs(gain["weight decay of 0.05"]) < 0.1
    assert gain[["classification at 0.1", "no classification"]].min() > 0
    assert gain.filter(regex="equivariance|window|presence").max() < 0


def test_on_the_weights():
    sweep = records.table(plan.sweep())
    plain = where(records.table(plan.dependence()), change="nothing", prior=NONE)
    without = plain.foreground_iou.mean()
    for prior in (TV, CONCENTRATION):
        means = where(sweep, prior=prior).groupby("factor").foreground_iou.mean()
        assert without < means.iloc[0] < means.max() > means.iloc[-1] + 30
        assert prior != TV or 0 < means[0.3] - means[1] < 0.5
    best = records.table(plan.best())
    assert abs(leads(best, CONCENTRATION).mean()) < 2
    assert outcome(leads(best, CONCENTRATION)) == "unclear"
    assert set(where(best, prior=CONCENTRATION).factor) == {0.01}
    usual = where(records.table(plan.priors_on_flowers()), parts=4)
    gains = paired(pd.concat([best, where(usual, prior=NONE)]), "prior", NONE)
    assert gains.foreground_iou.min() > 0
    on_object = best.groupby("prior").on_object.mean()
    assert on_object.max() < where(usual, prior=TV).on_object.mean() - 10


def test_on_what_it_depends_on():
    rows = records.table(plan.dependence())
    ahead = [name for name in plan.CHANGES if leads(rows, NONE, change=name).mean() > 0]
    assert ahead == ["nothing"]
    for name in ("per_part", "k-means start", "no augmentation"):
        assert outcome(leads(rows, NONE, change=name)) == "loses"
    for name in plan.CHANGES.keys() - {"ViT-S"}:
        assert leads(rows, NONE, "covered", change=name).mean() < 0
    assert where(rows, change="ViT-S").groupby("prior").covered.mean().min() > 70
    for name in ("k-means start", "no augmentation"):
        assert where(rows, change=name).on_object.min() > 75
    withered = {"change": "per_part", "prior": TV}
    for _, row in records.matched([r for r in plan.dependence() if r.labels == withered], RESULTS):
        assert sorted(row["metrics"]["parts"]["area"])[-2] < 2


def test_without_augmentation_nothing_else_changes():
    plain = Config(**plan.ON_VALIDATION)
    changed = Config(**plan.ON_VALIDATION | plan.CHANGES["no augmentation"])
    assert {name for name, value in plain if value != getattr(changed, name)} == {
        "recipe",
        "mixed_precision",
    }


@pytest.mark.parametrize(
    ("settings", "names"),
    [(plan.FULL_DOSE, {"min_steps", "accumulation"}), (plan.BIRDS, {"mixed_precision"})],
)
def test_what_the_birds_change_in_the_recipe(settings, names):
    plain, ours = Config(dataset="cub", recipe="frozen"), Config(**settings)
    changed = {name for name, value in plain if value != getattr(ours, name)}
    assert changed == {"dataset", *names}


def test_the_subsets_of_the_birds(monkeypatch, tmp_path):
    photos = [Sample(tmp_path / f"{i}.jpg", i % 2, keypoints=((i, 1, 1),)) for i in range(60)]
    for sample in photos:
        sample.path.write_text(sample.path.name)
    cub = Dataset("cub", ["a", "b"], photos[:30], [], photos[30:], pairs={"wings": [0, 1]})
    monkeypatch.setattr("pdisco.data.load", lambda name: cub)
    subset = subsets.ten_of_each_bird()
    assert subset.train == photos[0:20:2] + photos[1:20:2]
    assert (subset.test, subset.pairs) == (cub.test, cub.pairs)
    assert subsets.birds_for_two_cores().test == photos[30::4]
    assert subsets.few_test_birds().splits("test") == ([], photos[30::16])

    monkeypatch.setattr(flags, "ABOUT", 8)
    train = subsets.birds_for_two_cores().train
    assert [(s.digest, s.label) for s in train] == [(s.digest, s.label) for s in cub.train]
    for_the_flags = training_stats.photos_for(Config(**plan.FULL_DOSE), train)
    assert {s for s in train if s.shows_keypoints} == set(for_the_flags) < set(cub.train)


def test_on_the_resnet():
    assert (
        records.table(plan.resnet()).groupby("prior").foreground_iou.mean().idxmin()
        == CONCENTRATION
    )


def test_on_leaving_one_thing_out():
    changes = paired(records.table(plan.leave_one_out()), "left out", "nothing")
    ours, paper = changes.groupby("left out"), published.table_2(["nmi", "top1"])
    clear = ["equivariance", "foreground presence", "Gumbel noise"]
    assert ours.nmi.mean().nsmallest(3).index.tolist() == clear
    assert paper.nmi.nsmallest(3).index.tolist() == [*clear[:2], "entropy"]
    outcomes = ours.nmi.agg(outcome)
    assert outcomes[outcomes != "unclear"].to_dict() == dict.fromkeys(clear, "loses")
    top1 = ours.top1.agg(outcome)
    for name in ("total variation", "part dropout"):
        assert top1[name] == "loses"
        assert paper.top1[name] < paper.top1["nothing"]
    assert ours.top1.mean()["equivariance"] > -0.5
    assert paper.top1["equivariance"] < paper.top1["nothing"]
    assert top1["modulation"] == "wins"
    assert paper.top1.idxmin() == "modulation"


def test_on_the_anchor():
    rows = records.table(plan.anchored())
    before, after = (where(rows, method=method).foreground_iou for method in plan.ANCHORED)
    assert after.min() > max(74, before.max())
    assert 0.3 < (before < headline.POOR_IOU).mean() < 0.5
    assert before[:5].argmin() == gallery.BAD_SEED["seed"]
    alone = records.table(plan.additions()).groupby("addition").foreground_iou.min()
    assert alone["anchor"] > alone["split start"] > 70 > alone["photo presence"]


def test_on_the_priors_under_the_anchor():
    flowers, critters = records.table(plan.anchored_priors()), records.table(plan.fast_priors())
    assert where(flowers, anchor=1, prior=CONCENTRATION).foreground_iou.max() < 40
    assert leads(critters, CONCENTRATION, "iou_wings", anchor=1).min() > 20
    for name, rows in [("flowers", flowers), ("critters", critters)]:
        held = where(rows, anchor=plan.STRONG_ANCHOR[name]).groupby("prior").mean(numeric_only=True)
        assert held.covered.max() < 1.1 * held.covered.min()
    pieces = where(flowers, anchor=100).groupby("prior").pieces.mean()
    assert pieces.drop(NONE).max() < 0.6 * pieces[NONE]
    true_parts = held.filter(regex="^iou_")
    assert (true_parts.max() - true_parts.min()).max() < 1


def test_on_the_priors_on_birds_under_the_anchor():
    rows = records.table(plan.bird_priors())
    means = rows.groupby("prior").mean(numeric_only=True)
    assert means.covered.max() - means.covered.min() < 1
    assert abs(leads(rows, NONE, "shared_wings").mean()) < 1
    assert leads(rows, CONCENTRATION, "shared_wings").mean() > 0
    assert outcome(leads(rows, CONCENTRATION, "shared_wings")) == "unclear"
    assert means.shared_legs.idxmax() == means.nmi.idxmax() == CONCENTRATION


def test_on_the_starts_and_the_labels():
    rows, agreed = records.table(plan.variants_of_fast()), agreement.read()
    scores = rows.groupby(["dataset", "variant"])[["foreground_iou", "nmi"]].mean()
    assert (scores.groupby("dataset").max() - scores.groupby("dataset").min()).max(axis=None) < 1
    assert where(rows, variant="k-means start").moved.max() < 50
    own, across = (agreed[column].unstack() for column in agreed)
    assert (own["k-means start"] > own["split start"] + 4).drop("critters").all()
    cost = own["split start"] - across["no labels"]
    assert cost[["cub", "critters"]].max() < 2 < 5 < cost["flowers"]
    nmi = records.table(plan.small_folders()).groupby(["folder", "method"]).nmi.mean().unstack()
    assert (nmi.drop(columns="version 1").min(axis=1) > nmi["version 1"] + 4).all()


def test_at_the_feeder_the_parts_take_the_table_with_and_without_the_anchor():
    rows = records.table(plan.feeder())
    assert rows.foreground_iou.max() < 40 < rows.covered.min()


def test_on_why_per_part_collapses():
    steps = pd.read_csv(PULLS, comment="#").query("step > 0")
    assert (steps.total_variation + steps.entropy).max() < 0
    strongest = steps.groupby(["modulation", "seed"]).classification.max()
    assert strongest["joint"].min() > 3 * strongest["per_part"].max()


@pytest.mark.parametrize("modulation", ["joint", "per_part"])
def test_a_pull_is_the_slope_of_its_loss(modulation):
    config = Config(modulation=modulation, gumbel=False, part_dropout=0, **TINY)
    model = restarts.build_model(config, ["a", "b"])
    z = torch.randn(2, 4, model.backbone.width, 6, 6)
    batch = Batch(*z, torch.eye(3).repeat(4, 1, 1), torch.tensor([0, 1, 0, 1]))
    objective, maps = restarts.make_objective(model, config), model.head.maps
    found = pulls.measure(objective, batch)

    def losses(b):
        factors = torch.tensor([b] * config.parts + [0.0]).exp()[:, None, None]
        model.head.maps = lambda z: (a := maps(z) * factors) / a.sum(1, keepdim=True)
        return objective(batch)

    above, below = losses(0.01), losses(-0.01)
    for name, weight in objective.weights.items():
        slope = weight * (above[name] - below[name]).item() / 0.02
        assert found[name] == pytest.approx(-slope, rel=0.05, abs=2e-4), name


@pytest.mark.parametrize("name", gallery.SETTINGS)
def test_the_gallery_has_a_reading_of_each_photo_under_each_prior(name):
    photos = gallery.about(name)["photos"]
    assert list(photos.values())[-1] == "worst"
    assert "dirty" not in str(gallery.about(name)["commits"])
    areas = {}
    for prior in plan.PRIORS:
        logits = torch.stack([r.logits for r in gallery.readings(name, prior).values()])
        assert len(logits) == len(photos)
        areas[prior] = (logits.argmax(1) < logits.shape[1] - 1).float().mean()
    assert max(areas, key=areas.get) == ("tv" if name == "cub" else "none")
