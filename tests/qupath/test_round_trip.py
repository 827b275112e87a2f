"""The scripts and write-back in a real QuPath. See docs/qupath-scripts.md for how to run these."""

import json
import os
import shutil
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import shapely
import tifffile
from qpmihc.sample_projects.tissue import draw_tissue

from qpmihc import open_project, read_objects
from qpmihc.core.regions import is_ours
from qpmihc.qupath_link.install import install_scripts
from tests.common import run_cli
from tests.qupath.common import in_each_qupath, in_one_qupath, run_script, script_command

PRELUDE = """
import qupath.lib.objects.*; import qupath.lib.objects.classes.PathClass; import qupath.lib.roi.ROIs
def hierarchy = qupath.lib.scripting.QP.getCurrentImageData().getHierarchy()
def plane = qupath.lib.regions.ImagePlane.getDefaultPlane()
def box = { x, y, width, height -> ROIs.createRectangleROI(x, y, width, height, plane) }
def dots = { x, y -> ROIs.createPointsROI(x as double[], y as double[], plane) }
def draw = { roi, name ->
    PathObjects.createAnnotationObject(roi, PathClass.fromString(name)).tap { hierarchy.addObject(it) } }
def byId = { id -> hierarchy.getAllObjects(false).find { it.getID().toString() == id } }
"""
DUMP = """
hierarchy.getDetectionObjects().each { o -> println('SEEN' + new com.google.gson.Gson().toJson([id: o.getID(),
    xy: o.getROI().getAllPoints().collect { [it.x, it.y] },
    parent: o.getParent().getName(), values: o.getMeasurements()])) }
"""


class Study:
    def __init__(self, qupath, folder):
        self.qupath, self.folder, self.project = qupath, folder, folder / "project/project.qpproj"
        self.results = folder / "project/qpmihc/results/pdac-6plex"
        self.scripts = {
            path.name.split()[1].lower(): path for path in install_scripts(folder / "scripts")
        }

    def script(self, name, image=None, /, before="", after="", **arguments):
        path = self.folder / "script.groovy"
        text = self.scripts[name].read_text("utf-8") if name else ""
        path.write_text(PRELUDE + before + "\n" + text + after, "utf-8")
        return run_script(
            self.qupath,
            path,
            "-p",
            self.project,
            "--save",
            *["-i", image] * bool(image),
            **arguments,
        )

    def objects(self, name):
        return next(
            entry for entry in open_project(self.project).images if entry.name == name
        ).objects()

    def found(self, name, model="pdac-6plex"):
        return read_objects(self.results.with_name(model) / "images" / name / "detections.parquet")


@pytest.fixture(scope="session")
def made_project(tmp_path_factory):
    @cache
    def make(qupath):
        folder = tmp_path_factory.mktemp("qupath") / "A B, µ & (x) [1]"
        folder.mkdir()
        pixels = draw_tissue(size=(640, 512), pixel_size_um=0.5, seed=1).pixels
        for name, channels in (("rgb.tif", pixels), ("bgr.tif", pixels[..., ::-1])):
            tifffile.imwrite(
                folder / name, channels, imagej=True, resolution=(2, 2), metadata={"unit": "micron"}
            )
        run_script(qupath, Path(__file__).with_name("make_project.groovy"), folder=folder)
        shutil.copytree(folder / "project", folder / "as made")
        return folder

    return make


@pytest.fixture
def study(qupath, made_project):
    folder = made_project(qupath)
    shutil.rmtree(folder / "project")
    shutil.copytree(folder / "as made", folder / "project")
    return Study(qupath, folder)


def theirs(objects):
    return sorted(objects[~is_ours(objects)]["id"])


