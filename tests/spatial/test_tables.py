import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from shapely import box

from benchmarks.patterns import blobs, cell_outlines, image_result, uniform
from qpmihc import InputError
from qpmihc.core import spreadsheets
from qpmihc.core.flags import Flag
from qpmihc.core.geometry import union_of
from qpmihc.core.objects import make_objects
from qpmihc.results.columns import definitions
from qpmihc.results.export import export, region_measurements
from qpmihc.results.store import Failure, read_image, with_tissue
from qpmihc.spatial.settings import SpatialSettings
from tests.spatial.common import FRAME, exported, row, table

NEST = box(400, 0, 600, 1000)


def with_regions(result, *regions, **columns):
    names, shapes = zip(*regions, strict=True)
    about = {
        "class": names,
        "id": [str(n) for n in range(len(names))],
        "object_type": "annotation",
    } | columns
    return replace(result, regions=with_tissue(make_objects(shapes, about), FRAME))


def test_a_case_pools_cells_and_areas_and_not_ratios_or_medians(tmp_path):
    large = image_result(
        {"CD8": [(390, 500)], "CD4": [(380, 500)], "K17": [NEST]}, FRAME, name="large"
    )
    cells = {"CD8": [(360, 250), (350, 250), (100, 250)], "CD4": [], "K17": [box(400, 0, 500, 500)]}
    small = image_result(cells, box(0, 0, 500, 500), name="small")
    case = row(exported(tmp_path, large, small), "cases")
    expected = {
        "image_count": 2,
        "Tissue_tissue_area_mm2": 1.25,
        "Tissue_CD8_count": 4,
        "Tissue_CD8_density_per_mm2": 3.2,
        "Tissue_CD8_share": 0.8,
        "Tissue_K17_area_share": 0.2,
        "Tissue_CD8_to_K17_median_um": 45,
        "Tissue_CD8_to_K17_share_censored": 0.25,
        "Tissue_CD8_to_K17_share_within_50um": 0.75,
        "Tissue_K17_to_CD8_median_um": 25,
    }
    assert case[list(expected)].to_dict() == pytest.approx(expected)


def test_densities_are_over_tissue_and_the_drawn_area_is_given_too(tmp_path):
    result = image_result(
        {"CD8": [(10, 10)]}, FRAME, tissue=box(0, 0, 250, 1000), pixel_size_um=(0.5, 2.0)
    )
    region = row(exported(tmp_path, result), "regions")
    assert (region["drawn_area_mm2"], region["tissue_area_mm2"], region["CD8_density_per_mm2"]) == (
        1,
        0.25,
        4,
    )
    assert region_measurements(tmp_path / "images/0").iloc[0]["Num CD8 per mm^2"] == 4


def test_overlapping_regions_count_nothing_twice_and_each_class_stands_alone(tmp_path):
    result = image_result(
        {"CD8": [(100, 50), (250, 50), (500, 50), (1000, 50), (5, 900)], "K17": [NEST]}, FRAME
    )
    tumour = [("Tumor", box(0, 0, 300, 100)), ("Tumor", box(200, 0, 500, 100))]
    out = exported(tmp_path, with_regions(result, *tumour, ("Stroma", box(500, 0, 1000, 100))))
    case = row(out, "cases")
    assert table(out, "regions")["CD8_count"].tolist() == [2, 1, 2]
    assert (case["Tumor_CD8_count"], case["Stroma_CD8_count"], case["Tumor_tissue_area_mm2"]) == (
        2,
        2,
        0.05,
    )
    assert case["Tumor_K17_area_mm2"] == pytest.approx(0.01, rel=1e-4)


