import sys

import pytest

import pdisco
from helpers import call
from pdisco import Config, PdiscoError
from pdisco.cli import main


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prats": 4}, "no parameter prats. Did you mean parts"),
        ({"prior": "concentraton"}, "prior=concentraton.*Did you mean concentration"),
        ({"prior": "total_variation"}, "Did you mean tv"),
        ({"dataset": "flower"}, "dataset=flower.*Did you mean flowers"),
        ({"parts": 0}, "parts=0.*equal to 1"),
        ({"parts": "many"}, "parts=many.*integer"),
        ({"parts": True}, "parts=true.*integer"),
        ({"parts": 2.5}, "parts=2.5.*integer"),
        ({"head_lr": "nan"}, "head_lr=nan"),
        ({"gumbel": "maybe"}, "gumbel=maybe"),
        ({"image_size": 230}, "image_size=230.*Did you mean 224"),
        ({"backbone": "facebook/dinov2-smal"}, "Did you mean facebook/dinov2-small"),
        ({"freeze_backbone": False}, "needs recipe=paper"),
        ({"accumulation": 5}, "multiple of processes"),
    ],
)
def test_a_bad_setting_is_named_before_any_download(settings, message, tmp_path):
    with pytest.raises(PdiscoError, match=message):
        pdisco.train(**{"dataset": "nabirds", "data_dir": tmp_path / "data"} | settings)
    assert not list(tmp_path.iterdir())


def test_strings_from_papermill_mean_what_they_say():
    config = Config(gumbel="false", head_lr="1e-3", parts="8", mixed_precision=False)
    assert (config.gumbel, config.head_lr, config.parts) == (False, 1e-3, 8)
    assert config.mixed_precision == "no"


@pytest.mark.parametrize(
    ("dataset", "size", "batch"),
    [("flowers", 224, 128), ("cub", 518, 32), ("nabirds", 518, 32), ("partimagenet_ood", 224, 128)],
)
def test_the_paper_recipe_is_the_published_one(dataset, size, batch):
    c = Config(recipe="paper", dataset=dataset)
    assert (c.image_size, c.batch_size, c.epochs, c.halve_every, c.clip_norm) == (
        size,
        batch,
        28,
        4,
        2,
    )
    assert (c.backbone_lr, c.prototype_lr, c.head_lr, c.part_dropout) == (1e-6, 1e-3, 1e-2, 0.3)
    assert (c.modulation, c.prototype_start, c.freeze_backbone) == ("joint", "random", False)
    assert c.loss_weights == dict.fromkeys(c.loss_weights, 1) | {"background_presence": 2}
    assert len(c.loss_weights) == 7
    assert c.replace(prior="concentration").loss_weights["concentration"] == 1000


def test_prior_picks_at_most_one_loss():
    both = {"total_variation", "concentration"}
    used = [both & set(Config(prior=p).loss_weights) for p in ("tv", "concentration", "none")]
    assert used == [{"total_variation"}, {"concentration"}, set()]


def test_a_misspelt_flag_gets_one_line(said):
    assert main(["train", "--prats", "3"]) == 2
    assert said() == "pdisco: train does not take --prats. Did you mean --parts?\n"


def test_help_does_not_import_torch():
    done = call(sys.executable, "-X", "importtime", "-m", "pdisco", "train", "--help")
    assert done.returncode == 0
    assert "--image-size" in done.stdout
    assert " pydantic\n" in done.stderr
    assert " torch\n" not in done.stderr


def test_a_new_recipe_brings_its_defaults_and_keeps_what_was_chosen():
    changed = Config(parts=9, epochs=7).replace(recipe="paper", dataset="cub")
    assert changed == Config(parts=9, epochs=7, recipe="paper", dataset="cub")
    assert Config(batch_size=Config().batch_size).replace(recipe="paper").batch_size == 32
    for epochs in (27, 28):  # The second is also the default of `frozen`.
        assert Config(recipe="frozen", epochs=epochs).replace(recipe="fast").epochs == epochs


@pytest.mark.parametrize("name", ["inception_v3", "swin_tiny_patch4_window7_224"])
def test_a_backbone_with_no_plain_grid_is_refused(name):
    with pytest.raises(PdiscoError, match="no plain grid"):
        pdisco.train(backbone=name)


@pytest.mark.parametrize("epochs", [27, 28, 8])
def test_replace_keeps_what_was_given_even_if_it_is_a_default(epochs):
    fast = Config(recipe="frozen", epochs=epochs).replace(parts=2).replace(recipe="fast")
    assert fast == Config(epochs=epochs, parts=2)
    assert fast.replace(recipe="frozen").epochs == epochs


def test_the_help_opens_with_one_sentence_on_what_pdisco_does():
    about = call(sys.executable, "-m", "pdisco", "--help").stdout.split("\n\n")[1]
    assert about.startswith("Find the parts")
    assert about.count(".") == 1