@in_each_qupath
def test_the_whole_project_twice(study):
    names = ["plain", "rotated", "cropped", "swapped"]
    before = {name: theirs(study.objects(name)) for name in names}
    printed = study.script("run", "plain", model="pdac-6plex", scope="project", case_key="Case")
    assert "QuPath reads the pixels of swapped" in printed
    printed = study.script(
        "run", model="pdac-6plex", case_key="Case", after=DUMP
    )  # as "Run for project" does
    seen = [json.loads(line[4:]) for line in printed.splitlines() if line.startswith("SEEN")]
    for name in names:
        objects, found = study.objects(name), study.found(name).set_index("id")
        ours = objects[is_ours(objects)].set_index("id")
        assert theirs(objects) == before[name] and len(found) > 20
        assert sorted(ours.index) == sorted(found.index)
        assert ours.loc[found.index, "class"].equals(found["class"])
        new_classes = found[found["class"] != "CD8"]  # the project's own colour for a class is kept
        assert ours.loc[new_classes.index, "color"].equals(new_classes["color"])
        region = objects[objects["name"] == "region"].iloc[0]
        assert region["qpmihc: Num CD8"] == (found["class"] == "CD8").sum()
        for own in (own for own in seen if own["id"] in found.index):
            wanted = found.loc[own["id"]]
            vertices = shapely.multipoints(shapely.get_coordinates(wanted.geometry))
            assert shapely.distance(shapely.points(own["xy"]), vertices).max() <= 0.01
            assert own["parent"] == "region" and own["values"]["Area µm^2"] == pytest.approx(
                wanted["Area µm^2"]
            )
        assert {own["id"] for own in seen} >= set(found.index)
    assert study.found("swapped").geometry.equals(study.found("plain").geometry)
    assert pd.read_csv(study.results / "cases.csv")["case"].tolist() == ["A", "B"]
    listed = json.loads((study.project.parent / "classifiers/classes.json").read_bytes())[
        "pathClasses"
    ]
    assert {"CD8", "K17", "Tumor", "Region*"} <= {one["name"] for one in listed}

    # The same cells, seen through a rotation and a crop.
    plain = shapely.centroid(study.found("plain").query("`class` != 'K17'").geometry.to_numpy())
    for name, back in (
        ("rotated", lambda xy: np.c_[xy[:, 1], 512 - xy[:, 0]]),
        ("cropped", lambda xy: np.add(xy, (32, 16))),
    ):
        cells = shapely.transform(
            shapely.centroid(study.found(name).query("`class` != 'K17'").geometry.to_numpy()), back
        )
        shared = cells[shapely.within(cells, shapely.box(80, 80, 400, 430))]
        assert np.median(shapely.distance(shared, shapely.multipoints(plain))) < 1


@in_each_qupath
def test_unsaved_selections_and_corrections(study):
    study.script("run", "plain", model="pdac-6plex")
    first = study.found("plain")
    cd8 = first["id"][first["class"] == "CD8"].tolist()
    gap = (
        shapely.box(70, 80, 400, 430)
        .difference(first.union_all().buffer(12))
        .representative_point()
    )
    edit = f"""
        byId('{cd8[0]}').setPathClass(PathClass.fromString('CD20'))
        hierarchy.removeObjects([byId('{cd8[1]}'), byId('{cd8[2]}')], true)
        draw(dots([{gap.x}], [{gap.y}]), 'CD20')
    """
    assert "1 reclassified, 2 deleted, 1 added" in study.script("export", "plain", before=edit)
    cases, region = (
        pd.read_csv(study.results / "cases.csv").iloc[0],
        study.objects("plain").query("name == 'region'"),
    )
    assert cases["Tumor_CD8_count"] == region["qpmihc: Num CD8"].item() == len(cd8) - 3
    assert cases["Tumor_CD20_count"] == (first["class"] == "CD20").sum() + 2

    select = (
        "hierarchy.getSelectionModel().setSelectedObject(draw(box(440, 30, 190, 470), 'Stroma'))"
    )
    study.script("run", "plain", before=select, model="pdac-6plex", scope="selected", bands="yes")
    objects = study.objects("plain")
    children = objects[objects["parent_id"] == objects["id"][objects["class"] == "Stroma"].item()]
    bands = objects[is_ours(objects) & (objects["object_type"] == "annotation")]
    assert len(children) > 5 and len(bands) > 2

    study.script("run", "plain", model="pdac-6plex")
    objects = study.objects("plain").set_index("id")
    assert objects.loc[cd8[0], "class"] == "CD20" and not objects.index.isin(cd8[1:3]).any()
    assert objects.index.isin(cd8[3:]).sum() == len(cd8) - 3 and objects.index.is_unique
    assert "1 reclassified, 2 deleted, 1 added" in study.script("export", "plain")


