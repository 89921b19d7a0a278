"""The book's Sphinx extension: pages that work offline and from disk, and its own source."""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from pdisco import data

# The kernels run in a temporary folder, and find the recorded runs through this.
os.environ["PYTHONPATH"] = str(Path(__file__).parent.parent)
sys.path.insert(0, os.environ["PYTHONPATH"])
from book import source

os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"  # A first build would keep the bar in a page.


def drop_scripts(app: Any, page: str, template: str, context: dict[str, Any], tree: Any) -> None:
    """Thebe is not used, and logs an error on every page. Widgets' state repeats the explorer's."""
    context["script_files"][:] = [
        script
        for script in context["script_files"]
        if not re.search("thebe|widget-state", f"{script.filename}{script.attributes}".lower())
    ]


def wrap_sources(app: Any, error: Exception | None) -> None:
    """Give each source a script through which `static/book.js` can save it."""
    for page in list(Path(app.outdir, "_sources").rglob("*")):
        if page.suffix in (".ipynb", ".md"):
            call = f"saveSource(...{json.dumps([page.name, page.read_text('utf-8')])});"
            Path(f"{page}.js").write_text(call, encoding="utf-8")


def offer_the_source(app: Any, error: Exception | None) -> None:
    source.write_archive(Path(app.outdir, "pdisco.zip"))


def add_colab_buttons(app: Any, config: Any) -> None:
    """Colab opens notebooks only from GitHub."""
    if source.address().startswith("https://github.com/"):
        config.html_theme_options |= {
            "repository_url": source.address().removesuffix(".git"),
            "repository_branch": "main",
            "launch_buttons": {"colab_url": "https://colab.research.google.com"},
        }


def setup(app: Any) -> dict[str, bool]:
    data.load("critters")  # Drawn now, so that no chapter shows the progress of drawing them.
    app.connect("html-page-context", drop_scripts, priority=900)
    app.connect("config-inited", add_colab_buttons)
    app.connect("build-finished", wrap_sources)
    app.connect("build-finished", offer_the_source)
    return {"parallel_read_safe": True}
