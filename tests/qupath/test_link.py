"""The Python side of the scripts and of write-back, as far as it goes without QuPath."""

import io
import json
import struct
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import shapely

from qpmihc import InputError, load_model, open_project
from qpmihc.core.classes import to_rgb
from qpmihc.core.objects import concat_objects, make_objects, reproducible_ids
from qpmihc.inputs.images import ImageInput, open_inputs
from qpmihc.inputs.settings import Settings
from qpmihc.inputs.survey import survey
from qpmihc.models.outline_colors import visible_classes
from qpmihc.qupath_link import write_back
from qpmihc.qupath_link.install import install_for_user, install_scripts, scripts_folder
from qpmihc.qupath_link.link import Batch
from qpmihc.qupath_link.models import model_for
from qpmihc.qupath_link.outcome import Notice, Outcome, joined
from qpmihc.qupath_link.parcel import Parcel, write_parcel
from qpmihc.qupath_link.preferences import from_registry, preference, to_registry
from qpmihc.qupath_link.questions import (
    ACCEPT,
    Cancelled,
    Question,
    accepted_flags,
    case_question,
    choose,
    preview_cases,
    scope_question,
)
from qpmihc.qupath_link.regions import check_regions, pair_results
from qpmihc.qupath_link.wording import in_qupaths_words
from qpmihc.results.record import ImageRecord, Record, write_record
from qpmihc.results.store import ImageInfo, ImageResult, with_tissue, write_image
from tests.qupath.common import golden_copy

IMAGES = [
    ImageInput(name, None, {"Patient": "P1"} if "a" in name else {})
    for name in ("1_a", "1_b", "2_a")
]
QUESTIONS = [
    Question("model", "Model", {"x": "x", "y": "y"}, editable=False, required=True),
    case_question(IMAGES),
]


@pytest.fixture
def link(tmp_path):
    batch = Batch()

    def make(answers=(), **state):
        asked, answers = [], iter(answers)
        usual = {
            "gui": True,
            "args": [],
            "batch_index": 0,
            "batch_size": 1,
            "current": 1,
            "project": tmp_path,
        }
        about = {
            "state": SimpleNamespace(**usual | state),
            "home": tmp_path,
            "batch": batch,
            "asked": asked,
        }
        return SimpleNamespace(
            **about, call=lambda _, **form: asked.append(form["questions"]) or next(answers)
        )

    return make


def offered(link, questions):
    with pytest.raises(Cancelled):
        choose(link, "", questions)
    return [question["value"] for question in link.asked[0]]


def test_the_dialog_remembers_and_previews_a_typed_rule_before_using_it(link):
    answer = {"model": "y", "case-key": "_(.)"}
    assert choose(first := link([answer, answer]), "", QUESTIONS) == answer
    assert first.asked[1][1]["previews"]["_(.)"] == "2 cases from 3 images.\na: 1_a, 2_a\nb: 1_b"
    assert choose(link(batch_index=1), "", QUESTIONS) == answer
    assert offered(link([None]), QUESTIONS) == ["y", "_(.)"]
    assert "would fail: 1_b" in preview_cases(IMAGES, "Patient")


def test_the_panels_case_rule_reaches_other_dialogs_but_an_accepted_flag_does_not(link):
    choose(link(args=["model=x", "case-key=Patient", "accept=blurred"]), "", [*QUESTIONS, ACCEPT])
    assert offered(link([None]), [Question("name", "Name"), case_question(IMAGES), ACCEPT]) == [
        "",
        "Patient",
        "",
    ]


def test_a_selection_wins_over_a_remembered_scope(link):
    first, later = link([{"scope": "image"}], selected=[]), link([None], selected=["id"])
    choose(first, "", [scope_question(first, True)])
    assert offered(later, [scope_question(later, True)]) == ["selected"]


@pytest.mark.parametrize(
    ("args", "error"),
    [([], "Give --args model"), (["model=z"], "x, y"), (["modle=x"], "not understood")],
)
def test_arguments_stand_in_for_the_dialog(link, args, error):
    assert choose(link(gui=False, args=["model=y"]), "", QUESTIONS) == {
        "model": "y",
        "case-key": "",
    }
    with pytest.raises(InputError, match=error):
        choose(link(gui=False, args=args), "", QUESTIONS)


def test_several_flags_can_be_accepted(link):
    chosen = choose(
        link(gui=False, args=["accept=blurred=Smith, J; 2", "accept=other_scale,other_stain"]),
        "",
        [ACCEPT],
    )
    assert accepted_flags(chosen["accept"]) == ("blurred=Smith, J; 2", "other_scale", "other_stain")


def test_a_batch_tells_of_all_its_images():
    notice = Notice("Withheld, a: blurred.", True, "blurred=a")
    outcomes = [
        Outcome(["a: 3 objects."], [notice], where=["Tables"]),
        Outcome(failures=["b failed."]),
        Outcome(["Skipped c"]),
    ]
    assert (
        joined(outcomes).text
        == "b failed.\na: 3 objects.\nSkipped c\nWithheld, a: blurred.\nTables"
    )


