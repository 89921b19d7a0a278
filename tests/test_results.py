"""The code behind the book's results: planning studies, recording rows, and reading them back."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch

import pdisco
from experiments import RESULTS, charts, headline, plan, pulls, records, repeat, subsets, twins
from experiments.__main__ import main
from experiments.summaries import interval, means, paired, same_seeds, setting, signed, summary
from helpers import ROOT, TINY, train, write_photos
from pdisco import Config, PdiscoError, pdisconet
from pdisco._support import files
from pdisco.book import studies
from pdisco.data import Dataset, Sample
from pdisco.engine.storage import training_stats, weights
from pdisco.engine.training import trainer
from pdisco.engine.training.batches import plan_epoch
from pdisco.engine.training.jobs import Jobs
from pdisco.objective import Batch


def planned(*names):
    return [run for name in names for stage in plan.studies()[name]() for run in stage]


def test_every_planned_run_has_a_row_and_every_row_is_planned():
    finished = {run.key for run in planned(*plan.studies().keys() - {*plan.UNFINISHED})}
    assert (
        finished <= {key for key, _ in records.read()} <= {r.key for r in planned(*plan.studies())}
    )


def test_every_row_comes_from_committed_code():
    commits = {json.loads(line)["commit"] for line in (RESULTS / records.ROWS).open()}
    assert all(commit and "dirty" not in commit for commit in commits)


@pytest.mark.parametrize("name", plan.UNFINISHED)
def test_a_study_that_lacks_rows_is_listed_as_not_run(name):
    assert f"`{name}`" in (ROOT / "book" / "manual" / "not_run.md").read_text("utf-8")
    runs = planned(name)
    assert not runs or len(records.table(runs)) < len(runs)


def test_without_a_gpu_its_studies_run_only_when_named(monkeypatch):
    asked = []
    monkeypatch.setattr("experiments.__main__.PRODUCTS", {})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(records, "record", lambda study, _: asked.extend(study))
    main([])
    assert asked[:6] == plan.full_dose()  # First, or its runs would not train together.
    assert not [
        run for run in asked if "dinov2" in run.config.backbone and run.config.recipe == "paper"
    ]
    asked.clear()
    main(["--only", "paper_recipe"])
    order = [(run.config.prior, run.config.anchor_weight) for run in asked[:14]]
    assert (
        order == [("tv", 0)] * 5 + [("concentration", 0)] * 3 + [("none", 0)] * 3 + [("tv", 1)] * 3
    )
    assert {(run.config.recipe, run.config.accumulation) for run in asked[:-9]} == {("paper", 4)}


@pytest.mark.slow
def test_the_papers_recipe_runs_as_a_study_on_the_tiny_backbone_and_resumes(monkeypatch, said):
    critters = pdisco.data.load("critters")
    few = replace(critters, train=critters.train[:8], test=critters.test[:4])
    monkeypatch.setattr(pdisco.data, "load", lambda *_: few)
    small = TINY | {"epochs": 1, "mixed_precision": "bf16"}
    monkeypatch.setattr(plan, "IN_FULL", plan.IN_FULL | small)
    monkeypatch.setattr(pdisconet, "SETTINGS", pdisconet.SETTINGS | small | {"image_size": 98})
    main(["--only", "paper_recipe", "--results", "rows"])
    rows = [row["settings"] for row in records.read(Path("rows")).values()]
    assert len(rows) == 10 + 9 + 5 + 6 + 1 + 2 + 9
    scores = records.table(planned("paper_recipe"), Path("rows"))
    tv = scores.query("method == 'total variation' and parts == 4")
    (again,) = (row for row in rows if row["mixed_precision"] == "no")
    assert again["seed"] == tv.seed[tv.foreground_iou.idxmin()]
    said()
    main(["--only", "paper_recipe", "--results", "rows"])
    assert not said()


def test_what_stands_for_the_paper_or_for_kmeans_has_none_of_our_additions():
    runs = planned(
        "reproduction",
        "priors_on_flowers",
        "fixed_views",
        "short_dose",
        "sweep",
        "best",
        "dependence",
    )
    runs += planned("leave_one_out", "from_pdisconet", "resnet", "gpu")
    runs += [
        run for run in planned("fresh_views", "twin") if plan.ANCHOR not in run.labels.values()
    ]
    labels = {plan.NO_ANCHOR, plan.KMEANS, plan.SMALL_KMEANS}
    runs += [run for run in planned(*plan.studies()) if labels & {*run.labels.values()}]
    found = {
        (c.starts, c.anchor_weight, c.photo_presence_weight, c.position_axes, c.prototype_start)
        for _, c, _ in runs
    }
    assert found == {(1, 0, 0, 0, "random"), (1, 0, 0, 0, "kmeans")}


def test_a_caption_names_the_study_the_recipe_the_backbone_k_and_the_seeds():
    assert setting(plan.reproduction(), table=False) == (
        "Study: `reproduction`. Recipe: frozen. Backbone: ViT-B, at 224 px. K = 2, 4, 8; 3 to 10 "
        "seeds; test photos."
    )


def test_a_row_counts_only_for_its_method_version(monkeypatch):
    monkeypatch.setitem(records.METHOD_VERSIONS, "fast", 99)
    assert records.table(plan.fast_on_flowers()).empty


def test_rows_from_other_data_are_not_mixed_and_a_changed_score_is_caught(tmp_path):
    folder, results = write_photos(tmp_path / "photos"), tmp_path / "results"
    runs = plan.cross(2, TINY | {"dataset": folder}, {})
    records.record(runs, results)
    assert records.table(runs, results).classes.tolist() == [3, 3]
    shutil.rmtree(folder / "red")
    records.record(runs[:1], results)
    assert records.table(runs, results).classes.tolist() == [2]

    repeat.check(runs[:1], results)
    with pytest.raises(PdiscoError, match="has no row"):
        repeat.check(runs[1:], results)
    rows = results / records.ROWS
    rows.write_text(re.sub(r'"top1":[\d.]+', '"top1":-5', rows.read_text()))
    with pytest.raises(PdiscoError, match="top1 was -5"):
        repeat.check(runs[:1], results)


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
    taken = Jobs(records.RUNS).of(runs[0].config).run.folder.name
    with files.locked(records.RUNS / f"{taken}.lock"):
        records.record(runs, Path("rows"))
    assert records.table(runs, Path("rows")).prior.tolist() == ["none", "concentration"]


def test_other_results_leave_the_tracked_heads_alone(run, monkeypatch, tmp_path):
    tracked = [*weights.HEADS.iterdir()]
    before = [path.read_bytes() for path in tracked]
    monkeypatch.setattr(records, "train", lambda _: Jobs().of(run.config.replace(out=run.folder)))
    main(["--only", "heads", "--results", "elsewhere"])
    assert [path.read_bytes() for path in tracked] == before
    assert len(list((tmp_path / "elsewhere").glob("heads/*"))) == 3


def test_twins_are_told_apart_by_their_features_and_by_their_patches(photos):
    frozen = train(photos, recipe="frozen", fresh_views=True).model
    still, moved = (train(photos, recipe="paper", backbone_lr=rate).model for rate in (0, 0.1))
    scored = pdisco.data.load(photos).test
    same, other = (twins.compare(frozen, full, scored) for full in (still, moved))
    assert same == pytest.approx({"features_moved": 0, "patches_agree": 100}, abs=0.01)
    assert other["features_moved"] > 1
    assert other["patches_agree"] < 99


def test_the_twins_of_the_full_recipe_are_kept():
    for run in plan.twin():
        assert twins.frozen_twin(run.config.seed).exists()
    assert len(plan.twin()) == 2


@pytest.mark.parametrize(
    ("recorded_on", "device"), [("cpu (x86_64, 1 of 2 cores)", "cpu"), ("NVIDIA H100", "cuda")]
)
def test_a_twin_trains_on_the_device_of_its_frozen_run(monkeypatch, recorded_on, device):
    monkeypatch.setattr(records, "device_of", lambda _: recorded_on)
    assert [run.config.device for run in plan.twin()] == [device, device]


def test_a_twin_never_takes_over_a_run_of_the_study_for_gpus():
    on_a_gpu = [run.config.result_settings for run in planned("paper_recipe")]
    assert not [run for run in plan.twin() if run.config.result_settings in on_a_gpu]


def test_differences_are_paired_by_seed():
    rows = pd.DataFrame(
        {"prior": [*"aaabbb"], "seed": [0, 1, 2, 2, 0, 1], "nmi": [10.0, 20, 30, 33, 11, 22]}
    )
    differences = paired(rows, "prior", "a").nmi
    assert differences.tolist() == [3, 1, 2]
    assert interval(differences) == pytest.approx((2 - 2.4841, 2 + 2.4841), abs=1e-3)
    assert signed(differences) == "+2.0 (−0.5 to +4.5)"
    assert summary(rows, ["prior"], ["nmi"]).nmi.tolist() == ["20.0 ± 10.0", "22.0 ± 11.0"]


def test_the_birds_beside_the_published_say_how_many_classes_they_have():
    table = headline.birds_beside_published(["nmi"], records.table(plan.birds()))
    assert table.loc[8].index.tolist() == [
        "frozen (50)",
        "k-means on ViT-B (50)",
        "paper, frozen (200)",
        "paper, in full (200)",
    ]
    assert table.nmi[16, "paper, frozen (200)"] == "69.5"


def test_the_full_dose_has_the_papers_steps_in_pieces_of_eight():
    config = plan.full_dose()[0].config
    pieces = plan_epoch(config, photos=1500, epoch=0, process=0)
    assert {len(piece.indices) for piece in pieces} == {8}
    assert config.epochs * len(pieces) / config.accumulation == 5152


@pytest.mark.parametrize(
    ("settings", "names"),
    [(plan.FULL_DOSE, {"min_steps", "accumulation"}), (plan.BIRDS, {"mixed_precision"})],
)
def test_what_the_birds_change_in_the_recipe(settings, names):
    plain, ours = Config(dataset="cub", recipe="frozen"), Config(**settings)
    changed = {name for name, value in plain if value != getattr(ours, name)}
    assert changed == {"dataset", *names}


def test_the_subsets_of_the_birds(monkeypatch, tmp_path):
    photos = [
        Sample(tmp_path / f"{i}.jpg", i % 2, keypoints=((i, 1, 1),), by_bytes=True)
        for i in range(60)
    ]
    for sample in photos:
        sample.path.write_text(sample.path.name)
    cub = Dataset("cub", ["a", "b"], photos[:30], [], photos[30:], pairs={"wings": [0, 1]})
    monkeypatch.setattr("pdisco.data.load", lambda name: cub)
    subset = subsets.ten_of_each_bird()
    assert subset.train == photos[0:20:2] + photos[1:20:2]
    assert (subset.test, subset.pairs) == (cub.test, cub.pairs)
    assert subsets.birds_for_two_cores().test == photos[30::4]
    assert subsets.few_test_birds().splits("test") == ([], photos[30::16])

    monkeypatch.setattr(training_stats, "SAMPLED_PHOTOS", 8)
    train = subsets.birds_for_two_cores().train
    assert [(s.digest, s.label) for s in train] == [(s.digest, s.label) for s in cub.train]
    for_the_flags = training_stats.photos_for("frozen", train)
    assert {s for s in train if s.shows_keypoints} == set(for_the_flags) < set(cub.train)


@pytest.mark.parametrize("modulation", ["joint", "per_part"])
def test_a_pull_is_the_slope_of_its_loss(modulation):
    config = Config(modulation=modulation, gumbel=False, part_dropout=0, anchor_weight=0, **TINY)
    model = trainer.build_model(config, ["a", "b"], pdisco.backbone(config.backbone))
    z = torch.randn(2, 4, model.backbone.width, 6, 6)
    batch = Batch(*z, torch.eye(3).repeat(4, 1, 1), torch.tensor([0, 1, 0, 1]))
    objective, maps = trainer.Trainer(model, config).objective, model.head.maps
    found = pulls.measure(objective, batch)

    def losses(b):
        factors = torch.tensor([b] * config.parts + [0.0]).exp()[:, None, None]
        model.head.maps = lambda z: (a := maps(z) * factors) / a.sum(1, keepdim=True)
        return objective(batch)

    above, below = losses(0.01), losses(-0.01)
    for name, weight in objective.weights.items():
        slope = weight * (above[name] - below[name]).item() / 0.02
        assert found[name] == pytest.approx(-slope, rel=0.05, abs=2e-4), name


def test_means_over_different_seeds_are_refused():
    rows = pd.DataFrame({"prior": [*"aaabb"], "seed": [0, 1, 2, 0, 1], "nmi": [1.0, 3, 50, 2, 4]})
    for compare in (
        lambda: summary(rows, ["prior"], ["nmi"]),
        lambda: summary(rows.assign(parts=4), ["parts", "prior"], ["nmi"]),
        lambda: means(rows, "prior", "nmi"),
        lambda: charts.seeds(rows, "nmi", "prior"),
    ):
        with pytest.raises(ValueError, match="different seeds"):
            compare()
    assert means(same_seeds(rows, "prior"), "prior", "nmi").tolist() == [2, 3]


@pytest.mark.parametrize("chapter", ["results", "ablation", "anchor", "appendix"])
def test_a_chapter_names_each_study_that_it_reads_and_the_command_plans_just_that(
    chapter, monkeypatch
):
    text = (ROOT / "notebooks" / f"{chapter}.py").read_text("utf-8")
    read = set(re.findall(r"records\.table\(plan\.(\w+)\(", text))
    named = {*re.findall(r"setting\(plan\.(\w+)\(", text), *re.findall(r"study\s`(\w+)`", text)}
    assert read
    assert read <= named
    asked = []
    monkeypatch.setattr(repeat, "repeat", lambda name, runs, results: asked.append(runs))
    for name in named:
        main(["--repeat", name])
        assert asked.pop() == getattr(plan, name)()


def test_repeating_trains_what_has_a_row_and_sets_the_scores_side_by_side(
    photos, monkeypatch, said
):
    runs = plan.cross(2, TINY | {"dataset": photos}, {"prior": plan.priors("tv")})
    records.record(runs, Path("rows"))
    rows = Path("rows", records.ROWS)
    rows.write_text(text := re.sub(r'"top1":[\d.]+', '"top1":-5', rows.read_text()))
    monkeypatch.setitem(plan.STUDIES, "small", lambda: runs)
    main(["--repeat", "small", "--results", "rows"])
    top1 = pd.read_csv("runs/repeated/small/side-by-side.csv").query("metric == 'top1'")
    assert (top1.recorded.tolist(), (top1.repeated > 0).all()) == ([-5, -5], True)
    assert len(list(Path("runs/repeated/small").glob("runs/*/metrics.json"))) == 2
    assert re.search(r"total variation, seed 1 +-5.0 +\d", said())
    assert rows.read_text() == text


def test_the_notebooks_sweep_and_steps_are_the_books():
    def losses(configs):
        return sorted({str(sorted(config.loss_weights.items())) for config in configs})

    notebook = [Config(**plan.ON_VALIDATION | changes) for changes in studies.SWEEP.values()]
    assert losses(notebook) == losses(run.config for run in plan.sweep())
    assert plan.from_pdisconet()[-1].config == Config(**plan.ON_VALIDATION, seed=4)
