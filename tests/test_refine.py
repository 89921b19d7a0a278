"""Masks that follow the outline."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from scipy import ndimage

import pdisco
from helpers import picture
from pdisco import PdiscoError
from pdisco.cli import main
from pdisco.engine import palette
from pdisco.engine.cache import true_labels
from pdisco.photos import refine


def scene(size=(448, 336), radius=110):
    """A star on noise, red above and yellow below, with its true labels."""
    angles, reach = np.arange(14) * np.pi / 7, radius * np.tile([1, 0.62], 7)
    corners = np.column_stack([np.cos(angles), np.sin(angles)]) * reach[:, None] + np.divide(
        size, 2
    )
    ImageDraw.Draw(star := Image.new("L", size)).polygon(corners.ravel().tolist(), 1)
    true = np.array(star)
    true[size[1] // 2 + 9 :] *= 2
    colours = np.array([[60, 110, 70], [210, 40, 40], [230, 210, 60]])[true]
    noise = np.random.default_rng(0).integers(-20, 20, colours.shape)
    return Image.fromarray((colours + noise).astype(np.uint8)), true


def coarse_maps(true, grid=(16, 12)):
    """As a model draws them: a patch that holds a little of the object goes to a part."""
    shares = [Image.fromarray(np.float32(true == k)).resize(grid, Image.BOX) for k in (1, 2, 0)]
    maps = (np.stack(shares) * np.float32([8, 8, 1])[:, None, None]) ** 2 + 1e-3
    return maps / maps.sum(0)


def follows_the_outline(labels, true):
    """All but a thin rim is right: 4 pixels, where a patch has 28."""
    is_rim = ndimage.maximum_filter(true, 9) != ndimage.minimum_filter(true, 9)
    return ((labels != true) & ~is_rim).sum() < 0.02 * (true > 0).sum()


def test_a_halo_is_trimmed_to_the_photos_edges():
    photo, true = scene()
    maps = coarse_maps(true)
    assert not follows_the_outline(np.asarray(palette.label_image(maps, photo.size)), true)
    assert follows_the_outline(refine.snap(photo, maps, photo.size), true)


def test_no_object_is_made_up():
    maps = np.float32([0.2, 0.2, 0.6])[:, None, None] * np.ones((12, 16))
    assert not refine.snap(scene()[0], maps, (30, 20)).any()


@pytest.mark.parametrize(("radius", "passes"), [(40, 1), (165, 0)])
def test_only_a_small_object_gets_a_second_pass(radius, passes, monkeypatch):
    (photo, true), crops = scene(radius=radius), []

    def look(_, crop, size):
        crops.append(crop)
        red, green, _ = np.asarray(crop).transpose(2, 0, 1)
        return coarse_maps((red > 150) * (1 + (green > 150)), (16, 16))

    monkeypatch.setattr(refine, "_maps_of", look)
    labels = refine.refine(None, photo, torch.tensor(coarse_maps(true)), 224)
    assert len(crops) == passes
    assert follows_the_outline(labels, true)


@pytest.mark.parametrize("size", [(300, 100), (37, 211), (1, 1), (2000, 3)])
def test_refined_masks_have_the_photos_size(run, size):
    picture(size=size).save("a.png")
    pdisco.predict(run, "a.png", "out", refine=True)
    assert Image.open("out/masks/a.png.png").size == size
    assert "The masks are refined" in Path("out/index.html").read_text()


def test_refined_masks_are_scored_apart(run, monkeypatch, capsys):
    plain, truths = pdisco.evaluate(run, "critters"), iter(pdisco.data.load("critters").test)

    def perfect(model, photo, maps, size, out_size):
        return true_labels(next(truths).mask, size)

    monkeypatch.setattr(refine, "refine", perfect)
    assert main(["evaluate", str(run.folder), "--dataset=critters", "--refine"]) == 0
    scores = json.loads(capsys.readouterr().out)
    refined = [scores.pop(name) for name in list(scores) if name.startswith("refined_")]
    assert refined == pytest.approx([100] * 7)
    assert scores == plain


def test_scoring_it_needs_ground_truth(run, photos):
    with pytest.raises(PdiscoError, match="true masks or keypoints"):
        pdisco.evaluate(run, photos, refine=True)


def test_predict_writes_the_refined_masks(run, monkeypatch):
    def stripes(model, photo, maps, size):
        return np.indices(photo.size[::-1], np.uint8)[1] % 5

    monkeypatch.setattr(refine, "refine", stripes)
    picture().save("a.png")
    pdisco.predict(run, "a.png", "out", refine=True)
    assert (np.asarray(Image.open("out/masks/a.png.png")) == np.arange(80) % 5).all()


def test_the_second_pass_counts(monkeypatch):
    """The first pass is unsure of the parts, and leans the wrong way."""
    photo, true = scene(radius=40)
    sure = coarse_maps(true)
    unsure = np.stack([0.45 * sure[0] + 0.55 * sure[1], 0.55 * sure[0] + 0.45 * sure[1], sure[2]])

    def look(_, crop, size):
        red, green, _ = np.asarray(crop).transpose(2, 0, 1)
        return coarse_maps((red > 150) * (1 + (green > 150)), (16, 16))

    monkeypatch.setattr(refine, "_maps_of", look)
    labels = refine.refine(None, photo, torch.tensor(unsure), 224)
    assert (labels == true)[true > 0].mean() > 0.9


def test_refined_keypoints_are_read_at_their_own_pixel(run, monkeypatch):
    def right_of_the_diagonal(model, photo, maps, size, out_size):
        return np.triu(np.ones(out_size, np.uint8))

    monkeypatch.setattr(refine, "refine", right_of_the_diagonal)
    paths = [picture(seed=i, size=(56, 56)).save(f"{i}.png") or f"{i}.png" for i in range(5)]
    points = [[(50, 5, 1), (40, 20, 1), (30, 10, 1), (5, 50, 1)]] * 5
    dataset = pdisco.data.Dataset.from_photos(paths, keypoints=points)
    assert pdisco.evaluate(run, dataset, refine=True)["refined_keypoints_on_parts"] == 75