def test_zero_differs_from_empty_and_every_case_has_a_whole_row(tmp_path):
    none = image_result({"CD8": [], "K17": []}, FRAME, name="a", case="no cells, looked")
    glass = image_result({"CD8": [], "K17": []}, FRAME, tissue=union_of([]), name="b", case="glass")
    other = with_regions(
        image_result({"CD8": [(1, 1)], "K17": []}, FRAME, name="c", case="other"), ("Tumor", FRAME)
    )
    failures = [
        Failure(image="d.svs", case="lost", reason="Truncated."),
        Failure(image="e", case="glass", reason="x"),
    ]
    cases = table(exported(tmp_path, none, glass, other, failures=failures), "cases").set_index(
        "case"
    )
    assert cases.loc[
        "no cells, looked", ["Tissue_CD8_count", "Tissue_CD8_density_per_mm2"]
    ].tolist() == [0, 0]
    assert cases.loc[["glass", "other", "lost"], "Tissue_CD8_count"].isna().all()
    assert cases["Tissue_CD8_share"].isna().all()
    assert cases.loc[["lost", "glass"], "failed_images"].tolist() == ["d.svs", "e"]
    assert np.isnan(cases.loc["other", "Tumor_CD8_to_K17_median_um"])
    assert "no_target" in cases.loc["other", "flags"]
    assert row(tmp_path, "images", image="d.svs")[["status", "message"]].tolist() == [
        "failed",
        "Truncated.",
    ]


def test_a_result_with_only_failures_still_has_tables(tmp_path):
    export(tmp_path, [Failure(image="a", case="A", reason="Truncated.")])
    assert row(tmp_path, "cases")["failed_images"] == "a"
    assert "Truncated." in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_an_image_of_another_stain_stays_out_of_its_cases_totals(tmp_path):
    flag = Flag(code="other_stain", message="Another stain.")
    good = image_result({"Positive": [(1, 1)]}, FRAME, name="good", model="cd138")
    wrong = image_result({"Positive": [(1, 1), (2, 2)]}, FRAME, name="wrong", flags=[flag])
    alone = image_result({"Positive": [(1, 1)]}, FRAME, name="alone", case="z", flags=[flag])
    case = row(exported(tmp_path, good, wrong, alone), "cases", case="case")
    assert case[["Tissue_Positive_count", "excluded_images", "model"]].tolist() == [
        1,
        "wrong",
        "cd138",
    ]
    assert "other_stain" in case["flags"]
    assert np.isnan(row(tmp_path, "cases", case="z")["Tissue_Positive_count"])
    assert row(tmp_path, "images", image="wrong")[["status", "Tissue_Positive_count"]].tolist() == [
        "excluded",
        2,
    ]


def test_tma_cores_go_to_their_cases_with_their_metadata(tmp_path):
    result = image_result(
        {"CD8": [(50, 50), (250, 50), (260, 50), (450, 50)]}, FRAME, metadata={"Case": "slide"}
    )
    cores = [("TMA core", box(x, 0, x + 100, 100)) for x in (0, 200, 400)]
    metadata = [{"Case ID": "A", "Grade": "G1"}, {"Case ID": "B"}, {"Case ID": "A", "Grade": "G2"}]
    cases = table(
        exported(tmp_path, with_regions(result, *cores, object_type="tma_core", metadata=metadata)),
        "cases",
    )
    assert cases[["case", "TMA core_CD8_density_per_mm2"]].to_numpy().tolist() == [
        ["A", 100],
        ["B", 200],
    ]
    assert cases.loc[0, ["Grade", "metadata_Case"]].tolist() == ["G1; G2", "slide"]
    assert row(tmp_path, "images")["TMA core_CD8_count"] == 4


def test_images_of_one_name_each_have_their_row(tmp_path):
    twins = [
        image_result({"CD8": [(1, 1)] * n}, FRAME, name="Scene 0", entry_id=str(n)) for n in (1, 2)
    ]
    images = table(exported(tmp_path, *twins), "images").set_index("image")
    assert images["Tissue_CD8_count"].to_dict() == {"Scene 0 (entry 1)": 1, "Scene 0 (entry 2)": 2}


