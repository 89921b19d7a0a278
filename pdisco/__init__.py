"""pdisco: PDiscoFormer, which finds the parts of objects from class labels alone.

The paper is in this folder. Read `model`, `losses`, `warps`, `objective` and `loop`, in that order,
and `metrics` for the scores. `anchor` has our additions, and `config` every setting.

`pdisco.train` puts them together, in `engine/training.py`. The folders below can all be ignored.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

__version__ = "0.3.0"

# Names are imported when first used, so that `import pdisco` does not wait for torch.
_MODULE_OF = {
    "Config": "config",
    "PdiscoError": "_support.errors",
    "Run": "engine.runs",
    "backbone": "engine.backbones",
    "compare": "engine.comparison",
    "evaluate": "engine.evaluation",
    "explore": "book.explorer",
    "load": "engine.weights",
    "measure": "photos.predictions",
    "name": "photos.naming",
    "predict": "photos.predictions",
    "save": "engine.weights",
    "train": "engine.training",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name in _MODULE_OF:
        return getattr(import_module(f"pdisco.{_MODULE_OF[name]}"), name)
    if name.isidentifier() and find_spec(f"pdisco.{name}"):
        return import_module(f"pdisco.{name}")
    raise AttributeError(f"module 'pdisco' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
