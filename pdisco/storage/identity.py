"""What makes two runs the same, and how settings that were stored long ago are read."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from pdisco._support import own_code
from pdisco.config import LOSSES, WITHOUT_OURS, Config
from pdisco.features import backbones

__all__ = [
    "ADDED_LATER", "FIRST_LOSSES", "FORMER_DEFAULTS", "METHOD_VERSIONS", "OWN_CODE", "identity",
    "stamp", "stored_config", "stored_stamp", "taken_once",
]  # fmt: skip


# Raise a recipe's version when the same settings come to give other numbers. Its finished runs and
# recorded rows then stop counting as done. tests/test_versions.py fails until you do.
METHOD_VERSIONS = {"fast": 2, "frozen": 1, "paper": 2}

# Settings that decide a result and that the first release lacked, with the value that held
# before they came. A loss needs no entry: before it existed, its weight was 0.
ADDED_LATER: dict[str, Any] = {"pairs": 1, "prior_weight": 1.0, "match": None}
ADDED_LATER |= {"view_seed": 0, "starts": 1, "photo_presence_window": 1, "weight_decay": 0.0}
ADDED_LATER |= {"augment": None, "extra_loss": None, "extra_loss_weight": 1.0}
FIRST_LOSSES = (
    *("classification", "total_variation", "concentration", "entropy"),
    *("background_presence", "foreground_presence", "orthogonality", "equivariance"),
)
# The defaults of each recipe's version 1, where they have changed since.
FORMER_DEFAULTS: dict[str, dict[str, Any]] = {
    "paper": {"backbone": "vit_base_patch14_reg4_dinov2.lvd142m"},
    "fast": {
        "backbone": "facebook/dinov2-small",
        "prototype_start": "kmeans",
        "modulation": "per_part",
        "total_variation_weight": 0.2,
        "entropy_weight": 0.2,
        "equivariance_weight": 1.0,
        "photo_presence_window": 1,
        "epochs": 4,
        "batch_size": 16,
        "min_steps": 48,
        "prototype_lr": 1e-5,
        "halve_every": 1,
    }
    | WITHOUT_OURS,
}


# The settings whose code is part of a run's identity, as `NAME_source`.
OWN_CODE = ("prior", "extra_loss", "augment", "backbone")


def _before_they_came() -> dict[str, Any]:
    return ADDED_LATER | {f"{name}_weight": 0.0 for name in LOSSES if name not in FIRST_LOSSES}


def stored_config(stored: dict[str, Any]) -> Config:
    """The settings of a `config.json` or a recorded row, as they were when it was written."""
    known = {name: stored[name] for name in Config.model_fields if name in stored}
    return Config(**_before_they_came() | known)


def _own_functions(config: Config) -> dict[str, Any]:
    given = {"prior": config.has_own_prior and config.prior}
    given |= {"extra_loss": config.extra_loss or "", "augment": config.augment or ""}
    return {name: own_code.resolve(name, text) for name, text in given.items() if text}


def taken_once(configs: Iterable[Config]) -> AbstractContextManager[None]:
    """Inside this, the users' functions keep the identity that they had before any training."""
    return own_code.pinned(f for config in configs for f in _own_functions(config).values())


def stamp(config: Config) -> dict[str, Any]:
    """The code that a run depends on, as it is now. This imports what the user wrote."""
    code: dict[str, Any] = {"method_version": METHOD_VERSIONS[config.recipe]}
    code |= {f"{name}_source": own_code.source_of(f) for name, f in _own_functions(config).items()}
    if backbones.is_own(config.backbone):
        code["backbone_source"] = backbones.backbone(config.backbone, config.image_size).fingerprint
    return code


def stored_stamp(stored: dict[str, Any]) -> dict[str, Any]:
    names = "method_version", *(f"{name}_source" for name in OWN_CODE)
    found = {name: stored[name] for name in names if name in stored}
    return {"method_version": 1} | found


def identity(config: Config, code: dict[str, Any]) -> dict[str, Any]:
    """All that decides a result but the data.

    What is as it was in the first release is left out, so that no run's folder changes its name.
    """
    unsaid = _before_they_came() | {"method_version": 1}
    everything = config.essence | code | {"match": config.match and os.path.normpath(config.match)}
    return {k: v for k, v in everything.items() if k not in unsaid or v != unsaid[k]}