def test_a_name_that_starts_like_a_formula_stays_text(tmp_path):
    result = image_result(
        {"CD8": [(1, 1)]}, FRAME, name="=1+1", case="@SUM(A1)", metadata={"=key": "-2+3", "n": "-5"}
    )
    case = row(exported(tmp_path, result), "cases")
    assert case[["case", "images", "'=key", "n"]].tolist() == ["'@SUM(A1)", "'=1+1", "'-2+3", -5]
    sheet = openpyxl.load_workbook(tmp_path / "measurements.xlsx")["cases"]
    cells = {head.value: cell for head, cell in zip(*sheet.rows, strict=True)}
    assert (cells["images"].value, cells["images"].data_type, cells["Tissue_CD8_count"].value) == (
        "=1+1",
        "s",
        1,
    )


def test_a_table_too_large_for_one_sheet_goes_on_in_others(tmp_path, monkeypatch):
    monkeypatch.setattr(spreadsheets, "_SHEET_ROWS", 2)
    monkeypatch.setattr(spreadsheets, "_SHEET_COLUMNS", 1)
    spreadsheets.write_excel(
        {"t": pd.DataFrame({"k": list("abc"), "x": [1, 2, 3], "y": 7})}, tmp_path / "t.xlsx"
    )
    sheets = pd.read_excel(tmp_path / "t.xlsx", sheet_name=None)
    assert [frame.to_numpy().tolist() for frame in sheets.values()][1:3] == [
        [["a", 7], ["b", 7]],
        [["c", 3]],
    ]


def test_every_column_is_in_the_dictionary_and_every_statistic_in_the_docs(tmp_path):
    rng = np.random.default_rng(0)
    classes = {
        "Positive": uniform(FRAME, 50, rng),
        "Negative": uniform(FRAME, 50, rng),
        "K17": [NEST],
    }
    result = image_result(classes, FRAME, task="cells", metadata={"Site": "x"})
    columns = table(
        exported(tmp_path, result, settings=SpatialSettings(all_pairs=True, shifts=9)), "columns"
    )
    written = {
        (path.stem, name)
        for path in tmp_path.glob("*.csv")
        for name in pd.read_csv(path)
        if path.stem != "columns"
    }
    assert written == set(zip(columns["table"], columns["column"], strict=True))
    assert len(set(columns["table"])) == 9
    assert columns[["unit", "meaning"]].notna().all(axis=None)
    docs = (Path(__file__).parents[2] / "docs/columns.md").read_text(encoding="utf-8")
    assert not [
        name
        for name, (_, unit, meaning) in definitions().items()
        if f"`{name}` | {unit} | {meaning}" not in docs
    ]


def test_a_failure_in_mid_write_leaves_the_earlier_table_whole(tmp_path, monkeypatch):
    before = (exported(tmp_path, image_result({"CD8": [(1, 1)]}, FRAME)) / "cases.csv").read_bytes()

    def full_disk(path, text, **_):
        path.write_bytes(text[:10].encode())
        raise OSError("No space left")

    monkeypatch.setattr(Path, "write_text", full_disk)
    with pytest.raises(OSError, match="No space"):
        export(tmp_path)
    assert (tmp_path / "cases.csv").read_bytes() == before


def test_lost_tallies_are_measured_again_and_a_newer_format_is_refused(tmp_path):
    result = image_result({"CD8": [(390, 500)], "K17": [NEST]}, FRAME, unanalysed=box(0, 0, 1, 1))
    before, folder = (exported(tmp_path, result) / "cases.csv").read_text(), tmp_path / "images/0"
    assert read_image(folder).unanalysed.equals(result.unanalysed)
    (folder / "tallies.parquet").write_bytes(b"PAR1")
    export(tmp_path)
    assert (tmp_path / "cases.csv").read_text() == before
    (folder / "image.json").write_text('{"format_version": 3}')
    with pytest.raises(InputError, match="format version 3"):
        export(tmp_path)


