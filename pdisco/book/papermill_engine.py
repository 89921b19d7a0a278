"""Lets `papermill notebooks/train.ipynb` run with no output path, and take values as typed.

Papermill imports its engines before it reads its arguments, so this module can complete them. It
does so only for a notebook with `pdisco` in its metadata, and leaves every other call alone.
"""

import atexit
import json
import os
import re
import shutil
import stat
import sys
import tempfile
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any
from urllib.parse import quote

import nbformat
import yaml
import zmq
from jupyter_client import AsyncKernelManager
from papermill.engines import NBClientEngine

from pdisco._support import files
from pdisco._support.progress import log

# How many values each of papermill's options takes. A test holds this equal to papermill's own.
ONE_VALUE = """-f --parameters_file -y --parameters_yaml -b --parameters_base64 --engine -k --kernel
-l --language --cwd --autosave-cell-every --stdout-file --stderr-file --log-level --start-timeout
--start_timeout --execution-timeout"""
TWO_VALUES = "-p --parameters -r --parameters_raw"
VALUES = dict.fromkeys(ONE_VALUE.split(), 1) | dict.fromkeys(TWO_VALUES.split(), 2)


# Papermill would make `None` of these, which stands for the default, where the user means "none".
CAN_BE_NONE = ("prior", "modulation")
_OUR_ERRORS = ("PdiscoError", "BadPhoto", "NoRoomForPhoto", "Diverged")


class _NumbersAsTyped(yaml.SafeLoader):
    """YAML reads 2024_10 as 202410. The config knows which settings are numbers."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        self.flatten_mapping(node)
        for key, _ in node.value:  # A variant may be called `off`, `no` or `null`.
            if isinstance(key, yaml.ScalarNode):
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


for _tag in ("int", "float", "timestamp"):
    _NumbersAsTyped.add_constructor(f"tag:yaml.org,2002:{_tag}", yaml.SafeLoader.construct_yaml_str)


class _OverLocalSockets(AsyncKernelManager):
    """A kernel behind socket files that only this user can open, in place of open TCP ports."""

    def __init__(self, **options: Any) -> None:
        sockets = os.path.join(_scratch_folder(), "k")
        # Windows has no such sockets, and elsewhere their paths must be short.
        if os.name == "posix" and len(os.fsencode(sockets)) < zmq.IPC_PATH_MAX_LEN - 4:
            options |= {"transport": "ipc", "ip": sockets}
        super().__init__(**options)


def _scratch_folder() -> str:
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


class Engine(NBClientEngine):
    """Keeps the executed notebook in its run folder, and ends a `PdiscoError` with its message."""

    has_output = True

    @classmethod
    def execute_notebook(cls, nb: Any, kernel_name: str, **options: Any) -> Any:
        options.setdefault("kernel_manager_class", _OverLocalSockets)
        nb = super().execute_notebook(nb, kernel_name, **options)
        outputs = [output for cell in nb.cells for output in cell.get("outputs", [])]
        errors = [output for output in outputs if output.output_type == "error"]
        if errors and errors[0].ename in _OUR_ERRORS:
            sys.exit(f"pdisco: {errors[0].evalue}")
        notes = [output.metadata for output in outputs if "run" in output.get("metadata", {})]
        if notes or not cls.has_output:
            source = Path(nb.metadata.papermill.input_path)
            # Several studies each have a folder, below the one that was asked for.
            folder = os.path.commonpath([note["run"] for note in notes]) if notes else "runs"
            _keep(nb, source, Path(folder, source.name))
        for note in notes:
            if "verdict" in note:
                log.info(note["verdict"])
        return nb


def _keep(nb: Any, source: Path, path: Path) -> None:
    """Write the executed notebook, over an earlier one only if nobody has edited that."""
    if path.exists() and path.samefile(source):
        return
    if path.exists() and not _is_as_we_wrote_it(path):
        log.warning(f"{path} is not as pdisco wrote it, and is kept as {files.set_aside(path)}.")
    copy = _with_links_from(nb, source, path)
    copy.metadata["pdisco_cells"] = _digest_of_cells(copy)
    files.write(path, nbformat.writes(copy))
    log.info(f"Executed notebook: {path}")


def _digest_of_cells(nb: Any) -> str:
    return files.digest([cell.source for cell in nb.cells])


def _is_as_we_wrote_it(path: Path) -> bool:
    try:
        nb = nbformat.read(path, nbformat.NO_CONVERT)
        return nb.metadata["pdisco_cells"] == _digest_of_cells(nb)
    except Exception:  # A file can fail to be a notebook in many ways.
        return False


def _grouped(arguments: list[str]) -> list[list[str]]:
    """Papermill's arguments, with each option and its values in a list of their own."""
    groups, i = [], 0
    while i < len(arguments):
        end = i + 1 + VALUES.get(arguments[i], 0)
        groups.append(arguments[i:end])
        i = end
    return groups


