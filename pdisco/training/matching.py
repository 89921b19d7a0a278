"""`match`: number a new run's parts after those of an older one, and carry its names over."""

from collections.abc import Sequence
from pathlib import Path

import torch

from pdisco._support.errors import PdiscoError
from pdisco._support.progress import say
from pdisco.config import Config
from pdisco.data import Sample
from pdisco.model import PDiscoFormer
from pdisco.scoring.agreement import Pair, maps_of, pair_parts
from pdisco.storage import weights
from pdisco.storage.names import PartNames

PHOTOS = 64
# Below this IoU, in percent, a pair is only what was left over, and a name would mislead.
SAME_PART = 25


def old_model(config: Config, folder: Path) -> PDiscoFormer | None:
    if not config.match:
        return None
    if Path(config.match).expanduser().resolve() in (
        folder.resolve(),
        folder.resolve() / weights.WEIGHTS_FILE,
    ):
        raise PdiscoError(f"match={config.match} is this run's own folder. Choose another out.")
    return weights.load(config.match)


def match(
    model: PDiscoFormer, old: PDiscoFormer, photos: Sequence[Sample], device: torch.device
) -> PartNames:
    """Renumber `model` in place, and return the names that its parts inherit."""
    some = photos[:: max(1, len(photos) // PHOTOS)][:PHOTOS]
    pairs = pair_parts(maps_of(old, some, device), maps_of(model, some, device))
    order = new_order(pairs, model.head.parts)
    renumber(model, order)

    old_names, titles = weights.names_of(old), weights.names_of(old).titles
    number = {p.first + 1: order.index(p.second) + 1 for p in pairs if p.iou >= SAME_PART}
    for pair in pairs:
        verdict = "is" if pair.iou >= SAME_PART else "is hardly like"
        new = order.index(pair.second) + 1
        say(f"Part {new} {verdict} the old {titles[pair.first]}, with an IoU of {pair.iou:.0f}.")
    if lost := [titles[k - 1] for k in range(1, old.head.parts + 1) if k not in number]:
        say(f"Not found again: {', '.join(lost)}.")
    heirs = {name: [number[k] for k in ks if k in number] for name, ks in old_names.given.items()}
    return PartNames(model.head.parts).updated(heirs)


def new_order(pairs: list[Pair], parts: int) -> list[int]:
    """Which part goes to each place. Those whose old number is beyond K fill the gaps."""
    placed = {pair.first: pair.second for pair in pairs if pair.first < parts}
    others = (k for k in range(parts) if k not in placed.values())
    return [placed[place] if place in placed else next(others) for place in range(parts)]


def renumber(model: PDiscoFormer, order: list[int]) -> None:
    """The classifier is shared by all parts, so no prediction changes."""
    rows = [*order, len(order)]
    for parameter in (model.head.prototypes, *model.head.modulation.parameters()):
        parameter.data = parameter.data[rows]
    if model.start is not None:
        model.start = model.start[rows]
