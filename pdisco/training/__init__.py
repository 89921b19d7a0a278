"""From settings to a trained model. Read `trainer`, then `batches`."""

from pdisco._support import old_paths

__getattr__ = old_paths.released_names(__name__)
