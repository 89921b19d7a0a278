import json
import math

import pytest
import torch

from helpers import REFERENCE
from pdisco import losses

CASE = json.loads((REFERENCE / "losses.json").read_text())
ON_MAPS = [
    "total_variation",
    "concentration",
    "entropy",
    "background_presence",
    "foreground_presence",
]


def hard(labels, channels):
    return torch.nn.functional.one_hot(torch.tensor([labels]), channels).permute(0, 3, 1, 2).float()


@pytest.mark.parametrize("side", [1, 2, 3, 4])
def test_window_means_are_average_pooling(side):
    maps = torch.rand(2, 3, 4, 7, generator=torch.Generator().manual_seed(0))
    pooled = torch.nn.functional.avg_pool2d(maps, side, stride=1)
    torch.testing.assert_close(losses._window_means(maps, side), pooled)


@pytest.mark.parametrize("name", [*ON_MAPS, "orthogonality", "equivariance"])
def test_equals_the_authors_code(name):
    inputs = {"orthogonality": ["vectors"], "equivariance": ["maps", "other_maps"]}.get(
        name, ["maps"]
    )
    value = getattr(losses, name)(*(torch.tensor(CASE[key]) for key in inputs))
    assert value.shape == ()
    assert float(value) == pytest.approx(CASE["expected"][name], rel=1e-4)


def test_total_variation_counts_each_border_in_both_maps():
    # One border of length 2, in a grid of 6 patches.
    assert losses.total_variation(hard([[0, 1, 1], [0, 1, 1]], 2)) == pytest.approx(2 * 2 / 6)


def test_concentration_as_printed_on_an_oblong_grid():
    # Two patches, each 1.5 of 4 columns and 0.5 of 2 rows from their centroid.
    maps, printed = hard([[0, 1, 1, 1], [1, 1, 1, 0]], 2), 2 * (1.5 / 4) ** 2 + 2 * (0.5 / 2) ** 2
    assert losses.concentration(maps, reduction="sum") == pytest.approx(printed)
    assert losses.concentration(maps) == pytest.approx(printed / 8)


def test_entropy_of_even_maps():
    maps = torch.full((2, 3, 2, 4), 1 / 3)
    assert losses.entropy(maps) == pytest.approx(math.log(3))
    assert losses.entropy(maps, reduction="sum") == pytest.approx(8 * math.log(3) / 3)
    with pytest.raises(ValueError, match="reduction"):
        losses.entropy(maps, reduction="max")


def test_background_presence_prefers_a_corner():
    corner = hard([[1, 0, 0, 0, 0]] + [[0] * 5] * 4, 2)  # A ninth of the window where m is 1.
    assert losses.background_presence(corner) == pytest.approx(math.log(9))
    assert losses.background_presence(hard([[1] * 5] * 5, 2)) == pytest.approx(0, abs=1e-6)


def test_foreground_presence_takes_the_best_photo_for_each_part():
    maps = torch.cat([hard([[0] * 3] * 3, 3), hard([[1, 1, 1], [2, 2, 2], [2, 2, 2]], 3)])
    assert losses.foreground_presence(maps) == pytest.approx(1 - (1 + 1 / 3) / 2)


def test_orthogonality_of_vectors_at_45_degrees():
    assert losses.orthogonality(torch.tensor([[[2.0, 0], [3, 3]]])) == pytest.approx(2 * 0.5 / 4)


def test_equivariance_ignores_the_background():
    maps, other = hard([[0, 0, 1, 1]], 2), hard([[0, 1, 1, 1]], 2)
    assert losses.equivariance(maps, other) == pytest.approx(1 - 1 / math.sqrt(2))


def test_classification_of_even_logits():
    value = losses.classification(torch.zeros(2, 5), torch.tensor([0, 3]))
    assert value == pytest.approx(math.log(5))
