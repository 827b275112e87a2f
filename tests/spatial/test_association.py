import numpy as np
import pandas as pd
import pytest
from shapely import box
from shapely.affinity import translate

from benchmarks.patterns import c_shape, clustered, image_result, spaced_blobs, uniform
from benchmarks.spatial_validity import coverage, shift_p_values, shuffled_p_value
from qpmihc.core.geometry import union_of
from qpmihc.spatial.observed_tissue import ObservedTissue
from qpmihc.spatial.outline import Outline, as_points
from qpmihc.spatial.settings import SpatialSettings
from tests.spatial.common import FRAME, exported, row, table

TESTED = SpatialSettings(all_pairs=True, shifts=99)


def test_k_equals_spatstats_with_translation_correction(shared):
    cells = pd.read_csv(shared / "data/inform/sample_nn_spatstat.csv")
    expected, frame = pd.read_csv(shared / "data/inform/sample_K_spatstat.csv"), box(0, 0, 934, 700)
    points, radii = as_points(cells[["x", "y"]].to_numpy()), expected["r"].to_numpy()
    window, rng = ObservedTissue(Outline.of(frame), frame.area, radii[-1]), np.random.default_rng(0)
    every = window.weighted_pairs(points, points, np.arange(len(points)), radii, rng)
    np.testing.assert_allclose(
        every * frame.area / len(points) / (len(points) - 1), expected["K_translate"], rtol=1e-5
    )
    cd8, ck = points[cells["type"] == "CD8+"], points[cells["type"] == "CK+"]
    cross = window.weighted_pairs(cd8, ck, np.full(len(cd8), -1), radii, rng)
    np.testing.assert_allclose(
        cross * frame.area / len(cd8) / len(ck), expected["Kcross_translate"], rtol=1e-5
    )


def test_the_edge_correction_follows_the_true_shape():
    region = c_shape() | box(1200, 0, 1400, 300)
    window = ObservedTissue(Outline.of(region), region.area, 100)
    found = window.weighted_pairs(
        np.array([100 + 100j]),
        np.array([160 + 30j]),
        np.array([-1]),
        np.array([100.0]),
        np.random.default_rng(0),
    )
    assert found[0] == pytest.approx(
        region.area / (region & translate(region, 60, -70)).area, rel=0.005
    )


def test_independent_uniform_cells_in_a_c_give_poissons_g_and_l(tmp_path):
    rng, region = np.random.default_rng(0), c_shape()
    classes = {"A": uniform(region, 5000, rng), "B": uniform(region, 1500, rng)}
    out = exported(
        tmp_path, image_result(classes, region, unanalysed=FRAME - region), settings=TESTED
    )
    curves = table(out, "curves", level="case", from_class="A", to_class="B").set_index("radius_um")
    np.testing.assert_allclose(curves["l_um"], curves.index, rtol=0.025)
    poisson = 1 - np.exp(-len(classes["B"]) / region.area * np.pi * curves.index[:3] ** 2)
    np.testing.assert_allclose(curves["g"].iloc[:3], poisson, atol=0.03)


def test_on_independent_clusters_the_test_keeps_its_nominal_rate_where_shuffling_does_not():
    rng, region, shifted, shuffled = np.random.default_rng(0), c_shape(1200), [], []
    for seed in range(100):
        classes = {
            "CD8": clustered(region, 30, 12, 20, rng),
            "CK": clustered(region, 20, 30, 30, rng),
        }
        shifted.append(shift_p_values(classes, region, seed, shifts=39)["near"])
        shuffled += [shuffled_p_value(*classes.values(), rng)] if seed < 10 else []
    assert 1 <= np.sum(np.array(shifted) <= 0.05) <= 11
    assert 0.41 < np.mean(shifted) < 0.61
    assert np.mean(np.array(shuffled) <= 0.05) > 0.5


def test_cells_that_hug_nests_and_shun_their_insides_are_found_out_and_the_seed_fixes_the_result(
    tmp_path,
):
    rng = np.random.default_rng(0)
    nests = spaced_blobs(1000, 16, 40, 1, rng)
    stroma, rim = FRAME - union_of(nests), (union_of(nests).buffer(20) - union_of(nests)) & FRAME
    classes = {
        "Hugging": np.vstack([uniform(stroma, 400, rng), uniform(rim, 200, rng)]),
        "Even": uniform(stroma, 5000, rng),
    }
    first, again = (
        exported(tmp_path / name, image_result(classes | {"K17": nests}, FRAME), settings=TESTED)
        for name in "ab"
    )
    near, inside = (
        row(first, "tests", level="case", from_class="Hugging", to_class="K17", zone=zone)
        for zone in ("near", "inside")
    )
    assert near["effect_ratio"] > 1.8
    assert inside["effect_ratio"] == 0
    assert near["p_value"] == inside["p_value"] == 0.01
    even = row(first, "tests", level="case", from_class="Even", to_class="K17", zone="near")
    assert even["effect_ratio"] == pytest.approx(1, abs=0.08)
    assert even["p_value"] > 0.05
    assert (first / "tests.csv").read_text() == (again / "tests.csv").read_text()


def test_a_cases_effect_is_summed_observed_over_summed_expected_and_few_cells_get_no_p_value(
    tmp_path,
):
    rng = np.random.default_rng(0)
    images = [
        image_result(
            {"A": uniform(FRAME, count, rng), "B": uniform(FRAME, 300, rng)}, FRAME, name=str(count)
        )
        for count in (5, 900)
    ]
    tests = table(exported(tmp_path, *images, settings=TESTED), "tests", from_class="A")
    own, case = tests[tests["level"] == "image"], tests.iloc[-1]
    assert case["effect_ratio"] == pytest.approx(own["observed"].sum() / own["expected"].sum())
    assert tests["p_value"].isna().tolist() == [True, False, False]


def test_the_shares_interval_covers_patchy_tissue_where_the_binomial_one_does_not():
    from_blocks, binomial, width = coverage((2000, 2000), 300, np.random.default_rng(0), 200)
    assert from_blocks >= 91
    assert binomial < 50
    assert width < 8
