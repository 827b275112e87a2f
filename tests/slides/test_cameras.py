"""Pictures as cameras and ImageJ save them."""

import itertools
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from qpmihc import InputError, open_slide
from qpmihc.slides.snapshot import snapshot_from_bytes
from tests.slides.images import blob

PICTURE = blob(192, 160, (70, 60), 20) - np.uint8([20, 30, 10])
GLOW = 255 - blob(192, 160, (70, 60), 10) + np.uint8(12)


def pixels_of(path):
    slide = open_slide(path)
    slide.require_rgb()
    return slide.read_scaled(slide.grid()).pixels


def composite(path, pixels, **metadata):
    stated = {"axes": "CYX", "mode": "composite"} | metadata
    tifffile.imwrite(path, np.moveaxis(pixels, 2, 0), imagej=True, metadata=stated)
    return path


def colour_tables(*order):
    return [np.outer(np.eye(3)[channel], np.arange(256)).astype(np.uint8) for channel in order]


@pytest.mark.parametrize("factor", [257, 256, 64, 16, 4])
@pytest.mark.parametrize(
    ("name", "encode"), [("a.png", imagecodecs.png_encode), ("a.tif", imagecodecs.tiff_encode)]
)
def test_deep_colour_has_the_pixels_of_its_8_bit_twin_whatever_the_cameras_bits(
    tmp_path, name, encode, factor
):
    (tmp_path / name).write_bytes(data := encode(PICTURE * np.uint16(factor)))
    np.testing.assert_array_equal(pixels_of(tmp_path / name), PICTURE, strict=True)
    np.testing.assert_array_equal(
        snapshot_from_bytes(data, name, 0.5, 10**6).pixels, PICTURE, strict=True
    )


@pytest.mark.parametrize(
    "metadata",
    [
        {},
        {"LUTs": colour_tables(0, 1, 2)},
        {"mode": "grayscale", "Labels": ["Red", "Green", "Blue"]},
    ],
)
@pytest.mark.parametrize("factor", [np.uint8(1), np.uint16(257)])
def test_a_brightfield_composite_is_rgb(tmp_path, metadata, factor):
    np.testing.assert_array_equal(
        pixels_of(composite(tmp_path / "a.tif", PICTURE * factor, **metadata)), PICTURE
    )


@pytest.mark.parametrize(
    ("pixels", "metadata"),
    [
        (GLOW, {}),
        (PICTURE // np.uint8([8, 4, 1]), {}),
        (GLOW * np.uint16(16), {}),
        (np.full_like(GLOW, 200, np.uint16), {}),
        (PICTURE, {"LUTs": colour_tables(2, 1, 0)}),
    ],
)
def test_fluorescence_and_other_colours_keep_their_channels(tmp_path, pixels, metadata):
    slide = open_slide(composite(tmp_path / "a.tif", pixels, **metadata))
    assert not slide.is_rgb
    np.testing.assert_array_equal(slide.read_scaled(slide.grid()).pixels, pixels, strict=True)


@pytest.mark.parametrize(
    ("unit", "um"),
    [
        *[(unit, 1) for unit in ("micrometer", "Micrometres", "MICRONS", "\\u00B5m", "µm", "uM")],
        *[("nanometer", 0.001), ("millimeters", 1000), ("inch", 25400), ("pixel", None)],
    ],
)
def test_imagejs_unit_is_whatever_was_typed(tmp_path, unit, um):
    description = f"ImageJ=1.54f\nunit={unit}\n".encode()
    stated = {
        "resolution": (4 * (um or 1),) * 2,
        "resolutionunit": "none",
        "description": description,
    }
    tifffile.imwrite(tmp_path / "a.tif", PICTURE, metadata=None, **stated)
    assert open_slide(tmp_path / "a.tif").pixel_size_um == (um and pytest.approx((0.25, 0.25)))


@pytest.mark.parametrize("size", [(30, 39), (40, 48), (80, 96)])
@pytest.mark.parametrize("order", [1, -1])
def test_a_thumbnail_is_neither_an_image_nor_a_pyramids_level(tmp_path, size, order):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for page in [PICTURE, np.zeros((*size, 3), np.uint8)][::order]:
            writer.write(page, metadata=None)
    np.testing.assert_array_equal(pixels_of(tmp_path / "a.tif"), PICTURE)
    assert not open_slide(tmp_path / "a.tif").is_pyramid


def test_an_upload_states_its_own_pixel_size_and_is_one_picture(tmp_path):
    stated = {"resolution": (40_000, 40_000), "resolutionunit": "centimeter", "photometric": "rgb"}
    tifffile.imwrite(path := tmp_path / "a.tif", PICTURE, **stated)
    assert snapshot_from_bytes(path.read_bytes(), "a.tif", 0.5, 10**6).stated_pixel_size_um == (
        0.25,
        0.25,
    )
    tifffile.imwrite(path, np.stack([PICTURE] * 3), **stated)
    with pytest.raises(InputError, match="holds 3 pictures"):
        snapshot_from_bytes(path.read_bytes(), "a.tif", 0.5, 10**6)


def test_jfif_is_jpeg(tmp_path):
    for name in ("a.jpg", "a.jfif"):
        Image.fromarray(PICTURE).save(tmp_path / name, "JPEG")
    np.testing.assert_array_equal(pixels_of(tmp_path / "a.jfif"), pixels_of(tmp_path / "a.jpg"))


def test_a_huge_tiff_with_no_pyramid_is_refused_from_its_header(tmp_path):
    tiles = itertools.chain([imagecodecs.zlib_encode(b"0")], itertools.repeat(b"", 64**2 - 1))
    layout = {
        "shape": (2**19, 2**19, 3),
        "dtype": "uint8",
        "tile": (2**13, 2**13),
        "compression": "zlib",
    }
    tifffile.imwrite(tmp_path / "a.tif", tiles, **layout)
    with pytest.raises(InputError, match="524,288 × 524,288 pixels and no pyramid"):
        open_slide(tmp_path / "a.tif")


def test_an_unsupported_compression_is_not_called_damage():
    with pytest.raises(InputError, match="compression not supported") as caught:
        open_slide(Path(__file__).parents[1] / "inputs/files/dicom-jpeg-ls/slide.dcm")
    assert "damaged" not in str(caught.value)
