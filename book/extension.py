"""The book's Sphinx extension: tables that follow from the code, and pages that work offline."""

import os
import sys
from pathlib import Path
from typing import Any

# For `experiments`, both here and in the notebooks' kernels.
os.environ["PYTHONPATH"] = str(Path(__file__).parent.parent)
sys.path.append(os.environ["PYTHONPATH"])

from experiments import reproduce
from pdisco import Config, data


def settings_table() -> str:
    fast, paper = Config().model_dump(), Config(recipe="paper").model_dump()
    lines = ["| Parameter | Meaning, and default |", "| --- | --- |"]
    for name, field in Config.model_fields.items():
        choices = getattr(field.annotation, "__args__", ())
        listed = ", ".join(f"`{choice}`" for choice in choices if isinstance(choice, str))
        meaning = f"{listed}: {field.description}" if listed else field.description
        default = "" if fast[name] is None else f". **{fast[name]}**"
        differs = paper[name] != fast[name] and name != "recipe"
        other = f"; in `paper`, **{paper[name]}**" if differs else ""
        lines.append(f"| `{name}` | {meaning}{default}{other} |")
    return "\n".join(lines)


def fill_in(app: Any, page: str, source: list[str]) -> None:
    tables = {"settings": settings_table, "commands": reproduce.markdown}
    for name, make in tables.items():
        if f"<!-- {name} -->" in source[0]:
            source[0] = source[0].replace(f"<!-- {name} -->", make())


def drop_thebe(app: Any, page: str, template: str, context: dict[str, Any], tree: Any) -> None:
    """Thebe is not used, and its scripts log an error on every page."""
    context["script_files"][:] = [
        script
        for script in context["script_files"]
        if "thebe" not in f"{script.filename}{script.attributes}".lower()
    ]


def setup(app: Any) -> dict[str, bool]:
    data.load("critters")  # Drawn now, so that no chapter shows the progress of drawing them.
    app.connect("source-read", fill_in)
    app.connect("html-page-context", drop_thebe, priority=900)
    return {"parallel_read_safe": True}
