"""Import paths that were released, and where their names live now."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

# An old path is the first of its homes under another name, and finds in the others what moved on.
HOMES = {
    "backbones": ["features.backbones", "features.dinov2"],
    "batches": ["training.batches"],
    "errors": ["_support.errors"],
    "evaluation": ["scoring.on_dataset", "scoring.tally"],
    "explorer": ["display.explorer"],
    "features": ["features.cache", "features.extraction"],
    "figures": ["display.figures"],
    "files": ["_support.files"],
    "hardware": ["features.hardware", "training.processes"],
    "loop": ["training.epochs", "training.step"],
    "notebook": ["_support.notebook", "display.chapters"],
    "palette": ["display.palette"],
    "papermill_engine": ["_support.papermill_engine"],
    "photos": ["data.photos", "data.finding"],
    "prediction": ["prediction.on_photos"],
    "progress": ["_support.progress"],
    "report": ["display.report"],
    "runs": ["storage.runs", "storage.provenance"],
    "shapes": ["scoring.part_shapes"],
    "start": ["training.kmeans_start"],
    "training": ["training.whole_run", "training.preparation"],
    "views": ["data.views", "warps"],
    "weights": ["storage.weights", "storage.authors"],
}


def released_names(old: str) -> Callable[[str], Any]:
    """A module's `__getattr__` that offers the names once found at the path `old`."""

    def look_up(name: str) -> Any:
        # Python asks a package for a submodule's name before it imports that submodule.
        is_package = "__path__" in vars(sys.modules[old])
        if not name.startswith("__") and not (is_package and find_spec(f"{old}.{name}")):
            for home in HOMES[old.removeprefix("pdisco.")]:
                if name in (names := vars(import_module(f"pdisco.{home}"))):
                    return names[name]
        raise AttributeError(f"module {old!r} has no attribute {name!r}")

    return look_up


class Importer:
    """Last on `sys.meta_path`, so it is asked only for paths that have no file."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        return ModuleSpec(name, self) if package == "pdisco" and module in HOMES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        old = placeholder.__name__
        module = import_module(f"pdisco.{HOMES[old.removeprefix('pdisco.')][0]}")
        vars(module)["__getattr__"] = released_names(old)
        sys.modules[old] = module
