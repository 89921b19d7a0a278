"""From photos to patch features: backbones, devices and the cache."""

from pdisco._support import old_paths

__getattr__ = old_paths.released_names(__name__)