@in_one_qupath
def test_a_run_locks_its_region_and_leaves_a_step_that_replays_it(study):
    replay = """
        def steps = qupath.lib.scripting.QP.getCurrentImageData().getHistoryWorkflow().getSteps()
        println 'LOCKED ' + hierarchy.getAnnotationObjects().find { it.getName() == 'region' }.isLocked()
        hierarchy.removeObjects(hierarchy.getDetectionObjects().toList(), true)
        new GroovyShell(getClass().classLoader).evaluate(steps.last().getScript())
    """
    printed = study.script(
        "run", "plain", model="dab-nuclear", threshold="0.3", accept="other_stain", after=replay
    )
    objects, found = study.objects("plain"), study.found("plain", "dab-nuclear")
    cells = objects[objects["object_type"] == "cell"]
    assert (
        "LOCKED true" in printed
        and len(cells) == len(found) > 20
        and cells["nucleus"].notna().all()
    )
    settings = json.loads((study.results.parent / "dab-nuclear/run.json").read_bytes())["settings"]
    assert (settings["cutoffs"], settings["accept"]) == ([0.3], ["other_stain"])


@in_one_qupath
def test_import_and_measure(study, tmp_path):
    assert (
        run_cli(
            "run",
            study.project,
            "--entry",
            "rotated",
            "--tissue",
            "--model",
            "cd138",
            "--out",
            tmp_path,
        ).returncode
        == 0
    )
    study.script("import", "plain", results=tmp_path, scope="project")
    objects, found = (
        study.objects("rotated"),
        read_objects(tmp_path / "images/rotated/detections.parquet"),
    )
    tissue = objects[objects["class"] == "Tissue"]
    assert len(found) and (objects["parent_id"] == tissue["id"].item()).sum() == len(found)

    draw = """[[100, 'Nest'], [130, 'Cell']].each { x, name -> hierarchy.addObject(
        PathObjects.createDetectionObject(box(x, 300, 10, 10), PathClass.fromString(name))) }"""
    study.script("measure", "plain", before=draw, target="Nest")
    assert study.objects("plain").set_index("class").loc["Cell", "Distance to Nest µm"] == 10


@in_one_qupath
def test_training_from_unsaved_dots(study):
    dots = """
        draw(box(80, 80, 200, 200), 'Region*')
        draw(dots([120, 150, 200], [130, 220, 160]), 'Mine')
        qupath.lib.scripting.QP.getProject().with { removeAllImages(getImageList().drop(1), true) }
    """
    assert "now offers my_model" in study.script(
        "train", "plain", before=dots, task="cells", name="my model", steps=3
    )
    card = json.loads((study.project.parent / "qpmihc/models/my_model/model.json").read_bytes())
    assert card["training"]["dots"] == {"CD8": 1, "Mine": 3}


@in_each_qupath
def test_an_image_in_no_project_with_an_unsaved_pixel_size(study):
    resize = """
        def data = qupath.lib.scripting.QP.getCurrentImageData()
        data.updateServerMetadata(new qupath.lib.images.servers.ImageServerMetadata.Builder(
            data.getServer().getMetadata()).pixelSizeMicrons(0.45, 0.45).build())
    """
    path = study.folder / "script.groovy"
    path.write_text(PRELUDE + resize + study.scripts["run"].read_text("utf-8") + DUMP, "utf-8")
    printed = run_script(study.qupath, path, "-i", study.folder / "rgb.tif", model="pdac-6plex")
    (folder,) = study.folder.glob("rgb.tif-qpmihc/results/pdac-6plex/images/*")
    assert printed.count("SEEN") == len(read_objects(folder / "detections.parquet")) > 20
    assert json.loads((folder / "image.json").read_bytes())["pixel_size_um"] == [0.45, 0.45]


@in_one_qupath
def test_python_starts_from_an_awkward_folder(study, monkeypatch):
    (prefix := study.folder / "python $x 'y'").symlink_to(sys.prefix, target_is_directory=True)
    monkeypatch.setattr(
        sys, "executable", str(prefix / Path(sys.executable).relative_to(sys.prefix))
    )
    assert "Give --args model=" in Study(study.qupath, study.folder).script("run", succeeds=False)


@in_each_qupath
def test_a_headless_failure_is_plain_and_does_not_exit_with_0(study):
    printed = study.script("run", model="no such model", succeeds=False)
    assert "qpmihc: no such model is not a model" in printed and "Traceback" not in printed


