import json
import pickle
import shutil

import numpy as np
import pytest
import tifffile

from qpmihc import InputError, open_project
from qpmihc.qupath import cache, project
from qpmihc.qupath.locations import locate, stored_path
from qpmihc.slides.slide import Window
from tests.qupath.common import golden_copy
from tests.slides.files import write_czi, write_scn


def with_first_builder(tmp_path, change):
    def edit(stored):
        first = stored["images"][0]
        first["serverBuilder"] = change(first["serverBuilder"]) or first["serverBuilder"]

    return open_project(golden_copy(tmp_path, change=edit)).images


@pytest.mark.parametrize(
    ("uri", "path"),
    [
        ("file:/data/A%20B%2C%20%C2%B5+&.svs", "/data/A B, µ+&.svs"),
        ("file:///data/a.svs", "/data/a.svs"),
        ("file://localhost/data/a.svs", "/data/a.svs"),
        ("file:/G:/a.svs", "G:/a.svs"),
        ("file:///G:/a.svs", "G:/a.svs"),
        ("file://server/share/a.svs", "//server/share/a.svs"),
        ("file:////server/share/a.svs", "//server/share/a.svs"),
        ("https://omero.example/1", None),
    ],
)
def test_stored_paths(uri, path):
    assert stored_path(uri) == path


def test_windows_and_unc_paths_are_found_by_moving_along_or_by_the_map(tmp_path, monkeypatch):
    for name in ("slides/a.svs", "mount/a.svs"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    here, old = tmp_path / "project/project.qpproj", "file:/G:/Study/project/project.qpproj"
    assert locate("file:/g:/study/slides/a.svs", old, here) == tmp_path / "slides/a.svs"
    with pytest.raises(InputError, match="QPMIHC_PATH_MAP"):
        locate("file:/H:/Study/slides/a.svs", old, here)
    monkeypatch.setenv(
        "QPMIHC_PATH_MAP", rf"\\Server\scans={tmp_path}/mount; G:\Study\slides={tmp_path}/mount"
    )
    assert locate("file:////server/scans/a.svs", old, here) == tmp_path / "mount/a.svs"
    with pytest.raises(InputError, match="could now be"):
        locate("file:/G:/Study/slides/a.svs", old, here)
    with pytest.raises(InputError, match="There is no image"):
        locate("file:////server/scans2/a.svs", old, here)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda file: {"builderType": "affine", "builder": file}, "'affine'"),
        (
            lambda file: {"builderType": "rotated", "rotation": "ROTATE_45", "builder": file},
            "unknown",
        ),
        (lambda file: file.update(args=["--dims", "XYTZC"]), "XYTZC"),
        (lambda file: file.update(args=["--series", "3"]), "series 3"),
        (lambda file: file.update(uri="https://omero.example/1"), "not a file"),
        (lambda file: file.update(uri="file:/nowhere/a.tif"), "no image at /nowhere"),
        (
            lambda file: file["metadata"].update(width=1000),
            "records 1000 × 768 pixels, but .* 1024 × 768",
        ),
    ],
)
def test_an_entry_that_cannot_be_placed_is_refused_by_name_and_alone(tmp_path, change, reason):
    first, *others = with_first_builder(tmp_path, change)
    with pytest.raises(InputError, match=f"all objects µ é 組織 .*{reason}"):
        first.slide()
    assert len(first.objects()) == 26 and others[2].slide().size == (768, 1024)


@pytest.mark.parametrize(
    ("flip", "corner"), [("HORIZONTAL", (1023, 0)), ("VERTICAL", (0, 767)), ("BOTH", (1023, 767))]
)
def test_flipped_entries(tmp_path, flip, corner):
    entry = with_first_builder(
        tmp_path, lambda file: {"builderType": "flipped", "flip": flip, "builder": file}
    )[0]
    slide = pickle.loads(pickle.dumps(entry)).slide()
    assert slide.read_scaled(Window(*corner, 1, 1)).pixels.ravel().tolist() == [255, 0, 0]
    assert slide.pixel_size_um == (0.25, 0.25)


def entries_of(folder, file, provider, *arguments):
    builders = [
        {"builderType": "uri", "providerClassName": provider, "uri": file.as_uri(), "args": own}
        for own in arguments
    ]
    images = [
        {"entryID": number, "serverBuilder": builder} for number, builder in enumerate(builders, 1)
    ]
    (folder / "project.qpproj").write_text(json.dumps({"createTimestamp": 0, "images": images}))
    return open_project(folder).images


