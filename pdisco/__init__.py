"""pdisco: PDiscoFormer, which finds the parts of objects from class labels alone."""

from importlib import import_module
from typing import Any

# Names are imported when first used, so that `import pdisco` does not wait for torch.
_HOMES = {
    "Config": "config",
    "PdiscoError": "errors",
    "Run": "runs",
    "evaluate": "evaluation",
    "explore": "explorer",
    "load": "weights",
    "predict": "prediction",
    "train": "training",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("data", "figures", "losses", "metrics", "model"):
        return import_module(f"pdisco.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'pdisco' has no attribute {name!r}")
    return getattr(import_module(f"pdisco.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
