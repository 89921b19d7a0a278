"""A user's own function or object as a setting: its name, finding it, and telling if it changed."""

import ast
import functools
import hashlib
import inspect
import marshal
import os
import pkgutil
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from pdisco._support import files
from pdisco._support.errors import PdiscoError

__all__ = [
    "Given", "check_cost", "given", "is_reference", "is_same_source", "name_of", "pinned",
    "resolve", "source_of",
]  # fmt: skip


_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_HEADING = "# source "
# By `id`, the source of each function that a run is using.
_pinned: dict[int, str] = {}
# For a function that a run changed, as by filling a cache of its own, its source before that.
_before_use: dict[str, str] = {}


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


def check_cost(cost: Any, setting: str, of: str) -> Any:
    """What a user's loss returned, if training can descend it."""
    if not (getattr(cost, "ndim", None) == 0 and getattr(cost, "requires_grad", False)):
        raise PdiscoError(
            f"{setting} must be a function from {of} to a scalar tensor that depends on them. "
            "End it with .mean(), and leave out .item() and argmax."
        )
    return cost


def source_of(function: Any) -> str:
    """A function's text, under a digest of the user's files and the values that it uses."""
    if id(function) in _pinned:
        return _pinned[id(function)]
    source = _source(function)
    return _before_use.get(source, source)


@contextmanager
def pinned(functions: Iterable[Any]) -> Iterator[None]:
    """Take each source once, so that what a function stores while it trains is no edit."""
    new = {id(f): f for f in functions if id(f) not in _pinned}
    _pinned.update({key: source_of(function) for key, function in new.items()})
    try:
        yield
    finally:
        before = {key: _pinned.pop(key) for key in new}
        _before_use.update({_source(new[key]): source for key, source in before.items()})


def is_same_source(stored: str | None, now: str | None) -> bool:
    """Earlier releases took another digest, so of their runs only the text can be compared."""
    if stored and now and not stored.startswith(_HEADING):
        return stored.partition("\n")[2] == now.partition("\n")[2]
    return stored == now


def _source(function: Any) -> str:
    modules: set[str] = set()
    held = _held(function, modules, {})
    texts = sorted(files.file_digest(path) for path in _own_files(modules))
    return f"{_HEADING}{files.digest(held, texts)}\n{_text(function)}"


def _text(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return ""


def _held(value: Any, modules: set[str], seen: dict[int, Any]) -> Any:
    """What no file shows: closures, arguments, and whatever was typed into a notebook.

    The modules that it meets on the way are added to `modules`.
    """
    if isinstance(value, _PLAIN):
        return value
    if id(value) in seen:
        return None
    if isinstance(value, set | frozenset):
        return sorted(repr(_held(item, modules, seen)) for item in value)
    if isinstance(value, tuple):
        return [_held(item, modules, seen) for item in value]
    seen[id(value)] = value
    if hasattr(value, "tolist") and hasattr(value, "shape") and not inspect.isclass(value):
        array = value.detach().cpu().double().numpy() if hasattr(value, "detach") else value
        return tuple(value.shape), hashlib.sha1(array.tobytes()).hexdigest()
    return _held(_contents(value, modules), modules, seen)


def _contents(value: Any, modules: set[str]) -> tuple[Any, ...]:
    if isinstance(value, list | dict):
        return tuple(value.items() if isinstance(value, dict) else value)
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if inspect.ismethod(value):
        return value.__func__, value.__self__
    if inspect.ismodule(value):
        modules.add(value.__name__)
        return (value.__name__,)
    if inspect.isclass(value):
        own = [base for base in value.__mro__ if not _is_installed(base.__module__)]
        members = [m for base in own for name, m in vars(base).items() if _is_written(name, m)]
        return name_of(value), members
    if not isinstance(value, FunctionType):
        state = getattr(value, "__dict__", None)
        shown = re.sub(r"0x\w+", "", repr(value)) if state is None else None
        return type(value), state, shown, getattr(value, "__wrapped__", None)
    cells = [cell.cell_contents for cell in value.__closure__ or ()]
    if _is_installed(value.__globals__.get("__name__")):
        return name_of(value), cells
    names = _names(value.__code__)
    modules.update([value.__module__ or "", *_imports(textwrap.dedent(_text(value)))])
    used = [value.__globals__.get(name) for name in names]
    for module in [each for each in used + cells if inspect.ismodule(each)]:
        used += [] if _is_installed(module.__name__) else map(vars(module).get, names)
    code = marshal.dumps(_placeless(value.__code__), 2)
    return code, value.__defaults__, value.__kwdefaults__, cells, used


def _is_written(name: str, member: Any) -> bool:
    return not name.startswith("__") or isinstance(member, FunctionType)


def _names(code: CodeType) -> list[str]:
    inner = [name for c in code.co_consts if isinstance(c, CodeType) for name in _names(c)]
    return [*code.co_names, *inner]


def _placeless(code: CodeType) -> CodeType:
    """A cell has another file name in every kernel."""
    inner = tuple(_placeless(c) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_filename="", co_firstlineno=1, co_linetable=b"", co_consts=inner)


def _own_files(modules: set[str]) -> set[Path]:
    """The user's files behind these modules and all that they import. A package counts whole."""
    found: set[Path] = set()
    waiting, done = set(modules), {"", "__main__"}
    while waiting := {name.partition(".")[0] for name in waiting} - done:
        done |= waiting
        new = {path for package in waiting for path in _files_of(package)}
        found |= new
        waiting = {name for path in new for name in _imports(path.read_bytes())}
    return found


def _files_of(package: str) -> list[Path]:
    if _is_installed(package):
        return []
    imported = getattr(sys.modules.get(package), "__spec__", None)
    spec = imported or PathFinder.find_spec(package, [*sys.path, os.getcwd()])
    folders = spec and spec.submodule_search_locations
    paths = [path for folder in folders or () for path in Path(folder).rglob("*.py")]
    paths += [Path(spec.origin)] if spec and str(spec.origin).endswith(".py") else []  # type: ignore[arg-type]
    return [path for path in paths if path.is_file() and not _is_in_a_library(path)]


def _imports(text: str | bytes) -> list[str]:
    names = []
    with suppress(SyntaxError):  # The line around a lambda need not be a whole statement.
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.append(node.module or "")
    return names


def _is_installed(module: str | None) -> bool:
    """Whether a module belongs to Python, to pdisco, or to a library that the user merely uses."""
    package = str(module).partition(".")[0]
    path = Path(getattr(sys.modules.get(package), "__file__", None) or "")
    is_a_library = package != "__main__" and _is_in_a_library(path)
    return package in (*sys.stdlib_module_names, "pdisco") or is_a_library


def _is_in_a_library(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(path.parts))
