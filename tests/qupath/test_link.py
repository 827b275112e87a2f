"""The Python side of the scripts and of write-back, as far as it goes without QuPath."""

import io
import json
import struct
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import shapely

from qpmihc import InputError, open_project
from qpmihc.core.objects import concat_objects, make_objects, reproducible_ids
from qpmihc.inputs.images import ImageInput, open_inputs
from qpmihc.inputs.settings import Settings
from qpmihc.inputs.survey import survey
from qpmihc.qupath_link import write_back
from qpmihc.qupath_link.fields import case_field, preview_cases
from qpmihc.qupath_link.forms import Cancelled, Field, choose
from qpmihc.qupath_link.install import install_scripts, scripts_folders
from qpmihc.qupath_link.parcel import Parcel, write_parcel
from qpmihc.qupath_link.regions import check_regions, pair_results
from qpmihc.results.record import ImageRecord, Record, write_record
from qpmihc.results.store import ImageInfo, ImageResult, with_tissue, write_image
from tests.qupath.common import golden_copy

IMAGES = [ImageInput(name, None, {"Patient": "P1"} if "a" in name else {}) for name in ("1_a", "1_b", "2_a")]
FIELDS = [Field("model", "Model", {"x": "x", "y": "y"}, required=True), case_field(IMAGES)]


def link(answers=(), **state):
    asked, answers = [], iter(answers)
    state = SimpleNamespace(**{"gui": True, "args": [], "batch_index": 0} | state)
    return SimpleNamespace(state=state, asked=asked, call=lambda _, **form: asked.append(form) or next(answers))


def test_the_dialog_remembers_and_previews_a_typed_rule_before_using_it(tmp_path):
    answer, memory = {"model": "y", "case-key": "_(.)"}, tmp_path / "choices.json"
    first = link([answer, answer])
    assert choose(first, "", FIELDS, memory) == answer
    assert first.asked[1]["fields"][1]["previews"]["_(.)"] == "2 cases from 3 images.\na: 1_a, 2_a\nb: 1_b"
    assert choose(link(batch_index=1), "", FIELDS, memory) == answer
    with pytest.raises(Cancelled):
        choose(later := link([None]), "", FIELDS, memory)
    assert [field["value"] for field in later.asked[0]["fields"]] == ["y", "_(.)"]
    assert "would fail: 1_b" in preview_cases(IMAGES, "Patient")


@pytest.mark.parametrize(
    ("args", "error"), [([], "Give --args model"), (["model=z"], "x, y"), (["modle=x"], "not understood")]
)
def test_arguments_stand_in_for_the_dialog(tmp_path, args, error):
    assert choose(link(gui=False, args=["model=y"]), "", FIELDS, tmp_path / "none") == {"model": "y", "case-key": ""}
    with pytest.raises(InputError, match=error):
        choose(link(gui=False, args=args), "", FIELDS, tmp_path / "none")


def test_installed_scripts_name_this_python_in_plain_ascii(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "A B, µ & (x) $y 'z'" / "python"))
    project = golden_copy(tmp_path)
    assert scripts_folders(project) == scripts_folders(project.parent) == [project.parent / "scripts"]
    scripts = install_scripts(project.parent / "scripts")
    assert scripts[0] == project.parent / "scripts/qpmihc/1 Run a model.groovy"
    assert all(r"A B, \u00b5 & (x) $y \'z\'/python'" in script.read_text("ascii") for script in scripts)
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path)
    (tmp_path / "QuPath/v0.6").mkdir(parents=True)
    assert scripts_folders(None) == [tmp_path / "QuPath/v0.6/scripts"]


