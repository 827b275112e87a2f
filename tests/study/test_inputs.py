import pickle

import pytest

from qpmihc.core.errors import InputError
from qpmihc.inputs.cases import case_of
from qpmihc.inputs.images import ImageInput, open_inputs
from qpmihc.inputs.labels import read_labelled
from qpmihc.inputs.settings import Settings
from qpmihc.inputs.survey import survey
from tests.slides.files import write_svs
from tests.study.helpers import drawn, painted, save_image, save_project

SQUARE = (0, 0, 50, 50)


def test_a_folder_gives_each_image_with_its_own_annotations(tmp_path, capsys):
    save_image(tmp_path / "a.1.png", drawn("One", SQUARE))
    save_image(tmp_path / "a.2.PNG", drawn("Two", SQUARE))
    save_image(tmp_path / "b.ome.tif", drawn("Three", SQUARE))
    (tmp_path / "b.ome.geojson").rename(tmp_path / "B.GeoJSON")
    save_image(tmp_path / "deeper" / "c.png")
    (tmp_path / "._a.1.png").write_bytes(b"left by macOS")
    (tmp_path / "a1.geojson").write_text("{}")
    images = pickle.loads(pickle.dumps(open_inputs(tmp_path, "0,5")))
    assert [(image.name, *image.annotations()["class"]) for image in images] == [
        ("a.1.png", "One"),
        ("a.2.PNG", "Two"),
        ("b.ome.tif", "Three"),
    ]
    assert images[0].slide().pixel_size_um == (0.5, 0.5)
    assert "a1.geojson, deeper/" in capsys.readouterr().err


def test_annotations_that_fit_two_images_are_refused(tmp_path):
    save_image(tmp_path / "a.png", drawn("Tumor", SQUARE))
    save_image(tmp_path / "a.jpg")
    with pytest.raises(InputError, match=r"a\.jpg or a\.png"):
        open_inputs(tmp_path)


def test_roi_gives_one_images_regions_and_its_own_exclusions_still_hold(tmp_path):
    save_image(tmp_path / "a.png", drawn("Own", SQUARE), drawn("Ignore*", (0, 0, 10, 10)))
    save_image(tmp_path / "b.png", drawn("Given", SQUARE))
    (image,) = open_inputs(tmp_path, 0.5, tmp_path / "b.geojson", entries=["a.png"])
    regions = survey(image, Settings()).regions
    assert (*regions["class"], *regions.area) == ("Given", 2400)
    with pytest.raises(InputError, match="regions of one image"):
        open_inputs(tmp_path, roi=tmp_path / "b.geojson")


def test_a_pixel_size_for_the_images_without_one_leaves_the_others_alone(tmp_path):
    def sizes(given):
        return [image.slide().pixel_size_um[0] for image in open_inputs(tmp_path, given)]

    write_svs(tmp_path / "a.svs", painted(), 0.25)
    assert sizes(0.3) == [0.3]
    write_svs(tmp_path / "b.svs", painted(), 0.5)
    with pytest.raises(InputError, match=r"from 0\.25 to 0\.5 µm"):
        sizes(0.3)
    save_image(tmp_path / "c.png")
    assert sizes(0.3) == [0.25, 0.5, 0.3]


def test_the_files_of_a_dicom_slide_are_one_image(tmp_path, shared):
    for name in ("level-0.dcm", "level-1.dcm"):
        (tmp_path / name).write_bytes((shared / "data/slides/google_bone_jpeg.dcm").read_bytes())
    assert [image.name for image in open_inputs(tmp_path)] == ["level-0.dcm"]


def test_nothing_to_open_is_an_error(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        open_inputs(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        open_inputs(tmp_path / "absent")
    with pytest.raises(InputError, match=r"has no image b\.png"):
        open_inputs(save_image(tmp_path / "a.png"), entries=["b.png"])


def test_entries_of_one_name_are_not_one_case(tmp_path):
    path = save_image(tmp_path / "a.png")
    save_project(
        tmp_path / "project", ("Scene 0", path, {}), ("Scene 0", path, {}), ("Scene 1", path, {})
    )
    assert [case_of(image, None) for image in open_inputs(tmp_path / "project")] == [
        "Scene 0 (entry 1)",
        "Scene 0 (entry 2)",
        "Scene 1",
    ]


@pytest.mark.parametrize(
    ("key", "case"),
    [
        ("Patient", "007"),
        ("patient ", "007"),
        ("^([^_]+)_", "P12"),
        (r"P\d+", "P12"),
        (None, "P12_b.svs"),
    ],
)
def test_the_case_comes_from_metadata_or_a_pattern(key, case):
    assert case_of(ImageInput("P12_b.svs", None, {"Patient": " 007"}), key) == case


@pytest.mark.parametrize("key", ["Case", "Block", "^(Q.)", "(["])
def test_an_image_that_the_rule_misses_is_an_error(key):
    """`Case` is in the name too, and taking it as a pattern would put every image in one case."""
    with pytest.raises(InputError, match="--case-key"):
        case_of(ImageInput("Case 1.svs", None, {"Block": ""}), key)


def test_labels_are_what_lies_in_the_labelled_area(tmp_path, capsys):
    save_image(tmp_path / "bare.png")
    save_image(
        tmp_path / "a.png",
        drawn("Region*", (-20, 0, 50, 50)),
        drawn("Ignore*", (40, 40, 60, 60)),
        drawn("Tumor", (-50, -50, 200, 100)),
        drawn("K17", (10, 10, 20, 20)),
        drawn("CD8", [(5, 5), (45, 45), (100, 5)]),
        drawn("CD8", [(6, 6)], z=1),
        drawn("Ignore*", [(7, 7)]),
        drawn(None, [(8, 8)]),
    )
    (tmp_path / "a-points.tsv").write_text(
        "x\ty\tclass\n5\t5\tCD8\n12,5\t30\tCD4\n", encoding="utf-8"
    )
    (labels,) = read_labelled(tmp_path, 0.5)
    assert labels.area.area == 2400
    dots = sorted(zip(labels.dots.geometry.x, labels.dots["class"], strict=True))
    assert dots == [(5, "CD8"), (7, "Ignore*"), (8, "Ignore*"), (12.5, "CD4")]
    assert list(labels.outlines["class"]) == ["K17"]
    assert "bare.png" in capsys.readouterr().err


def test_dots_with_no_labelled_area_need_one_or_whole_image(tmp_path):
    save_image(tmp_path / "a.png", drawn("CD8", [(5, 5)]), drawn("Tumor", SQUARE))
    with pytest.raises(InputError, match=r"Region\*.*draw a rectangle.*--whole-image"):
        read_labelled(tmp_path, 0.5)
    assert read_labelled(tmp_path, 0.5, whole_image=True)[0].area.area == 200 * 100
    assert read_labelled(tmp_path, 0.5, roi_classes=["Tumor"])[0].area.area == 2500


def test_a_labelled_area_that_misses_all_the_dots_is_an_error(tmp_path):
    save_image(tmp_path / "a.png", drawn("CD8", [(150, 5)]), drawn("Region*", SQUARE))
    with pytest.raises(InputError, match="no dot in its labelled area"):
        read_labelled(tmp_path, 0.5)
