"""A user's own function or object as a setting: its name, finding it, and telling if it changed."""

import functools
import inspect
import os
import pkgutil
import re
import sys
from types import CodeType, FunctionType
from typing import Any

from pdisco._support import files
from pdisco._support.errors import PdiscoError

PLAIN = (bool, int, float, complex, str, bytes, type(None))


class Given(str):
    """The name under which an object is stored and shown, with the object itself attached."""

    value: Any


def given(value: Any, name: str) -> Given:
    setting = Given(name)
    setting.value = value
    return setting


def name_of(function: Any) -> str:
    """`module:function`, as it would be typed."""
    while isinstance(function, functools.partial):
        function = function.func
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"


def is_reference(text: str) -> bool:
    return bool(re.fullmatch(r"[\w.]+:[\w.<>]+", text))


def resolve(setting: str, reference: str) -> Any:
    """The object behind a setting. Only training calls this: opening a run imports nothing."""
    if isinstance(reference, Given):
        return reference.value
    # `python` looks in the current folder, but an installed command does not.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as error:
        raise PdiscoError(
            f"{setting}={reference} was not found ({error}). For a function f in the file mine.py "
            "of the current folder, write mine:f."
        ) from error


def source_of(function: Any) -> str:
    """A function's source, under a digest of what it really runs.

    The digest tells apart what the text cannot: two closures of one factory, an edited helper or
    constant, a function typed at a prompt, and a file that was edited after it was imported.
    """
    try:
        text = inspect.getsource(function)
    except (OSError, TypeError):
        text = ""
    return f"# {files.digest(_describe(function, set()))}\n{text}"


def _describe(value: Any, seen: set[int]) -> Any:
    if isinstance(value, PLAIN):
        return value
    if isinstance(value, tuple | list):
        return [_describe(item, seen) for item in value]
    if isinstance(value, dict):
        return [_describe(item, seen) for item in value.items()]
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _describe(value.co_consts, seen)
    if hasattr(value, "tolist") and hasattr(value, "shape") and not inspect.isclass(value):
        return value.tolist()
    if isinstance(value, functools.partial):
        return _describe((value.func, value.args, value.keywords), seen)
    if inspect.ismethod(value):
        return _describe((value.__func__, value.__self__), seen)
    if id(value) in seen or inspect.ismodule(value):
        return None
    seen.add(id(value))
    if isinstance(value, FunctionType):
        return _describe_function(value, seen)
    if inspect.isclass(value):
        methods = [m for m in vars(value).values() if isinstance(m, FunctionType)]
        return name_of(value), [] if _is_installed(value) else _describe(methods, seen)
    return name_of(value), _describe((type(value), getattr(value, "__dict__", None)), seen)


def _describe_function(function: FunctionType, seen: set[int]) -> Any:
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    if _is_installed(function):  # Such as a decorator, which closes over the user's function.
        return name_of(function), _describe([f for f in closure if callable(f)], seen)
    used = [function.__globals__.get(name) for name in _names(function.__code__)]
    # A list outside a function is more often a log that it writes than a setting that it reads.
    outside = [value for value in closure + used if not isinstance(value, list)]
    defaults = function.__defaults__, function.__kwdefaults__
    return _describe((function.__code__, defaults, outside), seen)


def _names(code: CodeType) -> list[str]:
    inner = [name for c in code.co_consts if isinstance(c, CodeType) for name in _names(c)]
    return [*code.co_names, *inner]


def _is_installed(definition: Any) -> bool:
    """Whether this belongs to Python or to a library that a prior merely uses."""
    in_function = getattr(definition, "__globals__", {}).get("__name__")
    package = str(in_function or definition.__module__).partition(".")[0]
    return package in sys.stdlib_module_names or package in ("torch", "numpy", "scipy")
