"""The explorer in real Chromium: as a static page, and as a widget in a live JupyterLab."""

import json
import shutil
import subprocess
from pathlib import Path

import nbformat
import pytest
import torch
from playwright.sync_api import expect

import pdisco
from helpers import BIN, PATIENCE, TINY, environment, picture, wait_for, write_photos
from pdisco import PdiscoError
from pdisco.data import views

MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def marked_up(tmp_path_factory):
    """A run whose classes have markup in their names."""
    root = write_photos(tmp_path_factory.mktemp("markup"), (MARKUP, "<b>red", "a &amp; b"))
    return pdisco.train(dataset=root, out=tmp_path_factory.mktemp("run"), parts=3, **TINY)


@pytest.fixture
def static(tab, run, marked_up):
    photos = {"</script><b>first": picture("red"), "second": picture("blue", 1, (60, 90))}
    explorer = pdisco.explore({MARKUP: marked_up.folder, "plain": run.folder}, photos)
    Path("page.html").write_text(f"<meta charset=utf-8>{explorer.to_html()}", encoding="utf-8")
    tab.goto(Path("page.html").resolve().as_uri())
    expect(tab.locator("canvas")).to_have_count(2)
    return tab


def test_each_control_changes_the_static_picture(static, try_each_control):
    try_each_control(static.locator(".pdisco-explorer"))
    assert static.locator("[name=upload]").count() == 0


def test_names_stay_text(static):
    assert static.locator("option").first.inner_text() == "</script><b>first"
    assert static.locator(".panel strong").first.inner_text() == MARKUP
    assert {MARKUP, "<b>red", "a &amp; b"} <= set(static.locator("td").all_inner_texts())
    assert static.locator("b, img[onerror]").count() == 0


def test_the_page_shows_the_models_own_numbers(static, run):
    model, pixels = run.model, views.whole_photo(picture("red"), 56, 14)
    with torch.no_grad():
        maps, _, logits = model(model.backbone.normalise(pixels)[None])
    panel = static.locator(".panel").last
    name, chance = panel.locator("td").all_inner_texts()[:2]
    assert name == model.classes[logits.argmax()]
    assert float(chance[:-1]) == pytest.approx(100 * float(logits.softmax(1).max()), abs=0.6)
    panel.locator("canvas").hover(position={"x": 2, "y": 2})
    likeliest = panel.locator(".readout span").first.inner_text().split()[-1]
    assert float(likeliest[:-1]) == pytest.approx(100 * float(maps[0, :, 0, 0].max()), abs=0.6)


def test_features_are_computed_once_a_photo(run):
    model, calls = pdisco.load(run.folder), []
    model.backbone.register_forward_hook(lambda *_: calls.append(1))
    pdisco.explore([model, model], [picture(), picture("blue")])
    assert len(calls) == 2


def test_nothing_readable_is_a_clear_error(run):
    Path("broken.jpg").write_text("no photo")
    with pytest.raises(PdiscoError, match="one readable photo"):
        pdisco.explore(run.folder, "broken.jpg")


@pytest.fixture
def lab(tmp_path):
    """The address of a JupyterLab of our own, with `{}` for the path."""
    folders = {f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ("RUNTIME", "CONFIG")}
    quiet = ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    quiet += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    command = [BIN / "jupyter-lab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    server = subprocess.Popen([*command, *quiet], env=environment(**folders))
    try:
        wait_for(lambda: list(tmp_path.glob("RUNTIME/jpserver-*.html")), server)
        about = json.loads(next(tmp_path.glob("RUNTIME/jpserver-*.json")).read_bytes())
        yield f"{about['url']}{{}}?token={about['token']}"
    finally:
        server.terminate()
        server.wait(PATIENCE)


def test_the_live_widget(browser, lab, run, marked_up, photos, try_each_control):
    models, shown = [str(run.folder)] * 2, [str(photos / n / "0.png") for n in ("red", "blue")]
    cell = nbformat.v4.new_code_cell(f"import pdisco\npdisco.explore({models}, {shown})")
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata=kernel), "live.ipynb")
    page = browser.new_page(viewport={"width": 1400, "height": 1400})
    page.goto(lab.format("lab/tree/live.ipynb"))
    expect(page.locator("#jp-main-statusbar")).to_contain_text("| Idle")
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu [data-command='runmenu:run-all']").click()
    explorer = page.locator(".pdisco-explorer")
    expect(explorer.locator("canvas")).to_have_count(2)
    try_each_control(explorer)

    picture("yellow", size=(1200, 900)).save("<b>mine.png")  # Large enough to go in pieces.
    explorer.locator("[name=upload]").set_input_files("<b>mine.png")
    expect(explorer.locator("[name=photo]")).to_have_value("<b>mine.png")
    Path("broken.jpg").write_text("no photo")
    explorer.locator("[name=upload]").set_input_files("broken.jpg")
    expect(explorer.locator(".status")).to_contain_text("not a")

    shutil.copytree(marked_up.folder, "another run")
    for folder, where, text in [
        ("nowhere", ".status", "There is no model nowhere"),
        ("another run", ".stage", MARKUP),
    ]:
        explorer.locator("[name=run]").fill(folder)
        explorer.locator("[name=run]").press("Enter")
        expect(explorer.locator(where)).to_contain_text(text)
    page.close()
