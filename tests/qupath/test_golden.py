"""Projects and exports written by six QuPath versions, against the values that QuPath computed for them."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely

from qpmihc import open_project, read_objects
from qpmihc.core.objects import measurement_names
from qpmihc.slides.slide import Window
from tests.qupath.common import GOLDEN, VERSIONS

TYPES = {
    "PathAnnotationObject": "annotation",
    "PathDetectionObject": "detection",
    "PathCellObject": "cell",
    "PathTileObject": "tile",
    "TMACoreObject": "tma_core",
}


def expected_entries(version):
    return json.loads((GOLDEN / f"qupath-{version}/expected.json").read_text("utf-8"))["entries"]


def text(value):
    return None if pd.isna(value) else value


def check_object(found, expected):
    roi = expected["roi"]
    assert found["object_type"] == TYPES[expected["java_class"]]
    assert text(found["class"]) == expected["classification"]
    assert (found["z"], found["t"]) == (roi["z"], roi["t"])
    assert found.geometry.is_valid
    assert found.geometry.area == pytest.approx(roi["area_px"], rel=1e-3)
    if roi["n_points"] and not roi["roi_class"].startswith("Polyline"):
        assert found.geometry.centroid.coords[0] == pytest.approx(roi["centroid"], abs=0.01)
    for name, value in expected["measurements"].items():
        assert found[name] == pytest.approx(float(value), nan_ok=True, rel=1e-6)


@pytest.mark.parametrize("version", VERSIONS)
def test_projects_equal_what_qupath_computes(version):
    entries = open_project(GOLDEN / f"qupath-{version}/project").images
    for entry, expected in zip(entries, expected_entries(version), strict=True):
        assert (entry.name, entry.entry_id, entry.metadata) == (
            expected["name"],
            int(expected["id"]),
            expected["metadata"],
        )
        assert entry.size == entry.slide().size == (expected["width"], expected["height"])
        sizes = expected["pixel_width_um"], expected["pixel_height_um"]
        assert entry.slide().pixel_size_um == (None if sizes[0] in ("NaN", None) else sizes)
        objects = entry.objects()
        by_name, names = (
            objects.set_index("name"),
            dict(zip(objects["id"], objects["name"], strict=True)),
        )
        assert len(objects) == len(expected["objects"])
        assert (
            len(entry.annotations())
            == expected["counts"]["annotations"] + expected["counts"]["tma_cores"]
        )
        for wanted in expected["objects"]:
            found = by_name.loc[wanted["name"]]
            check_object(found, wanted)
            assert names.get(found["parent_id"]) == wanted["parent"]
            assert wanted.get("id") in (None, found["id"])
            assert found[measurement_names(objects)].notna().sum() <= len(wanted["measurements"])
            metadata = dict(found["metadata"] or {})
            assert bool(metadata.pop("isMissing", False)) == wanted.get("missing", False)
            assert metadata.pop("ANNOTATION_DESCRIPTION", None) == wanted["description"]
            assert metadata == {
                k: v for k, v in wanted["metadata"].items() if k != "ANNOTATION_DESCRIPTION"
            }
            if wanted["color"] is not None:
                assert found["color"] == f"#{wanted['color'] & 0xFFFFFF:06x}"
            if nucleus := wanted.get("nucleus"):
                assert found["nucleus"].area == pytest.approx(nucleus["area_px"], rel=1e-3)
            else:
                assert found["nucleus"] is None


@pytest.mark.parametrize("version", VERSIONS)
def test_geojson_exports_equal_what_qupath_computes(version):
    for path in (GOLDEN / f"qupath-{version}/exports").glob("entry*"):
        if path.suffix == ".tsv":
            continue
        expected = {
            wanted["name"]: wanted
            for wanted in expected_entries(version)[int(path.name[5]) - 1]["objects"]
        }
        objects = read_objects(path)
        assert len(objects) == (1 if "single" in path.name else len(expected)), path.name
        for _, found in objects.iterrows():
            check_object(found, expected[found["name"]])


@pytest.mark.parametrize("version", VERSIONS)
def test_points_files(version):
    first = read_objects(GOLDEN / f"qupath-{version}/exports/entry1-points.tsv").set_index("name")
    assert first["class"].fillna("").to_dict() == {
        "points": "CD3: CD8",
        "single point": "Immune cells",
        "points unclassified": "",
    }
    expected = [[110.5, 110.25], [480, 380], [800.1, 100.2]]
    assert np.allclose(shapely.get_coordinates(first.geometry["points"]), expected)
    second = read_objects(GOLDEN / f"qupath-{version}/exports/entry2-points.tsv")
    assert second[["z", "t"]].to_numpy().tolist() == [[2, 1]]


@pytest.mark.parametrize("version", VERSIONS)
def test_the_marker_lies_under_its_annotation_on_rotated_and_cropped_entries(version):
    for entry in open_project(GOLDEN / f"qupath-{version}/project").images[3:7]:
        slide = entry.slide()
        rows, columns = np.nonzero(
            (slide.read_scaled(Window(0, 0, *slide.size)).pixels == (255, 0, 0)).all(axis=2)
        )
        red = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert red == entry.annotations().total_bounds.tolist()


def test_each_plane_is_read():
    stack = open_project(GOLDEN / "qupath-0.7.0/project").images[1]
    assert stack.slide(z=2, t=1).read_scaled(Window(5, 5, 1, 1)).pixels.ravel().tolist() == [
        120,
        121,
    ]


def test_every_file_of_qupaths_users_opens(shared):
    public = shared / "qupath/public"
    counts = {path.name: len(read_objects(path)) for path in public.rglob("*.geojson")}
    for path in public.rglob("*.geojson"):
        stored = json.loads(path.read_bytes())
        assert counts[path.name] == len(stored["features"] if isinstance(stored, dict) else stored)
    projects = {path.parent.name: open_project(path) for path in public.rglob("*.qpproj")}
    assert sorted(len(project.images) for project in projects.values()) == [1, 2, 434]
    assert projects["v0.3.2-windows-434-slides"].images[0].pixel_size_um == (0.252, 0.252)
    saved = projects["v0.6.0-macos-project"].images[0].objects().set_index("id").sort_index()
    exported = (
        read_objects(public / "v0.6.0-macos-project/Single_cells.geojson")
        .set_index("id")
        .sort_index()
    )
    assert saved.index.equals(exported.index)
    assert np.allclose(saved.area, exported.area, rtol=2e-3)
    names = measurement_names(saved)
    assert np.allclose(saved[names], exported[names], equal_nan=True)


@pytest.mark.parametrize("version", VERSIONS)
def test_default_stains_are_not_taken_for_the_users(version):
    stains = open_project(GOLDEN / f"qupath-{version}/project").images[0].stains()
    assert list(stains.vectors) == ["Hematoxylin", "DAB"]
    assert stains.vectors["DAB"] == pytest.approx((0.269, 0.568, 0.778), abs=1e-3)
    assert not stains.own_vectors and not stains.own_background
    assert stains._replace(vectors={"DAB": (0.3, 0.57, 0.765)}).own_vectors
    assert stains._replace(background=(240, 241, 245)).own_background
