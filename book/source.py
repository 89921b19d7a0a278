"""How a reader gets the project: its public address, if it has one, and an archive of it."""

import tomllib
import zipfile
from pathlib import Path

import jupytext

ROOT = Path(__file__).parent.parent
# Named one by one, so that nobody's runs or photos are published with the book.
ARCHIVED = (
    *("README.md", "CHANGELOG.md", "CITATION.cff", "LICENSE", "Makefile", "install.py"),
    *("pyproject.toml", "environment.yml", "_config.yml", "_toc.yml", ".gitignore"),
    *(".ci/run", ".github/workflows/*", "notebooks/*.py", "experiments/*.py", "benchmarks/*.py"),
    *("pdisco/**/*", "book/**/*", "tests/**/*"),
)

SET_UP = """\
# %% tags=["remove-cell", "set-up"]
# Where pdisco is not installed, as on Colab, this fetches it with its recorded runs.
import importlib.util
import os
import subprocess
import sys

if not importlib.util.find_spec("pdisco"):
    address = "{address}"
    if not os.path.isdir("pdisco-clone"):
        subprocess.run(["git", "clone", "--depth=1", address, "pdisco-clone"], check=True)
    subprocess.run([sys.executable, "-m", "pip", "install", "./pdisco-clone"], check=True)
    sys.path.append(os.path.abspath("pdisco-clone"))
    importlib.invalidate_caches()

"""


def address() -> str:
    """`Repository` in pyproject.toml, or nothing."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    return project.get("urls", {}).get("Repository", "")


def clone_command() -> str:
    return f"git clone {address()} pdisco && cd pdisco\n" if address() else ""


def set_up_cell() -> str:
    """A chapter's first cell."""
    return SET_UP.format(address=address()) if address() else ""


def write_archive(path: Path) -> None:
    """The notebooks are made anew from their scripts, as a saved one may hold photos."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in sorted(file for pattern in ARCHIVED for file in ROOT.glob(pattern)):
            name = Path("pdisco", file.relative_to(ROOT))
            if file.is_file() and "__pycache__" not in name.parts:
                archive.write(file, name)
            if file.parent.name == "notebooks":
                notebook = jupytext.writes(jupytext.read(file), "ipynb")
                archive.writestr(name.with_suffix(".ipynb").as_posix(), notebook)
