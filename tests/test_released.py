"""Programs that were written against a release keep working."""

import ast
import importlib
import inspect
import json
import sys
from functools import reduce
from pathlib import Path

import pandas as pd
import papermill  # noqa: F401  It must come before its engine.
import pytest
import torch

import pdisco
from helpers import ROOT, TINY, call, same_weights
from pdisco import Config, Run

STORED = ROOT / "tests" / "stored"
# Of 0180cf0, the names; of 2d1af1a, also each parameter. `=` marks a default, `:` a keyword.
FIRST = json.loads((STORED / "released-names.json").read_bytes())
FIRST["pdisco.data"] += " LAYOUTS BY_HAND"
FIRST["pdisco.data.download"] += " OXFORD CALTECH"
SECOND = json.loads((STORED / "released-signatures.json").read_bytes())


def parameters(function):
    marks = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**", "KEYWORD_ONLY": ":"}
    return [
        marks.get(p.kind.name, "") + p.name + "=" * (p.default is not p.empty)
        for p in inspect.signature(function).parameters.values()
    ]


def takes_every_call_of(released, today):
    """The released parameters come first, and any new one has a default."""
    old, new = ([p for p in each if not p.startswith("**")] for each in (released, today))
    has_the_old = all(now in (then, f"{then}=") for then, now in zip(old, new, strict=False))
    keeps_the_rest = set(released) - set(old) <= set(today) and len(new) >= len(old)
    return has_the_old and keeps_the_rest and all(p.endswith("=") for p in new[len(old) :])


@pytest.mark.parametrize("path", FIRST)
def test_a_path_of_the_first_release_offers_its_names(path):
    module = importlib.import_module(path)
    assert not [name for name in FIRST[path].split() if not hasattr(module, name)]


@pytest.mark.parametrize("path", SECOND)
def test_a_path_of_the_second_release_offers_its_names_and_signatures(path):
    module = importlib.import_module(path)
    exec(f"from {path} import *", starred := {})
    for name, released in SECOND[path].items():
        found = reduce(getattr, name.split("."), module)
        is_retired = getattr(found, "__module__", "") == "pdisco._support.retired"
        assert name.partition(".")[0] in starred or name[0].isupper() or is_retired
        if released is not None and found is not Config:
            assert takes_every_call_of(released.split(), parameters(found)), name


def test_names_that_two_files_shared_keep_their_own_values():
    from pdisco.prediction import on_photos
    from pdisco.scoring import agreement
    from pdisco.storage import names
    from pdisco.training import illustrations, matching, side_by_side, watching

    assert (illustrations.SHOWN, side_by_side.SHOWN) == (5, 6)
    assert (matching.PHOTOS, watching.PHOTOS, agreement.SIDE, watching.SIDE) == (64, 6, 64, 224)
    assert (names.LONGEST_NAME, on_photos.LONGEST_NAME) == (40, 250)


def test_each_module_says_what_it_offers():
    released = {name for names in SECOND.values() for name in names}
    for file in (ROOT / "pdisco").rglob("[!_]*.py"):
        name = ".".join(file.relative_to(ROOT).with_suffix("").parts)
        tree, module = ast.parse(file.read_bytes()), importlib.import_module(name)
        defined = {node.name for node in tree.body if hasattr(node, "name")}
        defined |= {t.id for n in tree.body for t in getattr(n, "targets", ()) if hasattr(t, "id")}
        assert {n for n in defined if n[0] != "_"} - released <= set(module.__all__), name
        assert all(hasattr(module, offered) for offered in module.__all__)


@pytest.mark.slow
def test_old_paths_work_in_a_fresh_program_and_shadow_no_function():
    script = """
import pdisco
assert pdisco.display.palette.COLOURS and pdisco.scoring.on_dataset.score
import pdisco.weights
from pdisco.training import train, build_model
from pdisco import views, loop
from pdisco.views import warp_back
from pdisco._support.notebook import parameters
import pdisco.features.cache, pdisco.training.comparison, pdisco.storage.weights
assert pdisco.weights is pdisco.storage.weights and pdisco.train is train
assert pdisco.features.FeatureCache is pdisco.features.cache.FeatureCache
assert callable(pdisco.compare) and callable(pdisco.measure) and not hasattr(views, "nothing")
assert "pdisco._support.retired" not in __import__("sys").modules
"""
    done = call(sys.executable, "-c", script)
    assert done.returncode == 0, done.stderr


def test_the_version_is_printed(capsys):
    with pytest.raises(SystemExit):
        pdisco.cli.main(["--version"])
    assert capsys.readouterr().out == f"pdisco {pdisco.__version__}\n" != "pdisco 0.1.0\n"


@pytest.mark.parametrize("recipe", ["fast", "frozen"])
def test_the_retired_loop_trains_as_a_run_does(photos, recipe):
    from pdisco.training import epochs, kmeans_start, preparation

    config = Config(dataset=photos, recipe=recipe, prototype_start="kmeans", starts=1, **TINY)
    dataset, accelerator = pdisco.data.load(photos), pdisco.hardware.accelerator(config)
    model = preparation.build_model(config, dataset.classes)
    features, batches = preparation.prepare(model, config, dataset, accelerator)
    model.head.prototypes.data = kmeans_start.from_kmeans(features, dataset.train, 4, 0)
    steps = []
    *_, last = epochs.fit(model, batches, 24, config, accelerator, on_step=steps.append)
    run = pdisco.train(config, figures=False)
    assert last["model"]["head.prototypes"].equal(run.model.head.prototypes)
    assert torch.stack(steps[-3:]).mean(0).tolist() == pytest.approx(run.history.iloc[-1, 1:])


def test_the_retired_members_train_as_a_run_does(photos):
    from pdisco.training import epochs, preparation, together

    config = Config(dataset=photos, recipe="frozen", **TINY | {"epochs": 1})
    dataset, accelerator = pdisco.data.load(photos), pdisco.hardware.accelerator(config)
    member, plans = together.Member(Run("a"), config, dataset), epochs.plan_epoch(config, 24, 0, 0)
    _, batches = preparation.prepare(member.model, config, dataset, accelerator)
    member.begin_epoch(plans[0][1])
    for batch in batches(plans):
        together.shared_step([member], batch, accelerator)
    member.end_epoch(1.0)
    together.fit([(Run("b"), config, dataset.fingerprint("test"))], dataset)
    assert Run("a").history.equals(Run("b").history)
    assert same_weights(*(pdisco.train(config, out=out, figures=False).folder for out in "bc"))


def test_the_retired_writers_write_the_tables_of_predict(run, photos):
    from pdisco.display import report
    from pdisco.prediction import one_photo, parts_table

    path = photos / "red" / "0.png"
    pdisco.predict(run, path, "new")
    found = one_photo.examine(run.model, pdisco.photos.open_photo(path), 56)
    pictures = ["overlays/0.png.jpg", "masks/0.png.png", "thumbnails/0.png.jpg"]
    with report.writer(Path("old"), 4) as row, parts_table.writer(Path("old"), run.model) as rows:
        row(path, found.best, found.labels, pictures, found.flags)
        rows(path, pictures[1], "red", found)
    for table in ("predictions.csv", "parts.csv"):
        assert pd.read_csv(f"old/{table}").equals(pd.read_csv(f"new/{table}"))
