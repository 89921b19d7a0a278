"""What people look at: figures, colours, the contact sheet and the explorer."""

from pdisco._support import old_paths

__getattr__ = old_paths.released_names(__name__)
