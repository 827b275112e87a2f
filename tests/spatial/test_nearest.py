import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.patterns import blobs, cell_outlines, giant_nest
from qpmihc import nearest_distances
from qpmihc.spatial.nearest import nearest
from qpmihc.spatial.neighbours import count_within, k_nearest
from qpmihc.spatial.outline import Outline, as_points

AWKWARD = shapely.from_wkt(
    [
        "POLYGON ((0 0, 40 0, 40 40, 0 40, 0 0), (10 10, 30 10, 30 30, 10 30, 10 10))",
        "POLYGON ((18 18, 22 18, 22 22, 18 22, 18 18))",  # in that hole
        "POLYGON ((2 2, 4 2, 4 4, 2 2))",  # wholly inside
        "POLYGON ((40 40, 50 40, 50 50, 40 40))",  # meets at a corner
        "POLYGON ((-5 19, 45 19, 45 19.001, -5 19))",  # a sliver with no vertex inside
        "POLYGON ((60 0, 70 0, 70 0, 70 10, 60 10, 60 0), (60 0, 65 2, 62 5, 60 0))",
        "POLYGON ((90 9, 90 9, 90 9, 90 9))",
        "MULTIPOLYGON (((80 80, 82 80, 82 82, 80 80)), ((34 34, 36 34, 36 36, 34 34)))",
        "POLYGON ((-99 -99, 99 -99, 99 -20, -99 -20, -99 -99))",
        "LINESTRING (55 20, 75 35, 55 50)",
        "LINESTRING (9 70, 9 70)",
        "POINT (20 12)",
        "POINT (0 0)",
        "POINT (0 -50)",
        "MULTIPOINT (100 100, 5 35)",
        "GEOMETRYCOLLECTION (POINT EMPTY, POINT (70 70), MULTIPOLYGON (((0 90, 9 90, 9 99, 0 90))))",
    ]
)
FAR_AND_DETAILED = shapely.Point(9000, 9000).buffer(5, quad_segs=50)
"""Makes the search go through the index of edges."""


def brute_force(sources, targets):
    return shapely.distance(np.asarray(sources)[:, None], np.asarray(targets)[None])


@pytest.mark.parametrize("extra", [[], [FAR_AND_DETAILED]])
def test_awkward_shapes_equal_brute_force_one_target_at_a_time(extra):
    for target in AWKWARD:
        expected = brute_force(AWKWARD, [target])[:, 0]
        np.testing.assert_allclose(
            nearest_distances(AWKWARD, [target, *extra]), expected, atol=1e-9
        )


@given(st.integers(0, 10_000), st.sampled_from([8, 400]), st.sampled_from([0, 1e5]))
def test_random_shapes_equal_brute_force_both_ways_and_name_a_nearest_target(
    seed, vertices, offset
):
    rng = np.random.default_rng(seed)
    nests = blobs(rng.uniform(0, 300, (6, 2)) + offset, rng.uniform(2, 60, 6), vertices, 0.3, rng)
    xy = rng.uniform(0, 300, (40, 2)) + offset
    cells = np.append(cell_outlines(xy[:30], rng), shapely.points(xy[30:]))
    for sources, targets in ((cells, nests), (nests, cells), (nests, cells[30:])):
        everything, found = brute_force(sources, targets), nearest(sources, targets)
        np.testing.assert_allclose(found.distance, everything.min(axis=1), atol=1e-8)
        np.testing.assert_allclose(
            everything[np.arange(len(sources)), found.target], found.distance, atol=1e-8
        )
        assert ((found.distance == 0) == (everything.min(axis=1) == 0)).all()


def test_a_large_nest_with_holes_equals_brute_force():
    rng = np.random.default_rng(0)
    nest, cells = (
        giant_nest(1000, 4000, 25, rng),
        cell_outlines(rng.uniform(0, 1000, (300, 2)), rng),
    )
    np.testing.assert_allclose(
        nearest_distances(cells, [nest]), shapely.distance(cells, nest), atol=1e-9
    )


