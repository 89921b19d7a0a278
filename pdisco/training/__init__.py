"""From settings to a trained model. Read `step`, then `epochs`, then `whole_run`."""

from pdisco._support import old_paths

__getattr__ = old_paths.released_names(__name__)
