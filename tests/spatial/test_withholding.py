"""A doubtful number stays out of cases.csv until the user settles it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
from shapely import box

from benchmarks.patterns import image_result, uniform
from qpmihc.core.flags import EFFECTS, Flag
from qpmihc.core.geometry import union_of
from qpmihc.core.regions import automatic_region
from qpmihc.results.export import image_doubts, region_measurements
from qpmihc.results.pictures import read_pictures
from qpmihc.results.store import Failure, read_image, with_tissue
from qpmihc.spatial.settings import SpatialSettings
from tests.spatial.common import FRAME, exported, row, table

NEST = box(400, 0, 600, 1000)
SPECK = box(500, 500, 508, 508)


def field(name="a", *codes, count=2, nests=(NEST,), **info):
    flags = [
        code if isinstance(code, Flag) else Flag(code=code, message=f"It is {code}.")
        for code in codes
    ]
    classes = {
        "CD8": [(390 - 10 * at, 500) for at in range(count)],
        "CD4": [(450, 500)],
        "K17": list(nests),
    }
    return image_result(classes, FRAME, name=name, flags=flags, **info)


def numbers(case):
    return case[[name for name in case.index if name.startswith("Tissue_")]]


@pytest.mark.parametrize(
    "code", ["other_stain", "other_scale", "blurred", "nuclear_stain", "possible_tma"]
)
def test_a_doubted_image_empties_its_case_in_the_same_columns_until_it_is_accepted(tmp_path, code):
    settings = SpatialSettings(all_pairs=True, shifts=3)
    clean, doubted, accepted = (
        row(exported(tmp_path / str(number), result, settings=settings), "cases")
        for number, result in enumerate(
            [field(), field("a", code), field("a", code, accepted=[code])]
        )
    )
    assert list(doubted.index) == list(clean.index)
    assert numbers(doubted).isna().all()
    assert (
        doubted["withheld"] == f"a: It is {code}. If the numbers are right, give --accept {code}."
    )
    pd.testing.assert_series_equal(numbers(accepted), numbers(clean))
    assert accepted["accepted"] == code
    assert pd.isna(accepted["withheld"])
    out = tmp_path / "1"
    assert row(out, "images")["Tissue_CD8_count"] == 2
    for name, statistic in (
        ("distances", "median_um"),
        ("bands", "count"),
        ("curves", "g"),
        ("tests", "observed"),
    ):
        assert table(out, name, level="case")[statistic].isna().all()
        assert table(out, name, level="image")[statistic].notna().any()
    assert region_measurements(out / "images/0").filter(regex="^(?!Withheld)").isna().all(axis=None)
    assert [doubt.flag.code for doubt in image_doubts(out / "images/0") if doubt.is_unsettled] == [
        code
    ]


def test_a_blurred_image_leaves_its_case_but_a_doubt_about_the_staining_cannot_be_dropped(tmp_path):
    results = [field("sharp"), field("soft", "blurred", count=5), field("b", case="z")]
    out = exported(tmp_path, *results, field("odd", "nuclear_stain", case="z"))
    case = row(out, "cases", case="case")
    assert case[["Tissue_CD8_count", "Tissue_tissue_area_mm2", "excluded_images"]].tolist() == [
        2,
        1,
        "soft",
    ]
    assert numbers(row(out, "cases", case="z")).isna().all()
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "Images flagged blurred were left out (soft)." in page
    assert "The values affected by the flag nuclear_stain were withheld (z)." in page


def test_a_flag_can_be_accepted_for_one_image_or_case_and_a_wrong_name_is_said(tmp_path, capsys):
    accepted = ["blurred=a", "blurred=B", "blurred=nobody"]
    results = [field(name, "blurred", case=name.upper(), accepted=accepted) for name in "abc"]
    np.testing.assert_equal(
        table(exported(tmp_path, *results), "cases")["Tissue_CD8_count"].tolist(), [2, 2, np.nan]
    )
    assert "--accept blurred=nobody did nothing" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("skipped", "accepted", "count"),
    [(False, [], np.nan), (False, ["failed_image=lost"], 2), (True, [], 2)],
)
def test_a_case_with_a_failed_image_waits_for_it(tmp_path, skipped, accepted, count):
    failure = Failure(image="lost", case="case", reason="Truncated.", skipped=skipped)
    case = row(exported(tmp_path, field(accepted=accepted), failures=[failure]), "cases")
    np.testing.assert_equal(case["Tissue_CD8_count"], count)


def test_an_immune_cold_tumour_and_a_case_without_the_target_keep_their_zeros(tmp_path):
    out = exported(
        tmp_path,
        field("cold", "few_stains", count=0, case="cold"),
        field("bare", nests=(), case="bare"),
    )
    cold, bare = row(out, "cases", case="cold"), row(out, "cases", case="bare")
    assert cold[
        ["Tissue_CD8_count", "Tissue_CD8_share", "Tissue_CD8_inside_K17_density_per_mm2"]
    ].tolist() == [0, 0, 0]
    assert bare[["Tissue_K17_area_share", "Tissue_CD8_outside_K17_density_per_mm2"]].tolist() == [
        0,
        2,
    ]
    assert table(out, "cases")["withheld"].isna().all()


def test_a_class_that_was_not_measured_is_empty_in_every_table_and_in_its_groups(tmp_path):
    flag = Flag(code="unmeasured_class", message="It failed.", classes=["CD8"])
    out = exported(
        tmp_path, field("a", flag, count=0), settings=SpatialSettings(groups={"T": ("CD4", "CD8")})
    )
    for name in ("cases", "images"):
        values = numbers(row(out, name))
        assert values.filter(regex="_(CD8|T)_").isna().all()
        assert values[["Tissue_CD4_count", "Tissue_CD4_to_K17_median_um"]].tolist() == [1, 0]
    assert np.isnan(row(out, "regions")["CD8_count"])


def test_distances_to_specks_are_withheld_and_the_densities_stay(tmp_path):
    results = [
        field("specks", nests=[SPECK, box(0, 0, 7, 7)]),
        field("real"),
        field("bud", nests=[box(0, 0, 30, 30)], case="z"),
    ]
    out = exported(tmp_path, *results, settings=SpatialSettings(all_pairs=True))
    case = row(out, "cases", case="case")
    assert case.filter(regex="_to_K17_|_K17_to_|K17_(in|out)side|_inside_K17").isna().all()
    assert case[["Tissue_CD8_density_per_mm2", "Tissue_CD8_to_CD4_median_um"]].tolist() == [2, 65]
    assert case["Tissue_CD8_outside_K17_density_per_mm2"] == pytest.approx(4 / 1.8, rel=1e-3)
    assert image_doubts(out / "images/0")[0].flag.places_um[0] == (504, 504)
    assert row(out, "cases", case="z")["Tissue_CD8_to_K17_median_um"] == pytest.approx(
        np.hypot(355, 470), abs=0.1
    )


def test_distances_to_specks_are_withheld_when_another_class_is_the_target(tmp_path):
    out = exported(
        tmp_path, field(nests=[SPECK], target="CD4"), settings=SpatialSettings(all_pairs=True)
    )
    medians = row(out, "cases")[["Tissue_CD8_to_K17_median_um", "Tissue_CD8_to_CD4_median_um"]]
    np.testing.assert_equal(medians.tolist(), [np.nan, 65])


def test_unreadable_tissue_is_an_area_of_its_own_that_censors_and_is_drawn(tmp_path):
    ink = box(300, 0, 350, 1000)
    result = image_result(
        {"CD8": [(360, 500), (390, 500)], "K17": [NEST]}, FRAME, tissue=FRAME - ink
    )
    case = row(exported(tmp_path, replace(result, unreadable={"ink": union_of(ink)})), "cases")
    expected = {
        "tissue_area_mm2": 0.95,
        "unreadable_area_mm2": 0.05,
        "CD8_to_K17_share_censored": 0.5,
    }
    assert {name: case[f"Tissue_{name}"] for name in expected} == pytest.approx(expected)
    assert read_image(tmp_path / "images/0").unreadable["ink"].equals(ink)
    assert "Unreadable" in read_pictures(tmp_path / "images/0")[0].legend


@pytest.mark.parametrize(
    ("given", "code"),
    [
        ("cd8+", "misnamed_class"),
        ("Tumor: CD8", "misnamed_class"),
        ("CD8-", "other_classes"),
        ("Debris", "other_classes"),
    ],
)
def test_a_correction_to_a_class_that_looks_like_the_models_is_not_dropped_in_silence(
    tmp_path, given, code
):
    result = field()
    result.objects.loc[0, "class"] = given
    case = row(exported(tmp_path, result), "cases")
    assert code in case["flags"]
    np.testing.assert_equal(case["Tissue_CD8_count"], np.nan if EFFECTS[code].withholds else 1)


def marrow(*fragments, drawn=None, **info):
    """Each fragment is a square millimetre at some x, with its share of 2,000 cells. Its tissue was found unaided."""
    rng, pieces = np.random.default_rng(0), [box(x, 0, x + 1000, 1000) for x, _ in fragments]
    cells = [
        np.split(uniform(piece, 2000, rng), [int(2000 * share)])
        for piece, (_, share) in zip(pieces, fragments, strict=True)
    ]
    classes = dict(
        zip(("Positive", "Negative"), map(np.vstack, zip(*cells, strict=True)), strict=True)
    )
    tissue = union_of(pieces)
    result = image_result(classes, tissue, **{"task": "cells", "size": (20_000, 1000)} | info)
    region = (
        automatic_region(drawn, "By hand") if drawn else automatic_region(tissue, "Detected tissue")
    )
    return replace(result, regions=with_tissue(region, tissue))


CONTROL = (0, 0.04), (1030, 0.04), (6000, 0.5)


@pytest.mark.parametrize("drawn", [None, box(0, 0, 20_000, 1000)])
def test_an_on_slide_control_withholds_the_share_and_both_values_are_given(tmp_path, drawn):
    case = row(exported(tmp_path, marrow(*CONTROL, drawn=drawn)), "cases")
    fragments = table(tmp_path, "fragments", class_="Positive")
    assert fragments[["cell_count", "share"]].to_numpy().tolist() == [[4000, 0.04], [2000, 0.5]]
    np.testing.assert_allclose(fragments["tissue_area_mm2"], [2, 1], rtol=0.03)
    assert numbers(case).filter(regex="Positive").dropna().to_dict() == {
        "Tissue_Positive_lowest_fragment_share": 0.04,
        "Tissue_Positive_highest_fragment_share": 0.5,
    }
    assert (
        "50.0% Positive and the rest of the tissue 4.0%; together they are 19.3%"
        in case["withheld"]
    )


@pytest.mark.parametrize(
    ("result", "share"),
    [
        (lambda: marrow(*CONTROL, drawn=box(0, 0, 3000, 1000)), 0.04),
        (lambda: marrow(*CONTROL, drawn=box(0, 0, 8000, 1000)), 0.58 / 3),
        (lambda: marrow(*CONTROL, accepted=["possible_control"]), 0.58 / 3),
        (lambda: marrow((0, 0.02), (1500, 0.4), (3400, 0.03), (4700, 0.15)), 0.15),
        (lambda: marrow((0, 0.04), (6000, 0.05)), 0.045),
    ],
    ids=["drawn without it", "drawn with it", "accepted", "patchy trephine", "two levels"],
)
def test_a_share_is_given_once_settled_and_for_a_fragmented_trephine(tmp_path, result, share):
    assert row(exported(tmp_path, result()), "cases")["Tissue_Positive_share"] == pytest.approx(
        share
    )


@pytest.mark.parametrize(("other_share", "is_withheld"), [(0.2, False), (0.7, True)])
def test_a_panel_is_withheld_only_for_a_fragment_of_quite_another_kind(
    tmp_path, other_share, is_withheld
):
    case = row(exported(tmp_path, marrow((0, 0.1), (5000, other_share), task="multiplex")), "cases")
    assert np.isnan(case["Tissue_Positive_count"]) == is_withheld


@pytest.mark.parametrize(
    ("code", "spread", "is_withheld"),
    [
        ("estimated_area", 900, False),
        ("estimated_area", 100, True),
        ("drawn_area", 900, False),
        ("drawn_area", 100, True),
    ],
)
def test_densities_are_withheld_where_nothing_shows_how_much_tissue_there_was(
    tmp_path, code, spread, is_withheld
):
    patches = union_of([box(0, 0, spread, spread), box(1000 - spread, 1000 - spread, 1000, 1000)])
    cells = uniform(patches, 300 if code == "drawn_area" else 15, np.random.default_rng(0))
    result = image_result(
        {"CD8": cells}, FRAME, task="imported", flags=[Flag(code=code, message="")]
    )
    region = (
        automatic_region(patches, "Estimated")
        if code == "estimated_area"
        else automatic_region(FRAME, "Whole image")
    )
    case = row(exported(tmp_path, replace(result, regions=with_tissue(region, FRAME))), "cases")
    assert (case["Tissue_CD8_count"], np.isnan(case["Tissue_CD8_density_per_mm2"])) == (
        len(cells),
        is_withheld,
    )


@pytest.mark.parametrize(
    ("shape", "on_one_section", "is_flagged"),
    [("round", False, True), ("square", False, False), ("round", True, False)],
)
def test_a_tma_that_was_never_dearrayed_is_not_one_patient(
    tmp_path, shape, on_one_section, is_flagged
):
    centres = shapely.points([(x, y) for x in (600, 1800, 3000) for y in (600, 1800)])
    tissue = union_of(shapely.buffer(centres, 500, cap_style=shape))
    rest = tissue.envelope - tissue if on_one_section else None
    result = image_result(
        {"CD8": uniform(tissue, 60, np.random.default_rng(0))}, tissue, unanalysed=rest
    )
    case = row(exported(tmp_path, result), "cases")
    assert ("possible_tma" in case["flags"]) == np.isnan(case["Tissue_CD8_count"]) == is_flagged


def test_the_hottest_field_has_the_highest_share_and_not_the_most_cells(tmp_path):
    rng = np.random.default_rng(0)

    def slide(name, *patches):
        """Each patch is 300 µm wide, with its x and its positive and negative cells."""
        areas = [box(x, 0, x + 300, 300) for x, _, _ in patches]
        cells = [
            [uniform(area, count, rng) for count in counts]
            for area, (_, *counts) in zip(areas, patches, strict=True)
        ]
        classes = dict(
            zip(("Positive", "Negative"), map(np.vstack, zip(*cells, strict=True)), strict=True)
        )
        return image_result(classes, union_of(areas), name=name, task="cells", size=(9000, 300))

    dense, loose, sliver = (0, 100, 1900), (2000, 50, 450), (4000, 30, 30)
    out = exported(
        tmp_path, slide("a", dense), slide("b", dense, loose, sliver), slide("c", sliver)
    )
    hottest = (
        row(out, "cases")
        .filter(like="Positive_hottest_field")
        .rename(lambda name: name.split("field_")[1])
    )
    assert hottest[["share", "count", "image"]].tolist() == [0.1, 50, "b"]
    assert hottest["x_um"] == pytest.approx(2150, abs=40)
    assert np.isnan(row(out, "images", image="c")["Tissue_Positive_hottest_field_share"])
    (picture,) = read_pictures(out / "images/1")
    ring = np.array(picture.marks[0].path.lstrip("M").split(), float).reshape(-1, 2)
    assert ((ring >= 0) & (ring <= picture.size)).all()


def test_every_flag_is_in_the_manual(request):
    manual = (request.config.rootpath / "docs/flags.md").read_text(encoding="utf-8")
    assert [code for code in EFFECTS if f"`{code}`" not in manual] == []
