import json
import shutil
from uuid import UUID

import anndata
import numpy as np
import pandas as pd
import pytest
import shapely
from shapely import Point, box

from benchmarks.patterns import c_shape, image_result, uniform
from qpmihc import InputError, read_objects, write_objects
from qpmihc.core.objects import concat_objects, make_objects, reproducible_ids
from qpmihc.results.record import ImageRecord, Record, write_record
from tests.spatial.common import FRAME, exported, row, spatial, table, write_geojson

QUICK = ("--pixel-size", 1, "--shifts", 0)
NEST = box(400, 400, 600, 600)
CELLS = {
    "CD8": shapely.points([(390, 500), (300, 500)]),
    "CD4": shapely.points([(500, 650)]),
    "K17": [NEST],
}


@pytest.fixture
def geojson(tmp_path):
    return write_geojson(tmp_path / "a.geojson", CELLS, {"Tumor": [FRAME]})


@pytest.fixture
def result(tmp_path):
    out = exported(
        tmp_path / "run",
        image_result(CELLS, FRAME, name="p1_a", model="mine", metadata={"Site": "lung"}),
    )
    done = ImageRecord(name="p1_a", key="p1_a", folder="0", case="case", status="done")
    lost = ImageRecord(
        name="p1_b", key="p1_b", folder="1", case="p1_b", status="failed", message="Truncated."
    )
    write_record(out, Record(model="mine", images=[done, lost]))
    return out


def test_geojson_from_any_tool_with_groups_bands_and_further_files(geojson, tmp_path):
    options = [
        "--group",
        "T cell = cd8, CD4",
        "--bands",
        "1:5:1,50",
        "--band-polygons",
        "--anndata",
    ]
    spatial(geojson, "--out", out := tmp_path / "out", "--pixel-size", 0.5, "--shifts", 9, *options)
    case = row(out, "cases")
    assert case[
        ["Tumor_cell_count", "Tumor_T cell_count", "Tumor_T cell_to_K17_median_um"]
    ].tolist() == [3, 3, 25]
    assert case[["Tumor_CD8_to_CD8_median_um", "Tumor_K17_area_share"]].tolist() == [45, 0.04]
    assert table(out, "bands", level="case", class_="CD8")["to_um"].tolist() == [
        0,
        1,
        2,
        3,
        4,
        5,
        50,
        np.inf,
    ]
    assert len(read_objects(out / "images/a/bands.geojson")) == 6
    assert read_objects(out / "images/a/detections.geojson")["Distance to K17 µm"].tolist()[:3] == [
        5,
        50,
        25,
    ]
    cells = anndata.read_h5ad(out / "images/a/cells.h5ad")
    assert cells.obsm["spatial"][0].tolist() == [195, 250]
    assert cells.obs.iloc[0][["class", "region_class", "Distance to K17 µm"]].tolist() == [
        "CD8",
        "Tumor",
        5,
    ]


def test_a_result_is_measured_anew_without_being_changed_and_keeps_its_failed_image(
    result, tmp_path
):
    before = (result / "cases.csv").read_bytes()
    for target in ("CD8", "CD4"):
        spatial(
            result,
            "--out",
            tmp_path / "out",
            "--target",
            target,
            "--case-key",
            "^(p.)_",
            "--shifts",
            0,
            status=1,
        )
    case = row(tmp_path / "out", "cases")
    assert case[["case", "model", "Site", "failed_images"]].tolist() == [
        "p1",
        "mine",
        "lung",
        "p1_b",
    ]
    assert set(table(tmp_path / "out", "bands")["target"]) == {"CD4"}
    assert (result / "cases.csv").read_bytes() == before


def test_cells_found_by_two_tools_are_never_counted_twice(tmp_path):
    xy = np.indices((6, 6)).reshape(2, -1).T * 20 + 10.0
    ours = make_objects(
        shapely.points(xy), {"class": "Positive", "id": reproducible_ids(shapely.points(xy), "")}
    )
    for name, shift in (("same", 1), ("other", 10)):
        theirs = make_objects(
            shapely.points(xy + shift),
            {"class": "CD8", "id": [str(UUID(int=n)) for n in range(36)]},
        )
        write_objects(concat_objects([ours, theirs]), tmp_path / f"{name}.geojson")
    with pytest.raises(InputError, match="36 cells were detected both"):
        spatial(tmp_path / "same.geojson", "--out", tmp_path / "one", *QUICK)
    spatial(tmp_path / "same.geojson", "--out", tmp_path / "one", *QUICK, "--class", "CD8")
    spatial(tmp_path / "other.geojson", "--out", tmp_path / "two", *QUICK)
    assert [row(tmp_path / out, "cases")["Tissue_cell_count"] for out in ("one", "two")] == [36, 72]


