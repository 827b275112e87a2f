import pickle

import cv2
import numpy as np
import pytest
import shapely
from numpy.testing import assert_allclose
from qpmihc.sample_projects.tissue import draw_tissue

import qpmihc
from qpmihc.core.geometry import centroids
from qpmihc.core.objects import make_objects
from qpmihc.inference.chunks import CHUNK
from qpmihc.inference.engine import Detector
from qpmihc.slides.array import ArraySlide
from tests.inference.fakes import (
    BLUE,
    cells_model,
    ensemble_model,
    multiplex_model,
    paint_cell,
    slide_of,
    white,
)


def find(slide, model, area=None, **settings):
    return Detector(model, "cpu", **settings).find(slide, area or shapely.box(0, 0, *slide.size))


def test_a_cell_has_its_place_size_and_stain():
    pixels = white(200, 120)
    paint_cell(pixels, 61, 41, radius=14)
    (cell,) = find(slide_of(pixels), multiplex_model()).objects.to_dict("records")
    assert cell["class"] == "Red" and cell["source"] == "qpmihc fake"
    assert_allclose(cell["geometry"].centroid.coords[0], (61, 41), atol=0.05)
    assert cell["Area µm^2"] == pytest.approx(np.pi * 7**2, rel=0.05)
    # The mean of (1 − 0.4 r)² over a unit disc.
    assert cell["Red: Mean concentration"] == pytest.approx(1 - 1.6 / 3 + 0.08, abs=0.05)
    assert cell["Blue: Mean concentration"] == 0


def test_touching_cells_are_split_between_their_centres():
    pixels = white(100, 100)
    paint_cell(pixels, 41, 51), paint_cell(pixels, 55, 51)
    left, right = find(slide_of(pixels), multiplex_model()).objects.geometry
    assert left.touches(right)
    assert left.bounds[2] == right.bounds[0] == 48


@pytest.mark.parametrize("model", [multiplex_model(), cells_model()])
def test_cells_on_seams_and_corners_are_found_once_and_whole(model):
    pixels = white(CHUNK + 100, CHUNK + 100)
    places = [
        (CHUNK - 1, 101),
        (101, CHUNK + 1),
        (CHUNK + 1, CHUNK - 1),
        (CHUNK, 300),
        (257, 255),
        (1001, 1001),
    ]
    for place in places:
        paint_cell(pixels, *place)
    objects = find(slide_of(pixels), model, tile_size=256).objects
    assert_allclose(sorted(centroids(objects.geometry).round().tolist()), sorted(places))
    assert_allclose(objects.area, objects.area.max(), rtol=0.1)


def test_a_ring_over_four_chunks_is_one_polygon_with_one_hole_and_its_nuclei():
    def ring(centre, size):
        pixels = white(size, size)
        cv2.circle(pixels, (centre, centre), 150, BLUE, 80)
        cv2.circle(pixels, (centre + 150, centre), 10, (255, 255, 255), -1)
        return find(
            slide_of(pixels),
            multiplex_model(),
            shapely.box(centre - 300, centre - 300, size, size),
            tile_size=128,
        )

    cut, whole = ring(CHUNK, CHUNK + 256), ring(512, 768)
    (nest,) = cut.objects.geometry
    assert nest.is_valid and len(nest.interiors) == 1
    assert nest.area == pytest.approx(whole.objects.area.item(), rel=1e-4)
    assert nest.area == pytest.approx(2 * np.pi * 150 * 81, rel=0.02)
    assert cut.objects["Confidence"].item() == pytest.approx(
        whole.objects["Confidence"].item(), abs=0.001
    )
    assert cut.tissue.is_valid and cut.tissue.area == pytest.approx(whole.tissue.area, rel=1e-3)


@pytest.mark.parametrize("name", ["pdac-6plex", "cd138"])
def test_tile_size_changes_nothing_under_a_stain_gradient(name):
    pixels = draw_tissue(size=(700, 500), seed=3).pixels
    faded = (255 - (255 - pixels) * np.linspace(0.5, 1, 700)[:, None]).astype(np.uint8)
    slide, area = slide_of(faded, 0.45), shapely.Polygon([(10, 10), (690, 30), (300, 490)])
    first, *others = (
        find(slide, qpmihc.load_model(name), area, tile_size=size) for size in (None, 96, 250)
    )
    assert len(first.objects) > 30
    for other in others:
        assert other.objects["class"].tolist() == first.objects["class"].tolist()
        assert_allclose(other.objects.bounds, first.objects.bounds, atol=0.05)
        assert other.tissue.equals(first.tissue)


@pytest.mark.parametrize("pixel_size", [(0.2527, 0.2527), (0.25, 0.5)])
def test_no_drift_in_the_far_corner(pixel_size):
    pixels, place = white(9001, 333), (8950.3, 290.6)
    paint_cell(pixels, *place, radius=9 / np.array(pixel_size))
    for model in (multiplex_model(), cells_model()):
        objects = find(slide_of(pixels, pixel_size), model, shapely.box(8800, 0, 9001, 333)).objects
        assert_allclose(centroids(objects.geometry), [place], atol=0.5)


