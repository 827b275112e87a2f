import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image, ImageCms

from qpmihc import InputError, open_slide
from qpmihc.slides import file
from qpmihc.slides.slide import Channel, Window
from qpmihc.slides.snapshot import snapshot_from_bytes
from tests.slides.files import COLOURS, chart, write_czi, write_scn, write_svs
from tests.slides.images import blob, centre_of, noise

RGB_JPEG = {"compression": "jpeg", "compressionargs": {"outcolorspace": "rgb"}}
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(file, "RETRY_WAITS_S", (0, 0))


def whole(slide, factor=1.0):
    return slide.read_scaled(slide.grid((factor, factor)), (factor, factor))


def saved(path, pixels, mode=None, **options):
    image = Image.fromarray(pixels)
    (image.convert(mode, palette=Image.Palette.ADAPTIVE) if mode else image).save(path, **options)
    return path


def tiff(path, pixels, **options):
    tifffile.imwrite(path, pixels, **options)
    return path


def as_aperio_rgb(path):
    """Aperio's RGB tiles carry nothing that says they are RGB."""
    data = path.read_bytes().replace(b"\xff\xee\x00\x0eAdobe", b"\xff\xfe\x00\x0eAdobe")
    data = data.replace(b"\x03R\x11\x00G\x11\x00B\x11", b"\x03\x00\x11\x00\x01\x11\x00\x02\x11")
    assert b"\x03R\x00G\x00B\x00" in data
    path.write_bytes(data.replace(b"\x03R\x00G\x00B\x00", b"\x03\x00\x00\x01\x00\x02\x00"))
    return path


def aperio_ycbcr_jpeg2000(path):
    ycbcr = np.asarray(Image.fromarray(chart()).convert("YCbCr"))
    tiles = [
        ycbcr[tile.slices_in(Window(0, 0, 384, 256))] for tile in Window(0, 0, 384, 256).blocks(128)
    ]
    coded = (imagecodecs.jpeg2k_encode(tile, codecformat="j2k", mct=False) for tile in tiles)
    options = {
        "shape": ycbcr.shape,
        "dtype": "uint8",
        "tile": (128, 128),
        "metadata": None,
        "photometric": "rgb",
    }
    return tiff(
        path, coded, description="Aperio Image Library\n|MPP = 0.25", compression=33003, **options
    )


CHARTS = {
    "rgb-jpeg.svs": lambda path: as_aperio_rgb(write_svs(path, chart(), **RGB_JPEG)),
    "ycbcr-jpeg.svs": lambda path: write_svs(path, chart(), compression="jpeg"),
    "jpeg2000.svs": lambda path: write_svs(path, chart(), compression=33005),
    "ycbcr-jpeg2000.svs": aperio_ycbcr_jpeg2000,
    "jpeg-strips.tif": lambda path: saved(path, chart(), compression="jpeg", quality=95),
    "planar.TIF": lambda path: tiff(
        path, chart().transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
    ),
    "palette.tif": lambda path: saved(path, chart(), "P"),
    "profile.tif": lambda path: tiff(path, chart(), iccprofile=PROFILE, compression="lzw"),
    "profile.png": lambda path: saved(path, chart(), icc_profile=PROFILE),
    "palette.png": lambda path: saved(path, chart(), "P"),
    "µ & (x).JPG": lambda path: saved(path, chart(), quality=95),
    "chart.bmp": lambda path: saved(path, chart()),
    "leica.scn": lambda path: write_scn(path, chart(), (300, 901), (2000, 3000)),
    "raw.czi": lambda path: write_czi(path, [chart()]),
    "jpeg-xr.czi": lambda path: write_czi(path, [chart()], jpeg_xr=True),
}


@pytest.mark.parametrize("name", CHARTS)
def test_one_chart_has_the_same_colours_in_every_format(tmp_path, name):
    CHARTS[name](tmp_path / name)
    slide = pickle.loads(pickle.dumps(open_slide(tmp_path / name)))
    assert (slide.is_rgb, slide.size, slide.name) == (True, (384, 256), name)
    for factor in (1, 2, 8):
        pixels, imaged = whole(slide, factor)
        centres = pixels[64 // factor :: 128 // factor, 64 // factor :: 128 // factor].reshape(
            -1, 3
        )
        assert np.abs(centres - np.array(COLOURS)).max() <= 3
        assert imaged[:-1, :-1].all()


