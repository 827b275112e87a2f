import numpy as np
import pytest
from numpy.testing import assert_allclose

from qpmihc.core.errors import InputError
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.staining import (
    DAB,
    HAEMATOXYLIN,
    WHITE,
    Staining,
    estimate_background,
    staining_as_set,
)

DIM_AND_WARM = (190, 170, 130)


def stained(haematoxylin, dab, light=WHITE):
    """Colours by the Beer-Lambert law."""
    density = np.multiply.outer(haematoxylin, HAEMATOXYLIN) + np.multiply.outer(dab, DAB)
    return (np.array(light) * 10**-density).round().astype(np.uint8)


def field(light, gaps=0.05):
    """All tissue, but for small gaps between its cells."""
    amounts = np.random.default_rng(0).uniform(0.1, 0.6, (2, 60, 60))
    amounts *= np.random.default_rng(1).random((60, 60)) > gaps
    return stained(*amounts, light).repeat(6, axis=0).repeat(6, axis=1)


def test_unmixing_gives_back_the_amounts():
    amounts = np.random.default_rng(0).uniform(0, 0.6, (2, 4, 5))
    unmixed = Staining(background=DIM_AND_WARM).unmixed(stained(*amounts, DIM_AND_WARM))
    assert_allclose(unmixed, [*amounts, np.zeros((4, 5))], atol=0.02)


def test_eosin_is_pink_and_black_is_finite():
    eosin, black = Staining().unmixed(np.uint8([(240, 130, 200), (0, 0, 0)])).T
    assert eosin[2] > 0.1 and np.isfinite(black).all()


@pytest.mark.parametrize("light", [WHITE, (240, 238, 243), DIM_AND_WARM])
def test_the_background_of_a_field_with_no_glass_is_that_of_its_gaps(light):
    assert estimate_background(ArraySlide(field(light), 0.5)) == light


def test_a_white_margin_and_scale_bar_are_not_the_background():
    pixels = np.pad(field(DIM_AND_WARM), ((0, 300), (20, 20), (0, 0)), constant_values=255)
    pixels[300:310, 200:320] = 255
    assert estimate_background(ArraySlide(pixels, 0.5)) == DIM_AND_WARM


def test_a_blank_image_is_white():
    assert estimate_background(ArraySlide(np.full((9, 9, 3), 255, np.uint8), 0.5)) == WHITE


def test_the_vectors_and_the_background_are_each_the_users_where_set():
    slide, own = ArraySlide(field(DIM_AND_WARM), 0.5), [(0.8, 0.55, 0.24), (0.35, 0.55, 0.76)]

    def on_slide(names, background=None):
        return staining_as_set(dict(zip(names, own, strict=False)), background, "a.svs").on(slide)

    assert on_slide([]) == on_slide(["Hematoxylin", "Eosin"]) == Staining(background=DIM_AND_WARM)
    expected = Staining(background=DIM_AND_WARM, haematoxylin=own[0], dab=own[1])
    assert on_slide(["Hematoxylin", "DAB"]) == on_slide(["Haematoxylin", "AEC"]) == expected
    assert on_slide([], (200, 201, 202)) == Staining(
        background=(200, 201, 202), background_is_set=True
    )


def test_values_that_cannot_unmix_are_refused():
    with pytest.raises(InputError, match="too alike"):
        staining_as_set({"Hematoxylin": HAEMATOXYLIN, "DAB": (0.66, 0.7, 0.28)}, None, "a.svs")
    with pytest.raises(InputError, match="background"):
        staining_as_set({}, (0, 200, 200), "a.svs")