def test_a_pale_cell_on_glass_is_found_and_is_tissue():
    pixels = white(300, 300)
    paint_cell(pixels, 151, 151, radius=3, strength=0.04)
    findings = find(slide_of(pixels), cells_model(bias=-0.1))
    assert len(findings.objects) == 1
    assert findings.tissue.contains(findings.objects.geometry[0])
    assert findings.tissue.area < 600


def test_unscanned_area_holds_no_objects_and_no_tissue():
    pixels, imaged = white(256, 128), np.arange(256) < np.full((128, 1), 128)
    pixels[:] = BLUE
    findings = find(slide_of(pixels, imaged=imaged), multiplex_model())
    assert findings.objects.total_bounds.tolist() == [0, 0, 128, 128]
    assert findings.tissue.bounds[2] <= 128


def test_cells_count_by_centroid_and_nests_are_clipped():
    pixels = white(300, 200)
    pixels[120:180, 50:250] = BLUE
    paint_cell(pixels, 97, 41), paint_cell(pixels, 103, 81)
    cell, nest = find(
        slide_of(pixels), multiplex_model(), shapely.box(-200, -200, 100, 400)
    ).objects.geometry
    assert cell.centroid.coords[0] == pytest.approx((97, 41)) and cell.bounds[2] > 100
    assert nest.bounds == (50, 120, 100, 180)


def test_only_what_is_near_a_region_is_read():
    windows = []

    class Watched(ArraySlide):
        is_pyramid = True

        def read_scaled(self, window, downsample=(1.0, 1.0)):
            windows.append((window, downsample))
            return super().read_scaled(window, downsample)

    slide, detector = Watched(white(5000, 2500), 0.5), Detector(cells_model(), "cpu")
    (chunk,) = detector.plan(slide, shapely.box(3000, 500, 3100, 600))
    windows.clear()
    detector.process(slide, chunk)
    assert (
        sum(window.width * window.height for window, _ in windows) < 600**2
    )  # the region, and 96 µm round it
    assert chunk.area_mm2 == pytest.approx(0.05**2)
    assert pickle.loads(pickle.dumps((detector, chunk))) == (detector, chunk)


def test_detect_takes_annotations_less_ignored_areas():
    pixels = white(300, 100)
    for x in (51, 151, 251):
        paint_cell(pixels, x, 51)
    regions = make_objects(
        shapely.box([0, 100], 0, 200, 100),
        {"class": ["Tumor", "Ignore*"], "object_type": "annotation"},
    )
    assert_allclose(
        centroids(qpmihc.detect(slide_of(pixels), cells_model(), regions).geometry),
        [(51, 51)],
        atol=0.01,
    )
    assert len(qpmihc.detect(ArraySlide(pixels, 0.5), cells_model())) == 3
    with pytest.raises(qpmihc.InputError, match="no area annotation"):
        qpmihc.detect(slide_of(pixels), cells_model(), regions.iloc[1:])


def test_nothing_found_is_an_empty_table():
    for model in (cells_model(), multiplex_model()):
        assert find(slide_of(white(50, 50)), model).objects.empty
        assert find(slide_of(white(50, 50)), model, shapely.box(500, 500, 600, 600)).objects.empty


def test_a_network_that_returns_nan_is_an_error_and_not_zero_cells():
    with pytest.raises(qpmihc.InputError, match="not numbers"):
        find(slide_of(white(64, 64)), cells_model(bias=float("nan")))


def test_bad_settings_are_named():
    with pytest.raises(qpmihc.InputError, match="default, nearest-color"):
        Detector(multiplex_model(), method="union")
    with pytest.raises(qpmihc.InputError, match="--pixel-size"):
        find(slide_of(white(64, 64), None), cells_model())
    with pytest.raises(qpmihc.InputError, match="too coarse"):
        find(slide_of(white(64, 64), 16), cells_model())


@pytest.mark.parametrize(
    ("method", "lengths"),
    [
        ("unet", [400, 100]),
        ("colorae", [40]),
        ("intersection", [40]),
        ("union", [400, 100]),
        ("union-anchor-ae", [400]),
        ("union-anchor-unet", [400, 100]),
    ],
)
def test_an_anchor_holds_its_whole_patch_across_a_seam(method, lengths):
    """A pale bar crosses a seam with its only strong end 300 px beyond it. A pale bar and a pale cell have none."""
    pixels, pale = white(CHUNK + 400, 128), (100, 100, 255)
    pixels[20:40, CHUNK - 60 : CHUNK + 340], pixels[80:100, CHUNK - 50 : CHUNK + 50] = pale, pale
    pixels[20:40, CHUNK + 300 : CHUNK + 340] = BLUE
    paint_cell(pixels, CHUNK + 201, 91, strength=0.7)
    objects = find(
        slide_of(pixels),
        ensemble_model(),
        shapely.box(CHUNK - 100, 0, CHUNK + 400, 128),
        method=method,
    ).objects
    bounds = objects[objects["class"] == "Blue"].bounds
    assert_allclose(bounds.maxx - bounds.minx, lengths, atol=4)
    assert (objects["class"] == "Red").sum() == (len(lengths) == 2)
