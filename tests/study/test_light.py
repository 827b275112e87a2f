"""A dim or tinted lamp loses cells, so its pictures are left out unless the model learned in such light."""

import numpy as np
import pytest
import shapely

from qpmihc.models.appearance import check, describe
from qpmihc.slides.array import ArraySlide
from tests.web.snapshots import marrow


def lit(gain):
    slide = ArraySlide((np.asarray(marrow(seed=0)) * gain).astype(np.uint8), 0.5)
    return slide, shapely.box(0, 0, *slide.size)


def is_doubted(trained_in, gain):
    return "poor_light" in [
        flag.code for flag in check(describe([lit(trained_in)], 0.5), *lit(gain))
    ]


@pytest.mark.parametrize("gain", [0.55, (1, 0.88, 0.62), (0.7, 0.9, 1)])
def test_poor_light_is_doubted_unless_the_model_knows_it(gain):
    assert is_doubted(1, gain) and not is_doubted(gain, gain)


@pytest.mark.parametrize("gain", [1, 0.87, (1, 0.97, 0.9), (0.9, 0.97, 1)])
def test_ordinary_light_is_not(gain):
    assert not is_doubted(1, gain)
