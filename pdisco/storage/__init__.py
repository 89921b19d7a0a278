"""What is kept on disk: weights, the run folder, and what makes two runs the same."""

from pdisco._support import old_paths

__getattr__ = old_paths.released_names(__name__)
