"""How far runs of `fast` find the same parts, from seed to seed and from variant to variant."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from experiments import RESULTS, plan, records
from pdisco._support import files
from pdisco.engine.names import agreement
from pdisco.engine.runs import commit
from pdisco.engine.comparison import Runs, Variant

FILE = "agreement.csv"


def record(results: Path) -> None:
    """A variant meets the defaults with another seed, just as the defaults meet themselves."""
    seen: dict[str, dict[str, Variant]] = {}
    runs = Runs(records.RUNS)
    folders = [r for r in plan.small_folders() if r.labels["method"].endswith("start")]
    for labels, config, _ in plan.variants_of_fast() + folders:
        dataset, name = labels.values()
        variants = seen.setdefault(dataset, {})
        if name not in variants:
            variants[name] = Variant(runs.dataset(config).test, torch.device("cpu"))
        variants[name].add(runs.train(config))
    rows = []
    for dataset, variants in seen.items():
        first = next(iter(variants.values())).maps
        for name, variant in variants.items():
            pairs = product(enumerate(first), enumerate(variant.maps))
            across = np.mean([agreement(a, b) for (i, a), (j, b) in pairs if i != j])
            row = {"dataset": dataset, "variant": name, "two seeds": variant.agreement}
            rows.append(row | {"with the first": across, "commit": commit()})
    files.write(results / FILE, pd.DataFrame(rows).round(2).to_csv(index=False))


def read() -> pd.DataFrame:
    return pd.read_csv(RESULTS / FILE, index_col=["dataset", "variant"]).drop(columns="commit")
