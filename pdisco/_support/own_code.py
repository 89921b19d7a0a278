"""A user's own function or object as a setting: its name, finding it, and telling if it changed."""

import dis
import functools
import inspect
import os
import pkgutil
import re
import sys
from pathlib import Path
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
        own = [base for base in value.__mro__ if not _is_installed(base.__module__)]
        methods = [m for base in own for m in vars(base).values() if isinstance(m, FunctionType)]
        return name_of(value), _describe(methods, seen)
    return name_of(value), _describe((type(value), getattr(value, "__dict__", None)), seen)


def _describe_function(function: FunctionType, seen: set[int]) -> Any:
    code = function.__code__
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    if _is_installed(function.__globals__.get("__name__")):
        return name_of(function), _describe(cells, seen)
    instructions = _instructions(code)
    names = list(dict.fromkeys(i.argval for i in instructions if i.opcode in dis.hasname))
    outside = {name: function.__globals__.get(name) for name in names}
    outside |= dict(zip(code.co_freevars, cells, strict=True))
    # What a function itself counts up or appends to is its state, and not its definition.
    state = {i.argval for i in instructions if i.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    if "append" in names:
        state |= {name for name, value in outside.items() if isinstance(value, list)}
    used = [value for name, value in outside.items() if name not in state]
    for module in filter(inspect.ismodule, outside.values()):
        if not _is_installed(module.__name__):
            used += [vars(module).get(name) for name in names]
    return _describe((code, function.__defaults__, function.__kwdefaults__, used), seen)


def _instructions(code: CodeType) -> list[dis.Instruction]:
    inner = [i for c in code.co_consts if isinstance(c, CodeType) for i in _instructions(c)]
    return [*dis.get_instructions(code), *inner]


def _is_installed(module: str | None) -> bool:
    """Whether a module belongs to Python, or to a library that a prior merely uses."""
    package = str(module).partition(".")[0]
    folders = Path(getattr(sys.modules.get(package), "__file__", None) or "").parts
    is_a_library = package != "__main__" and {"site-packages", "dist-packages"} & set(folders)
    return package in sys.stdlib_module_names or bool(is_a_library)
