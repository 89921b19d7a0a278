"""What `compare` saves by training `frozen` variants together. `make bench` runs this too."""

import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.probes import FROZEN, epoch_by_epoch, machine
from experiments import RESULTS
from pdisco import Config
from pdisco.config import PRIORS
from pdisco.engine import runs
from pdisco.engine import comparison

SHORT = FROZEN.replace(epochs=3)
GRIDS = {
    "three priors": [SHORT.replace(prior=prior) for prior in PRIORS],
    "three priors, each at K = 2, 4 and 8": [
        SHORT.replace(prior=prior, parts=parts) for prior, parts in product(PRIORS, (2, 4, 8))
    ],
}


def alone(config: Config) -> tuple[float, dict]:
    """The seconds that a run's epochs take, and the weights that they end with."""
    training = epoch_by_epoch(config)
    began = time.perf_counter()
    *_, last = training
    return time.perf_counter() - began, last[0].best.state()["model"]


def line(name: str, grid: list[Config]) -> str:
    together = apart = gap = 0.0
    with TemporaryDirectory() as folder:
        folders = comparison.Runs(Path(folder))
        separate = [alone(config) for config in grid]
        folders.fit_together(grid)
        for config, (seconds, weights) in zip(grid, separate, strict=True):
            shared = folders.run_of(config).read_checkpoint()
            assert shared
            together, apart = together + shared["seconds"], apart + seconds
            gap = max(
                gap, *(float((shared["model"][k] - w).abs().max()) for k, w in weights.items())
            )
    return f"| {name} | {together / apart:.2f} | {together:.0f} against {apart:.0f} s | {gap:.1g} |"


def main() -> None:
    lines = ["| Grid | Together over apart | From | Largest difference in a weight |"]
    lines += ["| --- | --- | --- | --- |", *(line(name, grid) for name, grid in GRIDS.items())]
    table = "\n".join([*lines, "", f"Measured on {machine()}, at commit {runs.commit()}.", ""])
    print(table)
    (RESULTS / "bench-sharing.md").write_text(table, encoding="utf-8")


if __name__ == "__main__":
    main()