@in_one_qupath
@pytest.mark.parametrize("how", ["cancelled", "QuPath killed"])
def test_python_ends_with_the_script(study, how):
    cancel = f"""
        def script = Thread.currentThread()
        Thread.startDaemon {{
            while (!new File(args[1] - 'out=', 'work').exists()) sleep(20)
            {"script.interrupt()" * (how == "cancelled")}
        }}
    """
    path, out = study.folder / "script.groovy", study.project.parent / "out"
    path.write_text(cancel + study.scripts["run"].read_text("utf-8"), "utf-8")
    command = script_command(
        study.qupath, path, "-p", study.project, "-i", "plain", model="pdac-6plex", out=out
    )
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as qupath:
        python = []
        while qupath.poll() is None and not (out / "work").exists():
            python = qupath.children() or python
            time.sleep(0.02)
        if how == "QuPath killed":
            qupath.kill()
        assert qupath.wait() != 0
    _, alive = psutil.wait_procs(python, timeout=30)
    assert python and all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    assert not (out / "cases.csv").exists()


def analysed(study, out):
    done = run_cli(
        "run",
        study.project,
        "--entry",
        "plain",
        "--entry",
        "rotated",
        "--model",
        "pdac-6plex",
        "--out",
        out,
    )
    assert done.returncode == 0, done.stderr
    return out


def write_back(study, results, prelude=""):
    code = f"{prelude}\nfrom qpmihc.cli import main\nmain()"
    environment = os.environ | {"PAQUO_QUPATH_DIR": str(study.qupath)}
    return subprocess.run(
        [sys.executable, "-c", code, "write-back", results],
        capture_output=True,
        text=True,
        env=environment,
    )


@in_each_qupath
def test_write_back_twice_keeps_what_was_drawn(study, tmp_path):
    pytest.importorskip("jpype", reason="needs the paquo extra")
    results, data = analysed(study, tmp_path), study.project.parent / "data/1/data.qpdata"
    before, original, project_file = (
        study.objects("plain"),
        data.read_bytes(),
        study.project.read_bytes(),
    )
    for _ in range(2):
        done = write_back(study, results)
        assert done.returncode == 0, done.stderr
    after, found = study.objects("plain"), read_objects(results / "images/plain/detections.parquet")
    assert sorted(after["id"]) == sorted([*before["id"], *found["id"]])
    assert study.project.read_bytes() == project_file
    assert (
        min(study.project.parent.glob("qpmihc/backups/*/data/1/data.qpdata")).read_bytes()
        == original
    )
    assert study.script(None, "plain", after=DUMP).count("SEEN") == len(found) + 1


@in_one_qupath
def test_write_back_yields_to_a_save_and_survives_a_kill_at_each_step(study, tmp_path):
    pytest.importorskip("jpype", reason="needs the paquo extra")
    results, data = analysed(study, tmp_path), study.project.parent / "data/1/data.qpdata"
    before, edited = (
        theirs(study.objects("plain")),
        (study.project.parent / "data/4/data.qpdata").read_bytes(),
    )
    meanwhile = f"""
from qpmihc.qupath_link import write_back as w
import pathlib
compare = w._compare
w._compare = lambda *a: (compare(*a), pathlib.Path({str(data)!r}).write_bytes({edited!r}) if a[0].entry_id == 1 else 0)
"""
    original = data.read_bytes()
    done = write_back(study, results, meanwhile)
    assert (
        done.returncode == 1
        and "saved it in QuPath meanwhile" in done.stderr
        and data.read_bytes() == edited
    )

    # The project changes only when a file is renamed into it, so these are all the states that a kill can leave.
    for renamings in range(1, 20):
        data.write_bytes(original)
        kill = f"""
import os, sys
left = [{renamings}]
def watch(event, arguments):
    if event == "os.rename" and {str(study.project.parent)!r} in str(arguments[1]):
        left[0] -= 1
        left[0] or os._exit(9)
sys.addaudithook(watch)
"""
        done = write_back(study, results, kill)
        assert theirs(study.objects("plain")) == before
        if done.returncode != 9:
            break
    assert done.returncode == 0 and renamings > 3
    assert study.script(
        None, "plain", after="println 'COUNT' + hierarchy.getAnnotationObjects().size()"
    ).count("COUNT3")