def test_a_parcels_bytes(tmp_path):
    shapes = [
        shapely.Point(1.5, 2),
        shapely.box(0, 0, 9, 9).difference(shapely.box(1, 1, 2, 2)),
        shapely.box(3, 4, 5, 6),
    ]
    objects = make_objects(
        shapes, {"id": reproducible_ids(shapes, ""), "class": ["A", None, "A"], "z": 2, "m": [7, 8, 9]}
    )
    write_parcel(Parcel(5, objects["id"][:1], objects), tmp_path)
    records, stored = (
        io.BytesIO((tmp_path / "objects.bin").read_bytes()),
        io.BytesIO((tmp_path / "shapes.bin").read_bytes()),
    )
    assert records.read(16).hex() == objects["id"][0].replace("-", "")
    point, holed, ring = struct.iter_unpack(">16s10if", records.read())
    assert point[1:] == (1, 8, 0, 0, 0, -1, 2, 0, -1, 0, 7) and (holed[5], ring[1]) == (-1, 2)
    assert struct.unpack(">2f", stored.read(8)) == (1.5, 2)
    assert shapely.from_wkb(stored.read(holed[2])).equals(shapes[1])
    assert shapely.Polygon(struct.iter_unpack(">2f", stored.read())).equals(shapes[2])
    assert json.loads((tmp_path / "parcel.json").read_bytes())["objectCount"] == 5


@pytest.fixture
def result(tmp_path):
    """A result for the golden entry with every kind of object: its folder, its record and its image."""
    image = open_inputs(golden_copy(tmp_path))[0]
    found, folder = survey(image, Settings()), tmp_path / "results/images/one"
    info = ImageInfo(name=image.name, entry_id="1", case="", size=(1024, 768), pixel_size_um=(0.25, 0.25), classes=[])
    write_image(folder, ImageResult(info, make_objects(), with_tissue(found.regions, found.area), shapely.Polygon()))
    record = Record(source=str(image.project), images=[ImageRecord(name="", key="1", folder="one", status="done")])
    write_record(tmp_path / "results", record)
    return folder, record, image


def drawn(shape, name):
    return make_objects([shape], {"class": name, "object_type": "annotation", "id": "new"})


@pytest.mark.parametrize(
    ("edit", "fits"),
    [
        (lambda all_: all_.assign(name="renamed"), True),
        (lambda all_: concat_objects([all_, drawn(shapely.Point(150, 150), "CD8")]), True),
        (lambda all_: all_.set_geometry(all_.translate(0.5)), False),
        (lambda all_: all_[all_["name"] != "rectangle"], False),
        (lambda all_: all_.replace({"class": {"Stroma": "Tumor"}}), False),
        (lambda all_: concat_objects([all_, drawn(shapely.box(110, 110, 120, 120), "Ignore*")]), False),
        (lambda all_: concat_objects([all_, drawn(shapely.box(0, 0, 20, 20), "Tumor")]), False),
    ],
)
def test_changed_regions_are_refused(result, edit, fits):
    folder, record, image = result
    annotations = edit(image.annotations())
    edited = replace(image, entry=SimpleNamespace(size=(1024, 768), annotations=lambda: annotations))
    if fits:
        assert check_regions(folder, edited, record.settings)
    else:
        with pytest.raises(InputError, match="have changed since the run"):
            check_regions(folder, edited, record.settings)


def test_a_result_never_goes_to_another_image_of_the_same_number(result):
    folder, record, image = result
    assert pair_results(folder.parents[1], record, open_inputs(image.project)) == [(folder, image)]
    with pytest.raises(InputError, match="0 of this project's images"):
        pair_results(folder.parents[1], record, [replace(image, name="another", path=None)])


def test_write_back_says_how_to_set_it_up_and_refuses_another_version(result, monkeypatch):
    monkeypatch.setitem(sys.modules, "paquo", None)
    with pytest.raises(InputError, match=r"not installed.*PAQUO_QUPATH_DIR"):
        write_back.write_back(result[0].parents[1])
    project = open_project(result[2].project)
    write_back.check_version(project, "0.7.1")
    with pytest.raises(InputError, match=r"belongs to QuPath 0\.5\.1"):
        write_back.check_version(replace(project, version="0.5.1"), "0.7.0")
