"""Lets `papermill notebooks/train.ipynb` run with no output path.

Papermill imports its engines before it reads its arguments, so this module can complete them. It
does so only for a notebook with `pdisco` in its metadata, and leaves every other call alone.
"""

import atexit
import json
import os
import shutil
import stat
import sys
import tempfile
from pathlib import Path
from typing import Any

import nbformat
from papermill.engines import NBClientEngine

from pdisco._support import files
from pdisco._support.progress import say

# How many values each of papermill's options takes. A test holds this equal to papermill's own.
ONE_VALUE = """-f --parameters_file -y --parameters_yaml -b --parameters_base64 --engine -k --kernel
-l --language --cwd --autosave-cell-every --stdout-file --stderr-file --log-level --start-timeout
--start_timeout --execution-timeout"""
TWO_VALUES = "-p --parameters -r --parameters_raw"
VALUES = dict.fromkeys(ONE_VALUE.split(), 1) | dict.fromkeys(TWO_VALUES.split(), 2)


class Engine(NBClientEngine):
    """Keeps the executed notebook in its run folder, and ends a `PdiscoError` with its message."""

    has_output = True

    @classmethod
    def execute_notebook(cls, nb: Any, kernel_name: str, **options: Any) -> Any:
        nb = super().execute_notebook(nb, kernel_name, **options)
        outputs = [output for cell in nb.cells for output in cell.get("outputs", [])]
        errors = [output for output in outputs if output.output_type == "error"]
        if errors and errors[0].ename in ("PdiscoError", "BadPhoto"):
            sys.exit(f"pdisco: {errors[0].evalue}")
        runs = [o.metadata["run"] for o in outputs if "run" in o.get("metadata", {})]
        if runs or not cls.has_output:
            path = Path(runs[-1] if runs else "runs", Path(nb.metadata.papermill.input_path).name)
            if not (path.exists() and path.samefile(nb.metadata.papermill.input_path)):
                files.write(path, nbformat.writes(nb))
                say(f"Executed notebook: {path}")
        return nb


def _positions(arguments: list[str]) -> list[int]:
    """Where the paths are among papermill's arguments."""
    positions, i = [], 0
    while i < len(arguments):
        if arguments[i] == "-" or not arguments[i].startswith("-"):
            positions.append(i)
        i += 1 + VALUES.get(arguments[i], 0)
    return positions


def _asks_for_it(notebook: str) -> bool:
    try:
        return "pdisco" in json.loads(Path(notebook).read_bytes())["metadata"]
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _complete(arguments: list[str]) -> list[str]:
    paths = _positions(arguments)
    if not paths or not _asks_for_it(arguments[paths[0]]):
        return arguments
    # In a terminal papermill refuses a lone path; with piped stdin it would write over it.
    if len(paths) == 1 and (sys.stdout.isatty() or stat.S_ISFIFO(os.fstat(0).st_mode)):
        scratch = tempfile.mkdtemp()
        atexit.register(shutil.rmtree, scratch, ignore_errors=True)
        arguments.insert(paths[0] + 1, os.path.join(scratch, "executed.ipynb"))
        Engine.has_output = False
    # These come first, so that the user's own options win.
    return ["--engine", "pdisco", "--no-progress-bar", "--log-level", "ERROR", *arguments]


# Under `python -m papermill`, argv[0] is still "-m" while the package is being imported.
if Path(sys.argv[0]).stem == "papermill" or (sys.argv[0] == "-m" and "papermill" in sys.orig_argv):
    sys.argv[1:] = _complete(sys.argv[1:])