def _as_typed(group: list[str]) -> list[str]:
    """Keep papermill from guessing a parameter's type."""
    match group:
        case ["-p" | "--parameters", name, value] if value != "None" or name in CAN_BE_NONE:
            return ["-r", name, value]
        case ["-y" | "--parameters_yaml", text]:
            with suppress(yaml.YAMLError):  # Papermill will say what is wrong.
                return ["-y", yaml.safe_dump(yaml.load(text, _NumbersAsTyped), sort_keys=False)]
        case ["-f" | "--parameters_file", path] if os.path.isfile(path):
            return _as_typed(["-y", Path(path).read_text(encoding="utf-8-sig")])
    return group


def _asks_for_it(notebook: str) -> bool:
    try:
        return "pdisco" in json.loads(Path(notebook).read_bytes())["metadata"]
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _prints_into_a_notebook() -> bool:
    """Only Linux names the file behind standard output. Elsewhere any file may be one."""
    to_a_file = stat.S_ISREG(os.fstat(1).st_mode) and not stat.S_ISFIFO(os.fstat(0).st_mode)
    link = Path("/proc/self/fd/1")
    return to_a_file and (not link.is_symlink() or link.readlink().suffix == ".ipynb")


def _with_links_from(nb: Any, source: Path, copy: Path) -> Any:
    """The notebook with its relative links as they must read from the copy's folder."""

    def moved(link: re.Match[str]) -> str:
        target = source.parent / link[2]
        if not target.exists():  # A downloaded chapter has no neighbours.
            return link[1]
        with suppress(ValueError):  # On Windows, no relative path leads to another drive.
            target = Path(os.path.relpath(target.resolve(), copy.parent.resolve()))
        return f"[{link[1]}]({quote(target.as_posix())}{link[3]})"

    nb = deepcopy(nb)
    for cell in (cell for cell in nb.cells if cell.cell_type == "markdown"):
        cell.source = re.sub(r"\[([^][]+)]\(([^():#]+)(#[^()]*|)\)", moved, cell.source)
    return nb


def _complete(arguments: list[str]) -> list[str]:
    groups = _grouped(arguments)
    paths = [group for group in groups if group[0] == "-" or not group[0].startswith("-")]
    if not paths or not _asks_for_it(paths[0][0]):
        return arguments
    if len(paths) == 1:
        Engine.has_output = False
        # In a terminal papermill refuses a lone path, into a pipe or a log it prints the notebook,
        # and with piped stdin it writes over it. Only `> NAME.ipynb` asks for the notebook.
        if not _prints_into_a_notebook():
            paths[0].append(os.path.join(_scratch_folder(), "executed.ipynb"))
    arguments = [word for group in groups for word in _as_typed(group)]
    # These come first, so that the user's own options win.
    return ["--engine", "pdisco", "--no-progress-bar", "--log-level", "ERROR", *arguments]


# Under `python -m papermill`, argv[0] is still "-m" while the package is being imported.
if Path(sys.argv[0]).stem == "papermill" or (sys.argv[0] == "-m" and "papermill" in sys.orig_argv):
    sys.argv[1:] = _complete(sys.argv[1:])
