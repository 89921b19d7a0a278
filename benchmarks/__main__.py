"""`make bench`: speed and memory on Flowers, as ratios. Run nothing else beside it."""

import multiprocessing
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks import probes, sharing
from benchmarks.probes import FAST, FROZEN, PAPER, machine
from experiments import RESULTS
from pdisco.storage import runs

FEW, MANY = 102, 1020


class Row(NamedTuple):
    """`bound` says whether the target is a floor or a ceiling, and `raw` gives the two figures."""

    what: str
    value: float | None
    bound: str
    target: float
    raw: str = ""

    def __str__(self) -> str:
        value, met = "", "not measured"
        if self.value is not None:
            value = f"{self.value:,.{0 if self.value > 30 else 2}f}"
            is_met = self.value >= self.target if self.bound == "≥" else self.value <= self.target
            met = "yes" if is_met else "**no**"
        return f"| {self.what} | {value} | {self.bound} {self.target} | {met} | {self.raw} |"


def ratio(what: str, a: float, b: float, unit: str, bound: str, target: float) -> Row:
    digits = 0 if a > 100 else 2
    return Row(what, a / b, bound, target, f"{a:,.{digits}f} against {b:,.{digits}f} {unit}")


def alone(probe: Callable[..., dict[str, float]], *arguments: Any) -> dict[str, float]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(probe, arguments)


def of_extraction(seconds: dict[str, float]) -> list[Row]:
    rate = {name: 1 / value for name, value in seconds.items()}
    half = Row("The same in bfloat16", None, "≥", 1.7, "this CPU has no bfloat16")
    if "bfloat16" in rate:
        half = ratio(half.what, rate["bfloat16"], rate["bare"], "views/s", half.bound, half.target)
    return [
        ratio("Extraction, against timm's rate", rate["ours"], rate["bare"], "views/s", "≥", 0.95),
        half,
        ratio("Its slow-down with a core busy", rate["ours"], rate["busy"], "views/s", "≤", 2.5),
    ]


def frozen() -> list[Row]:
    whole, views = alone(probes.whole_run, FROZEN), alone(probes.extraction, FROZEN)
    paper = alone(probes.paper_steps, FROZEN.backbone, 4)["k4"] * whole["photos"] * PAPER.epochs
    warm = alone(probes.cached_training, FROZEN)["seconds"]
    cold = warm + views["ours"] * whole["photos"] * 2 * FROZEN.pairs
    return [
        ratio("Speed-up over `paper`, empty cache", paper, cold, "s", "≥", 12),
        ratio("Speed-up over `paper`, full cache", paper, warm, "s", "≥", 500),
        *of_extraction(views),
        Row("Peak memory of a whole run, GB", max(whole["memory"], views["memory"]), "≤", 4),
    ]


def fast() -> list[Row]:
    few, many = alone(probes.first_run, FEW), alone(probes.first_run, MANY)
    views, step = alone(probes.extraction, FAST), alone(probes.paper_steps, FAST.backbone, 4, 50)
    k4, k50 = (alone(probes.paper_steps, FAST.backbone, k)["memory"] for k in (4, 50))
    large = alone(probes.large_photo)
    paper, warm = step["k4"] * MANY * PAPER.epochs, many["seconds"]
    cold = warm + views["ours"] * MANY * FAST.views
    return [
        ratio("Speed-up over `paper`, empty cache", paper, cold, "s", "≥", 50),
        ratio("Speed-up over `paper`, full cache", paper, warm, "s", "≥", 500),
        *of_extraction(views),
        ratio("Ten times the photos: an epoch", many["epoch"], few["epoch"], "s", "≤", 11),
        ratio("The same: peak memory, empty cache", many["memory"], few["memory"], "GB", "≤", 1.1),
        ratio("A `paper` step, K=50 over K=4", step["k50"], step["k4"], "s a photo", "≤", 1.05),
        ratio("The same: peak memory", k50, k4, "GB", "≤", 1.05),
        ratio("Refining a 12-megapixel photo", large["refined"], large["plain"], "s", "≤", 2),
    ]


def main() -> None:
    lines = []
    for title, measure in [("`frozen`, on ViT-B", frozen), ("`fast`, on ViT-S", fast)]:
        lines += [f"| {title} | Result | Target | Met | From |", "| --- | --- | --- | --- | --- |"]
        lines += [*map(str, measure()), ""]
    table = "\n".join([*lines, f"Measured on {machine()}, at commit {runs.commit()}.", ""])
    print(table)
    (RESULTS / "bench.md").write_text(table, encoding="utf-8")
    sharing.main()


if __name__ == "__main__":
    main()
