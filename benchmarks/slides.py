"""Reading a JPEG slide at 0.5 µm a pixel beside OpenSlide and a resize; finding tissue; writing OME-TIFF."""

import tempfile
from pathlib import Path

import cv2
import numpy as np
import openslide
import tifffile

from benchmarks.common import print_table, time_call
from benchmarks.mosaics import mosaic
from qpmihc import open_slide
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.ometiff import write_ome_tiff
from qpmihc.slides.slide import Window
from qpmihc.slides.tissue import detect_tissue


def read_ours(path: Path, own_um: float, windows: list[Window]) -> None:
    slide = open_slide(path, own_um)
    for window in windows:
        slide.read(window, 0.5)


def read_openslide(path: Path, own_um: float, windows: list[Window]) -> None:
    with openslide.OpenSlide(path) as slide:
        for window in windows:
            x, y, width, height = (round(value * 0.5 / own_um) for value in window)
            pixels = np.asarray(slide.read_region((x, y), 0, (width, height)))
            cv2.cvtColor(
                cv2.resize(pixels, window[2:], interpolation=cv2.INTER_AREA), cv2.COLOR_RGBA2RGB
            )


def write_tifffile(pixels: np.ndarray, path: Path) -> None:
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for level in range(4):
            nesting = {"subfiletype": 1} if level else {"subifds": 3}
            tiff.write(pixels, tile=(512, 512), compression="zlib", predictor=True, **nesting)
            pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def main() -> None:
    cv2.setNumThreads(1)
    rows = []
    for model, own_um in ("cd138", 0.25), ("cd138", 0.2527), ("pdac-6plex", 0.274):
        path = mosaic(model, 3, 3).path
        for side in 256, 2200:
            windows = [
                window.moved(37, 11)
                for window in Window(0, 0, 4400, 4400 if side > 256 else 2200).blocks(side)
            ]
            area = len(windows) * (side * 0.5 / 1000) ** 2
            ours, peer = (
                time_call(read, path, own_um, windows, repeat=2).cpu_s / area
                for read in (read_ours, read_openslide)
            )
            rows.append([f"{own_um}", side, ours, peer, peer / ours])
    header = [
        "µm/px of the file",
        "Window, px",
        "qpmihc, core-s/mm²",
        "OpenSlide and a resize",
        "Ratio",
    ]
    print_table("Reading a JPEG slide at 0.5 µm/px", header, rows)

    rows = []
    for blocks in 3, 10:
        path, area = mosaic("cd138", blocks, blocks)
        timing = time_call(detect_tissue, open_slide(path), repeat=2)
        rows.append([area, timing.cpu_s, timing.peak_mb])
    print_table("Finding the tissue on a slide", ["mm²", "core-s", "Peak MB"], rows)

    pixels = open_slide(path).read_scaled(Window(0, 0, 4096, 4096)).pixels
    with tempfile.TemporaryDirectory() as folder:
        rows, out = [], Path(folder) / "a.ome.tif"
        for name, write, source in (
            ("qpmihc", write_ome_tiff, ArraySlide(pixels)),
            ("tifffile", write_tifffile, pixels),
        ):
            rows.append([name, time_call(write, source, out).cpu_s, out.stat().st_size / 1e6])
    print_table(
        "Writing a lossless pyramid of 17 megapixels",
        ["Writer, with deflate", "core-s", "MB"],
        rows,
    )


if __name__ == "__main__":
    main()
