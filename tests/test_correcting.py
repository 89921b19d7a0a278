"""`measure` counts a corrected mask, and no command loses or mixes up a user's work."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import pdisco
from helpers import TINY, flags, picture
from pdisco import PdiscoError
from pdisco.cli import main
from pdisco.engine import palette
from pdisco.photos import predictions

MASK = Path("out/masks/0.png.png")


@pytest.fixture
def predicted(run, photos):
    pdisco.predict(run.folder, shutil.copytree(photos / "red", "in"), "out", coco=True)
    return contents()


def contents():
    return {path: path.read_bytes() for path in Path("out").rglob("[!.]*.*")}


def paint(mode="RGB", colour=None):
    """All the background but for 10×10 pixels of part 2."""
    mask = palette.coloured(np.pad(np.full((10, 10), 2, np.uint8), [(0, 54), (20, 50)]), 4)
    mask = mask.convert(mode)
    if colour:
        mask.putpixel((7, 9), colour)
    mask.save(MASK)


def test_untouched_masks_give_the_same_results(predicted):
    assert main(["measure", "out"]) == 0
    assert contents() == predicted


@pytest.mark.parametrize("mode", ["P", "RGB", "RGBA"])
def test_a_corrected_mask_counts(predicted, mode):
    paint(mode)
    painted = MASK.read_bytes()
    pdisco.measure("out")
    table = pd.read_csv("out/parts.csv")
    assert set(table[table.edited]["mask"]) == {"masks/0.png.png"}
    rows = table[table.edited].set_index("part")
    assert rows.pixels.tolist() == [0, 100, 0, 0]
    assert rows.loc[2, ["x", "y", "share"]].tolist() == [24.5, 4.5, 1]
    coco = json.loads(Path("out/coco.json").read_bytes())["annotations"]
    assert [a["bbox"] for a in coco if a["image_id"] == 1] == [[20, 0, 10, 10]]
    changed = {path.name for path, content in contents().items() if content != predicted[path]}
    assert {"0.png.jpg", "index.html", "predictions.csv"} <= changed
    assert MASK.read_bytes() == painted


def test_a_stray_colour_or_another_size_is_named_and_changes_nothing(predicted):
    paint(colour=(1, 2, 3))
    with pytest.raises(PdiscoError, match=r"0\.png\.png has 1 pixels.*#010203 at x=7, y=9"):
        pdisco.measure("out")
    Image.new("RGB", (40, 32)).save(MASK)
    with pytest.raises(PdiscoError, match=r"0\.png\.png has 40×32 pixels, but its photo has 80×64"):
        pdisco.measure("out")
    assert contents() | {MASK: b""} == predicted | {MASK: b""}


def test_photos_that_moved_are_asked_for(predicted):
    Path("in").rename("moved")
    with pytest.raises(PdiscoError, match="Give --photos"):
        pdisco.measure("out")
    assert main(["measure", "out", "--photos", "moved"]) == 0


def test_the_results_of_an_earlier_release_need_their_model(predicted, run):
    Path("out/masks/.record.json").unlink()
    paint()
    with pytest.raises(PdiscoError, match="was edited"):
        pdisco.predict(run, "in", "out")
    with pytest.raises(PdiscoError, match="Add --model"):
        pdisco.measure("out")
    pdisco.measure("out", model=run.folder)
    assert pd.read_csv("out/predictions.csv").edited.tolist() == [True] + 9 * [False]


@pytest.mark.parametrize("edited", ["mask", "parts.csv", "predictions.csv"])
def test_predict_keeps_what_was_edited_unless_told(predicted, run, edited, said):
    if edited == "mask":
        paint()
        pdisco.measure("out")
    else:
        pd.read_csv(f"out/{edited}").assign(sex="f").to_csv(f"out/{edited}", index=False)
    mine, command = contents(), ["predict", str(run.folder), "in", "--out=out", "--coco"]
    assert main(command) == 2
    assert "was edited, and would be lost" in said()
    assert contents() == mine
    assert main([*command, "--overwrite"]) == 0
    assert contents() == predicted


def failing_at(number, error, monkeypatch):
    examine, calls = predictions.examine, []

    def counted(*arguments):
        calls.append(1)
        if len(calls) == number:
            raise error
        return examine(*arguments)

    monkeypatch.setattr(predictions, "examine", counted)


def test_a_stopped_predict_changes_nothing_and_says_so(predicted, run, monkeypatch, said):
    failing_at(5, KeyboardInterrupt, monkeypatch)
    assert main(["predict", str(run.folder), "in", "--out=out", "--image-size=112"]) == 130
    assert said().endswith("Stopped. The earlier results are as they were.\n")
    assert contents() == predicted


def test_a_photo_that_exhausts_the_memory_is_named_and_spares_the_rest(
    run, photos, monkeypatch, said
):
    failing_at(3, MemoryError, monkeypatch)
    assert pdisco.predict(run, photos / "red", "out").skipped == [photos / "red" / "2.png"]
    assert f"Memory ran out on {photos / 'red' / '2.png'}" in said()
    assert len(pd.read_csv("out/predictions.csv")) == 9


def test_the_sheet_shows_one_part_of_every_photo_by_class(run, photos, tab):
    picture().save(Path(shutil.copytree(photos, "in"), "red", "a.nef"), "TIFF")
    pdisco.predict(run, "in", "out")
    tab.set_viewport_size({"width": 390, "height": 800})
    tab.goto(Path("out/index.html").resolve().as_uri())
    assert "a.nef is a RAW file" in tab.locator("details").inner_text()
    rows = pd.read_csv("out/parts.csv").query("pixels > 0")
    first = rows.iloc[0]
    tab.get_by_label("Show").select_option(f"only part {first.part}")
    assert tab.locator("#by-part h2").all_inner_texts() == ["blue", "red", "yellow"]
    assert tab.locator("#by-part a").count() == 30
    colour = tab.locator(f"[title='{first['mask'][6:-4]}'] b").evaluate("b => b.style.background")
    assert colour == f"rgb({first.red:.0f}, {first.green:.0f}, {first.blue:.0f})"
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390


def test_compare_keeps_a_table_that_it_did_not_write(photos):
    Path("out").mkdir()
    Path("out/comparison.csv").write_text("mine")
    with pytest.raises(PdiscoError, match=r"comparison\.csv is not as compare wrote it"):
        pdisco.compare({"a": {}}, 1, out="out", dataset=photos, **TINY)
    assert Path("out/comparison.csv").read_text() == "mine"


def test_train_draws_the_parts_of_a_run_that_compare_made(photos, said):
    pdisco.compare({"a": {}}, 1, dataset=photos, **TINY)
    assert not list(Path("runs").glob("*/parts.png"))
    assert (pdisco.train(dataset=photos, **TINY).folder / "parts.png").exists()
    assert "finished before" in said()


def test_a_bare_overwrite_replaces_weights_that_are_in_use(run, photos, said):
    model = pdisco.load(shutil.copytree(run.folder, "mine"))
    maps = Path("/proc/self/maps")
    assert not maps.exists() or str(Path("mine").resolve()) not in maps.read_text()
    settings = flags(dataset=photos, out="mine", parts=2, **TINY)
    assert main(["train", "--overwrite", "--no-figures", *settings]) == 0
    assert (model.head.parts, pdisco.load("mine").head.parts) == (4, 2)


def test_evaluate_says_what_it_ignores(run, photos, said):
    pdisco.evaluate(run, photos, parts=8, device="cpu")
    assert "ignores parts." in said()


@pytest.mark.parametrize(("version", "cause"), [("1", None), ("one", "no whole number")])
def test_a_format_version_in_quotes(run, version, cause):
    config = Path(shutil.copytree(run.folder, "mine"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_bytes()) | {"format_version": version}))
    if cause:
        with pytest.raises(PdiscoError, match=cause):
            pdisco.load("mine")
    else:
        assert pdisco.load("mine").head.parts == 4
