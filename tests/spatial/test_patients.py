"""Nothing reaches from one case, or one TMA core, into another."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
from shapely import box

from benchmarks.patterns import cell_outlines, image_result, uniform
from qpmihc import InputError
from qpmihc.core.geometry import union_of
from qpmihc.core.objects import make_objects
from qpmihc.inputs.cases import case_of
from qpmihc.inputs.images import ImageInput
from qpmihc.inputs.tma import cores_with_cases, specimens
from qpmihc.results.store import read_image, with_tissue
from qpmihc.spatial.settings import SpatialSettings
from qpmihc.study.margin import with_margin
from tests.spatial.common import FRAME, exported, row, table

IMAGE = ImageInput("tma", None)
LEFT, RIGHT = box(0, 0, 400, 400), box(400, 0, 800, 400)


def cores(shapes, names, cases=None):
    metadata = [{"Case ID": case} for case in cases] if cases else None
    found = make_objects(shapes, {"object_type": "tma_core", "name": names, "metadata": metadata})
    return cores_with_cases(
        found.assign(id=[f"core {at}" for at in range(len(shapes))]), IMAGE, None
    )


def array(classes, regions, **info):
    return replace(
        image_result(classes, FRAME, **info),
        regions=with_tissue(regions.reset_index(drop=True), FRAME),
    )


@pytest.mark.parametrize("cases", ["AB", "AA"])
def test_a_core_with_no_target_has_no_distance_to_its_neighbours(tmp_path, cases):
    classes = {"CD8": [(350, 200), (410, 200)], "K17": [box(200, 100, 300, 300)]}
    out = exported(tmp_path, array(classes, cores([LEFT, RIGHT], ["A-1", "A-2"], cases)))
    np.testing.assert_equal(table(out, "regions")["CD8_to_K17_median_um"].tolist(), [50, np.nan])
    np.testing.assert_equal(
        read_image(out / "images/0").objects["Distance to K17 µm"][:2].tolist(), [50, np.nan]
    )
    flags = table(out, "cases").set_index("case")["flags"]
    assert flags.str.contains("no_target").to_dict() == (
        {"A": False, "B": True} if cases == "AB" else {"A": True}
    )


def test_a_lone_analysed_core_does_not_see_the_objects_of_the_others(tmp_path):
    result = array(
        {"CD8": [(390, 200)], "K17": [box(450, 100, 600, 300)]},
        cores([LEFT], ["A-1"]),
        task="imported",
    )
    assert np.isnan(row(exported(tmp_path, result), "cases")["TMA core_CD8_to_K17_median_um"])


def test_a_nest_across_two_cores_is_cut_and_the_cut_is_no_edge(tmp_path):
    nest = box(390, 0, 500, 100) | box(405, 0, 500, 400)
    result = array(
        {"CD8": [(395, 300), (399, 50)], "K17": [nest]}, cores([LEFT, RIGHT], ["1", "2"], "AB")
    )
    objects = read_image(exported(tmp_path, result) / "images/0").objects
    assert objects["Distance to K17 µm"][:2].tolist() == [200, 0]
    assert objects["Signed distance to K17 µm"][1] == -9


@pytest.mark.parametrize("task", ["multiplex", "cells"])
def test_no_number_of_a_case_depends_on_what_lies_in_the_next_core(tmp_path, task):
    def case_a(seed):
        own, other = np.random.default_rng(0), np.random.default_rng(seed)
        classes = {
            name: np.append(
                cell_outlines(uniform(LEFT.buffer(-6), 150, own), own),
                cell_outlines(uniform(RIGHT.buffer(-6), 100 * seed, other), other),
            )
            for name in ("Positive", "Negative")
        }
        classes["K17"] = [box(50, 50, 150, 150), box(405, 100 * seed, 600, 100 * seed + 80)]
        result = array(classes, cores([LEFT, RIGHT], ["1", "2"], "AB"), task=task)
        settings = SpatialSettings(all_pairs=True, shifts=9, neighbours=2, count_within_um=(30,))
        out = exported(tmp_path / str(seed), result, settings=settings)
        objects = read_image(out / "images/0").objects
        return row(out, "cases", case="A"), objects[objects.within(LEFT)].filter(
            regex="µm|censored"
        )

    (first, first_cells), (second, second_cells) = case_a(1), case_a(2)
    pd.testing.assert_series_equal(first, second)
    np.testing.assert_array_equal(first_cells, second_cells)
    assert first.notna().sum() > 80


def test_flags_are_judged_for_each_case(tmp_path):
    cells = np.vstack([uniform(LEFT, 200, np.random.default_rng(0)), [(700, 200)]])
    classes = {"CD8": cells, "K17": [box(100, 100, 300, 300), box(650, 200, 658, 208)]}
    cases = table(
        exported(tmp_path, array(classes, cores([LEFT, RIGHT], ["1", "2"], "AB"))), "cases"
    ).set_index("case")
    assert cases["flags"].fillna("").to_dict() == {"A": "", "B": "scarce_target; few_cells"}
    assert cases["TMA core_CD8_to_K17_median_um"].isna().to_dict() == {"A": False, "B": True}


def test_cores_with_no_name_or_one_name_are_cases_of_their_own():
    found = cores(
        [box(x, 0, x + 100, 100) for x in range(0, 1000, 200)], ["A-1", None, None, "B-1", "B-1"]
    )
    assert [own["Case ID"] for own in found["metadata"]] == [
        "tma A-1",
        "tma core at (250, 50)",
        "tma core at (450, 50)",
        "tma B-1 at (650, 50)",
        "tma B-1 at (850, 50)",
    ]


@pytest.mark.parametrize("nobody", ["NA", " n/a", "nan", "?"])
def test_a_placeholder_is_no_case(nobody):
    with pytest.raises(InputError, match=r"have no 'Case ID': 2, 3"):
        cores([box(x, 0, x + 100, 100) for x in (0, 200, 400)], list("123"), ["P1", nobody, nobody])
    with pytest.raises(InputError, match="gives no case"):
        case_of(ImageInput("slide", None, {"Patient": nobody}), "Patient")


def test_a_cell_where_two_cores_overlap_counts_for_the_nearer_one(tmp_path):
    circles = shapely.buffer(shapely.points([(300, 500), (700, 500)]), 300)
    out = exported(
        tmp_path,
        array({"CD8": [(450, 500), (490, 520), (550, 500)]}, cores(circles, ["1", "2"], "AB")),
    )
    cases = table(out, "cases")
    assert cases["TMA core_CD8_count"].tolist() == [2, 1]
    assert cases["TMA core_tissue_area_mm2"].sum() == pytest.approx(union_of(circles).area / 1e6)


def test_regions_that_do_not_name_their_core_go_with_the_core_beneath():
    shapes = [LEFT, box(500, 0, 900, 400), box(600, 10, 700, 100)]
    regions = make_objects(
        shapes,
        {"object_type": ["tma_core", "tma_core", "annotation"], "metadata": {"Case ID": "A"}},
    )
    assert specimens(regions) == [[0], [1, 2]]


def test_the_margin_of_an_image_with_one_region_stays_in_its_case(tmp_path):
    results = [
        image_result({"CD8": [(405, 500)] * count}, FRAME, name=case, case=case)
        for count, case in enumerate("AB", 1)
    ]
    out = exported(
        tmp_path,
        *(with_margin(one, np.array([box(0, 0, 400, 1000)]), "Tumor", 100) for one in results),
    )
    assert table(out, "cases").set_index("case")["Invasive margin_CD8_count"].to_dict() == {
        "A": 1,
        "B": 2,
    }
    assert "the band 100 µm wide centred on the edge of the drawn Tumor" in (
        out / "report.html"
    ).read_text("utf-8")


def test_a_margin_does_not_reach_into_the_next_core(tmp_path):
    result = array({"CD8": [(395, 200), (405, 200)]}, cores([LEFT, RIGHT], ["1", "2"], "AB"))
    cases = table(
        exported(tmp_path, with_margin(result, np.array([box(100, 100, 390, 300)]), "Tumor", 100)),
        "cases",
    )
    np.testing.assert_equal(cases["Invasive margin_CD8_count"].tolist(), [1, np.nan])
    assert cases["flags"].str.contains("no_margin").tolist() == [False, True]


def test_a_margin_that_was_only_partly_analysed_is_withheld_and_the_centre_is_not(tmp_path):
    region = box(0, 0, 650, 1000)
    result = image_result(
        {"CD8": [(500, 500), (400, 410)]}, region, size=(1000, 1000), unanalysed=FRAME - region
    )
    case = row(
        exported(tmp_path, with_margin(result, np.array([box(350, 350, 650, 650)]), "Tumor", 200)),
        "cases",
    )
    np.testing.assert_equal(
        case[["Invasive margin_CD8_count", "Tumor centre_CD8_count"]].tolist(), [np.nan, 1]
    )
