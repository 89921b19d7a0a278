"""What goes around the plain loop: several models at once, micro-batches and processes.

`loop.train_epoch` takes one objective and one optimiser. The two classes here look like those to
it, and stand for any number of models. Each model ends as it would have alone, up to rounding.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from pdisco import loop
from pdisco.engine import hardware, processes
from pdisco.engine.restarts import Candidate
from pdisco.model import assign, part_vectors, similarity
from pdisco.objective import Batch
from pdisco.warps import warp_back

# Each loss under the place of its model and its own name.
Losses = dict[tuple[int, str], Any]


def train_epoch(candidates: Sequence[Candidate], batches: Iterable[Batch], epoch: int) -> None:
    """Show each batch to every candidate, and add the epoch to their histories."""
    for candidate in candidates:
        loop.set_rates(candidate.optimiser, epoch, candidate.config.halve_every)
    objective: Any = Objectives(candidates)
    optimiser: Any = Optimisers(candidates)
    with hardware.without_subnormals():
        means: Any = loop.train_epoch(objective, optimiser, batches)
    for place, candidate in enumerate(candidates):
        candidate.end_epoch(_of_one_model(means, place))


def _of_one_model(losses: Losses, place: int) -> dict[str, Any]:
    return {name: value for (whose, name), value in losses.items() if whose == place}


class Objectives(torch.nn.Module):
    """The candidates' objectives as one. They share no weight, so their sum trains each."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        super().__init__()
        self.candidates = candidates
        self.objectives = torch.nn.ModuleList(candidate.objective for candidate in candidates)
        device = hardware.device(candidates[0].config)
        self.generator: Any = torch if device.type == "cpu" else torch.get_device_module(device)
        self.noise_states = [self.generator.get_rng_state() for _ in candidates]

    def forward(self, batch: Batch) -> Losses:
        if len(self.candidates) > 1 and self.candidates[0].config.caches_features:
            each = self.with_shared_products(batch)
        else:
            each = []
            for place, objective in enumerate(self.objectives):
                with self.own_noise(place):
                    each.append(objective(batch))
        return {(i, name): loss for i, losses in enumerate(each) for name, loss in losses.items()}

    def total(self, losses: Losses) -> Any:
        """In fp16, the scaler keeps small gradients from rounding to zero."""
        return sum(
            c.scaler.scale(c.objective.total(_of_one_model(losses, place)) / c.config.accumulation)
            for place, c in enumerate(self.candidates)
        )

    @contextmanager
    def own_noise(self, place: int) -> Iterator[None]:
        """Let a model draw the random numbers that it would have drawn without the others."""
        self.generator.set_rng_state(self.noise_states[place])
        yield
        self.noise_states[place] = self.generator.get_rng_state()

    def with_shared_products(self, batch: Batch) -> list[dict[str, Tensor]]:
        """`Objective.forward` for every head, with one wide matrix product where each has its own.

        On a CPU, most of a step goes on reading the features for those products.
        """
        heads = [candidate.model.head for candidate in self.candidates]
        sizes = [head.parts + 1 for head in heads]
        prototypes = torch.cat([head.prototypes for head in heads])
        similarities = similarity(batch.x, prototypes).split(sizes, 1)
        warped_similarities = similarity(batch.warped_x, prototypes).split(sizes, 1)
        maps = []
        for place, head in enumerate(heads):
            with self.own_noise(place):
                maps.append(assign(similarities[place], head.gumbel))
        vectors = part_vectors(batch.x, torch.cat(maps, 1)).split(sizes, 1)

        each = []
        for place, (candidate, head) in enumerate(zip(self.candidates, heads, strict=True)):
            with self.own_noise(place):
                output, other_maps = head.classify(maps[place], vectors[place]), None
                if candidate.objective.needs_other_maps:
                    warped_maps = assign(warped_similarities[place], head.gumbel)
                    other_maps = warp_back(warped_maps, batch.t, batch.x.shape[2:])
                each.append(candidate.objective.losses(batch.x, output, other_maps, batch.labels))
        return each


class Optimisers:
    """The candidates' optimisers as one, which acts only after a batch's last micro-batch."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        self.candidates, self.micro_batches = candidates, 0

    @property
    def has_a_whole_batch(self) -> bool:
        return self.micro_batches % self.candidates[0].config.accumulation == 0

    def step(self) -> None:
        self.micro_batches += 1
        if self.has_a_whole_batch:
            for candidate in self.candidates:
                processes.average_gradients(candidate.optimiser.trained)
                candidate.scaler.step(candidate.optimiser)
                candidate.scaler.update()

    def zero_grad(self) -> None:
        if self.has_a_whole_batch:
            for candidate in self.candidates:
                candidate.optimiser.zero_grad()