def test_openslide_bounds_are_the_origin_unless_the_entry_says_no_crop(tmp_path):
    pixels = np.full((200, 300, 3), 255, np.uint8)
    pixels[60, 100] = 7
    write_scn(tmp_path / "a.scn", pixels, (3000, 9000), (4000, 10000))
    cropped, whole = entries_of(
        tmp_path, tmp_path / "a.scn", "x.OpenslideServerBuilder", [], ["--no-crop"]
    )
    for entry, place in ((cropped, (100, 60)), (whole, (3100, 9060))):
        assert entry.slide().read_scaled(Window(*place, 1, 1)).pixels.max() == 7
    with pytest.raises(InputError, match="does not say which part"):
        entries_of(tmp_path, tmp_path / "a.scn", "x.BioFormatsServerBuilder", ["--series", "0"])[
            0
        ].slide()


def test_each_entry_reads_its_own_series(tmp_path):
    write_czi(tmp_path / "a.czi", [np.full((40, 60, 3), value, np.uint8) for value in (10, 20)])
    entries = entries_of(
        tmp_path, tmp_path / "a.czi", "x.BioFormatsServerBuilder", ["--series", "1"], ["--series=0"]
    )
    assert [entry.slide().read_scaled(Window(5, 5, 1, 1)).pixels.max() for entry in entries] == [
        20,
        10,
    ]


def test_an_openslide_entry_is_the_files_first_image(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        for value in (10, 20):
            writer.write(np.full((16, 16, 3), value, np.uint8), tile=(16, 16))
    (entry,) = entries_of(tmp_path, tmp_path / "a.ome.tif", "x.OpenslideServerBuilder", [])
    assert entry.slide().read_scaled(Window(5, 5, 1, 1)).pixels.max() == 10


def test_a_z_stack_of_which_openslide_reads_one_slice_is_refused(tmp_path):
    def as_stack(file):
        file.update(
            uri=write_scn(
                tmp_path / "a.scn", np.zeros((768, 1024, 3), np.uint8), (0, 0), (1024, 768)
            ).as_uri()
        )
        file["metadata"].update(sizeZ=3)

    with pytest.raises(InputError, match="3 z-slices"):
        with_first_builder(tmp_path, as_stack)[0].slide()


def test_pixel_size_is_the_options_then_the_projects_then_the_files(tmp_path):
    def as_72_dpi(file):
        for side in ("pixelWidth", "pixelHeight"):
            file["metadata"]["pixelCalibration"][side]["value"] = 352.78

    entries = with_first_builder(tmp_path, as_72_dpi)
    assert entries[0].pixel_size_um is None and entries[0].slide().pixel_size_um == (0.5, 0.5)
    assert entries[2].slide().pixel_size_um == (0.25, 0.5)
    assert entries[2].slide(pixel_size_um=2).pixel_size_um == (2, 2)


def test_reading_changes_nothing_and_a_large_file_is_parsed_once(tmp_path, monkeypatch):
    path = golden_copy(tmp_path)
    files = {file: cache.file_state(file) for file in tmp_path.rglob("*")}
    parsed, parse = [], project.read_qpdata
    monkeypatch.setattr(cache, "SMALLEST_CACHED_BYTES", 0)
    monkeypatch.setattr(
        project, "read_qpdata", lambda *args, **options: parsed.append(1) or parse(*args, **options)
    )
    entry = open_project(path).images[0]
    assert entry.annotations().equals(entry.annotations()) and len(parsed) == 1
    assert files == {file: cache.file_state(file) for file in tmp_path.rglob("*")}
    shutil.copy(path.parent / "data/3/data.qpdata", entry.data_path)
    assert len(entry.annotations()) == 7


def test_a_data_file_that_qupath_has_moved_aside_is_not_taken_for_none(tmp_path):
    entry = open_project(golden_copy(tmp_path)).images[0]
    entry.data_path.rename(entry.data_path.with_name("data.qpdata.bkp"))
    with pytest.raises(InputError, match="is saving"):
        entry.annotations()


@pytest.mark.parametrize(
    "text", ["", "[]", '{"type": "FeatureCollection"}', '{"createTimestamp": 1, "images": [{}]}']
)
def test_a_damaged_project_file_is_refused(tmp_path, text):
    (tmp_path / "project.qpproj").write_text(text)
    with pytest.raises(InputError, match="cannot be read as a QuPath project"):
        open_project(tmp_path)
