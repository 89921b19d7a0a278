"""`make results`: run whatever book/results lacks, then remake the heads and the gallery."""

import argparse
import shutil
import sys
from itertools import product
from pathlib import Path

from experiments import RESULTS, gallery, plan, records
from pdisco import Config, PdiscoError, weights


def package_heads() -> None:
    """The heads inside the package are the runs of seed 0, whatever they scored."""
    for dataset, prior in product(plan.PARTS, plan.WEIGHT_OF):
        config = Config(dataset=dataset, parts=plan.PARTS[dataset], image_size=224, prior=prior)
        name = dataset.replace("cub", "birds") + ("" if prior == "tv" else f"-{prior}")
        trained = records.train(config).folder / weights.WEIGHTS_FILE
        shutil.copyfile(trained, weights.HEADS / f"{name}.safetensors")


def main() -> None:
    products = {"heads": package_heads, "gallery": gallery.record, "cover": gallery.draw_cover}
    steps = [*plan.STUDIES, *products]
    parser = argparse.ArgumentParser("python -m experiments", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=steps, default=steps)
    parser.add_argument("--results", type=Path, default=RESULTS, help="the folder of runs.jsonl")
    arguments = parser.parse_args()
    for step in arguments.only:
        if step in products:
            products[step]()
        else:
            records.record(plan.STUDIES[step](), arguments.results)


try:
    main()
except PdiscoError as error:
    sys.exit(f"pdisco: {error}")
