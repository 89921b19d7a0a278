"""What is done with found parts: refining, measuring, flagging and naming them."""

from pdisco._support import old_paths

__getattr__ = old_paths.released_names(__name__)
