"""The notebook that `make lab` opens: a copy of the explorer's chapter, which git ignores."""

import re
from pathlib import Path

import jupytext
import nbformat

NOTEBOOKS = Path(__file__).parent.parent / "notebooks"
HOW_TO_START = "**To start the explorer, choose Run > Run All Cells.** It appears below."


def prepare(copy: Path) -> None:
    """A copy that is there keeps its cells. Its saved widgets died with their kernel, and go."""
    notebook = nbformat.read(copy, 4) if copy.exists() else _from_the_chapter()
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        if any(
            "widget-view" in str(output.get("data", {}).keys())
            for output in cell.get("outputs", [])
        ):
            cell.outputs = []
    nbformat.write(notebook, copy)


def _from_the_chapter() -> nbformat.NotebookNode:
    notebook = jupytext.read(NOTEBOOKS / "explore.py")
    del notebook.metadata["jupytext"]  # Or saving the copy would write a script beside it.
    for cell in (cell for cell in notebook.cells if cell.cell_type == "markdown"):
        # A link would open a tracked file, which JupyterLab then saves by itself.
        cell.source = re.sub(r"\[([^][]+)]\([^():]+\)", r"\1", cell.source)
        cell.source = re.sub(r'<p class="for-the-notebook">.*</p>', HOW_TO_START, cell.source)
    return notebook


if __name__ == "__main__":
    prepare(NOTEBOOKS / "my-explorer.ipynb")
