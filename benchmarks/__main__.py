"""`make bench`: speed and memory on Flowers, as ratios. Run nothing else beside it."""

import multiprocessing
import platform
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks import probes
from experiments import RESULTS
from pdisco.storage import runs


def alone(probe: Callable[..., dict[str, float]], *arguments: int) -> dict[str, float]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(probe, arguments)


def measure() -> list[tuple[str, float, str, float, str]]:
    """Rows of: what is measured, its value, whether the target is a floor or a ceiling, the target,
    and the raw figures."""
    whole, cached, views = map(alone, (probes.whole_run, probes.cached_training, probes.extraction))
    step = alone(probes.paper_steps, 4, 50)
    k4, k50 = (alone(probes.paper_steps, k)["memory"] for k in (4, 50))
    tenth = int(whole["photos"]) // 10 // probes.FAST.batch_size * probes.FAST.batch_size
    few, many = alone(probes.epoch, tenth), alone(probes.epoch, 10 * tenth)

    paper = step["k4"] * whole["photos"] * probes.PAPER.epochs
    warm = cached["seconds"]
    cold = warm + views["ours"] * whole["photos"] * probes.FAST.views

    def ratio(what: str, a: float, b: float, unit: str, bound: str, target: float) -> tuple:
        digits = 0 if a > 100 else 2
        return what, a / b, bound, target, f"{a:,.{digits}f} against {b:,.{digits}f} {unit}"

    return [
        ratio("Speed-up over `paper`, empty cache", paper, cold, "s", "≥", 50),
        ratio("Speed-up over `paper`, full cache", paper, warm, "s", "≥", 500),
        ratio(
            "Extraction, against timm's rate",
            1 / views["ours"],
            1 / views["bare"],
            "photos/s",
            "≥",
            0.9,
        ),
        ratio(
            "A `paper` step, K=50 over K=4: time", step["k50"], step["k4"], "s a photo", "≤", 1.05
        ),
        ratio("The same: peak memory", k50, k4, "GB", "≤", 1.05),
        ratio("Ten times the photos: an epoch", many["seconds"], few["seconds"], "s", "≤", 11),
        ratio("The same: peak memory", many["memory"], few["memory"], "GB", "≤", 1.3),
        ("Peak memory of a whole run, GB", max(whole["memory"], views["memory"]), "≤", 3, ""),
    ]


def main() -> None:
    lines = ["| Measure | Result | Target | Met | From |", "| --- | --- | --- | --- | --- |"]
    for what, value, bound, target, raw in measure():
        met = "yes" if (value >= target if bound == "≥" else value <= target) else "**no**"
        lines.append(
            f"| {what} | {value:,.{0 if value > 30 else 2}f} | {bound} {target} | {met} | {raw} |"
        )
    info = Path("/proc/cpuinfo").read_text().splitlines() if platform.system() == "Linux" else []
    cpu = next(
        (line.partition(": ")[2] for line in info if "model name" in line), platform.processor()
    )
    machine = f"{cpu}, {runs.describe(torch.device('cpu'))}, torch {torch.__version__}"
    table = "\n".join([*lines, "", f"Measured on {machine}, at commit {runs.commit()}.", ""])
    print(table)
    (RESULTS / "bench.md").write_text(table, encoding="utf-8")


if __name__ == "__main__":
    main()
