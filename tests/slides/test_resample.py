import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qpmihc.slides.array import ArraySlide
from qpmihc.slides.slide import Window
from qpmihc.slides.views import Cropped, Flipped, Rotated, overview
from tests.slides.images import blob, centre_of, noise

windows = st.builds(
    Window, st.integers(-40, 300), st.integers(-40, 300), st.integers(1, 90), st.integers(1, 90)
)
factors = st.sampled_from([0.5, 1.0, 1.3, 0.5 / 0.274, 0.5 / 0.2527, 2.0, 3.0, 4.0, 7.9])


@pytest.mark.parametrize(
    "dtype, count", [(np.uint8, 3), (np.uint16, 5), (np.float32, 1), (np.int32, 2)]
)
@given(
    window=windows, downsample=st.tuples(factors, factors), turn=st.sampled_from([None, 90, 180])
)
def test_a_pixel_does_not_depend_on_the_window(dtype, count, window, downsample, turn):
    pixels = noise(403, 611, count, dtype)
    slide = ArraySlide(pixels, imaged=np.tri(403, 611, 300, bool))
    slide = Rotated(slide, turn) if turn else slide
    outer = Window(-40, -40, 430, 430)
    for part, whole in zip(
        slide.read_scaled(window, downsample), slide.read_scaled(outer, downsample), strict=True
    ):
        np.testing.assert_array_equal(part, whole[window.slices_in(outer)])


def test_halving_averages_boxes_and_outside_is_white():
    grey = np.array([[0, 20, 100, 100], [40, 60, 100, 104]], np.uint8)
    pixels, imaged = ArraySlide(np.dstack([grey] * 3), 0.25).read(Window(-1, 0, 4, 1), 0.5)
    assert pixels[0, :, 0].tolist() == [255, 30, 101, 255]
    assert imaged[0].tolist() == [False, True, True, False]


@pytest.mark.parametrize("own", [(0.2527, 0.2527), (0.274, 0.274), (0.25, 0.46), (0.346, 0.7)])
def test_no_drift_in_the_far_corner(own):
    slide = ArraySlide(blob(6001, 203, (5950.3, 150.8)), own)
    downsample = slide.downsample(0.5)
    found = centre_of(slide.read(slide.grid(downsample), 0.5).pixels) * downsample
    assert found == pytest.approx((5950.3, 150.8), abs=0.05)


@pytest.mark.parametrize("factor", [1.5, 1.68, 1.83, 2.9, 5.0])
def test_stripes_finer_than_the_grid_become_grey(factor):
    stripes = np.tile(np.array([0, 200], np.uint8), (60, 300))
    pixels = ArraySlide(stripes).read_scaled(Window(2, 2, 100, 5), (factor, factor)).pixels
    assert np.abs(pixels - 100.0).max() < 45


def test_sharpness_does_not_depend_on_the_scanner_pixel():
    def contrast(own):
        wave = 128 + 100 * np.sin(2 * np.pi * (np.arange(2000) + 0.5) * own / 3.1)
        return ArraySlide(np.tile(wave, (20, 1)), own).read(Window(5, 3, 800, 1), 0.5).pixels.std()

    assert [contrast(own) for own in (0.227, 0.2527, 0.274, 0.346)] == pytest.approx(
        [contrast(0.25)] * 4, rel=0.04
    )


def test_a_read_never_shares_memory_with_the_slide():
    slide = ArraySlide(np.ones((4, 4, 3), np.uint8))
    slide.read_scaled(slide.grid()).pixels[:] = 0
    assert slide.pixels.all()


@pytest.mark.parametrize(
    "view, expected",
    [
        (lambda slide: Rotated(slide, 90), (303 - 100, 60)),
        (lambda slide: Rotated(slide, 180), (501 - 60, 303 - 100)),
        (lambda slide: Rotated(slide, 270), (100, 501 - 60)),
        (lambda slide: Flipped(slide, True, False), (501 - 60, 100)),
        (lambda slide: Flipped(slide, False, True), (60, 303 - 100)),
        (lambda slide: Rotated(Cropped(slide, Window(13, 27, 201, 155)), 90), (155 - 73, 47)),
    ],
)
@pytest.mark.parametrize("factor", [1, 2, 1.83, 4.4])
def test_views_put_a_blob_where_qupath_shows_it(view, expected, factor):
    slide = pickle.loads(pickle.dumps(view(ArraySlide(blob(501, 303, (60, 100))))))
    pixels = slide.read_scaled(slide.grid((factor, factor)), (factor, factor)).pixels
    assert centre_of(pixels) * factor == pytest.approx(expected, abs=0.05 * factor)


def test_a_quarter_turn_swaps_the_pixel_size_and_an_overview_has_square_pixels():
    slide = Rotated(ArraySlide(noise(100, 400), (0.25, 0.5)), 90)
    assert (slide.size, slide.pixel_size_um) == ((100, 400), (0.5, 0.25))
    patch, downsample = overview(slide, 50)
    assert (patch.pixels.shape, downsample) == ((50, 25, 3), (4, 8))
