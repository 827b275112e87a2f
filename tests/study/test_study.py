"""The places where a first study can go wrong between the commands, or on another system."""

import json
import mimetypes
import sys
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import pytest
import shapely
import typer.core

from qpmihc.core.errors import InputError
from qpmihc.core.files import visible_in
from qpmihc.core.objects import make_objects
from qpmihc.evaluation.result import earlier_files
from qpmihc.inputs.images import ImageInput, open_inputs
from qpmihc.inputs.labels import label_image, read_labelled
from qpmihc.qupath.edits import KIND
from qpmihc.web.app import create_app
from tests.study.helpers import annotations, drawn, save_image

DEMO = Path(str(files("qpmihc.sample_projects") / "demo"))


def test_the_version_and_short_help(qpmihc):
    assert qpmihc("--version") == 0 and qpmihc.out == f"qpmihc {version('qpmihc')}\n"
    assert qpmihc("run", "-h") == 0 and "Find and classify" in qpmihc.out


def test_inspect_adds_up_the_dots_and_offers_the_keys_that_could_name_a_case(qpmihc):
    qpmihc("inspect", DEMO, "--json")
    total = sum(image["dots"]["CD8"] for image in json.loads(qpmihc.out)["images"])
    qpmihc("inspect", DEMO)
    assert f"CD8 ({total})" in qpmihc.out.splitlines()[-3] and qpmihc.out.endswith(
        "There are: Case, Section.\n"
    )
    qpmihc("inspect", DEMO, "--case-key", "Case")
    assert qpmihc.out.endswith("Cases: 3.\n")


def test_inspect_foresees_that_a_coarse_image_is_refused(qpmihc, run, tmp_path):
    image = save_image(tmp_path / "overview.png")
    qpmihc("inspect", image, "--pixel-size", 4, "--json")
    (seen,) = json.loads(qpmihc.out)["images"]
    assert seen["status"] == "failed" and "too coarse" in seen["problems"][0]
    assert run(image, "--pixel-size", 4) == 2 and seen["problems"][0] in qpmihc.err


@pytest.mark.parametrize("options", [{"roi_classes": ["Tumor"]}, {"whole_image": True}])
def test_the_options_of_a_run_do_not_turn_undotted_cells_into_background(tmp_path, options):
    tumour, dots = drawn("Tumor", (0, 0, 200, 100)), drawn("CD8", [(5, 5), (20, 20)])
    save_image(tmp_path / "a.png", tumour, dots, drawn("Region*", (0, 0, 50, 50)))
    with pytest.raises(InputError, match=r"only 12% .* Leave that option out"):
        read_labelled(tmp_path, 0.5, **options)
    save_image(
        tmp_path / "a.png",
        tumour,
        dots,
        drawn("CD8", [(150, 50)]),
        drawn("Region*", (0, 0, 50, 50)),
    )
    assert len(read_labelled(tmp_path, 0.5, **options)[0].dots) == 3


def test_a_cell_added_as_a_correction_does_not_stop_the_next_training(monkeypatch):
    image, drawing = open_inputs(DEMO)[0], [drawn("CD8", [(50, 50)])]
    monkeypatch.setattr(ImageInput, "annotations", lambda _: annotations(*drawing))
    with pytest.raises(InputError, match="no annotation of class Region"):
        label_image(image)
    monkeypatch.setattr(
        "qpmihc.inputs.labels.read_differences",
        lambda _: make_objects([shapely.Point(50, 50)], {KIND: "added"}),
    )
    assert label_image(image) is None
    drawing.append(drawn("Region*", (100, 100, 200, 200)))
    assert label_image(image).dots.empty
    drawing.append(drawn("CD8", [(60, 60)]))
    with pytest.raises(InputError, match="no dot in its labelled area"):
        label_image(image)


def test_on_windows_a_class_with_a_star_is_not_taken_for_file_names(qpmihc, tmp_path, monkeypatch):
    save_image(tmp_path / "Regional.png", drawn("Region*", (0, 0, 50, 50)))
    monkeypatch.chdir(tmp_path)
    windows = type(sys)("os")
    vars(windows).update(vars(typer.core.os), name="nt")
    monkeypatch.setattr(typer.core, "os", windows)
    assert qpmihc("inspect", ".", "--pixel-size", 0.5, "--roi-class", "Region*") == 0


def test_what_a_desktop_leaves_in_a_folder_is_not_the_users(tmp_path):
    for name in "Thumbs.db", "desktop.ini", ".DS_Store", "._a.csv", "~$a.xlsx":
        (tmp_path / name).touch()
    assert visible_in(tmp_path) == earlier_files(tmp_path) == visible_in(tmp_path / "absent") == []
    (tmp_path / "a.csv").touch()
    assert visible_in(tmp_path) == [tmp_path / "a.csv"]


def test_the_page_is_styled_whatever_the_system_calls_its_files():
    mimetypes.add_type("text/plain", ".css")
    create_app(catalog=None)
    assert mimetypes.guess_type("base.css")[0] == "text/css"
