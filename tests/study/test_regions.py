from dataclasses import replace

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from qpmihc.core.errors import InputError
from qpmihc.core.objects import OUR_ID_PREFIX
from qpmihc.core.regions import excluded_area, select_regions, trim_regions
from qpmihc.inputs.images import ImageInput, open_inputs
from qpmihc.inputs.settings import Settings
from qpmihc.inputs.survey import NoRegion, check_classes, survey
from qpmihc.slides.array import ArraySlide
from tests.study.helpers import annotations, core, drawn, save_image

SQUARE = (0, 0, 10, 10)
BLANK = ImageInput("blank", None, pixels=ArraySlide(np.full((100, 200, 3), 200, np.uint8), 0.5))


def surveyed(*each, image=BLANK, **settings):
    return survey(image, Settings(**settings), annotations(*each))


def test_by_default_regions_are_the_users_area_annotations_without_a_star():
    objects = annotations(
        drawn("Tumor", SQUARE),
        drawn(None, SQUARE),
        drawn("Region*", SQUARE),
        drawn("Ignore*", SQUARE),
        drawn("Stroma", shapely.LineString([(0, 0), (5, 5)])),
        drawn("CD8", [(1, 1)]),
        drawn("Cell", SQUARE, object_type="detection"),
        drawn("Band", SQUARE, source="qpmihc 1"),
        drawn("Band", SQUARE, id=OUR_ID_PREFIX + "0000-8000-8000-000000000000"),
    )
    assert list(select_regions(objects)["class"]) == ["Tumor", "Unclassified"]


def test_a_named_class_takes_its_derived_classes_in_any_letter_case():
    objects = annotations(
        *(drawn(name, SQUARE) for name in ("Tumor", "Tumor: Core", "Tumorous", "Core", "Region*"))
    )
    assert list(select_regions(objects, ["tumor"])["class"]) == ["Tumor", "Tumor: Core"]
    assert list(select_regions(objects, ["Tumor:core", "Region*"])["class"]) == [
        "Tumor: Core",
        "Region*",
    ]


def test_ignored_and_excluded_areas_are_subtracted():
    found = surveyed(
        drawn("Tumor", (0, 0, 100, 100)),
        drawn("Ignore*", (0, 0, 10, 10)),
        drawn("Necrosis: focal", (5, 0, 20, 10)),
        drawn("Ignore*", (50, 50, 60, 60), z=1),
        exclude_classes=["necrosis"],
    )
    assert list(found.regions["class"]) == ["Tumor"]
    assert found.area.area == 100 * 100 - 200


def test_only_the_part_on_the_image_is_area_and_overlaps_count_once():
    found = surveyed(drawn("Tumor", (-200, -200, 50, 50)), drawn("Tumor", (40, 0, 60, 50)))
    assert list(found.regions.area) == [2500, 1000]
    assert found.area.area == 3000


boxes = st.tuples(*[st.integers(-10, 30)] * 2, *[st.integers(1, 25)] * 2).map(
    lambda box: (box[0], box[1], box[0] + box[2], box[1] + box[3])
)


@given(st.lists(boxes, min_size=1, max_size=3), st.lists(boxes, max_size=3))
def test_trimmed_areas_equal_a_count_of_pixels(regions, ignored):
    def covered(box):
        y, x = np.indices((20, 30))
        return (x >= box[0]) & (x < box[2]) & (y >= box[1]) & (y < box[3])

    objects = annotations(
        *(drawn("Tumor", box) for box in regions), *(drawn("Ignore*", box) for box in ignored)
    )
    trimmed = trim_regions(select_regions(objects), (30, 20), excluded_area(objects))
    allowed = sum(map(covered, ignored), np.zeros((20, 30))) == 0
    assert list(trimmed.area) == [(covered(box) & allowed).sum() for box in regions]
    assert trimmed["id"].nunique() == len(regions)


