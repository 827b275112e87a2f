"""The whole command, on images whose right answer is known."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import qpmihc as api
from qpmihc.inference import tiles
from qpmihc.inference.engine import Detector
from qpmihc.inputs.formats import write_objects
from qpmihc.inputs.images import open_inputs
from qpmihc.results.folder import claim, slug
from qpmihc.results.store import read_image
from qpmihc.slides.slide import Window
from tests.common import run_cli
from tests.slides.files import write_scn, write_svs
from tests.study.helpers import (
    cells_in,
    drawn,
    file_builder,
    painted,
    red_counts,
    save_image,
    save_project,
    statuses,
    table,
    tables,
)

DEMO = Path(__file__).parents[2] / "sample_projects" / "demo"


def test_a_case_pools_the_cells_and_areas_of_its_images(run, tmp_path):
    left, out = drawn("Tumor", (0, 0, 100, 100)), tmp_path / "out"
    save_image(tmp_path / "in" / "P1_a.png", left, pixels=painted((60, 20), (60, 60), (150, 50)))
    save_image(
        tmp_path / "in" / "P1_b.png", drawn("Tumor", (0, 0, 200, 100)), pixels=painted((150, 50))
    )
    save_image(tmp_path / "in" / "P2, none_a.png", left, pixels=painted(nest=None))
    assert run(tmp_path / "in", "--case-key", "^([^_]+)_") == 0
    cases = table(out, "cases").set_index("case")
    assert list(cases.index) == ["P1", "P2, none"]
    assert list(cases["Tumor_Red_count"]) == [3, 0]
    assert list(cases["Tumor_drawn_area_mm2"]) == [0.0075, 0.0025]
    tissue_mm2 = table(out, "images")["Tumor_tissue_area_mm2"][:2].sum()
    assert list(cases["Tumor_Red_density_per_mm2"]) == pytest.approx([3 / tissue_mm2, 0], rel=1e-4)
    assert {path.name for path in out.iterdir()} >= {
        "run.json",
        "report.html",
        "measurements.xlsx",
        "bands.csv",
    }
    assert {path.name for path in (out / "images" / "P1_a").iterdir()} >= {
        "detections.parquet",
        "detections.geojson",
        "regions.parquet",
        "image.json",
    }
    assert not list((out / "work").rglob("staged-*"))


@pytest.mark.parametrize(
    "regions", [(), (drawn("Tumor", (20, 0, 130, 100)), drawn("Ignore*", (100, 0, 130, 100)))]
)
def test_python_gives_the_same_objects_as_the_command(run, model, tmp_path, regions):
    path = save_image(tmp_path / "a.png", *regions, pixels=painted((60, 20), (115, 50), (160, 50)))
    assert run(path) == 0
    given = api.read_objects(path.with_suffix(".geojson")) if regions else None
    found = api.detect(api.open_slide(path, 0.5), api.load_model(model), given)
    stored = api.read_objects(tmp_path / "out/images/a/detections.parquet")
    assert len(found) == (2 if regions else 4)
    assert stored[found.columns].equals(found)
    assert list(api.read_objects(tmp_path / "out/images/a/detections.geojson")["id"]) == list(
        found["id"]
    )


def test_a_region_past_the_edge_leaves_its_cells_in_place(run, tmp_path):
    run(
        save_image(
            tmp_path / "a.png",
            drawn("Tumor", (-200, -200, 100, 80)),
            pixels=painted((60, 50), (150, 50)),
        )
    )
    result = read_image(tmp_path / "out/images/a")
    assert cells_in(tmp_path / "out/images/a") == pytest.approx(np.array([[60, 50]]), abs=0.5)
    assert result.regions.area.sum() == 100 * 80
    assert result.unanalysed.area == pytest.approx(200 * 100 - 100 * 80, rel=0.05)


def test_objects_land_on_the_blob_in_cropped_rotated_and_bounded_entries(run, tmp_path):
    pixels = painted((60, 50), size=(256, 128), nest=None)
    plain = file_builder(save_image(tmp_path / "a.png", pixels=pixels))
    scn = write_scn(tmp_path / "b.scn", pixels, (300, 900), (700, 1100))
    builders = {
        (78, 60): {"builderType": "rotated", "rotation": "ROTATE_90", "builder": plain},
        (44, 42): {
            "builderType": "cropped",
            "region": {"x": 16, "y": 8, "width": 99, "height": 99},
            "builder": plain,
        },
        (60, 50): file_builder(scn),
        (360, 950): file_builder(scn, "--no-crop"),
    }
    project = save_project(
        tmp_path / "project", *((f"at{x}", builder, {}) for (x, _), builder in builders.items())
    )
    assert run(project, "--whole-image") == 0
    for (x, y), image in zip(builders, open_inputs(project), strict=True):
        assert cells_in(tmp_path / "out/images" / image.name) == pytest.approx(
            np.array([[x, y]]), abs=0.5
        )
        assert image.slide().read_scaled(Window(x, y, 1, 1)).pixels[0, 0, 1] < 30, (
            "training sees the blob there too"
        )
    assert (
        table(tmp_path / "out", "images")["Tissue_tissue_area_mm2"].max()
        <= 256 * 128 * 0.25e-6 * 1.02
    )


def test_pixels_and_objects_keep_to_the_regions_plane(run, tmp_path):
    stack = np.stack([painted((60, 50)), painted((150, 70))])
    tifffile.imwrite(tmp_path / "a.ome.tif", stack, photometric="rgb", metadata={"axes": "ZYXS"})
    write_objects(drawn("Tumor", (0, 0, 200, 100), z=1), tmp_path / "a.geojson")
    assert run(tmp_path / "a.ome.tif") == 0
    (folder,) = (tmp_path / "out/images").iterdir()
    assert cells_in(folder) == pytest.approx(np.array([[150, 70]]), abs=0.5)
    assert set(api.read_objects(folder / "detections.geojson")["z"]) == {1}


def test_the_model_loads_once_for_many_images(run, tmp_path):
    for name in "abc":
        save_image(tmp_path / "in" / f"{name}.png", pixels=painted())
    tiles._load.cache_clear()
    assert run(tmp_path / "in") == 0
    assert tiles._load.cache_info().misses == 1


def test_inspect_loads_no_heavy_library():
    done = run_cli("inspect", DEMO, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "Images: 4 ready" in done.stdout and "shapely" in loaded
    assert not loaded & {"torch", "scipy", "skimage", "matplotlib", "dask", "slideio", "jpype"}


def test_images_of_one_name_keep_their_own_folders_and_rows_on_a_rerun(run, tmp_path, processed):
    one = save_image(tmp_path / "a.1.png", pixels=painted((60, 50)))
    two = save_image(tmp_path / "a.2.png", pixels=painted((60, 50), (120, 50)))
    project = save_project(tmp_path / "project", ("Scene 0", one, {}), ("Scene 0", two, {}))
    run(project, "--whole-image", "--entry", 2)
    run(project, "--whole-image")
    assert len(processed) == 2
    assert [len(cells_in(tmp_path / "out/images" / name)) for name in ("Scene_0", "Scene_0-2")] == [
        2,
        1,
    ]
    assert red_counts(tmp_path / "out") == [1, 2]


@given(
    st.lists(
        st.text() | st.sampled_from(["A.svs", "a.png", "a-2", "CON", "nul.x", "..", "é" * 300]),
        max_size=6,
    )
)
def test_slugs_are_safe_and_differ_in_more_than_case(names):
    slugs = []
    for name in names:
        slugs.append(slug(name, slugs))
    assert len({each.casefold() for each in slugs}) == len(names)
    for each in slugs:
        assert (
            not set(each) & set('<>:"/\\|?* \0')
            and each.strip(".") == each
            and 0 < len(each.encode()) < 255
        )
        assert each.split(".")[0].upper() not in ("CON", "NUL")


def test_a_damaged_tile_fails_its_slide_by_name_and_the_next_finishes(
    run, qpmihc, tmp_path, monkeypatch
):
    monkeypatch.setattr("qpmihc.slides.file.RETRY_WAITS_S", ())
    (tmp_path / "in").mkdir()
    for name in "ab":
        write_svs(
            tmp_path / "in" / f"{name}.svs",
            painted((60, 50), size=(384, 128)),
            0.5,
            compression="jpeg",
        )
    with tifffile.TiffFile(tmp_path / "in/a.svs") as tiff:
        start, length = tiff.pages.first.dataoffsets[1], tiff.pages.first.databytecounts[1]
    with (tmp_path / "in/a.svs").open("r+b") as file:
        file.seek(start), file.write(bytes(length))
    assert run(tmp_path / "in") == 1
    assert "a.svs cannot be read at x = 128" in qpmihc.err
    assert statuses(tmp_path / "out") == {"a.svs": "failed", "b.svs": "done"}
    assert red_counts(tmp_path / "out") == [-1, 1]


def test_each_kind_of_bad_image_is_listed_and_the_rest_finish(qpmihc, tmp_path, model):
    project, out = shutil.copytree(DEMO, tmp_path / "project"), tmp_path / "out"
    (project / "images/synthetic-1b.jpg").unlink()
    (project / "data/3/data.qpdata").write_bytes(
        (project / "data/3/data.qpdata").read_bytes()[:5000]
    )
    shutil.rmtree(project / "data/4")
    before = {path: path.read_bytes() for path in project.rglob("*") if path.is_file()}

    assert qpmihc("inspect", project, "--json", "--case-key", "Case") == 0
    seen = json.loads(qpmihc.out)["images"]
    assert [image["status"] for image in seen] == ["ready", "failed", "failed", "skipped"]
    assert (seen[0]["cases"], seen[0]["pixel_size_um"], list(seen[0]["regions"])) == (
        ["Case 1"],
        [0.4, 0.4],
        ["Tumor"],
    )

    assert qpmihc("run", project, "--model", model, "--out", out, "--case-key", "Case") == 1
    assert list(statuses(out).values()) == ["done", "failed", "failed", "skipped"]
    assert all(image["problems"][0] in qpmihc.err for image in seen[1:])
    assert list(table(out, "cases")["case"]) == ["Case 1", "Case 2", "Case 3"]
    assert "synthetic-1b.jpg" in (out / "cases.csv").read_text(encoding="utf-8").splitlines()[1]
    assert before == {path: path.read_bytes() for path in project.rglob("*") if path.is_file()}


def test_an_unforeseen_error_fails_one_image_and_is_logged(run, qpmihc, tmp_path, monkeypatch):
    join = Detector.join
    monkeypatch.setattr(
        Detector, "join", lambda *given: 1 / 0 if given[1].name == "a.png" else join(*given)
    )
    for name in "ab":
        save_image(tmp_path / "in" / f"{name}.png", pixels=painted())
    assert run(tmp_path / "in") == 1
    assert statuses(tmp_path / "out") == {"a.png": "failed", "b.png": "done"}
    assert (
        "Traceback" in (tmp_path / "out" / "work" / "a.log").read_text()
        and "Traceback" not in qpmihc.err
    )


def test_a_run_that_can_do_nothing_says_why_and_loses_nothing(run, qpmihc, model, tmp_path):
    path, out = save_image(tmp_path / "a.png", pixels=painted((60, 50))), tmp_path / "out"
    bare = "run", path, "--model", model, "--out", out
    assert qpmihc(*bare) == 2 and "--pixel-size" in qpmihc.err
    assert run(path) == 0 and "on cpu" in qpmihc.err.replace("cuda:0", "cpu").replace("mps", "cpu")
    before = tables(out)
    assert qpmihc(*bare) == 2
    assert run(path, "--device", "cuda:99") == 2 and "cuda:99" in qpmihc.err
    assert run(path, "--method", "magic") == 2 and "magic" in qpmihc.err
    assert run(path, "--case-key", "Patient") == 2 and "Patient" in qpmihc.err
    assert (tables(out), statuses(out)) == (before, {"a.png": "done"})
    assert (
        run(save_project(tmp_path / "project", ("a", path, {})), "--out", tmp_path / "other") == 2
    )
    assert "no region" in qpmihc.err


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("cases.csv", "mine", "holds something other"),
        ("work/notes.txt", "mine", "holds something other"),
        ("run.json", '{"format_version": 1}', "not qpmihc's"),
        ("run.json", '{"format_version": 3, "versions": {"qpmihc": "9"}}', "format version 3"),
    ],
)
def test_an_out_folder_that_holds_something_else_is_left_alone(
    run, qpmihc, tmp_path, name, text, complaint
):
    file = tmp_path / "out" / name
    file.parent.mkdir(parents=True)
    file.write_text(text)
    assert run(save_image(tmp_path / "a.png")) == 2 and complaint in qpmihc.err
    assert [path for path in (tmp_path / "out").rglob("*") if path.is_file()] == [
        file
    ] and file.read_text() == text


def test_a_folder_serves_one_project_and_one_command_at_a_time(run, qpmihc, tmp_path):
    first, second = (
        save_image(tmp_path / name / "a.png", pixels=painted()) for name in ("first", "second")
    )
    with claim(tmp_path / "out"):
        assert run(first) == 2 and "Another qpmihc command" in qpmihc.err
    assert run(first) == 0
    assert run(second) == 2 and "holds the results of" in qpmihc.err
