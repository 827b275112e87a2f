"""Slides that are made of several files."""

import pydicom
import pytest
from pydicom.uid import ExplicitVRLittleEndian, VLWholeSlideMicroscopyImageStorage, generate_uid

from qpmihc import InputError, open_slide
from qpmihc.slides.companions import companions, one_file_a_slide
from qpmihc.slides.slide import Window
from tests.slides.files import ome_image, ome_xml, write_ome


def seen(path, **options):
    slide = open_slide(path, **options)
    return slide.read_scaled(Window(0, 0, 1, 1)).pixels.max(), slide.pixel_size_um[0]


def names(files):
    return [file.name for file in files]


@pytest.mark.parametrize("elsewhere", [[], ["gone.tif"]])
def test_an_ome_image_keeps_its_number_and_pixel_size_where_an_earlier_one_has_no_pixels(
    tmp_path, elsewhere
):
    path = write_ome(
        tmp_path / "a.tif", 7, ome_image(0, 2, *elsewhere) + ome_image(1, 0.5, "a.tif")
    )
    assert seen(path) == seen(path, series=1) == (7, 0.5)
    with pytest.raises(InputError, match=r"planes in gone\.tif" if elsewhere else "no series 0"):
        open_slide(path, series=0)


def test_each_file_of_an_ome_set_is_its_own_image_and_an_entry_may_name_any(tmp_path):
    content = ome_image(0, 2, "a.tif") + ome_image(1, 0.5, "b.tif")
    a, b = write_ome(tmp_path / "a.tif", 1, content), write_ome(tmp_path / "b.tif", 2, content)
    assert [seen(a), seen(b), seen(a, series=1)] == [(1, 2), (2, 0.5), (2, 0.5)]
    assert (one_file_a_slide([a, b]), names(companions(a))) == ([a, b], ["b.tif"])


@pytest.mark.parametrize("holder", ["a.tif", "set.companion.ome"])
def test_an_ome_image_is_read_whole_from_any_file_wherever_its_description_is(tmp_path, holder):
    content, pointer = ome_image(0, 0.5, "a.tif", "b.tif"), f'<BinaryOnly MetadataFile="{holder}"/>'
    (tmp_path / holder).write_text(ome_xml(holder, content), "utf-8")
    a = write_ome(tmp_path / "a.tif", 1, content if holder == "a.tif" else pointer)
    b = write_ome(tmp_path / "b.tif", 2, pointer)
    assert [seen(file, z=z) for file in (a, b) for z in (0, 1)] == [(1, 0.5), (2, 0.5)] * 2
    assert (one_file_a_slide([a, b]), names(companions(b))) == ([a], sorted({"a.tif", holder}))


def test_a_renamed_copy_of_an_ome_tiff_is_a_slide_of_its_own(tmp_path):
    copy = write_ome(tmp_path / "a.tif", 1, content := ome_image(0, 0.5, "a.tif")).rename(
        tmp_path / "copy.tif"
    )
    original = write_ome(tmp_path / "a.tif", 2, content)
    assert (seen(copy), companions(copy), one_file_a_slide([original, copy])) == (
        (1, 0.5),
        [],
        [original, copy],
    )


def test_a_dicom_slide_is_every_file_of_its_series_under_any_name(tmp_path):
    for name, series in {
        "a.dcm": "1.2.1",
        "b.dcm": "1.2.10",
        "c.DCM": "1.2.1",
        "IM0": "1.2.1",
    }.items():
        data = pydicom.Dataset()
        data.SOPClassUID, data.SOPInstanceUID = VLWholeSlideMicroscopyImageStorage, generate_uid()
        data.SeriesInstanceUID, data.file_meta = series, pydicom.FileMetaDataset()
        data.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        data.save_as(tmp_path / name, enforce_file_format=True)
    for name in ("damaged.dcm", "empty.dcm"):
        (tmp_path / name).write_bytes(b"")
    assert sorted(names(companions(tmp_path / "a.dcm"))) == ["IM0", "c.DCM"]
    assert names(one_file_a_slide(sorted(tmp_path.glob("*.*")))) == [
        "a.dcm",
        "b.dcm",
        "damaged.dcm",
        "empty.dcm",
    ]


def test_the_jpeg_files_of_a_vms_slide_are_not_snapshots(tmp_path):
    own = {
        "ImageFile": "a.jpg",
        "ImageFile(1,0)": "a(1,0).jpg",
        "MapFile": "a_5%.jpg",
        "MacroImage": "a_macro.jpg",
    }
    for name in (*own.values(), "a_photo.jpg"):
        (tmp_path / name).touch()
    lines = ["[Virtual Microscope Specimen]", "NoLayers=1", *map("=".join, own.items())]
    (tmp_path / "a.vms").write_text("\n".join(lines), "utf-8")
    assert set(names(companions(tmp_path / "a.vms"))) == set(own.values())
    assert names(one_file_a_slide(sorted(tmp_path.iterdir()))) == ["a.vms", "a_photo.jpg"]


@pytest.mark.parametrize(
    "name, inner", [("a.mrxs", "a/Data0000.dat"), ("a.vsi", "_a_/stack1/frame_t.ets")]
)
def test_mirax_and_vsi_keep_their_pixels_in_a_folder(tmp_path, name, inner):
    (tmp_path / inner).parent.mkdir(parents=True)
    (tmp_path / inner).touch()
    assert companions(tmp_path / name) == [tmp_path / inner]


def test_a_mirax_file_without_its_folder_says_so(tmp_path):
    (tmp_path / "a.mrxs").touch()
    with pytest.raises(InputError, match="Copy the folder a along with it"):
        open_slide(tmp_path / "a.mrxs")