def test_a_models_result_is_never_overwritten(result, geojson):
    for arguments in ([result, "--target", "CD4"], [geojson, *QUICK]):
        with pytest.raises(InputError, match="another --out"):
            spatial(*arguments, "--out", result)
    (result / "cases.csv").unlink()
    spatial(result, "--out", result, status=1)
    assert row(result, "cases", case="case")["Tissue_CD8_count"] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "K18"], "'K18' is not one of the classes, which are: CD4, CD8, K17, Tumor"),
        (["--group", "T = CD8, CD9"], "'CD9' is not one"),
        (["--group", "CD8 = CD8, CD4"], "name of a class"),
        (["--group", "Mixed = CD8, K17"], "mixes cells and areas"),
        (["--group", "CD8"], "needs a name of its own"),
        (["--exclude-class", "Necrosis"], "'Necrosis' is not one"),
        (["--bands", "0:1e9:1"], "not a list of lengths"),
        (["--bands", "0,0.01"], "wider"),
        (["--radius", "nan"], "not a list of lengths"),
        (["--margin", "100"], "--margin-around"),
        (["--margin", "100", "--margin-around", "Tumor"], "margin outside Tumor"),
        (["--case-key", "Patient"], "gives no case"),
        (["--region-column", "Parent"], "is for cell tables"),
    ],
)
def test_bad_options_are_refused_and_the_earlier_tables_stay(geojson, tmp_path, options, message):
    out = exported(tmp_path / "out", image_result(CELLS, FRAME))
    write_record(out, Record())
    with pytest.raises(InputError, match=message):
        spatial(geojson, "--out", out, *QUICK, *options)
    assert row(out, "cases")["Tissue_CD8_count"] == 2


def test_a_pixel_size_is_never_guessed(geojson, tmp_path):
    with pytest.raises(InputError, match="--pixel-size"):
        spatial(geojson, "--out", tmp_path / "out")


def test_a_drawn_tumour_as_the_target_with_its_invasive_margin(tmp_path):
    cells = {
        "CD8": shapely.points([(500, 500), (420, 500), (370, 500), (100, 500)]),
        "Tumor": [Point(1, 1)],
    }
    path = write_geojson(tmp_path / "a.geojson", cells, {"Tumor": [NEST], "Section": [FRAME]})
    spatial(
        path, "--out", out := tmp_path / "out", *QUICK, "--drawn-target", "tumor", "--margin", 100
    )
    case = row(out, "cases")
    assert case[
        ["Invasive margin_CD8_count", "Tumor centre_CD8_count", "Tumor centre_tissue_area_mm2"]
    ].tolist() == [
        2,
        1,
        0.01,
    ]
    assert case["Invasive margin_tissue_area_mm2"] == pytest.approx(
        (70_000 + np.pi * 2500) / 1e6, rel=1e-3
    )
    found = read_objects(out / "images/a/detections.geojson")
    assert found["Signed distance to Tumor annotation µm"].tolist()[:4] == [-100, -20, 30, 300]
    assert set(found["object_type"]) == {"detection"}


def test_what_is_excluded_is_neither_counted_nor_a_target(tmp_path):
    path = write_geojson(
        tmp_path / "a.geojson", CELLS, {"Tumor": [FRAME], "Ignore*": [box(380, 0, 450, 1000)]}
    )
    spatial(path, "--out", tmp_path / "out", *QUICK)
    distances = row(tmp_path / "out", "distances", level="case", from_class="CD8", to_class="K17")
    assert distances[["object_count", "median_um", "share_censored"]].tolist() == [1, 150, 1]


def test_a_large_region_where_no_detection_was_run_is_empty_and_not_zero(tmp_path):
    cells = {"CD8": shapely.points(uniform(NEST, 200, np.random.default_rng(0)))}
    path = write_geojson(
        tmp_path / "a.geojson",
        cells,
        {"Tumor": [NEST], "Stroma": [box(0, 0, 300, 300)], "Gland": [box(0, 900, 9, 909)]},
    )
    assert "The region Stroma holds no detections at all, and is taken as not analysed" in spatial(
        path, "--out", tmp_path / "out", *QUICK
    )
    case = row(tmp_path / "out", "cases")
    np.testing.assert_array_equal(
        case[["Tumor_CD8_count", "Gland_CD8_count", "Stroma_CD8_count"]].tolist(), [200, 0, np.nan]
    )


