"""`make results`: run whatever book/results lacks, then remake the heads and the pictures."""

import argparse
import sys
from itertools import product
from pathlib import Path

import torch

from experiments import RESULTS, check, emergence, gallery, plan, records
from pdisco import Config, PdiscoError
from pdisco._support import files
from pdisco.storage import weights


def package_heads(results: Path) -> None:
    """Seed 0, whatever it scored: of the defaults, and of the ablation under each prior."""
    folder = weights.HEADS if results.resolve() == RESULTS.resolve() else results / "heads"
    kinds = {f"-{prior}": plan.PUBLISHED | {"prior": prior} for prior in plan.WEIGHT_OF}
    kinds[""] = {}
    for dataset, kind in product(plan.PARTS, kinds):
        config = Config(dataset=dataset, parts=plan.PARTS[dataset], image_size=224, **kinds[kind])
        name = dataset.replace("cub", "birds") + kind
        trained = records.train(config).folder / weights.WEIGHTS_FILE
        files.write(folder / f"{name}.safetensors", trained.read_bytes())


def main(argv: list[str] | None = None) -> None:
    products = {"heads": package_heads, "gallery": gallery.record, "cover": gallery.draw_cover}
    products["emergence"] = emergence.record
    steps = [*plan.studies(), *products]
    possible = [step for step in steps if step != "gpu" or torch.cuda.is_available()]
    parser = argparse.ArgumentParser("python -m experiments", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=steps)
    parser.add_argument("--results", type=Path, default=RESULTS, help="where everything is written")
    parser.add_argument(
        "--check",
        action="store_true",
        help="write nothing: retrain a few rows, or the first of each study in --only, and compare",
    )
    arguments = parser.parse_args(argv)
    studies = plan.studies(arguments.results)
    if arguments.check:
        firsts = [next(studies[step]()) for step in arguments.only or () if step in studies]
        return check.check(firsts or plan.to_check(), arguments.results)
    arguments.results.mkdir(parents=True, exist_ok=True)
    for step in arguments.only or possible:
        if step in products:
            products[step](arguments.results)
        else:
            records.record(studies[step](), arguments.results)


if __name__ == "__main__":
    try:
        main()
    except PdiscoError as error:
        sys.exit(f"pdisco: {error}")
