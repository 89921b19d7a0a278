"""`make results`: run whatever book/results lacks, then remake the heads and the pictures."""

import argparse
import sys
from pathlib import Path

import torch

from experiments import (
    RESULTS,
    background,
    cover,
    emergence,
    frame,
    gallery,
    outlines,
    packaged,
    plan,
    pulls,
    records,
    repeat,
    twins,
)
from pdisco import PdiscoError

PRODUCTS = {
    "heads": packaged.write_heads,
    "flags": packaged.record_flags,
    "outlines": outlines.record,
    "gallery": gallery.record,
    "mending": gallery.record_mending,
    "bird_gallery": gallery.record_best_birds,
    "background": background.record,
    "frame": frame.record,
    "example": gallery.draw_example,
    "cover": cover.draw,
    "emergence": emergence.record,
    "pulls": pulls.record,
    "frozen_twins": twins.keep_frozen,
    "twins_compared": twins.record,
}


def main(argv: list[str] | None = None) -> None:
    steps = [*plan.studies(), *PRODUCTS]
    only_if_named = ["twin", "twins_compared"]  # They take a day on a CPU.
    only_if_named += [] if torch.cuda.is_available() else plan.FOR_A_GPU
    usual = [step for step in steps if step not in only_if_named]
    parser = argparse.ArgumentParser("python -m experiments", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=steps)
    parser.add_argument("--results", type=Path, default=RESULTS, help="where everything is written")
    parser.add_argument(
        "--check",
        action="store_true",
        help="write nothing: retrain a few rows, or the first of each study in --only, and compare",
    )
    parser.add_argument(
        "--repeat",
        choices=list(plan.STUDIES),
        help="train a study afresh under runs/, and set its scores beside the recorded ones",
    )
    arguments = parser.parse_args(argv)
    studies = plan.studies(arguments.results)
    if name := arguments.repeat:
        return repeat.repeat(name, plan.STUDIES[name](), arguments.results)
    if arguments.check:
        firsts = [
            next(iter(studies[step]()))[0] for step in arguments.only or () if step in studies
        ]
        return repeat.check(firsts or plan.to_check(), arguments.results)
    arguments.results.mkdir(parents=True, exist_ok=True)
    for step in arguments.only or usual:
        if step in PRODUCTS:
            PRODUCTS[step](arguments.results)
        else:
            for stage in studies[step]():
                records.record(stage, arguments.results)


if __name__ == "__main__":
    try:
        main()
    except PdiscoError as error:
        sys.exit(f"pdisco: {error}")