def test_a_folder_shares_its_classes_lists_a_bad_file_and_drops_a_removed_one(tmp_path):
    (folder := tmp_path / "in").mkdir()
    write_geojson(folder / "a.geojson", CELLS, {"Tumor": [FRAME]})
    write_geojson(folder / "b.geojson", {"CD8": CELLS["CD8"]}, {"Tumor": [FRAME]})
    (folder / "c.geojson").write_text('{"type": "Feat')
    spatial(folder, "--out", out := tmp_path / "out", *QUICK, status=1)
    np.testing.assert_array_equal(table(out, "cases")["Tumor_CD4_count"], [1, 0, np.nan])
    assert "absent_class" in row(out, "cases", case="b")["flags"]
    for name in "ac":
        (folder / f"{name}.geojson").unlink()
    spatial(folder, "--out", out, *QUICK)
    assert table(out, "cases")["case"].tolist() == ["b"]


def test_a_cell_table_has_its_area_estimated_and_says_so(tmp_path):
    xy = uniform(c_shape(), 4000, np.random.default_rng(0)) - 200
    cells = pd.DataFrame(
        {
            "x µm": xy[:, 0],
            "y µm": xy[:, 1],
            "Phenotype": "T",
            "Zone": np.where(xy[:, 1] < 300, "Up", "Down"),
        }
    )
    cells.to_csv(tmp_path / "cells.csv", index=False)
    spatial(
        tmp_path / "cells.csv", "--out", tmp_path / "out", "--shifts", 0, "--region-column", "zone"
    )
    case = row(tmp_path / "out", "cases")
    assert case["flags"] == "estimated_area"
    assert case[["Up_T_count", "Down_T_count"]].tolist() == [
        (xy[:, 1] < 300).sum(),
        (xy[:, 1] >= 300).sum(),
    ]
    assert case["Up_tissue_area_mm2"] + case["Down_tissue_area_mm2"] == pytest.approx(
        c_shape().area / 1e6, rel=0.03
    )


def test_the_command_gives_spatstats_distances_and_k(shared, tmp_path):
    window = write_geojson(tmp_path / "window.geojson", {}, {"Field": [box(0, 0, 934, 700)]})
    options = ["--pixel-size", 1, "--roi", window, "--radius", 50.005, "--shifts", 9]
    spatial(shared / "data/inform/sample_cells.csv", "--out", out := tmp_path / "out", *options)
    found, expected = (
        read_objects(out / "images/sample_cells/detections.parquet"),
        pd.read_csv(shared / "data/inform/sample_nn_spatstat.csv"),
    )
    for name in expected["type"].unique():
        np.testing.assert_allclose(
            found[f"Distance to {name} µm"], expected[f"nn_{name}"], atol=1e-8
        )
    k = row(out, "curves", level="case", from_class="CD8+", to_class="CK+", radius_um=50.005)[
        "k_um2"
    ]
    assert k == pytest.approx(
        pd.read_csv(shared / "data/inform/sample_K_spatstat.csv")["Kcross_translate"][200], rel=1e-5
    )


@pytest.mark.parametrize("target", ["Tumor", "Stroma", "Nécrose 壊死"])
def test_centroid_distances_to_annotations_equal_qupaths(shared, tmp_path, target):
    """The copied project has lost its images, which measuring does not need."""
    golden = shared / "qupath/golden/qupath-0.7.0"
    shutil.copytree(golden / "project", tmp_path / "project", copy_function=shutil.copyfile)
    options = ["--centroids", "--drawn-target", target, "--shifts", 0, "--whole-image"]
    spatial(tmp_path / "project", "--out", out := tmp_path / "out", *options, status=1)
    folder = json.loads((out / "run.json").read_bytes())["images"][0]["folder"]
    found = read_objects(out / "images" / folder / "detections.parquet").query(
        "object_type == 'cell'"
    )
    name = "Stroma annotation" if target == "Stroma" else target
    assert len(found) == 3
    theirs = found[f"Signed distance to annotation {target} µm"]
    np.testing.assert_allclose(found[f"Signed distance to {name} µm"], theirs, atol=0.01)
    np.testing.assert_allclose(
        found[f"Distance to {name} µm"], found[f"Distance to annotation {target} µm"], atol=0.01
    )


def test_centroid_distances_between_cells_equal_qupaths(shared, tmp_path):
    """Where there are cells, QuPath passes over other detections; and it takes a cell for its own neighbour."""
    objects = read_objects(shared / "qupath/golden/qupath-0.7.0/exports/entry1-collection.geojson")
    write_objects(objects[objects["object_type"] == "cell"], tmp_path / "a.geojson")
    spatial(
        tmp_path / "a.geojson",
        "--out",
        tmp_path / "out",
        "--pixel-size",
        0.25,
        "--centroids",
        "--shifts",
        0,
    )
    found = read_objects(tmp_path / "out/images/a/detections.parquet")
    for name in ("Immune cells", "Tumor: Negative", "Tumor: Positive"):
        others = found[found["class"] != name]
        assert len(others) == 2
        np.testing.assert_allclose(
            others[f"Distance to {name} µm"], others[f"Distance to detection {name} µm"], 1e-6
        )
