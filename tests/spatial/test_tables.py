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
    about = {"class": names, "id": [str(n) for n in range(len(names))], "object_type": "annotation"} | columns
    return replace(result, regions=with_tissue(make_objects(shapes, about), FRAME))


def test_a_case_pools_cells_and_areas_and_not_ratios_or_medians(tmp_path):
    large = image_result({"CD8": [(390, 500)], "CD4": [(380, 500)], "K17": [NEST]}, FRAME, name="large")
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
    result = image_result({"CD8": [(10, 10)]}, FRAME, tissue=box(0, 0, 250, 1000), pixel_size_um=(0.5, 2.0))
    region = row(exported(tmp_path, result), "regions")
    assert (region["drawn_area_mm2"], region["tissue_area_mm2"], region["CD8_density_per_mm2"]) == (1, 0.25, 4)
    assert region_measurements(tmp_path / "images/0").iloc[0]["Num CD8 per mm^2"] == 4


def test_overlapping_regions_count_nothing_twice_and_each_class_stands_alone(tmp_path):
    result = image_result({"CD8": [(100, 50), (250, 50), (500, 50), (1000, 50), (5, 900)], "K17": [NEST]}, FRAME)
    tumour = [("Tumor", box(0, 0, 300, 100)), ("Tumor", box(200, 0, 500, 100))]
    out = exported(tmp_path, with_regions(result, *tumour, ("Stroma", box(500, 0, 1000, 100))))
    case = row(out, "cases")
    assert table(out, "regions")["CD8_count"].tolist() == [2, 1, 2]
    assert (case["Tumor_CD8_count"], case["Stroma_CD8_count"], case["Tumor_tissue_area_mm2"]) == (2, 2, 0.05)
    assert case["Tumor_K17_area_mm2"] == pytest.approx(0.01, rel=1e-4)


def test_zero_differs_from_empty_and_every_case_has_a_whole_row(tmp_path):
    none = image_result({"CD8": [], "K17": []}, FRAME, name="a", case="no cells, looked")
    glass = image_result({"CD8": [], "K17": []}, FRAME, tissue=union_of([]), name="b", case="glass")
    other = with_regions(image_result({"CD8": [(1, 1)], "K17": []}, FRAME, name="c", case="other"), ("Tumor", FRAME))
    failures = [Failure(image="d.svs", case="lost", reason="Truncated."), Failure(image="e", case="glass", reason="x")]
    cases = table(exported(tmp_path, none, glass, other, failures=failures), "cases").set_index("case")
    assert cases.loc["no cells, looked", ["Tissue_CD8_count", "Tissue_CD8_density_per_mm2"]].tolist() == [0, 0]
    assert cases.loc[["glass", "other", "lost"], "Tissue_CD8_count"].isna().all()
    assert cases["Tissue_CD8_share"].isna().all()
    assert cases.loc[["lost", "glass"], "failed_images"].tolist() == ["d.svs", "e"]
    assert np.isnan(cases.loc["other", "Tumor_CD8_to_K17_median_um"])
    assert "no_target" in cases.loc["other", "flags"]
    assert row(tmp_path, "images", image="d.svs")[["status", "message"]].tolist() == ["failed", "Truncated."]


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
    assert case[["Tissue_Positive_count", "excluded_images", "model"]].tolist() == [1, "wrong", "cd138"]
    assert "other_stain" in case["flags"]
    assert np.isnan(row(tmp_path, "cases", case="z")["Tissue_Positive_count"])
    assert row(tmp_path, "images", image="wrong")[["status", "Tissue_Positive_count"]].tolist() == ["excluded", 2]


def test_tma_cores_go_to_their_cases_with_their_metadata(tmp_path):
    result = image_result({"CD8": [(50, 50), (250, 50), (260, 50), (450, 50)]}, FRAME, metadata={"Case": "slide"})
    cores = [("TMA core", box(x, 0, x + 100, 100)) for x in (0, 200, 400)]
    metadata = [{"Case ID": "A", "Grade": "G1"}, {"Case ID": "B"}, {"Case ID": "A", "Grade": "G2"}]
    cases = table(exported(tmp_path, with_regions(result, *cores, object_type="tma_core", metadata=metadata)), "cases")
    assert cases[["case", "TMA core_CD8_density_per_mm2"]].to_numpy().tolist() == [["A", 100], ["B", 200]]
    assert cases.loc[0, ["Grade", "metadata_Case"]].tolist() == ["G1; G2", "slide"]
    assert row(tmp_path, "images")["TMA core_CD8_count"] == 4


def test_images_of_one_name_each_have_their_row(tmp_path):
    twins = [image_result({"CD8": [(1, 1)] * n}, FRAME, name="Scene 0", entry_id=str(n)) for n in (1, 2)]
    images = table(exported(tmp_path, *twins), "images").set_index("image")
    assert images["Tissue_CD8_count"].to_dict() == {"Scene 0 (entry 1)": 1, "Scene 0 (entry 2)": 2}


def test_a_name_that_starts_like_a_formula_stays_text(tmp_path):
    result = image_result({"CD8": [(1, 1)]}, FRAME, name="=1+1", case="@SUM(A1)", metadata={"=key": "-2+3", "n": "-5"})
    case = row(exported(tmp_path, result), "cases")
    assert case[["case", "images", "'=key", "n"]].tolist() == ["'@SUM(A1)", "'=1+1", "'-2+3", -5]
    sheet = openpyxl.load_workbook(tmp_path / "measurements.xlsx")["cases"]
    cells = {head.value: cell for head, cell in zip(*sheet.rows, strict=True)}
    assert (cells["images"].value, cells["images"].data_type, cells["Tissue_CD8_count"].value) == ("=1+1", "s", 1)


