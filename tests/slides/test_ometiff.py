import numpy as np
import pytest
import tifffile

from qpmihc import open_slide
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.ometiff import write_ome_tiff
from qpmihc.slides.slide import Channel
from tests.slides.images import noise

NAMED = (Channel("DAPI <µ> & co", "#0000ff"), Channel("CD3", "#ff8000"))


@pytest.mark.parametrize(
    "dtype, channels, gaps",
    [
        (np.uint8, None, True),
        (np.uint8, None, False),
        (np.uint16, NAMED, True),
        (np.float32, NAMED[:1], False),
    ],
)
def test_a_slide_survives_a_round_trip(tmp_path, dtype, channels, gaps):
    pixels = noise(700, 1300, len(channels or "rgb"), dtype)
    slide = ArraySlide(
        pixels,
        (0.25, 0.3),
        imaged=np.tri(700, 1300, 500, bool) if gaps else None,
        channels=channels,
    )
    write_ome_tiff(slide, path := tmp_path / "a.ome.tif", "Predicted <not measured>")
    read = open_slide(path)
    assert (read.size, read.channels, read.pixel_size_um) == (
        slide.size,
        slide.channels,
        (0.25, 0.3),
    )
    assert read.is_pyramid
    for downsample in (1, 1), (2, 2):
        window = slide.grid(downsample)
        for found, expected in zip(
            *(one.read_scaled(window, downsample) for one in (read, slide)), strict=True
        ):
            np.testing.assert_array_equal(found, expected, strict=True)
    with tifffile.TiffFile(path) as tiff:
        assert (len(tiff.series), len(tiff.series[0].levels)) == (1, 3)
        assert "Predicted &lt;not measured&gt;" in tiff.ome_metadata
    assert [one.name for one in tmp_path.iterdir()] == ["a.ome.tif"]


def test_a_failure_leaves_the_earlier_file(tmp_path):
    class Failing(ArraySlide):
        def read_level(self, index, window):
            raise OSError("disk full")

    write_ome_tiff(ArraySlide(noise(8, 8)), path := tmp_path / "a.ome.tif")
    with pytest.raises(OSError, match="disk full"):
        write_ome_tiff(Failing(noise(20, 20)), path)
    assert open_slide(path).size == (8, 8)
    assert list(tmp_path.iterdir()) == [path]