@pytest.mark.parametrize("own", [0.25, 0.2527, 0.274])
def test_a_jpeg_slide_reads_like_its_pixels_in_a_png_from_any_window_and_thread(tmp_path, own):
    texture = cv2.GaussianBlur(noise(701, 903), (0, 0), 1)
    slide = open_slide(write_svs(tmp_path / "a.svs", texture, own, **RGB_JPEG))
    png = open_slide(saved(tmp_path / "a.png", tifffile.imread(tmp_path / "a.svs")), own)
    outer = Window(0, 0, 440, 340)
    pixels = slide.read(outer, 0.5).pixels
    assert np.abs(pixels.astype(int) - png.read(outer, 0.5).pixels).mean() < 0.5
    windows = [block.intersection(outer) for block in outer.blocks(97)]
    with ThreadPoolExecutor(4) as pool:
        for window, patch in zip(
            windows, pool.map(lambda one: slide.read(one, 0.5), windows), strict=True
        ):
            np.testing.assert_array_equal(patch.pixels, pixels[window.slices_in(outer)])


@pytest.mark.parametrize("how", ["dropped", "stretched"])
@pytest.mark.parametrize("pixel_size_um", [0.5, 1.0108])
def test_no_drift_however_an_odd_level_was_made(tmp_path, how, pixel_size_um):
    pixels = blob(12003, 259, (11900.4, 200.7))
    level = cv2.resize(
        pixels[:256, :12000] if how == "dropped" else pixels,
        (3000, 64),
        interpolation=cv2.INTER_AREA,
    )
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for index, one in enumerate((pixels, level)):
            writer.write(one, tile=(256, 256), compression="jpeg", subfiletype=index, metadata=None)
    slide = open_slide(tmp_path / "a.tif", 0.2527)
    assert slide.is_pyramid
    factor = pixel_size_um / 0.2527
    assert centre_of(whole(slide, factor).pixels) * factor == pytest.approx(
        (11900.4, 200.7), abs=0.2
    )


