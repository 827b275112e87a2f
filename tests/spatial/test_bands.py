import numpy as np
import pytest
import shapely
from shapely import Point, box

from benchmarks.patterns import c_shape, cell_outlines, image_result, spaced_blobs, uniform
from qpmihc.core.geometry import union_of
from qpmihc.results.band_shapes import band_objects
from qpmihc.results.measure import measure
from qpmihc.spatial.bands import Split, band_areas
from qpmihc.spatial.outline import Outline, shared_area
from qpmihc.spatial.settings import SpatialSettings
from tests.spatial.common import FRAME, exported, row, table

EDGES = np.arange(-20, 101, 10.0)
RNG = np.random.default_rng(0)
GLANDS = [
    Point(at).buffer(70, 32) - Point(at).buffer(25, 32)
    for at in [(200, 150), (750, 200), (150, 820), (600, 800)]
]
LUMENS = union_of([shapely.Polygon(gland.interiors[0]) for gland in GLANDS])


def areas_of(target, tissue, edges):
    outline, window = Outline.of(target), Outline.of(tissue)
    inside = shared_area(outline, target.area, window)
    return band_areas(Split(window, tissue.area, outline, inside, outline.divided(2)), edges)


@pytest.mark.parametrize(
    ("target", "tissue", "edges"),
    [
        (box(300, 300, 700, 700), FRAME, EDGES),
        (union_of(GLANDS), c_shape() - LUMENS, EDGES),
        (union_of(GLANDS), c_shape() - LUMENS, np.arange(-2, 6.0)),
        (
            union_of(spaced_blobs(500, 30, 60, 1, RNG)),
            box(0, 0, 450, 450) - union_of(spaced_blobs(500, 16, 9, 1, RNG)),
            EDGES,
        ),
        (Point(9000, 9000).buffer(40), box(0, 0, 20_000, 20_000), np.array([0, 25, 500.0])),
        (box(-50, -50, 20, 20), box(0, 0, 60, 45), EDGES),
        (
            union_of(GLANDS),
            FRAME - union_of(GLANDS).buffer(11.3),
            EDGES,
        ),  # tissue that ends along a band
    ],
)
def test_band_areas_are_within_half_a_percent_of_buffers(target, tissue, edges):
    within = [(target.buffer(edge, quad_segs=64) & tissue).area for edge in edges]
    expected, found = np.diff([0, *within, tissue.area]), areas_of(target, tissue, edges)
    assert (np.abs(found - expected) <= 0.005 * np.maximum(expected, 10_000)).all()
    assert found.sum() == pytest.approx(tissue.area)


def test_the_area_of_a_target_is_exact_inside_the_tissue_and_clipped_outside():
    nest = box(100, 100, 300, 200)
    assert shared_area(Outline.of(nest), nest.area, Outline.of(FRAME)) == 20_000
    assert shared_area(
        Outline.of(nest), nest.area, Outline.of(box(0, 0, 150, 900))
    ) == pytest.approx(5000, rel=1e-5)
    assert shared_area(Outline.of(FRAME), FRAME.area, Outline.of(nest)) == pytest.approx(
        20_000, rel=1e-5
    )
    assert shared_area(Outline.of(nest), nest.area, Outline.of(box(500, 100, 600, 200))) == 0


def test_uniform_cells_in_a_c_with_a_hole_round_glands_with_lumens_give_a_flat_profile(tmp_path):
    rng, tissue = np.random.default_rng(1), c_shape() - LUMENS
    classes = {
        "Points": uniform(tissue, 60_000, rng),
        "Large": cell_outlines(uniform(tissue, 12_000, rng), rng),
    }
    bands = table(
        exported(tmp_path, image_result(classes | {"K17": GLANDS}, c_shape(), tissue=tissue)),
        "bands",
        level="case",
    )
    assert len(bands) == 28
    assert (np.abs(bands["enrichment"] - 1) < 3.5 / np.sqrt(bands["expected_count"])).all()
    assert bands["enrichment"][bands["class"] == "Points"].std() < 0.03


def test_bands_are_closed_below_and_count_centroids_with_the_outline_histogram_apart(tmp_path):
    cells = [box(x - 3, 497, x + 3, 503) for x in (410, 400, 390, 379)]
    out = exported(tmp_path, image_result({"CD8": cells, "K17": [box(400, 100, 900, 900)]}, FRAME))
    bands = table(out, "bands", level="image").set_index("from_um").loc[[-10, 0, 10, 20]]
    assert bands["count"].tolist() == [1, 1, 1, 1]
    np.testing.assert_array_equal(bands["outline_count"], [np.nan, 3, 1, 0])
    assert bands["band_area_mm2"][0] == pytest.approx((2600 * 10 + np.pi * 100) / 1e6, rel=0.005)


def test_two_flat_slides_of_unlike_density_pool_to_an_enrichment_of_one(tmp_path):
    rng = np.random.default_rng(2)
    dense = image_result(
        {"CD8": uniform(FRAME, 60_000, rng), "K17": spaced_blobs(1000, 64, 40, 1, rng)}, FRAME
    )
    sparse = image_result(
        {"CD8": uniform(FRAME, 3000, rng), "K17": GLANDS[:1]}, FRAME, name="other"
    )
    bands = table(exported(tmp_path, dense, sparse), "bands", level="case").query(
        "expected_count > 2000"
    )
    np.testing.assert_allclose(bands["enrichment"], 1, atol=0.05)
    naive = bands["density_per_mm2"] / row(tmp_path, "cases")["Tissue_CD8_density_per_mm2"]
    assert naive.max() > 1.7


def test_bands_round_a_class_of_cells_lie_outside_only(tmp_path):
    out = exported(
        tmp_path, image_result({"CD8": [(500, 515)], "CK": [(500, 500)]}, FRAME, target="CK")
    )
    bands = table(out, "bands", level="case")
    assert set(bands["class"]) == {"CD8"}
    assert bands["count"].tolist() == [0, 1, *[0] * 9]
    assert bands["band_area_mm2"].iloc[9] == pytest.approx(
        np.pi * (100**2 - 90**2) / 1e6, rel=0.005
    )


def test_band_polygons_match_buffers_across_tiles():
    frame, nest = box(0, 0, 10_000, 1500), box(200, 500, 9500, 900)
    result = image_result({"CD8": [(1, 1)], "K17": [nest]}, frame, pixel_size_um=(0.5, 0.5))
    bands = band_objects(measure(result, SpatialSettings(band_edges_um=(-10, 0, 20))))
    assert bands["name"].tolist() == ["-10 to 0 µm from K17", "0 to 20 µm from K17"]
    for found, expected in zip(
        bands.geometry, [nest - nest.buffer(-20), nest.buffer(40) - nest], strict=True
    ):
        assert found.is_valid
        assert len(found.geoms) == 1
        assert (found ^ expected).area < 0.12 * expected.area