def test_a_table_too_large_for_one_sheet_goes_on_in_others(tmp_path, monkeypatch):
    monkeypatch.setattr(spreadsheets, "_SHEET_ROWS", 2)
    monkeypatch.setattr(spreadsheets, "_SHEET_COLUMNS", 1)
    spreadsheets.write_excel({"t": pd.DataFrame({"k": list("abc"), "x": [1, 2, 3], "y": 7})}, tmp_path / "t.xlsx")
    sheets = pd.read_excel(tmp_path / "t.xlsx", sheet_name=None)
    assert [frame.to_numpy().tolist() for frame in sheets.values()][1:3] == [[["a", 7], ["b", 7]], [["c", 3]]]


def test_every_column_is_in_the_dictionary_and_every_statistic_in_the_docs(tmp_path):
    rng = np.random.default_rng(0)
    classes = {"Positive": uniform(FRAME, 50, rng), "Negative": uniform(FRAME, 50, rng), "K17": [NEST]}
    result = image_result(classes, FRAME, task="cells", metadata={"Site": "x"})
    columns = table(exported(tmp_path, result, settings=SpatialSettings(all_pairs=True, shifts=9)), "columns")
    written = {
        (path.stem, name) for path in tmp_path.glob("*.csv") for name in pd.read_csv(path) if path.stem != "columns"
    }
    assert written == set(zip(columns["table"], columns["column"], strict=True))
    assert len(set(columns["table"])) == 9
    assert columns[["unit", "meaning"]].notna().all(axis=None)
    docs = (Path(__file__).parents[2] / "docs/columns.md").read_text(encoding="utf-8")
    assert not [
        name for name, (_, unit, meaning) in definitions().items() if f"`{name}` | {unit} | {meaning}" not in docs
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
    (folder / "image.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="format version 2"):
        export(tmp_path)


@pytest.mark.parametrize("seed", range(12))
def test_bands_add_up_on_odd_little_images(tmp_path, seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 300, (rng.integers(1, 4), 2))
    region = union_of([box(*corner, *(corner + 10 ** rng.uniform(-1, 2.5, 2))) for corner in corners])
    nests = [[], [FRAME], blobs(rng.uniform(0, 300, (3, 2)), rng.uniform(0.1, 90, 3), 120, 0.2, rng)][seed % 3]
    cells = {"A": uniform(region.geoms[0], rng.choice([0, 1, 40]), rng), "B": cell_outlines(corners + 0.05, rng)}
    result = image_result(cells | {"K17": nests}, region, task="cells", target=["K17", "A"][seed // 9])
    case = row(exported(tmp_path, result, settings=SpatialSettings(all_pairs=True, shifts=3)), "cases")
    bands = table(tmp_path, "bands", level="case", class_="B")
    assert bands["count"].sum() == case["Tissue_B_count"] == len(corners)
    assert bands["band_area_mm2"].sum() == pytest.approx(region.area / 1e6)
    assert case["Tissue_K17_area_share"] == pytest.approx((union_of(nests) & region).area / region.area, abs=1e-3)


def marrow(*fragments):
    """Each fragment is a square millimetre at some x, with its share of 2,000 cells."""
    rng, pieces = np.random.default_rng(0), [box(x, 0, x + 1000, 1000) for x, _ in fragments]
    cells = [
        np.split(uniform(piece, 2000, rng), [int(2000 * share)])
        for piece, (_, share) in zip(pieces, fragments, strict=True)
    ]
    classes = dict(zip(("Positive", "Negative"), map(np.vstack, zip(*cells, strict=True)), strict=True))
    result = image_result(
        classes, union_of(pieces).envelope, tissue=union_of(pieces), task="cells", denominator="no fat"
    )
    return replace(result, regions=result.regions.assign(name="Detected tissue"))


def test_an_on_slide_control_is_never_pooled_unnoticed(tmp_path, capsys):
    case = row(exported(tmp_path, marrow((0, 0.04), (1030, 0.04), (6000, 0.5))), "cases")
    fragments = table(tmp_path, "fragments", class_="Positive")
    assert fragments[["cell_count", "share"]].to_numpy().tolist() == [[4000, 0.04], [2000, 0.5]]
    np.testing.assert_allclose(fragments["tissue_area_mm2"], [2, 1], rtol=0.03)
    assert case[["flags", "denominator", "Tissue_Positive_lowest_fragment_share"]].tolist() == [
        "possible_control",
        "no fat",
        0.04,
    ]
    said = capsys.readouterr().err
    assert "Fragment 2" in said
    assert "50.0% Positive and the rest of the tissue 4.0%" in said


def test_alike_fragments_raise_no_flag_and_the_hottest_field_is_found(tmp_path):
    result = marrow((0, 0.04), (3000, 0.05))
    focus = result.objects.geometry.distance(box(3600, 300, 3600, 300).centroid) < 60
    result.objects.loc[focus, "class"] = "Positive"
    case = row(exported(tmp_path, result), "cases")
    centre = box(*[case["Tissue_Positive_hottest_field_x_um"], case["Tissue_Positive_hottest_field_y_um"]] * 2).centroid
    in_field = result.objects["class"][result.objects.distance(centre) <= 275]
    assert pd.isna(case["flags"])
    assert (result.objects[focus].distance(centre) <= 275).all()
    assert case["Tissue_Positive_hottest_field_count"] == pytest.approx((in_field == "Positive").sum(), abs=1)
    assert case["Tissue_Positive_share_low"] < case["Tissue_Positive_share"] < case["Tissue_Positive_share_high"]
    assert len(pd.read_csv(tmp_path / "images/0/points.tsv", sep="\t")) == 4000
