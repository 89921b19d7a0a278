"""The recorded rows are whole, and bear out what the README and the book say of them."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from experiments import RESULTS, check, headline, packaged, plan, published, records
from experiments.__main__ import main
from experiments.grid import Grid
from experiments.summaries import interval, paired, signed, summary, where
from helpers import ROOT, TINY, write_photos
from pdisco import Config, PdiscoError
from pdisco._support import files
from pdisco.engine import identity, weights
from pdisco.engine.comparison import Runs


@pytest.mark.parametrize("study", [name for name in plan.studies() if name not in plan.NOT_RUN])
def test_every_planned_run_has_a_row(study):
    planned = list(plan.studies()[study]())
    assert len(records.table(planned)) == len(planned) > 0


def test_every_row_comes_from_committed_code():
    commits = {json.loads(line)["commit"] for line in (RESULTS / records.ROWS).open()}
    assert all(commit and "dirty" not in commit for commit in commits)


@pytest.mark.parametrize("study", plan.NOT_RUN)
def test_a_study_without_rows_is_listed_as_not_run(study):
    assert f"--only {study}" in (ROOT / "book" / "manual" / "not_run.md").read_text("utf-8")
    planned = plan.studies()[study]()
    assert len(records.table(planned)) < len(planned)


def test_a_study_without_rows_runs_only_when_it_is_named(monkeypatch):
    asked = []
    monkeypatch.setattr("experiments.__main__.PRODUCTS", {})
    monkeypatch.setattr(records, "record", lambda study, _: asked.extend(study))
    main([])
    assert asked[:6] == plan.full_dose()  # First, or its runs would not train together.
    assert plan.anchored_leave_one_out()[0] not in asked
    main(["--only", "anchored_leave_one_out"])
    assert plan.anchored_leave_one_out()[0] in asked


def test_what_is_labelled_as_the_papers_or_as_kmeans_takes_on_none_of_our_additions():
    studies, labels = plan.studies(), {plan.AS_PUBLISHED, plan.KMEANS, plan.FAST_1}
    theirs = ["pairs", "reproduction", "priors", "full_dose", "short_dose", "sweep", "best"]
    theirs += ["dependence"]
    runs = [run for name in [*theirs, "leave_one_out", "resnet", "gpu"] for run in studies[name]()]
    runs += [
        run for study in studies.values() for run in study() if labels & {*run.labels.values()}
    ]
    runs += [run for name in Grid().studies for run in getattr(Grid(), name)()]
    configs = [run.config for run in runs] + [Config(**s) for s in packaged.OLD_HEADS.values()]
    found = {
        (c.prototype_start, c.starts, c.anchor_weight, c.photo_presence_weight) for c in configs
    }
    assert found == {("random", 1, 0, 0), ("kmeans", 1, 0, 0)}


def test_a_row_counts_only_for_its_method_version(monkeypatch):
    monkeypatch.setitem(identity.METHOD_VERSIONS, "fast", 99)
    assert records.table(plan.fast_on_flowers()).empty


def test_rows_from_other_data_are_not_mixed_and_a_changed_score_is_caught(tmp_path):
    folder, results = write_photos(tmp_path / "photos"), tmp_path / "results"
    runs = plan.cross(2, TINY | {"dataset": folder}, {})
    records.record(runs, results)
    assert records.table(runs, results).classes.tolist() == [3, 3]
    shutil.rmtree(folder / "red")
    records.record(runs[:1], results)
    assert records.table(runs, results).classes.tolist() == [2]

    check.check(runs[:1], results)
    with pytest.raises(PdiscoError, match="has no row"):
        check.check(runs[1:], results)
    rows = results / records.ROWS
    rows.write_text(re.sub(r'"top1":[\d.]+', '"top1":-5', rows.read_text()))
    with pytest.raises(PdiscoError, match="top1 was -5"):
        check.check(runs[:1], results)


def test_a_row_can_score_its_run_on_other_photos(photos, tmp_path):
    (run,) = plan.cross(1, TINY | {"dataset": photos}, {})
    other = shutil.copytree(photos, tmp_path / "other")
    shutil.rmtree(other / "red")
    both = [run, run._replace(scoring={"dataset": str(other), "split": "all"})]
    records.record(both, Path("rows"))
    own, others = records.table(both, Path("rows")).n_test
    assert own != others == len([path for path in other.rglob("*") if path.is_file()])


def test_a_run_that_another_process_holds_does_not_hold_up_its_group(photos):
    priors = {prior: {"prior": prior} for prior in ("tv", "none", "concentration")}
    runs = plan.cross(1, TINY | {"dataset": photos, "recipe": "frozen"}, {"prior": priors})
    taken = Runs(records.RUNS).run_of(runs[0].config).folder.name
    with files.locked(records.RUNS / f"{taken}.lock"):
        records.record(runs, Path("rows"))
    assert records.table(runs, Path("rows")).prior.tolist() == ["none", "concentration"]


def test_other_results_leave_the_tracked_heads_and_cover_alone(run, monkeypatch, tmp_path):
    tracked = [*weights.HEADS.iterdir(), RESULTS / "cover.webp"]
    before = [path.read_bytes() for path in tracked]
    monkeypatch.setattr(records, "train", lambda _: run)
    main(["--only", "old_heads", "heads", "cover", "--results", "elsewhere"])
    assert [path.read_bytes() for path in tracked] == before
    assert len(list((tmp_path / "elsewhere").glob("heads/*"))) == 12
    assert (tmp_path / "elsewhere" / "cover.webp").exists()


def test_differences_are_paired_by_seed():
    rows = pd.DataFrame(
        {"prior": [*"aaabbb"], "seed": [0, 1, 2, 2, 0, 1], "nmi": [10.0, 20, 30, 33, 11, 22]}
    )
    differences = paired(rows, "prior", "a").nmi
    assert differences.tolist() == [3, 1, 2]
    assert interval(differences) == pytest.approx((2 - 2.4841, 2 + 2.4841), abs=1e-3)
    assert signed(differences) == "+2.0 (−0.5 to +4.5)"
    assert summary(rows, ["prior"], ["nmi"]).nmi.tolist() == ["20.0 ± 10.0", "22.0 ± 11.0"]


def test_refining_and_the_flags_do_what_the_results_say():
    gain = packaged.refining().gain
    assert gain["flowers", "foreground IoU"] >= 6
    assert gain["critters", "mean IoU of the true parts"] >= 8
    assert -2 <= gain["cub", "keypoints on a part"] < 0
    assert gain["cub", "NMI"] >= -2
    flagged = packaged.flagged()["any flag"]
    assert flagged["flowers"] >= 90
    assert flagged["cub"] <= 10


def test_the_reading_of_the_reproduction_follows_from_the_rows():
    rows, paper = records.table(plan.flowers()), published.scores("flowers")
    ours = where(rows, method=plan.FROZEN)
    best = ours.groupby("parts").foreground_iou.agg(["mean", "max"])
    assert (best["mean"] < paper.foreground_iou).all()
    assert (best["max"] > paper.foreground_iou - 1).all()
    assert (ours.top1 - ours.parts.map(paper.top1)).abs().max() < 0.5
    kmeans = where(rows, method=plan.KMEANS)
    assert kmeans.foreground_iou.min() > ours.foreground_iou.max()
    is_poor = ours.foreground_iou < headline.POOR_IOU
    poor, others = ours[is_poor], ours[~is_poor]
    assert poor.covered.max() < others.covered.min()
    assert (poor.groupby("parts").loss.mean() < others.groupby("parts").loss.mean()).all()


def test_the_reading_of_the_birds_follows_from_the_rows():
    rows, paper = records.table(plan.birds()), published.scores("cub", published.TABLE_C)
    ours, kmeans = (where(rows, method=method) for method in (plan.FROZEN, plan.KMEANS))
    eight, sixteen = (where(ours, parts=parts) for parts in (8, 16))
    assert len(eight) == len(sixteen) == 2
    assert sixteen.nmi.min() > paper.nmi[16]
    assert eight.nmi.max() < min(paper.nmi[8], where(kmeans, parts=8).nmi.mean())
    assert (ours.groupby("parts").top1.mean() - paper.top1).abs().max() < 2
    assert eight.covered.max() < 30 < 95 < sixteen.covered.min()
    assert set(zip(ours.classes, ours.n_train, ours.n_test, strict=True)) == {(50, 1500, 348)}
    assert set(kmeans.n_test) == {1389}

    best = where(records.table(plan.best_birds()), method=plan.CHOSEN, parts=16)
    assert abs(best.nmi.mean() - sixteen.nmi.mean()) < 2
    assert best.top1.min() > sixteen.top1.max()


def test_the_defaults_follow_from_the_rows():
    pairs = records.table(plan.pairs())
    assert plan.fewest_good_pairs(pairs) == Config(recipe="frozen").pairs


def test_fast_holds_what_the_results_say():
    flowers = where(records.table(plan.fast_on_flowers()), method=plan.FAST)
    assert flowers.foreground_iou.min() >= 75
    assert flowers.moved.min() > 30
    critters = where(records.table(plan.fast_on_critters()), method=plan.FAST)
    assert (critters.filter(regex="^iou_").min(axis=1) >= 50).all()


def test_fast_on_birds_is_level_with_kmeans_and_with_version_1():
    means = records.table(plan.fast_on_birds()).groupby("method")
    fast, old, kmeans = (
        means.get_group(method).groupby("parts")[["nmi", "top1"]].mean()
        for method in (plan.FAST, plan.FAST_1, plan.KMEANS)
    )
    assert fast.nmi[16] > old.nmi[16]
    assert old.nmi[8] - 2.5 < fast.nmi[8] < old.nmi[8]
    assert (fast.nmi - kmeans.nmi).between(-2, 0.5).all()
    assert fast.top1.min() >= 86


def test_the_reading_of_the_best_birds_follows_from_the_rows():
    rows = records.table(plan.best_birds())
    chosen = where(rows, method=plan.CHOSEN)
    gains = where(paired(rows, "method", plan.KMEANS, ["parts"]), method=plan.CHOSEN)
    assert where(gains, parts=16).nmi.min() > 0
    assert all(interval(nmi)[0] < 0 < nmi.mean() for _, nmi in gains.groupby("parts").nmi)
    assert chosen.covered.max() < 35
    assert chosen.top1.min() > 86
    assert chosen.moved.max() < 50
    nmi = rows.groupby(["method", "parts"]).nmi.mean()
    assert nmi[plan.CHOSEN, 16] < published.scores("cub", "MPAE").nmi[16]
    assert nmi[plan.CHOSEN, 8] < published.scores("cub").nmi[8]
    for method in ("split start", plan.NO_LABELS):
        assert (nmi[method] - nmi[plan.CHOSEN])[[8, 16]].abs().max() < 1


def test_the_birds_beside_the_published_say_how_many_classes_they_have():
    table = headline.birds_beside_published(["nmi"], records.table(plan.birds()))
    assert table.loc[8].index.tolist() == [
        "frozen (50 classes)",
        "k-means alone (50 classes)",
        "paper, frozen (200)",
        "paper, in full (200)",
    ]
    assert table.nmi[16, "paper, frozen (200)"] == "69.5"
    assert headline.birds_beside_published(["nmi"]).index[0] == (8, "ours (50 classes)")


def test_half_precision_stays_within_the_seeds_spread():
    scores = records.table(plan.half_precision()).groupby(["precision", "start"])[["nmi", "top1"]]
    change = scores.mean().loc["bfloat16"] - scores.mean().loc["float32"]
    assert (change.abs() < scores.std().loc["float32"]).all(axis=None)
