"""Which losses want the parts larger, and which smaller, early in training on Flowers.

Add one number b to the logits of all K parts, and they grow at the background's expense. A loss's
*pull* is minus the derivative in b of that loss times its weight: positive where it asks for more.
"""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd
import torch

import pdisco
from experiments import RESULTS, claim
from pdisco import Config
from pdisco._support import files, retired
from pdisco.features import hardware
from pdisco.model import assign, similarity
from pdisco.objective import Batch, Objective
from pdisco.storage import runs
from pdisco.teaching.chapters import PULLS
from pdisco.training import trainer
from pdisco.training.batches import Plan

EPOCHS, SEEDS = 4, 3


def measure(objective: Objective, batch: Batch) -> dict[str, float]:
    """The parts' share of the batch in percent, and each loss's pull. Training is not disturbed."""
    head = objective.head
    b = head.prototypes.new_zeros((), requires_grad=True)
    is_part = torch.arange(head.parts + 1, device=b.device)[:, None, None] < head.parts
    areas = []

    def maps(z: torch.Tensor) -> torch.Tensor:
        logits = similarity(z, head.prototypes.detach())
        areas.append(100 * float((logits.argmax(1) < head.parts).float().mean()))
        return assign(logits + b * is_part, head.gumbel)

    with torch.random.fork_rng(), patch.object(head, "maps", maps):
        losses = objective(batch)
    slopes = {name: torch.autograd.grad(x, b, retain_graph=True)[0] for name, x in losses.items()}
    pulls = {name: -objective.weights[name] * float(slope) for name, slope in slopes.items()}
    return {"area": areas[0]} | pulls


def trace(config: Config) -> pd.DataFrame:
    """A row for each step."""
    dataset, accelerator = pdisco.data.load(config.dataset), hardware.accelerator(config)
    model = trainer.build_model(config, dataset.classes)
    _, batches = retired.prepare(model, config, dataset, accelerator)
    objective, rows = trainer.make_objective(model, config), []

    def measured(plans: list[Plan]) -> Iterator[Batch]:
        for batch in batches(plans):
            rows.append(measure(objective, batch))
            yield batch

    list(retired.fit(model, measured, len(dataset.splits(config.split)[0]), config, accelerator))
    return pd.DataFrame(rows).rename_axis("step").reset_index()


def record(results: Path) -> None:
    traces = []
    for seed, modulation in product(range(SEEDS), ("joint", "per_part")):
        labels: dict[str, Any] = {"modulation": modulation, "seed": seed}
        traces.append(
            trace(Config(**claim.ON_VALIDATION, **labels, epochs=EPOCHS)).assign(**labels)
        )
    # The modulation chapter also runs outside a clone, so the package carries this table.
    path = PULLS if results.resolve() == RESULTS.resolve() else results / PULLS.name
    table = pd.concat(traces).round(4).to_csv(index=False)
    files.write(path, f"# Made by `make results` at commit {runs.commit()}\n{table}")
