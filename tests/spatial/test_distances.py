from dataclasses import replace

import numpy as np
import pytest
import shapely
from scipy import stats
from shapely import box

from benchmarks.patterns import cell_outlines, image_result, spaced_blobs, uniform
from qpmihc import InputError
from qpmihc.results.measure import measure
from qpmihc.spatial.censoring import estimated_median, estimated_shares, kaplan_meier
from qpmihc.spatial.settings import SpatialSettings
from tests.spatial.common import FRAME

NEST = box(400, 400, 600, 600) - box(480, 480, 520, 520)


def of_class(result, name, column, **settings):
    objects = measure(result, SpatialSettings(**settings)).objects
    return objects[column][objects["class"] == name].tolist()


def test_signed_distance_tells_inside_on_outside_and_in_a_hole_apart():
    result = image_result(
        {"CD8": [(430, 500), (400, 500), (390, 500), (500, 505)], "K17": [NEST]}, FRAME
    )
    assert of_class(result, "CD8", "Signed distance to K17 µm") == [-30, 0, 10, 15]
    assert of_class(result, "CD8", "Distance to K17 µm") == [0, 0, 10, 15]


def test_distances_run_outline_to_outline_both_ways_or_from_centroids():
    result = image_result({"CD8": [box(370, 490, 380, 500)], "K17": [NEST]}, FRAME)
    assert (
        of_class(result, "CD8", "Distance to K17 µm")
        == of_class(result, "K17", "Distance to CD8 µm")
        == [20]
    )
    assert of_class(result, "CD8", "Distance to K17 µm", centroids=True) == [25]
    assert of_class(result, "K17", "Distance to CD8 µm", centroids=True) == [25]


def test_unequal_pixel_sizes_are_both_honoured():
    cells = [box(370, 490, 380, 500), box(490, 370, 500, 380)]
    result = image_result({"CD8": cells, "K17": [NEST]}, FRAME, pixel_size_um=(0.25, 0.5))
    assert of_class(result, "CD8", "Distance to K17 µm") == [5, 10]
    assert of_class(result, "CD8", "Signed distance to K17 µm") == [6.25, 12.5]
    assert of_class(result, "CD8", "Distance to K17 µm", centroids=True) == [6.25, 12.5]


def test_unanalysed_tissue_and_the_images_edge_censor_and_glass_does_not():
    cells = [(310, 500), (500, 310), (500, 950), (390, 500)]
    region, left = box(300, 300, 700, 1000), box(0, 0, 300, 1000)
    result = image_result({"CD8": cells, "K17": [NEST]}, region, unanalysed=left, size=(1000, 1000))
    assert of_class(result, "CD8", "Distance to K17 censored") == [1, 0, 1, 0]


def test_censoring_equals_brute_force_for_outlined_cells():
    rng = np.random.default_rng(0)
    gap = shapely.Point(300, 300).buffer(120)
    cells, nests = (
        cell_outlines(uniform(FRAME - gap, 600, rng), rng),
        spaced_blobs(1000, 9, 150, 0.5, rng),
    )
    result = image_result(
        {"CD8": cells, "K17": nests}, FRAME - gap, unanalysed=gap, pixel_size_um=(0.5, 0.5)
    )
    border = np.minimum(shapely.distance(cells, gap), shapely.distance(cells, FRAME.exterior))
    expected = border < shapely.distance(cells, shapely.union_all(nests))
    assert 100 < expected.sum() < 500
    assert of_class(result, "CD8", "Distance to K17 censored") == expected.tolist()


def test_where_the_region_cut_a_nest_is_no_edge_of_the_tumour():
    result = image_result({"CD8": [(5, 500)], "K17": [box(0, 0, 200, 1000)]}, FRAME)
    assert of_class(result, "CD8", "Signed distance to K17 µm") == [-195]


def test_overlapping_targets_have_one_edge():
    result = image_result(
        {"CD8": [(505, 500)], "K17": [box(400, 300, 510, 700), box(500, 300, 600, 700)]}, FRAME
    )
    assert of_class(result, "CD8", "Signed distance to K17 µm") == [-95]


def test_no_target_gives_an_empty_distance_that_is_censored():
    result = image_result({"CD8": [(5, 500)], "K17": []}, FRAME)
    assert np.isnan(
        of_class(result, "CD8", "Distance to K17 µm")
        + of_class(result, "CD8", "Signed distance to K17 µm")
    ).all()
    assert of_class(result, "CD8", "Distance to K17 censored") == [1]


def test_neighbours_ids_counts_groups_and_derived_classes():
    classes = {"CD3": [(100, 100), (100, 130)], "CD3: CD8": [(100, 110)], "CD20": [(104, 103)]}
    result, chosen = (
        image_result(classes, FRAME),
        {"all_pairs": True, "neighbours": 2, "count_within_um": (10,)},
    )
    assert of_class(result, "CD3", "Distance to CD3 µm", **chosen) == [30, 30]
    assert of_class(result, "CD3", "Distance to CD3 µm", include_derived=True, **chosen) == [10, 20]
    assert of_class(
        result, "CD3", "Distance to CD3 neighbour 2 µm", include_derived=True, **chosen
    ) == [30, 30]
    assert (
        of_class(result, "CD3", "Nearest CD3 id", **chosen) == result.objects["id"][[1, 0]].tolist()
    )
    chosen["groups"] = {"Others": ("CD20", "CD3: CD8")}
    assert of_class(result, "CD3", "Num Others within 10 µm", **chosen) == [2, 0]


def test_measuring_again_replaces_our_measurements_and_keeps_qupaths():
    result = image_result({"CD8": [(390, 500)], "CD4": [(1, 1)], "K17": [NEST]}, FRAME)
    result.objects["Distance to detection CD4 µm"] = 7.0
    again = measure(
        measure(result, SpatialSettings(all_pairs=True, neighbours=2, count_within_um=(5,)))
    )
    assert list(again.objects) == list(measure(result).objects)
    assert (again.objects["Distance to detection CD4 µm"] == 7).all()


def test_planes_are_never_pooled():
    result = image_result({"CD8": [(390, 500)], "K17": [NEST]}, FRAME)
    with pytest.raises(InputError, match="planes are never pooled"):
        measure(replace(result, objects=result.objects.assign(z=[0, 1])))


def test_kaplan_meier_equals_scipys():
    rng = np.random.default_rng(0)
    distance, border = rng.exponential(30, 500).round(), rng.uniform(0, 80, 500).round()
    data = stats.CensoredData(distance[distance <= border], right=border[distance > border])
    radii, found = np.arange(0.0, 70), kaplan_meier(distance, border)
    expected = stats.ecdf(data).cdf.evaluate(radii)
    np.testing.assert_allclose(estimated_shares(*found, radii), expected)
    assert estimated_median(*found) == radii[np.argmax(expected >= 0.5)]
    assert np.isnan(estimated_shares(*found, np.array([200.0])))


def test_the_kaplan_meier_median_is_the_median_without_censoring_and_empty_with_too_much():
    distance = np.array([1.0, 2, 6, 9])
    assert estimated_median(*kaplan_meier(distance, np.full(4, 99.0))) == 4
    assert np.isnan(estimated_median(*kaplan_meier(distance, np.full(4, 1.5))))
