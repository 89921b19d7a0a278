"""Names that were released, and where they live now."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

__all__ = ["MOVED", "Importer", "released_names"]


_RETIRED = "_support.retired"
# For each released path, where a name is now: "module", or "module:new_name". The key "*" stands
# for every other name, and may lead to another old path.
MOVED: dict[str, dict[str, str]] = {
    "_support.notebook": {"*": "teaching.chapters"},
    "backbones": {"*": "features.backbones"},
    "batches": {"*": "training.batches"},
    "data": {"BY_HAND": _RETIRED, "LAYOUTS": _RETIRED},
    "data.download": {"CALTECH": "catalogue", "OXFORD": "catalogue"},
    "data.layout": {"*": "data.folder"},
    "display.chapters": {"*": "teaching.chapters"},
    "display.demos": {"*": "teaching.demos"},
    "display.report": {
        "*": "display.sheet",
        "as_text": "_support.files",
        "measure": "parts.measure",
        "pixels_and_centroid": "parts.measure",
        "writer": f"{_RETIRED}:report_writer",
    },
    "errors": {"*": "_support.errors"},
    "evaluation": {
        "*": "scoring.evaluation",
        "FAR_APART": "scoring.tally",
        "cropped_keypoints": "scoring.tally",
    },
    "explorer": {"*": "display.explorer"},
    "features": {"*": "features.cache"},
    "features.dinov2": {"*": "features.backbones"},
    "features.extraction": {"*": "features.cache"},
    "figures": {"*": "display.figures"},
    "files": {"*": "_support.files"},
    "hardware": {
        "*": "features.hardware",
        "launch": "training.processes",
        "share": "training.processes",
    },
    "loop": {"*": "training.epochs"},
    "notebook": {"*": "teaching.chapters"},
    "palette": {"*": "display.palette"},
    "papermill_engine": {"*": "_support.papermill_engine"},
    "photos": {"*": "data.photos"}
    | dict.fromkeys(("collect", "entries", "find_photos"), "data.finding"),
    "prediction": {"*": "prediction.on_photos"},
    "prediction.coco": {
        "*": "prediction.tables",
        "FILE": "prediction.tables:COCO_FILE",
        "is_ours": "prediction.tables:is_our_coco",
        "writer": "prediction.tables:coco_writer",
    },
    "prediction.folder_classes": {"*": "data.folder"},
    "prediction.on_photos": {"*": "prediction.predictions"}
    | dict.fromkeys(("FOLDERS", "LARGEST_JPEG_SIDE", "LONGEST_NAME"), "prediction.results"),
    "prediction.one_photo": {"*": "prediction.predictions"},
    "prediction.parts_table": {
        "*": "prediction.tables",
        "is_ours": "prediction.tables:is_our_parts_table",
        "writer": f"{_RETIRED}:parts_writer",
    },
    "progress": {"*": "_support.progress"},
    "report": {"*": "display.report"},
    "runs": {"*": "storage.runs"},
    "scoring.agreement": {"*": "parts.names", "maps_of": "features.cache"},
    "scoring.edges": {"*": "parts.refine"},
    "scoring.flags": {"*": "parts.flags"},
    "scoring.on_dataset": {"*": "scoring.evaluation"},
    "scoring.part_accuracy": {"*": "scoring.accuracy"},
    "scoring.part_colours": {"*": "parts.measure", "display_p3": "data.colours"}
    | dict.fromkeys(("DISPLAY_P3", "SAMPLED_SIDE", "SRGB_OR_UNSAID"), "data.colours"),
    "scoring.part_shapes": {"*": "parts.measure"},
    "scoring.refined_scores": {"score": "scoring.evaluation:score_refined"},
    "scoring.refinement": {"*": "parts.refine"},
    "shapes": {"*": "parts.measure"},
    "start": {"*": "training.kmeans_start"},
    "storage.authors": {"*": "storage.weights", "build": "storage.weights:from_the_authors"},
    "storage.experience": {"*": "parts.flags"},
    "storage.names": {"*": "parts.names"},
    "storage.provenance": {"*": "storage.runs", "record": "storage.runs:provenance"},
    "training": {"*": "training.preparation", "train": "training.run"},
    "training.comparison": {"Trainer": "training.comparison:Runs"},
    "training.epochs": {"*": "training.trainer", "plan_epoch": "training.batches"}
    | dict.fromkeys(("close_epoch", "fit", "resume"), _RETIRED),
    "training.forecast": {"Job": "training.batches", "announce": _RETIRED},
    "training.illustrations": {"*": "teaching.demos"},
    "training.kmeans_start": {
        "*": "starts",
        "MOST_PATCHES": "training.batches",
        "MOST_PHOTOS": "training.batches",
        "from_kmeans": _RETIRED,
        "photos_for": "training.batches:photos_for_the_start",
    },
    "training.matching": {"*": "parts.names", "old_model": "training.run"},
    "training.preparation": {
        "LARGEST_WARPED_VIEW": "training.batches",
        "build_model": "training.trainer",
        "check": "training.run",
        "prepare": _RETIRED,
    },
    "training.processes": {"next_pieces": _RETIRED},
    "training.remembering": {"*": "parts.flags"},
    "training.side_by_side": {"*": "training.comparison"},
    "training.step": {"*": "training.trainer", "train_step": _RETIRED},
    "training.together": {
        "*": "training.comparison",
        "Member": _RETIRED,
        "fit": f"{_RETIRED}:fit_together",
        "shared_step": _RETIRED,
    },
    "training.watching": {
        "*": "training.run",
        "check": "training.run:check_watchers",
        "watcher": _RETIRED,
    },
    "training.whole_run": {"*": "training.run"},
    "views": {"*": "data.views"} | dict.fromkeys(("random_affine", "warp", "warp_back"), "warps"),
    "weights": {"*": "storage.weights"},
}


def released_names(old: str) -> Callable[[str], Any]:
    """A module's `__getattr__` that offers its submodules, and the names that have left it."""
    homes = MOVED.get(old.removeprefix("pdisco."), {})

    def look_up(name: str) -> Any:
        # Python asks a package for a submodule's name before it imports that submodule.
        is_package = "__path__" in vars(sys.modules[old])
        if is_package and name.isidentifier() and find_spec(f"{old}.{name}"):
            return import_module(f"{old}.{name}")
        home, _, new_name = homes.get(name, homes.get("*", "")).partition(":")
        if home and not name.startswith("__"):
            module = import_module(f"pdisco.{home}")
            if hasattr(module, new_name or name):
                return getattr(module, new_name or name)
        raise AttributeError(f"module {old!r} has no attribute {name!r}")

    return look_up


class Importer:
    """Last on `sys.meta_path`, so it is asked only for paths that have no file."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        return ModuleSpec(name, self) if package == "pdisco" and module in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        old = placeholder.__name__
        homes = MOVED[old.removeprefix("pdisco.")]
        usual = import_module(f"pdisco.{homes['*']}") if "*" in homes else None
        if usual and len(homes) == 1:
            sys.modules[old] = usual  # It moved whole, so setting a constant on it still works.
            return
        names = [name for name in [*getattr(usual, "__all__", ()), *homes] if name != "*"]
        vars(placeholder).update(__getattr__=released_names(old), __all__=names)