def test_a_slide_searched_in_strips_gives_the_same_distances(monkeypatch):
    rng = np.random.default_rng(0)
    nests = blobs(rng.uniform(0, 2000, (20, 2)), rng.uniform(5, 200, 20), 150, 0.2, rng)
    cells = cell_outlines(rng.uniform(0, 2000, (300, 2)), rng)
    monkeypatch.setattr("qpmihc.spatial.nearest._VERTICES_IN_A_STRIP", 300)
    expected = brute_force(cells, nests)
    np.testing.assert_allclose(nearest_distances(cells, nests), expected.min(axis=1), atol=1e-9)
    np.testing.assert_allclose(nearest_distances(nests, cells), expected.min(axis=0), atol=1e-9)


def test_no_target_and_an_empty_source_give_nan_and_never_zero():
    sources = gpd.GeoSeries([shapely.Point(0, 0), None, shapely.Polygon()], index=[7, 8, 9])
    assert np.isnan(nearest_distances(sources, [])).all()
    assert np.isnan(nearest_distances(sources, [None, shapely.Polygon()])).all()
    np.testing.assert_array_equal(
        nearest_distances(sources, [None, shapely.Point(3, 4)]), [5, np.nan, np.nan]
    )
    assert nearest_distances([], sources).shape == (0,)


@given(st.integers(0, 10_000), st.integers(1, 4), st.booleans())
def test_k_nearest_and_counts_equal_brute_force_without_the_cell_itself(seed, k, as_points):
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, 80, (25, 2))
    cells = shapely.points(xy) if as_points else blobs(xy, rng.lognormal(1, 0.8, 25), 9, 0.2, rng)
    own = np.where(np.arange(25) < 10, np.arange(25), -1)
    everything = brute_force(cells, cells[:10])
    everything[np.arange(10), np.arange(10)] = np.inf
    np.testing.assert_allclose(
        k_nearest(cells, cells[:10], k, own)[0], np.sort(everything)[:, :k], atol=1e-9
    )
    for radius in (0, 15):
        np.testing.assert_array_equal(
            count_within(cells, cells[:10], radius, own), (everything <= radius).sum(axis=1)
        )


def test_a_cell_is_not_its_own_neighbour_but_its_twin_is():
    cells = shapely.points([(0, 0), (0, 0), (0, 0), (3, 4)])
    distance, which = k_nearest(cells, cells, 4, np.arange(4))
    np.testing.assert_array_equal(distance, [[0, 0, 5, np.nan]] * 3 + [[5, 5, 5, np.nan]])
    assert not (which == np.arange(4)[:, None]).any()


@given(st.integers(0, 10_000), st.sampled_from([2.0, 1000.0]))
def test_distance_to_an_outline_is_exact_whatever_the_length_of_its_edges(seed, longest):
    rng = np.random.default_rng(seed)
    shapes = np.append(
        blobs(rng.uniform(100, 300, (2, 2)), np.array([20, 5]), 200, 0.3, rng), AWKWARD[[0, 8]]
    )
    xy = rng.uniform(-50, 300, (200, 2))
    expected = brute_force(shapely.points(xy), shapely.boundary(shapes)).min(axis=1)
    np.testing.assert_allclose(
        Outline.of(shapes).divided(longest).distance(as_points(xy)), expected, atol=1e-9
    )


def test_nearest_distances_equal_spatstats(shared):
    cells = pd.read_csv(shared / "data/inform/sample_nn_spatstat.csv")
    points = shapely.points(cells[["x", "y"]].to_numpy())
    for name in cells["type"].unique():
        wanted = (cells["type"] == name).to_numpy()
        np.testing.assert_allclose(
            nearest_distances(points[~wanted], points[wanted]), cells[f"nn_{name}"][~wanted]
        )
