"""What only the book's chapters use."""

from pdisco._support import old_paths

__getattr__ = old_paths.released_names(__name__)
