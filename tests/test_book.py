"""The built book, page by page in real Chromium. With samples it is built with their photos."""

import os
import shutil
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
import yaml

from helpers import BIN, ROOT, call, environment

TOC = yaml.safe_load((ROOT / "_toc.yml").read_bytes())
PAGES = [TOC["root"], *(c["file"] for part in TOC["parts"] for c in part["chapters"])]
SOURCES = ("_config.yml", "_toc.yml", "Makefile", "pyproject.toml")

pytestmark = pytest.mark.hub


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    root = tmp_path_factory.mktemp("book")
    for folder in ("book", "notebooks", "experiments"):
        shutil.copytree(ROOT / folder, root / folder)
    for name in SOURCES:
        shutil.copy(ROOT / name, root)
    data = {"PDISCO_DATA": os.environ.get("PDISCO_SAMPLES") or os.environ["PDISCO_DATA"]}
    make = ["make", "-C", root, "book", f"VENV={BIN.parent}", f"--old-file={BIN.parent}/.installed"]
    result = call(*make, env=environment(**data), timeout=3000)
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-5000:]
    return root / "_build" / "html"


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_whole(book, tab, name):
    path = book / f"{name}.html"
    assert path.stat().st_size < 5e6
    tab.goto(path.as_uri())
    tab.evaluate("window.MathJax?.startup?.promise")
    assert tab.locator(".math:not(:has(mjx-container)), mjx-merror").count() == 0
    prose = tab.locator("article p, article td").all_inner_texts()
    assert not [text for text in prose if "$$" in text or "\\math" in text or "nan" in text.split()]
    assert "<IPython." not in tab.locator("article").first.inner_text()
    images = tab.eval_on_selector_all("article img", "all => all.map(i => [i.naturalWidth, i.alt])")
    assert all(width and alt for width, alt in images)

    for link in map(urlparse, tab.eval_on_selector_all("a[href]", "all => all.map(a => a.href)")):
        if link.scheme == "file":
            target = Path(unquote(link.path))
            assert target.exists()
            assert not link.fragment or f'id="{unquote(link.fragment)}"' in target.read_text()

    tab.set_viewport_size({"width": 390, "height": 800})
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_explorer_works_in_the_book(book, tab, try_each_control):
    tab.goto((book / "notebooks" / "explore.html").as_uri())
    try_each_control(tab.locator(".pdisco-explorer").nth(1))
    assert tab.url.endswith("explore.html")  # The arrow keys did not turn the page.


def test_the_menu_opens_on_a_phone(book, tab):
    tab.set_viewport_size({"width": 390, "height": 800})
    tab.goto((book / "notebooks" / "intro.html").as_uri())
    tab.locator(".primary-toggle").last.click()
    tab.locator(".bd-docs-nav").get_by_text("Installing").click()
    tab.wait_for_url("**/install.html")
