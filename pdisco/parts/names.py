"""What a person calls a run's parts, and how `match` finds the same parts in another run.

Parts that share a name count as one.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from pdisco import metrics
from pdisco._support import files
from pdisco._support.errors import PdiscoError
from pdisco._support.progress import say
from pdisco.data import Sample
from pdisco.features.cache import maps_of
from pdisco.model import PDiscoFormer

__all__ = [
    "NAMES_FILE", "Numbers", "Pair", "PartNames", "agreement", "inherited", "match", "names_of",
    "new_order", "pair_parts", "pairs_on", "renumber",
]  # fmt: skip


NAMES_FILE = "names.json"
LONGEST_NAME = 40

Numbers = int | str | Iterable[int]

# Models may differ in their grids, so their maps are compared on this one.
SIDE = 64

PHOTOS = 64
# Below this IoU, in percent, a pair is only what was left over, and a name would mislead.
SAME_PART = 25


@dataclass(frozen=True)
class PartNames:
    """`given` holds each name with its parts, which are numbered from 1 to `parts`."""

    parts: int
    given: dict[str, list[int]] = field(default_factory=dict)

    def __str__(self) -> str:
        return " ".join(f"{name}={','.join(map(str, ks))}" for name, ks in self.groups.items())

    @property
    def groups(self) -> dict[str, list[int]]:
        """Every part, by its name or else as `part3`, in the order of the lowest numbers."""
        named = {k for numbers in self.given.values() for k in numbers}
        rest = {f"part{k}": [k] for k in range(1, self.parts + 1) if k not in named}
        return dict(sorted((self.given | rest).items(), key=lambda group: group[1]))

    @property
    def legend(self) -> dict[int, str]:
        """The label that each group has in a mask, which is its lowest number, and its title."""
        return {
            numbers[0]: name if name in self.given else f"part {numbers[0]}"
            for name, numbers in self.groups.items()
        }

    @property
    def merged(self) -> np.ndarray:
        """For the background and each part (K+1), the label of its group."""
        labels = np.zeros(self.parts + 1, np.uint8)
        for numbers in self.groups.values():
            labels[numbers] = numbers[0]
        return labels

    @property
    def titles(self) -> list[str]:
        """For each of the K parts by itself, as in "head (3)" or "part 4"."""
        named = {k: f"{name} ({k})" for name, numbers in self.given.items() for k in numbers}
        return [named.get(k, f"part {k}") for k in range(1, self.parts + 1)]

    def updated(self, changes: Mapping[str, Numbers]) -> "PartNames":
        """These names take their parts from any others. A name that has no parts is dropped."""
        new = {_checked(name): self._numbers(name, numbers) for name, numbers in changes.items()}
        taken = [k for numbers in new.values() for k in numbers]
        if twice := [k for k in taken if taken.count(k) > 1]:
            rivals = " and ".join(name for name in new if twice[0] in new[name])
            raise PdiscoError(f"Part {twice[0]} can have only one name, not {rivals}.")
        kept = {name: [k for k in ks if k not in taken] for name, ks in self.given.items()}
        return PartNames(self.parts, {name: ks for name, ks in (kept | new).items() if ks})

    def _numbers(self, name: str, given: Numbers) -> list[int]:
        listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        words = ",".join(map(str, listed)).replace(",", " ").split()
        if not all(word.isdecimal() and 1 <= int(word) <= self.parts for word in words):
            raise PdiscoError(
                f"{name}={','.join(words)}: the parts are numbered from 1 to {self.parts}, "
                "and commas go between them."
            )
        return sorted(set(map(int, words)))

    def write(self, folder: Path) -> None:
        files.write(folder / NAMES_FILE, json.dumps(self.given, ensure_ascii=False) + "\n")

    @classmethod
    def read(cls, folder: Path, parts: int) -> "PartNames":
        path = folder / NAMES_FILE
        try:
            return cls(parts).updated(dict(json.loads(path.read_bytes())) if path.exists() else {})
        except (ValueError, TypeError, PdiscoError) as error:
            raise PdiscoError(
                f"{path} is damaged: remove it, and name the parts again. ({error})"
            ) from None


def names_of(model: PDiscoFormer) -> PartNames:
    """`load` attaches them to a model. The method itself knows nothing of them."""
    return getattr(model, "names", None) or PartNames(model.head.parts)


def _checked(name: str) -> str:
    name = name.strip()
    if not name.isprintable() or not 0 < len(name) <= LONGEST_NAME:
        raise PdiscoError(f"A part's name needs 1 to {LONGEST_NAME} characters, on one line.")
    if re.fullmatch(r"part ?\d+|background", name, re.IGNORECASE):
        raise PdiscoError(f"The name {name} is taken: pdisco uses it for what has no name.")
    return name


class Pair(NamedTuple):
    """A part of each model, counted from 0, and their IoU in percent."""

    first: int
    second: int
    iou: float


def _counts(first: Tensor, second: Tensor) -> np.ndarray:
    labels = [metrics.part_labels(maps, SIDE).numpy() for maps in (first, second)]
    return metrics.count_pairs(labels[0], labels[1], (first.shape[1], second.shape[1]))


def pair_parts(first: Tensor, second: Tensor) -> list[Pair]:
    """The parts of two stacks of maps (B, K+1, H, W), paired one to one for the greatest IoU."""
    counts = _counts(first, second)
    union = counts.sum(1, keepdims=True) + counts.sum(0) - counts
    iou = (100 * counts / np.maximum(union, 1))[:-1, :-1]
    best = zip(*linear_sum_assignment(iou, maximize=True), strict=True)
    return [Pair(int(i), int(j), float(iou[i, j])) for i, j in best]


def agreement(first: Tensor, second: Tensor) -> float:
    """Of the pixels that either takes for foreground, the percentage on parts that are paired."""
    counts = _counts(first, second)
    same = sum(counts[i, j] for i, j, _ in pair_parts(first, second))
    return float(100 * same / max(counts.sum() - counts[-1, -1], 1))


def match(
    model: PDiscoFormer, old: PDiscoFormer, photos: Sequence[Sample], device: torch.device
) -> PartNames:
    """Renumber `model` in place, and return the names that its parts inherit."""
    pairs = pairs_on(photos, old, model, device)
    order = new_order(pairs, model.head.parts)
    renumber(model, order)
    pairs = [pair._replace(second=order.index(pair.second)) for pair in pairs]

    titles = names_of(old).titles
    for first, second, iou in pairs:
        verdict = "is" if iou >= SAME_PART else "is hardly like"
        say(f"Part {second + 1} {verdict} the old {titles[first]}, with an IoU of {iou:.0f}.")
    found = {pair.first for pair in pairs if pair.iou >= SAME_PART}
    if lost := [title for k, title in enumerate(titles) if k not in found]:
        say(f"Not found again: {', '.join(lost)}.")
    return inherited(names_of(old), pairs, model.head.parts)


def pairs_on(
    photos: Sequence[Sample], old: PDiscoFormer, new: PDiscoFormer, device: torch.device
) -> list[Pair]:
    some = photos[:: max(1, len(photos) // PHOTOS)][:PHOTOS]
    return pair_parts(maps_of(old, some, device), maps_of(new, some, device))


def inherited(old: PartNames, pairs: list[Pair], parts: int) -> PartNames:
    number = {pair.first + 1: pair.second + 1 for pair in pairs if pair.iou >= SAME_PART}
    heirs = {name: [number[k] for k in ks if k in number] for name, ks in old.given.items()}
    return PartNames(parts).updated(heirs)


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
