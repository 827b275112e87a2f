"""An eyepiece's border and a burnt-in scale bar yield no cells, from the engine that the command and the app share."""

import io

import numpy as np
import pytest
from PIL import Image

from qpmihc.core.geometry import centroids
from qpmihc.inference.engine import detect
from qpmihc.models.folder import load_model
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.marks import eyepiece_border, scale_bars, without_marks
from tests.web.snapshots import encoded, marrow, multiplex, through_eyepiece, with_scale_bar

MARKS = {
    "eyepiece": through_eyepiece,
    "soft eyepiece": lambda pixels: through_eyepiece(pixels, blur=10),
    "black bar": with_scale_bar,
    "white bar": lambda pixels: with_scale_bar(pixels, "white"),
    "blue bar": lambda pixels: with_scale_bar(pixels, "blue"),
    "bar on white": lambda pixels: with_scale_bar(pixels, "black", "white"),
    "bar on black": lambda pixels: with_scale_bar(pixels, "white", "black"),
}


def cells_on_and_off(mark, pixels, model, pixel_size_um):
    marked, mask = MARKS[mark](pixels)
    saved = np.asarray(Image.open(io.BytesIO(encoded(marked, "JPEG", quality=90))))
    objects = detect(ArraySlide(saved, pixel_size_um), load_model(model))
    x, y = centroids(objects.geometry[objects["class"] != "K17"]).astype(int).T
    return mask[y, x].sum(), (~mask[y, x]).sum()


@pytest.mark.parametrize("mark", MARKS)
def test_a_mark_is_found_and_little_else(mark):
    pixels, mask = MARKS[mark](marrow(size=(640, 480)))
    found = eyepiece_border(pixels, 0.5) | scale_bars(pixels, 0.5)
    assert found[mask].all()
    assert found[~mask].mean() < 0.2


@pytest.mark.parametrize("mark", ["eyepiece", "black bar"])
@pytest.mark.parametrize(("model", "field"), [("cd138", marrow), ("pdac-6plex", multiplex)])
def test_no_cell_lies_on_a_mark(mark, model, field):
    on, off = cells_on_and_off(mark, field(), model, 0.5)
    assert on == 0
    assert off > 5


@pytest.mark.parametrize("mark", MARKS)
def test_no_cell_lies_on_a_mark_in_a_real_field(shared, mark):
    pixels = np.asarray(Image.open(shared / "data/cd138/train/CD138-004B_7.png").convert("RGB"))
    on, off = cells_on_and_off(mark, pixels, "cd138", 0.25)
    assert on == 0
    assert off > 10


def test_a_black_cell_in_a_corner_is_no_border():
    pixels = marrow().copy()
    pixels[:24, :24] = 20
    slide = ArraySlide(pixels, 0.5)
    assert without_marks(slide) is slide


def test_real_tissue_has_no_marks_even_when_overexposed(shared):
    for path in sorted((shared / "data/cd138/train").glob("*.png"))[::3]:
        pixels = (
            (np.asarray(Image.open(path).convert("RGB")) * 1.2 - 25).clip(0, 255).astype(np.uint8)
        )
        assert not (eyepiece_border(pixels, 0.25) | scale_bars(pixels, 0.25)).any(), path.name
