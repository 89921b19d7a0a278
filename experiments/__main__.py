"""`make results`: run whatever book/results lacks, then remake the heads and the gallery."""

import argparse
import sys
from itertools import product
from pathlib import Path

from experiments import RESULTS, gallery, plan, records
from pdisco import Config, PdiscoError
from pdisco._support import files
from pdisco.storage import weights


def package_heads() -> None:
    """Seed 0, whatever it scored: of the defaults, and of the ablation under each prior."""
    kinds = {f"-{prior}": plan.PUBLISHED | {"prior": prior} for prior in plan.WEIGHT_OF}
    kinds[""] = {}
    for dataset, kind in product(plan.PARTS, kinds):
        config = Config(dataset=dataset, parts=plan.PARTS[dataset], image_size=224, **kinds[kind])
        name = dataset.replace("cub", "birds") + kind
        trained = records.train(config).folder / weights.WEIGHTS_FILE
        files.write(weights.HEADS / f"{name}.safetensors", trained.read_bytes())


def main() -> None:
    products = {"heads": package_heads, "gallery": gallery.record, "cover": gallery.draw_cover}
    steps = [*plan.studies(), *products]
    parser = argparse.ArgumentParser("python -m experiments", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=steps, default=steps)
    parser.add_argument("--results", type=Path, default=RESULTS, help="the folder of runs.jsonl")
    arguments = parser.parse_args()
    for step in arguments.only:
        if step in products:
            products[step]()
        else:
            records.record(plan.studies(arguments.results)[step](), arguments.results)


try:
    main()
except PdiscoError as error:
    sys.exit(f"pdisco: {error}")