def test_the_best_level_is_read(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(np.full((256, 256), 10, np.uint8), subifds=1)
        writer.write(np.full((64, 64), 40, np.uint8), subfiletype=1)
    slide = open_slide(tmp_path / "a.ome.tif")
    assert [whole(slide, factor).pixels.mean() for factor in (1, 3, 3.9, 16)] == [10, 10, 40, 40]


@pytest.mark.parametrize("crop, expected", [(True, (100, 60)), (False, (3100, 9060))])
def test_bounds_move_the_frame_as_in_qupath(tmp_path, crop, expected):
    path = write_scn(tmp_path / "a.scn", blob(300, 200, (100, 60)), (3000, 9000), (4000, 10000))
    slide = open_slide(path, crop_to_bounds=crop)
    assert (slide.size, slide.pixel_size_um) == ((300, 200) if crop else (4000, 10000), (0.5, 0.5))
    window = Window(expected[0] // 2 - 60, expected[1] // 2 - 40, 100, 100)
    pixels, imaged = slide.read(window, 1.0)
    assert centre_of(pixels) == pytest.approx((60, 40), abs=0.05)
    assert imaged.sum() == 90 * 90
    assert (pixels[~imaged] == 255).all()


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_transparent_pixels_are_white_and_not_imaged(tmp_path, name):
    rgba = np.zeros((8, 8, 4), np.uint8)
    rgba[:, :4], rgba[:, 6:, 3] = (90, 80, 70, 255), 128
    pixels, imaged = whole(open_slide(saved(tmp_path / name, rgba)), 2)
    assert pixels[0].tolist() == [[90, 80, 70]] * 2 + [[255, 255, 255]] * 2
    assert imaged[0].tolist() == [True, True, False, False]


def test_a_tile_left_out_of_an_aperio_level_comes_from_the_level_above(tmp_path):
    pixels, options = (
        np.full((256, 512, 3), 90, np.uint8),
        {"tile": (128, 128), "metadata": None, "compression": "jpeg"},
    )
    path = write_svs(tmp_path / "a.svs", pixels, compression="jpeg")
    tiff(path, pixels[:8, :16], append=True, metadata=None)
    tiff(
        path,
        iter([pixels[:128, :128], None]),
        shape=(128, 256, 3),
        dtype="uint8",
        append=True,
        **options,
    )
    halved, imaged = whole(open_slide(path), 2)
    assert imaged.all() and np.abs(halved - 90.0).max() <= 1


def test_a_tile_that_the_scanner_left_out_is_not_imaged(tmp_path):
    tiles = iter([np.zeros((16, 16, 3), np.uint8), None])
    path = tiff(
        tmp_path / "a.tif",
        tiles,
        shape=(16, 32, 3),
        dtype="uint8",
        tile=(16, 16),
        compression="jpeg",
    )
    pixels, imaged = whole(open_slide(path), 8)
    assert (pixels[0, :, 0].tolist(), imaged[0].tolist()) == (
        [0, 0, 255, 255],
        [True, True, False, False],
    )


@pytest.mark.parametrize(
    "name, options, expected",
    [
        ("a.tif", {}, None),
        ("a.tif", {"resolution": (72, 72)}, None),
        ("a.tif", {"resolution": (96, 96)}, None),
        ("a.tif", {"resolution": (118.11, 118.11), "resolutionunit": "centimeter"}, None),
        ("a.tif", {"resolution": (40000, 20000), "resolutionunit": "centimeter"}, (0.25, 0.5)),
        ("a.tif", {"resolution": (4, 2), "imagej": True, "metadata": {"unit": "um"}}, (0.25, 0.5)),
        ("a.tif", {"resolution": (4, 2), "imagej": True}, None),
        (
            "a.ome.tif",
            {"metadata": {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}},
            (0.25, 0.5),
        ),
        (
            "a.ome.tif",
            {"metadata": {"PhysicalSizeX": 2500, "PhysicalSizeXUnit": "Å", "PhysicalSizeY": 0.5}},
            (0.25, 0.5),
        ),
        ("a.ome.tif", {"metadata": {"PhysicalSizeX": 352.78, "PhysicalSizeY": 352.78}}, None),
        (
            "a.svs",
            {
                "description": "Aperio Image Library\n|MPP = 0,2527|",
                "metadata": None,
                "tile": (16, 16),
            },
            (0.2527, 0.2527),
        ),
    ],
)
def test_a_pixel_size_is_read_but_never_guessed(tmp_path, name, options, expected):
    path = tiff(tmp_path / name, noise(16, 16), **options)
    assert open_slide(path).pixel_size_um == expected
    assert open_slide(path, "0.3x0.4").pixel_size_um == (0.3, 0.4)


def test_a_missing_pixel_size_names_the_option(tmp_path):
    with pytest.raises(InputError, match=r"a\.png has no pixel size.*--pixel-size"):
        open_slide(saved(tmp_path / "a.png", noise(4, 4), dpi=(96, 96))).read(
            Window(0, 0, 1, 1), 0.5
        )


def test_each_scene_is_its_own_and_the_macro_is_never_chosen(tmp_path):
    def write(path, names):
        with tifffile.TiffWriter(path) as writer:
            for index, name in enumerate(names):
                writer.write(np.full((32, 48, 3), index, np.uint8), metadata={"Name": name})
        return path

    assert (
        whole(open_slide(write(tmp_path / "one.ome.tif", ["macro image", "Scene"]))).pixels.mean()
        == 1
    )
    path = write(tmp_path / "two.ome.tif", ["macro", "Scene 0", "Scene 1"])
    assert [whole(open_slide(path, series=series)).pixels.mean() for series in (1, 2)] == [1, 2]
    with pytest.raises(
        InputError, match=r"holds 2 images \(series 1 'Scene 0', 48 × 32; series 2 'Scene 1'"
    ):
        open_slide(path)
    with pytest.raises(InputError, match="no series 3"):
        open_slide(path, series=3)


def test_czi_scenes(tmp_path):
    path = write_czi(tmp_path / "a.czi", [noise(40, 60), noise(30, 50, seed=1)])
    slide = open_slide(path, series=1)
    np.testing.assert_array_equal(whole(slide).pixels, noise(30, 50, seed=1))
    assert slide.pixel_size_um == (0.25, 0.25)
    with pytest.raises(InputError, match="holds 2 images"):
        open_slide(path)


@pytest.mark.parametrize(
    "axes, options",
    [("TZCYX", {"ome": True}), ("CTZYX", {"ome": True}), ("TZCYX", {"imagej": True})],
)
def test_planes_and_channels_are_kept_apart(tmp_path, axes, options):
    t, z, c = np.indices((2, 3, 2, 8, 8))[:3]
    stack = (
        (100 * t + 10 * z + c).astype(np.uint16).transpose(["TZCYX".index(axis) for axis in axes])
    )
    path = tiff(
        tmp_path / "a.tif",
        stack,
        metadata={"axes": axes},
        photometric="minisblack",
        byteorder=">",
        **options,
    )
    assert whole(open_slide(path, z=2, t=1)).pixels[0, 0].tolist() == [120, 121]
    with pytest.raises(InputError, match="no plane z = 3"):
        open_slide(path, z=3)


def test_three_named_channels_are_not_brightfield(tmp_path):
    metadata = {
        "axes": "CYX",
        "Channel": {"Name": ["DAPI", "CD3", "CK"], "Color": [65535, 16711935, -16776961]},
    }
    slide = open_slide(
        tiff(
            tmp_path / "a.ome.tif",
            np.zeros((3, 8, 8), np.uint8),
            metadata=metadata,
            photometric="minisblack",
        )
    )
    assert slide.channels == (
        Channel("DAPI", "#0000ff"),
        Channel("CD3", "#00ff00"),
        Channel("CK", "#ff0000"),
    )
    assert not slide.is_rgb


@pytest.mark.parametrize(
    "name, pixels",
    [
        ("a.png", noise(8, 8)[..., 0]),
        ("a.png", noise(8, 8, dtype=np.uint16)[..., 0] * 200),
        ("a.tif", noise(8, 8, dtype=np.uint16) * np.eye(8, dtype=np.uint16)[..., None] * 16),
    ],
)
def test_grey_and_deep_images_keep_their_values_and_are_refused_as_brightfield(
    tmp_path, name, pixels
):
    slide = open_slide((tiff if name == "a.tif" else saved)(tmp_path / name, pixels))
    np.testing.assert_array_equal(whole(slide).pixels, np.atleast_3d(pixels), strict=True)
    with pytest.raises(InputError, match=f"{name} is not a colour brightfield image"):
        slide.require_rgb()


def test_a_tiff_named_png_says_so(tmp_path):
    with pytest.raises(InputError, match=r"a\.png .*not what its name says"):
        open_slide(saved(tmp_path / "a.png", chart(), format="TIFF"))


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_cmyk_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="CMYK"):
        open_slide(saved(tmp_path / name, chart(), "CMYK"))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_reported_but_as_in_qupath_not_applied(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    path = saved(tmp_path / name, blob(90, 60, (20, 25), 4), exif=exif)
    pixels = whole(open_slide(path)).pixels
    assert centre_of(pixels) == pytest.approx((20, 25), abs=0.3)
    upload = snapshot_from_bytes(path.read_bytes(), name, 0.5, 10**6)
    assert upload.orientation == orientation
    np.testing.assert_array_equal(upload.pixels, pixels)


@pytest.mark.parametrize(
    "name", [name for name in CHARTS if name.lower().endswith((".tif", "jpeg.svs", ".png"))]
)
def test_an_upload_has_the_pixels_of_its_file(tmp_path, name):
    CHARTS[name](path := tmp_path / name)
    data = path.read_bytes()
    np.testing.assert_array_equal(
        snapshot_from_bytes(data, name, 0.5, 10**6).pixels, whole(open_slide(path)).pixels
    )
    for damaged, limit, complaint in (
        (data[: len(data) // 2], 10**6, name),
        (data, 9999, "megapixels"),
    ):
        with pytest.raises(InputError, match=complaint):
            snapshot_from_bytes(damaged, name, 0.5, limit)


def test_an_upload_past_the_limit_is_refused_from_its_header():
    data = io.BytesIO()
    Image.fromarray(noise(100, 100)).save(data, "PNG")
    with pytest.raises(InputError, match="megapixels"):
        snapshot_from_bytes(data.getvalue()[:100], "a.png", 0.5, 9999)


@pytest.mark.parametrize("name", CHARTS)
@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_truncated_file_is_refused_by_name(tmp_path, name, kept):
    CHARTS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError) as caught:
        whole(open_slide(path))
    assert name in str(caught.value)


@pytest.mark.parametrize("start, stop", [(0, 1), (0.5, 1), (0.5, 0.7)])
def test_a_damaged_tile_names_the_slide_and_the_place(tmp_path, start, stop):
    path = write_svs(tmp_path / "a.svs", noise(256, 384), compression="jpeg")
    with tifffile.TiffFile(path) as opened:
        offset, count = opened.pages[0].dataoffsets[5], opened.pages[0].databytecounts[5]
    with path.open("r+b") as opened:
        opened.seek(offset + int(start * count))
        opened.write(bytes(int((stop - start) * count)))
    slide = open_slide(path)
    with pytest.raises(
        file.ReadError, match=r"a\.svs cannot be read at x = 256 to 384, y = 128 to 256"
    ):
        whole(slide, 2)
    assert slide.read_scaled(Window(0, 0, 256, 256)).imaged.all()


def test_a_passing_read_error_is_retried_and_a_lasting_one_reported(tmp_path, monkeypatch):
    slide = open_slide(write_svs(tmp_path / "a.svs", chart()))
    errors, real = [OSError("network name is gone")] * 2, Path.open

    def flaky(*arguments, **options):
        if errors:
            raise errors.pop()
        return real(*arguments, **options)

    monkeypatch.setattr(Path, "open", flaky)
    np.testing.assert_array_equal(whole(slide).pixels, chart())
    errors += [OSError("network name is gone")] * 3
    with pytest.raises(file.ReadError, match="network name is gone"):
        whole(slide)


@pytest.mark.parametrize(
    "name, size, pixel_size_um, channels",
    [
        ("OS-2-ndpi.ome.tif", (2202, 2202), 0.2271, "Red Green Blue"),
        ("OS-2-vsi.ome.tif", (1445, 1445), 0.3461, "Red Green Blue"),
        ("cmu-1-small-region.svs", (2220, 2967), 0.499, "Red Green Blue"),
        ("tcga-cr-7395-01a-01-ts1.svs", (4443, 3567), None, "Red Green Blue"),
        ("test3-DAPI-2-(387).ndpi", (3968, 4864), 0.2282, "red green blue"),
        ("google_bone_jpeg.dcm", (957, 715), 16.783, "Red Green Blue"),
        ("small_vectra.qptiff", (1920, 1440), 0.4965, "DAPI FITC Cy3"),
    ],
)
def test_real_slides_agree_with_another_reader(shared, name, size, pixel_size_um, channels):
    path = shared / "data" / "slides" / name
    slide = open_slide(path)
    assert (slide.size, [channel.name.split()[-1] for channel in slide.channels]) == (
        size,
        channels.split(),
    )
    assert slide.is_rgb == (channels == "Red Green Blue")
    assert slide.pixel_size_um == (pixel_size_um and pytest.approx((pixel_size_um,) * 2, abs=1e-4))
    if openslide.OpenSlide.detect_format(path):
        expected = np.asarray(openslide.OpenSlide(path).read_region((600, 400), 0, (300, 300)))[
            ..., :3
        ]
    else:
        expected = tifffile.imread(path)
        expected = (expected if slide.is_rgb else expected.transpose(1, 2, 0))[400:700, 600:900]
    np.testing.assert_array_equal(slide.read_scaled(Window(600, 400, 300, 300)).pixels, expected)
    halved = slide.read_scaled(Window(300, 200, 150, 150), (2, 2)).pixels
    assert np.abs(halved - expected.reshape(150, 2, 150, 2, 3).mean((1, 3))).mean() < 2.5
