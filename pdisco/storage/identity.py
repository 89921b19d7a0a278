"""What makes two runs the same, and how settings that were stored long ago are read."""

from typing import Any

from pdisco._support import own_code
from pdisco.config import LOSSES, Config

# Raise a recipe's version when the same settings come to give other numbers. Its finished runs and
# recorded rows then stop counting as done. tests/test_versions.py fails until you do.
METHOD_VERSIONS = {"fast": 1, "frozen": 1, "paper": 2}

# Settings that decide a result and that the first release lacked, with the value that held
# before they came. A loss needs no entry: before it existed, its weight was 0.
ADDED_LATER: dict[str, Any] = {"pairs": 1, "prior_weight": 1.0, "match": None}
FIRST_LOSSES = (
    *("classification", "total_variation", "concentration", "entropy"),
    *("background_presence", "foreground_presence", "orthogonality", "equivariance"),
)
# Defaults of the first release that have changed since.
FORMER_DEFAULTS = {"paper": {"backbone": "vit_base_patch14_reg4_dinov2.lvd142m"}}


def _before_they_came() -> dict[str, Any]:
    return ADDED_LATER | {f"{name}_weight": 0.0 for name in LOSSES if name not in FIRST_LOSSES}


def stored_config(stored: dict[str, Any]) -> Config:
    """The settings of a `config.json` or a recorded row, as they were when it was written."""
    known = {name: stored[name] for name in Config.model_fields if name in stored}
    return Config(**_before_they_came() | known)


def stamp(config: Config) -> dict[str, Any]:
    """The code that a run depends on, as it is now. This imports a user's own prior."""
    code: dict[str, Any] = {"method_version": METHOD_VERSIONS[config.recipe]}
    if config.has_own_prior:
        code["prior_source"] = own_code.source_of(own_code.resolve("prior", config.prior))
    return code


def stored_stamp(stored: dict[str, Any]) -> dict[str, Any]:
    found = {name: stored[name] for name in ("method_version", "prior_source") if name in stored}
    return {"method_version": 1} | found


def identity(config: Config, code: dict[str, Any]) -> dict[str, Any]:
    """All that decides a result but the data.

    What is as it was in the first release is left out, so that no run's folder changes its name.
    """
    unsaid = _before_they_came() | {"method_version": 1}
    everything = config.essence | code
    return {k: v for k, v in everything.items() if k not in unsaid or v != unsaid[k]}
