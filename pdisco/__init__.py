"""pdisco: PDiscoFormer, which finds the parts of objects from class labels alone."""

import sys
from importlib import import_module
from typing import Any

from pdisco._support import old_paths

sys.meta_path.append(old_paths.Importer())

# Names are imported when first used, so that `import pdisco` does not wait for torch.
_HOMES = {
    "Config": "config",
    "PdiscoError": "_support.errors",
    "Run": "storage.runs",
    "compare": "training.comparison",
    "evaluate": "scoring.on_dataset",
    "explore": "display.explorer",
    "load": "storage.weights",
    "name": "prediction.naming",
    "predict": "prediction.on_photos",
    "train": "training.whole_run",
}
_MODULES = ("config", "data", "losses", "metrics", "model", "objective", "warps", *old_paths.HOMES)
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"pdisco.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'pdisco' has no attribute {name!r}")
    return getattr(import_module(f"pdisco.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
