"""pdisco: PDiscoFormer, which finds the parts of objects from class labels alone."""

import sys
from importlib import import_module
from typing import Any

from pdisco._support import old_paths

sys.meta_path.append(old_paths.Importer())

__version__ = "0.2.0"

# Names are imported when first used, so that `import pdisco` does not wait for torch.
_HOMES = {
    "Config": "config",
    "PdiscoError": "_support.errors",
    "Run": "storage.runs",
    "backbone": "features.backbones",
    "compare": "training.comparison",
    "evaluate": "scoring.evaluation",
    "explore": "display.explorer",
    "load": "storage.weights",
    "measure": "prediction.predictions",
    "name": "prediction.naming",
    "predict": "prediction.predictions",
    "save": "storage.weights",
    "train": "training.run",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"pdisco.{_HOMES[name]}"), name)
    return old_paths.released_names(__name__)(name)


def __dir__() -> list[str]:
    return __all__
