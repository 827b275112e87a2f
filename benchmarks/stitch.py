"""Stitching: error and time beside m2stitch, a Python MIST (`pip install m2stitch`), and memory against size."""

import re
import tempfile
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray

from benchmarks.common import print_table, shared, time_call, time_qpmihc
from qpmihc import open_slide
from qpmihc.alignment.grid import Grid, from_grid
from qpmihc.alignment.layout import field_files
from qpmihc.alignment.mosaic import Fields
from qpmihc.alignment.stitch import refine


def ours(folder: Path, grid: Grid) -> NDArray:
    fields = Fields(field_files(folder))
    return refine(
        fields, from_grid(fields, f"{grid.columns}x{grid.rows}", 10, grid.order, grid.start)
    ).corners


def peer(folder: Path, grid: Grid) -> NDArray:
    import m2stitch

    images = np.array([tifffile.imread(path) for path in field_files(folder)])
    columns, rows = grid.places().T
    try:
        found, _ = m2stitch.stitch_images(
            images, rows, columns, row_col_transpose=False, ncc_threshold=0.1
        )
    except (
        AssertionError
    ):  # It gives up where it finds no good pair, and its errors are then shown as nan.
        return np.full((len(images), 2), np.nan)
    return found[["x_pos", "y_pos"]].to_numpy(float)


def cut(folder: Path, whole: NDArray, grid: Grid, size: tuple[int, int]) -> NDArray:
    """Fields at fractional places, each with its own noise and dark corners. Returns the true corners."""
    random = np.random.default_rng(0)
    corners = grid.places() * size * 0.9 + random.uniform(
        0, 0.02 * size[0], (grid.columns * grid.rows, 2)
    )
    shading = 1 - 0.3 * np.add.outer(*(np.linspace(-0.5, 0.5, side) ** 2 for side in size[::-1]))
    folder.mkdir()
    for index, (x, y) in enumerate(corners):
        field = cv2.warpAffine(
            whole,
            np.array([[1, 0, -x], [0, 1, -y]]),
            size,
            None,
            cv2.INTER_CUBIC,
            cv2.BORDER_REFLECT,
        )
        tifffile.imwrite(
            folder / f"{index}.tif", random.poisson(10 + 4.0 * field * shading).astype(np.uint16)
        )
    return corners


def main() -> None:
    cv2.setNumThreads(1)
    real = shared() / "data" / "stitching"
    lines = re.findall(
        r"file: (\S+);.*position: \((\d+), (\d+)", (real / "global-positions-1.txt").read_text()
    )
    slide = open_slide(shared() / "data" / "slides" / "tcga-cr-7395-01a-01-ts1.svs")
    whole = 255 - slide.read_scaled(slide.grid()).pixels[..., 1]
    with tempfile.TemporaryDirectory() as scratch:
        known, grid, rows = Path(scratch) / "known", Grid(4, 4, "rows", "top-left"), []
        cases = [
            (
                "NIST's 5 × 5, against MIST",
                real,
                Grid(5, 5, "columns", "top-left"),
                [one[1:] for one in sorted(lines)],
            ),
            (
                "4 × 4 of 1,200 × 960, cut from a slide",
                known,
                grid,
                cut(known, whole, grid, (1200, 960)),
            ),
        ]
        for name, folder, grid, truth in cases:
            for tool, locate in [("qpmihc", ours)] + [("m2stitch", peer)] * bool(
                find_spec("m2stitch")
            ):
                timing = time_call(locate, folder, grid)
                misses = timing.value - np.array(truth, float)
                errors = np.hypot(*(misses - np.median(misses, axis=0)).T)
                rows.append([name, tool, np.median(errors), errors.max(), timing.cpu_s])
        print_table(
            "Placing fields", ["Fields", "Tool", "Median error, px", "Worst", "core-s"], rows
        )

        rows = []
        for side in 4, 10:
            folder = Path(scratch) / str(side)
            cut(folder, whole, Grid(side, side, "rows", "top-left"), (1200, 960))
            timing = time_qpmihc(
                "stitch", folder, "--grid", f"{side}x{side}", "--out", folder / "a.ome.tif"
            )
            rows.append([side**2, timing.wall_s, timing.cpu_s, timing.peak_mb])
        print_table(
            "`qpmihc stitch`, files to pyramid",
            ["Fields of 1,200 × 960", "s", "core-s", "Peak MB"],
            rows,
        )


if __name__ == "__main__":
    main()