def test_regions_off_the_image_are_an_error():
    with pytest.raises(InputError, match=r"off the image \(200 × 100"):
        _ = surveyed(drawn("Tumor", (500, 500, 600, 600))).regions


def test_planes_are_never_pooled():
    with pytest.raises(InputError, match="z = 0, t = 0; z = 1, t = 0"):
        surveyed(drawn("Tumor", SQUARE), drawn("Stroma", SQUARE, z=1))
    assert surveyed(
        drawn("Tumor", SQUARE), drawn("Stroma", SQUARE, z=1), roi_classes=["Stroma"]
    ).plane == (1, 0)


def test_a_project_image_with_no_region_is_skipped_and_a_snapshot_is_taken_whole(tmp_path):
    marks = drawn("Region*", SQUARE), drawn("Ignore*", SQUARE)
    with pytest.raises(NoRegion, match=r"Ignore\*, Region\*"):
        surveyed(*marks, image=replace(BLANK, project=tmp_path))
    with pytest.raises(NoRegion, match="of class Tumor"):
        surveyed(*marks, roi_classes=["Tumor"])
    assert surveyed(*marks).area.area == 200 * 100 - 100


def test_whole_image_passes_over_regions_but_not_over_ignored_areas():
    assert (
        surveyed(
            drawn("Tumor", (0, 0, 50, 50)), drawn("Ignore*", SQUARE), whole_image=True
        ).area.area
        == 19900
    )


def test_two_rules_for_regions_are_refused():
    with pytest.raises(InputError, match="--whole-image and --tissue"):
        Settings(whole_image=True, tissue=True)


def test_a_misspelt_class_is_refused(tmp_path):
    save_image(tmp_path / "a.png", drawn("Tumor", SQUARE))
    save_image(tmp_path / "b.png", drawn("Necrosis", SQUARE))
    check_classes(open_inputs(tmp_path), Settings(exclude_classes=["Necrosis"]))
    with pytest.raises(InputError, match=r"--exclude-class Necrossis.*Necrosis, Tumor"):
        check_classes(open_inputs(tmp_path), Settings(exclude_classes=["Necrossis"]))


def cases(found):
    regions = found.regions
    return sorted(
        zip(
            regions["class"],
            (own["Case ID"] for own in regions["metadata"]),
            regions.area,
            strict=True,
        )
    )


def test_each_tma_core_and_what_is_drawn_on_it_belongs_to_its_case():
    found = surveyed(
        core("A-1", (0, 0, 40, 40), **{"Case ID": "P1"}),
        core("A-2", (50, 0, 90, 40), **{"Case ID": "P2"}),
        core("A-3", (80, 0, 140, 40), isMissing="true"),
        drawn("Tumor", (-5, 30, 10, 45)),
        drawn("Stroma", (30, 0, 130, 10)),
    )
    assert cases(found) == [
        ("Stroma", "P1", 100),
        ("Stroma", "P2", 400),
        ("TMA core", "P1", 1600),
        ("TMA core", "P2", 1600),
        ("Tumor", "P1", 150),
    ]
    assert found.regions["id"].is_unique


def test_tma_cores_take_the_case_key_and_are_never_pooled_for_want_of_a_case():
    first, second = (0, 0, 40, 40), (50, 0, 90, 40)
    keyed = surveyed(
        core("A-1", first, Patient="x"), core("A-2", second, Patient="y"), case_key="patient"
    )
    assert [case for _, case, _ in cases(keyed)] == ["x", "y"]
    bare = surveyed(core("A-1", first), core("A-2", second), whole_image=True)
    assert cases(bare) == [("Tissue", "blank A-1", 1600), ("Tissue", "blank A-2", 1600)]
    with pytest.raises(InputError, match="no 'Case ID': A-2"):
        surveyed(core("A-1", first, **{"Case ID": "P1"}), core("A-2", second))
    with pytest.raises(InputError, match="on no TMA core"):
        _ = surveyed(core("A-1", first), drawn("Tumor", second)).regions
