"""Scientific TIFFs give the picture that a viewer shows, or a refusal with its cause."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import pdisco
from helpers import picture, write_photos
from pdisco.data.images import BadPhoto, open_photo

RGB = np.asarray(picture())
GREY = np.asarray(picture().convert("L"))
DEEP = RGB.astype(np.uint16) * 257
OPAQUE = np.full((*GREY.shape, 1), 65535, np.uint16)
COLOUR = {"photometric": "rgb"}
PLANAR = COLOUR | {"planarconfig": "separate"}


def read(samples, **options):
    tifffile.imwrite("a.tif", samples, **options)
    return np.asarray(open_photo(Path("a.tif")))


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (np.moveaxis(DEEP, 2, 0), PLANAR),
        (np.moveaxis(RGB, 2, 0), PLANAR),
        (np.moveaxis(DEEP, 2, 0), PLANAR | {"compression": "lzw", "predictor": True}),
        (DEEP, COLOUR | {"byteorder": ">", "bigtiff": True, "tile": (16, 16)}),
        (np.dstack([DEEP, OPAQUE]), COLOUR | {"extrasamples": ["assocalpha"]}),
        (np.dstack([DEEP, 0 * OPAQUE]), COLOUR | {"extrasamples": ["unspecified"]}),
        (np.dstack([65535 - DEEP, 0 * OPAQUE]), {"photometric": "separated"}),
        (np.rot90(DEEP), COLOUR | {"extratags": [(274, "H", 1, 6)]}),
        *[((RGB / 255).astype(kind), COLOUR) for kind in ("f2", "f4", "f8")],
        (RGB.astype(np.float32), COLOUR),
        (DEEP.astype(np.int32), COLOUR),
    ],
)
def test_colour_in_any_layout(samples, options):
    assert (read(samples, **options) == RGB).all()


def test_twelve_bits():
    try:
        tifffile.imwrite("a.tif", np.round(RGB / 255 * 4095).astype("u2"), bitspersample=12)
    except NotImplementedError:
        pytest.skip("this imagecodecs reads 12 bits, but cannot write them")
    assert (np.asarray(open_photo(Path("a.tif"))) == RGB).all()


def test_grey_where_zero_is_white_and_transparency():
    assert (
        read(65535 - GREY.astype(np.uint16) * 257, photometric="miniswhite")[..., 0] == GREY
    ).all()
    assert (read(np.dstack([DEEP, 0 * OPAQUE]), extrasamples=["unassalpha"], **COLOUR) == 255).all()


@pytest.mark.parametrize(("stray", "shown"), [(1.02, 255), (9e9, 255), (np.nan, 0), (-9999, 0)])
def test_a_stray_value_changes_only_its_own_pixel(stray, shown):
    samples, expected = (GREY / 255).astype(np.float32), GREY.copy()
    samples[0, 0], expected[0, 0] = stray, shown
    assert (read(samples)[..., 0] == expected).all()


@pytest.mark.parametrize(
    ("samples", "options", "cause"),
    [
        ((GREY - GREY.mean()).astype(np.float32) / 9, {}, "does not show what black and white"),
        (GREY.astype(np.float32) * 16, {}, "does not show what black and white"),
        (np.full((8, 8), np.nan, np.float32), {}, "all its values are NaN"),
        (
            np.dstack([DEEP, DEEP]),
            {"photometric": "minisblack", "planarconfig": "contig"},
            "6 chan",
        ),
    ],
)
def test_what_has_no_one_picture_is_refused(samples, options, cause):
    with pytest.raises(BadPhoto, match=cause):
        read(samples, **options)


def test_a_few_lit_pixels_keep_their_brightness():
    samples = np.zeros((64, 64), np.float32)
    samples[0, :2] = 40, 250
    assert (read(samples)[..., 0] == samples).all()


def test_using_only_the_first_page_is_mentioned_every_time(run, said):
    folder = write_photos(Path("in"), count=3)
    tifffile.imwrite("in/red/stack.tif", np.stack([DEEP, 0 * DEEP]), **COLOUR)
    picture().save("in/red/film.gif", save_all=True, append_images=[Image.new("RGB", (80, 64))])
    assert (np.asarray(open_photo(Path("in/red/stack.tif"))) == RGB).all()
    for _ in range(2):
        pdisco.data.load(str(folder))
        assert said().count("has 2 pages or frames: only the first is used") == 2
    pdisco.predict(run, folder, "out", refine=False)
    assert said().count("only the first is used") == 2


def test_a_preview_that_comes_first_is_passed_over():
    with tifffile.TiffWriter("a.tif") as file:
        file.write(RGB[::8, ::8], subfiletype=1, **COLOUR)
        file.write(RGB, **COLOUR)
    assert (np.asarray(open_photo(Path("a.tif"))) == RGB).all()


@pytest.mark.parametrize("bits", [8, 10, 12, 14])
@pytest.mark.parametrize("kind", ["tif", "png"])
def test_a_sensors_bits_in_the_low_end_of_sixteen_are_not_nearly_black(bits, kind):
    for pixels in (RGB, np.dstack([RGB[..., 0]] * 3)):
        samples = np.round(pixels / 255 * (2**bits - 1)).astype(np.uint16)
        imagecodecs.imwrite(f"a.{kind}", samples if pixels is RGB else samples[..., 0].copy())
        assert (np.asarray(open_photo(Path(f"a.{kind}"))) == pixels).all()


def test_colours_from_guessed_bits_are_flagged(run):
    tifffile.imwrite("a.tif", DEEP >> 4, **COLOUR)
    pdisco.predict(run, "a.tif", "out", refine=False)
    assert "doubtful colours" in Path("out/predictions.csv").read_text("utf-8")
