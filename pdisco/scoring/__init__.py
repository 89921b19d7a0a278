"""A model on a data set, and scores over seeds."""

from pdisco._support import old_paths

__getattr__ = old_paths.released_names(__name__)