@pytest.mark.parametrize(
    ("text", "in_window", "without"),
    [
        (
            "If right, give --accept blurred.",
            "If right, accept the flag blurred.",
            "If right, give --args accept=blurred.",
        ),
        (
            "Give it in µm with --pixel-size.",
            "Set it in QuPath's Image tab.",
            "Set it in QuPath's Image tab.",
        ),
        (
            "Or give --tissue or --whole-image.",
            "Or choose the tissue or the whole image under Regions.",
            "Or give --args regions=tissue or --args regions=whole-image.",
        ),
        (
            "Give --args model=a--b or --seed",
            *["Give --args model=a--b or the command line's option seed"] * 2,
        ),
    ],
)
def test_messages_are_in_qupaths_words(text, in_window, without):
    assert [in_qupaths_words(text, has_window) for has_window in (True, False)] == [
        in_window,
        without,
    ]


@pytest.mark.parametrize(
    ("name", "is_h_and_e", "model"),
    [
        ("12_Ki-67.svs", False, "dab-nuclear"),
        ("12 ER.svs", True, "dab-nuclear"),
        ("liver_CD138.ndpi", False, "cd138"),
        ("12-cd8.svs", False, "dab-membrane"),
        ("CD3_CD8.svs", False, None),
        ("CD34 LIVER.svs", False, None),
        ("12.svs", True, "nuclei"),
    ],
)
def test_a_model_is_preselected_only_where_the_stain_is_clear(tmp_path, name, is_h_and_e, model):
    assert model_for(ImageInput(name, tmp_path / name), is_h_and_e, tmp_path) == model


def test_outlines_differ_from_every_chromogen_and_from_each_other():
    card = load_model("pdac-6plex").card
    outlines = np.array([to_rgb(one.color) for one in visible_classes(card)])
    others = np.concatenate([outlines, [to_rgb(color) for color in card.stains.of_classes]])
    assert (np.linalg.norm(outlines[:, None] - others, axis=2) > 100).sum() == 6 * 11


def test_installed_scripts_name_this_python_in_plain_ascii(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "A B, µ & (x) $y 'z'" / "python"))
    project = golden_copy(tmp_path)
    assert scripts_folder(project) == scripts_folder(project.parent) == project.parent / "scripts"
    scripts = install_scripts(project.parent / "scripts")
    assert scripts[0] == project.parent / "scripts/qpmihc/1 Run a model.groovy"
    assert all(
        r"A B, \u00b5 & (x) $y \'z\'/python'" in script.read_text("ascii") for script in scripts
    )


@pytest.mark.skipif(
    sys.platform != "linux", reason="elsewhere it would change your own preferences"
)
def test_an_install_sets_only_the_preferences_that_are_unset(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path)
    preference("0.6", "userPath", own := str(tmp_path / 'my <&> "µ"'))
    preference("0.6", "startupScriptPath", "mine.groovy")
    install_for_user()
    assert [preference("0.6", key, "") for key in ("userPath", "startupScriptPath")] == [
        own,
        "mine.groovy",
    ]
    assert (
        len(list(tmp_path.glob("my*/scripts/qpmihc/*"))) == 6
        and "add to mine.groovy" in capsys.readouterr().err
    )
    as_java_names_it = """_!'k!bw!u!'c!a@"0!'g!d@"i!#4!c@"1!(!!}@"0!'g=/_!$!!.g!1"""
    stored = (tmp_path / ".java/.userPrefs" / as_java_names_it / "prefs.xml").read_text()
    assert f'key="startupScriptPath" value="{tmp_path}/QuPath/v0.5/qpmihc.groovy"' in stored


def test_windows_spelling_of_preferences():
    text, spelt = "C:\\users\\Zoë/𝒳", "/C://users///Zo/u00eb\\/ud835/udcb3"
    assert (to_registry(text), from_registry(spelt)) == (spelt, text)


def test_a_parcels_bytes(tmp_path):
    shapes = [
        shapely.Point(1.5, 2),
        shapely.box(0, 0, 9, 9).difference(shapely.box(1, 1, 2, 2)),
        shapely.box(3, 4, 5, 6),
    ]
    objects = make_objects(
        shapes,
        {"id": reproducible_ids(shapes, ""), "class": ["A", None, "A"], "z": 2, "m": [7, 8, 9]},
    )
    write_parcel(Parcel(5, remove=objects["id"][:1], add=objects), tmp_path)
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
    info = ImageInfo(
        name=image.name,
        entry_id="1",
        case="",
        size=(1024, 768),
        pixel_size_um=(0.25, 0.25),
        classes=[],
    )
    write_image(
        folder,
        ImageResult(
            info, make_objects(), with_tissue(found.regions, found.area), shapely.Polygon()
        ),
    )
    record = Record(
        source=str(image.project),
        images=[ImageRecord(name="", key="1", folder="one", status="done")],
    )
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
        (
            lambda all_: concat_objects([all_, drawn(shapely.box(110, 110, 120, 120), "Ignore*")]),
            False,
        ),
        (lambda all_: concat_objects([all_, drawn(shapely.box(0, 0, 20, 20), "Tumor")]), False),
    ],
)
def test_changed_regions_are_refused(result, edit, fits):
    folder, record, image = result
    annotations = edit(image.annotations())
    edited = replace(
        image, entry=SimpleNamespace(size=(1024, 768), annotations=lambda: annotations)
    )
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
