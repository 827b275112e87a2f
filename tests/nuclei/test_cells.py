"""Cells and their measurements, from nuclei that are given by hand."""

import numpy as np
import pytest
import shapely
from numpy.testing import assert_allclose

from qpmihc.core.scoring import MEMBRANE_SCORE, NUCLEAR_SCORE
from qpmihc.slides.staining import Staining
from qpmihc.tasks.nuclei.measurements import intensities, shapes
from qpmihc.tasks.nuclei.stars import HEADINGS, RAYS, grow_cells, polygons
from tests.slides.test_staining import DIM_AND_WARM, stained

FRAME = np.array([(0, 0), (200, 200)])
Y, X = np.indices((200, 200)) + 0.5
FROM_MIDDLE = np.hypot(X - 100, Y - 100)


def discs(*radii):
    return np.repeat(np.array(radii, float)[:, None], RAYS, axis=1)


def ellipses(long, short, angles):
    turned = np.arctan2(*HEADINGS.T[::-1]) - angles[:, None]
    return 1 / np.hypot(np.cos(turned) / long[:, None], np.sin(turned) / short[:, None])


def measured(pixels, staining=None):
    """A nucleus of radius 8 in a cell of radius 18."""
    found = intensities(
        pixels, staining or Staining(), np.array([(100.0, 100.0)]), discs(8), discs(18)
    )
    return {name: values.item() for name, values in found.items()}


def test_a_cell_grows_until_it_meets_a_neighbour_midway_or_the_edge():
    centres = np.array([(50.0, 50.0), (72.0, 50.0), (150.0, 150.0), (4.0, 150.0)])
    nuclei, cells = grow_cells(centres, discs(10, 4, 6, 6), 10, FRAME)
    assert_allclose(nuclei[:3], discs(10, 4, 6))
    expected = [(30, 30, 64, 70), (64, 36, 86, 64), (134, 134, 166, 166), (0, 134, 20, 166)]
    assert_allclose(shapely.bounds(polygons(centres, cells)), expected, atol=0.03)


def test_slender_nuclei_side_by_side_stay_whole():
    radii = ellipses(np.full(2, 20), np.full(2, 3), np.zeros(2))
    assert_allclose(
        grow_cells(np.array([(90.0, 100.0), (105.0, 107.0)]), radii, 10, FRAME)[0], radii
    )


@pytest.mark.parametrize("count", [0, 1, 30, 300])
def test_no_two_cells_overlap_and_each_holds_its_nucleus(count):
    rng = np.random.default_rng(count)
    centres = rng.uniform(1, 199, (count, 2))
    radii = ellipses(
        rng.uniform(5, 20, count), rng.uniform(2, 8, count), rng.uniform(0, np.pi, count)
    )
    nuclei, cells = (polygons(centres, each) for each in grow_cells(centres, radii, 10, FRAME))
    assert shapely.is_valid([*nuclei, *cells]).all()
    assert (shapely.area(shapely.difference(nuclei, cells)) < 1e-6).all()
    assert shapely.union_all(cells).area == pytest.approx(shapely.area(cells).sum())
    assert shapely.box(*FRAME.ravel()).contains(cells).all()


def test_shapes_agree_with_shapely():
    nuclei = ellipses(np.array([6.0, 3.0]), np.array([2.0, 3.0]), np.array([np.pi / 4, 0]))
    found, outlines = shapes(nuclei, nuclei + 5), polygons(np.zeros((2, 2)), nuclei)
    assert_allclose(found["Nucleus: Area µm^2"], shapely.area(outlines))
    assert_allclose(found["Nucleus: Perimeter µm"], shapely.length(outlines))
    assert_allclose(found["Cell: Area µm^2"], shapely.area(polygons(np.zeros((2, 2)), nuclei + 5)))
    assert_allclose(
        [found["Nucleus: Max diameter µm"], found["Nucleus: Min diameter µm"]],
        [(12, 6), (4, 6)],
        atol=0.1,
    )
    assert found["Nucleus: Circularity"][0] < 0.7 < 0.99 < found["Nucleus: Circularity"][1]


def test_each_compartment_has_its_own_stains_under_any_light():
    inside, ring = FROM_MIDDLE < 8, (FROM_MIDDLE > 10) & (FROM_MIDDLE < 13)
    pixels = stained(np.where(inside, 0.5, 0.1), 0.3 * inside + 0.6 * ring, DIM_AND_WARM)
    expected = {
        "Nucleus: Hematoxylin OD mean": 0.5,
        "Nucleus: DAB OD mean": 0.3,
        "Cytoplasm: Hematoxylin OD mean": 0.1,
        "Cytoplasm: DAB OD mean": 0.6 * (13**2 - 10**2) / (18**2 - 8**2),
        "Membrane: Hematoxylin OD mean": 0.1,
        "Membrane: DAB OD mean": 0.6,
        NUCLEAR_SCORE: 0.3,
        MEMBRANE_SCORE: 0.6,
    }
    assert measured(pixels, Staining(background=DIM_AND_WARM)) == pytest.approx(expected, abs=0.035)


def test_a_mean_is_that_of_the_pixels_within_the_outline():
    dab, radii = (
        (X - 70).clip(0, 60) / 60,
        ellipses(np.array([20.0]), np.array([8.0]), np.array([0.5])),
    )
    radii *= 1 + 0.4 * HEADINGS[:, 0]
    centre = np.array([(100.0, 100.0)])
    found = intensities(stained(0 * dab, dab), Staining(), centre, radii, radii + 5)
    inside = shapely.contains_xy(polygons(centre, radii)[0], X, Y)
    assert found["Nucleus: DAB OD mean"] == pytest.approx(dab[inside].mean(), abs=0.01)


def test_a_positive_neighbour_gives_no_membrane_score():
    found = measured(stained(0.5 * (FROM_MIDDLE < 8), 0.9 * (X > 109)))
    assert found["Membrane: DAB OD mean"] > 0.2 and found[MEMBRANE_SCORE] < 0.02


def test_a_membrane_just_inside_the_outline_scores():
    found = measured(
        stained(0.3 * (FROM_MIDDLE < 8), 0.7 * ((FROM_MIDDLE > 5.5) & (FROM_MIDDLE < 8)))
    )
    assert found[MEMBRANE_SCORE] == pytest.approx(0.7, abs=0.02)


@pytest.mark.parametrize(
    ("nucleus", "around", "is_dab"),
    [
        ((50, 20, 80), (235, 150, 200), False),  # H&E
        ((25, 18, 30), (235, 150, 200), False),  # H&E, nearly black
        ((45, 45, 85), (235, 235, 240), False),  # heavy, greyish haematoxylin
        ((25, 18, 15), (235, 235, 240), True),  # DAB, nearly black
        ((190, 165, 150), (235, 235, 240), True),  # faint DAB
    ],
)
def test_only_brown_scores(nucleus, around, is_dab):
    found = measured(np.where(FROM_MIDDLE[..., None] < 8, nucleus, around).astype(np.uint8))
    assert found["Nucleus: DAB OD mean"] > 0.19
    assert found[NUCLEAR_SCORE] == (found["Nucleus: DAB OD mean"] if is_dab else 0)
    assert (found[MEMBRANE_SCORE] > 0) == is_dab