@pytest.mark.parametrize("seed", range(12))
def test_bands_add_up_on_odd_little_images(tmp_path, seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 300, (rng.integers(1, 4), 2))
    region = union_of(
        [box(*corner, *(corner + 10 ** rng.uniform(-1, 2.5, 2))) for corner in corners]
    )
    nests = [
        [],
        [FRAME],
        blobs(rng.uniform(0, 300, (3, 2)), rng.uniform(0.1, 90, 3), 120, 0.2, rng),
    ][seed % 3]
    cells = {
        "A": uniform(region.geoms[0], rng.choice([0, 1, 40]), rng),
        "B": cell_outlines(corners + 0.05, rng),
    }
    result = image_result(
        cells | {"K17": nests}, region, task="cells", target=["K17", "A"][seed // 9]
    )
    case = row(
        exported(tmp_path, result, settings=SpatialSettings(all_pairs=True, shifts=3)), "cases"
    )
    bands = table(tmp_path, "bands", level="case", class_="B")
    assert bands["count"].sum() == case["Tissue_B_count"] == len(corners)
    assert bands["band_area_mm2"].sum() == pytest.approx(region.area / 1e6)
    assert case["Tissue_K17_area_share"] == pytest.approx(
        (union_of(nests) & region).area / region.area, abs=1e-3
    )


def test_cd3_cannot_be_read_as_all_t_cells_and_shares_say_what_they_are_of(tmp_path):
    classes = {
        "CD3": [(390, 500)],
        "CD4": [(380, 500)] * 2,
        "CD8": [(450, 500)] * 3,
        "CD20": [(1, 1)] * 2,
        "K17": [NEST],
    }
    case = row(exported(tmp_path, image_result(classes, FRAME)), "cases")
    expected = {
        "cell_count": 8,
        "CD3_only_count": 1,
        "T_cells_count": 6,
        "T_cells_share": 0.75,
        "T_cells_to_K17_median_um": 5,
        "T_cells_inside_K17_density_per_mm2": 15,
        "T_cells_outside_K17_density_per_mm2": 3.75,
    }
    assert {name: case[f"Tissue_{name}"] for name in expected} == pytest.approx(expected, rel=1e-3)
    assert not [name for name in case.index if "CD3" in name.replace("CD3_only", "")]
    assert "CD3" not in re.sub(
        r'CD3_only|base64,[^"]*', "", (tmp_path / "report.html").read_text(encoding="utf-8")
    )
    assert "stained cells only" in case["denominator"]
    assert region_measurements(tmp_path / "images/0").iloc[0]["T_cells % of stained cells"] == 75
    summary = row(tmp_path, "summary")
    assert summary.drop("withheld").to_dict() == case[summary.index].drop("withheld").to_dict()
    assert len(summary) <= 20
    assert "Tissue_CD8_inside_K17_density_per_mm2" in summary


def test_without_one_of_its_members_there_is_no_t_cell_total_and_others_classes_keep_their_names(
    tmp_path,
):
    classes = {"CD3": [(1, 1)], "CD4": [], "CD8": [(2, 2)]}
    whole = image_result(classes, FRAME)
    chosen = replace(whole, info=whole.info.model_copy(update={"classes": whole.info.classes[:2]}))
    counts = row(exported(tmp_path / "chosen", chosen), "cases").filter(regex="Tissue.*count")
    assert list(counts.index) == ["Tissue_cell_count", "Tissue_CD3_only_count", "Tissue_CD4_count"]
    assert (
        row(exported(tmp_path / "other", image_result(classes, FRAME, task="imported")), "cases")[
            "Tissue_CD3_count"
        ]
        == 1
    )


def test_cases_are_in_natural_order_and_a_class_named_cell_has_a_column_of_its_own(tmp_path):
    classes = {"cell": [(1, 1)], "other": [(2, 2)]}
    results = [
        image_result(classes, FRAME, name=name, case=name)
        for name in ("P10", "p2", "100", "P1", "9")
    ]
    cases = table(exported(tmp_path, *results), "cases")
    assert cases["case"].tolist() == ["9", "100", "P1", "p2", "P10"]
    assert cases.loc[0, ["Tissue_cell_count", "class_Tissue_cell_count"]].tolist() == [2, 1]


def test_a_point_models_result_has_points_for_qupaths_counting_tool(tmp_path):
    exported(
        tmp_path,
        image_result({"Positive": [(1, 1)], "Negative": [(2, 2), (3, 3)]}, FRAME, task="cells"),
    )
    assert len(pd.read_csv(tmp_path / "images/0/points.tsv", sep="\t")) == 3
