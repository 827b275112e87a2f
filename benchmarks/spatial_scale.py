"""The whole of `qpmihc spatial`, from 100,000 to a million synthetic cells, and what `run` spends on measuring.

By default the million are measured once, round one giant nest. `--all` adds ordinary nests, GeoJSON and a cell table.
"""

import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import cache, print_table, time_call, time_qpmihc
from benchmarks.patterns import multiplex_slide
from qpmihc.core.geometry import centroids
from qpmihc.core.objects import concat_objects
from qpmihc.inputs.formats import write_objects
from qpmihc.results.measure import measure
from qpmihc.results.record import Record, write_record
from qpmihc.results.store import write_image

SUFFIXES = {"Result folder": "", "GeoJSON": ".geojson", "Cell table": ".csv"}


def make_input(path: Path, cells: int, one_nest: bool) -> None:
    result = multiplex_slide(cells, np.random.default_rng(0), one_nest)
    if path.suffix == ".geojson":
        write_objects(concat_objects([result.regions.drop(columns="tissue"), result.objects]), path)
    elif path.suffix == ".csv":
        found = result.objects[result.objects["class"] != "K17"]
        x, y = centroids(found.geometry).round(2).T
        pd.DataFrame(
            {"Centroid X µm": x, "Centroid Y µm": y, "Classification": found["class"]}
        ).to_csv(path, index=False)
    else:
        shutil.rmtree(path, ignore_errors=True)
        write_image(path / "images" / "slide", result)
        write_record(path, Record())


def whole_command(form: str, cells: int, one_nest: bool) -> list[object]:
    path = cache() / f"spatial-{cells}-{'giant' if one_nest else 'nests'}{SUFFIXES[form]}"
    if not (path.is_file() or (path / "run.json").exists()):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(make_input, path, cells, one_nest).result()
    options = {"GeoJSON": ["--pixel-size", 1], "Cell table": ["--target", "CD16"]}.get(form, [])
    with tempfile.TemporaryDirectory(dir=cache()) as out:
        timing = time_qpmihc("spatial", path, "--out", out, *options)
    nests = f"one of {2 * cells:,} vertices, {cells // 100:,} holes" if one_nest else "200 a mm²"
    return [
        form,
        cells,
        "none" if form == "Cell table" else nests,
        timing.wall_s,
        timing.cpu_s,
        timing.peak_mb,
    ]


def main(everything: bool = False) -> None:
    runs = [
        ("Result folder", 100_000, False),
        ("Result folder", 100_000, True),
        ("Result folder", 1_000_000, True),
    ]
    if everything:
        runs += [
            ("Result folder", 1_000_000, False),
            ("GeoJSON", 1_000_000, True),
            ("Cell table", 1_000_000, False),
        ]
    print_table(
        "`qpmihc spatial` with its defaults: five classes, all pairs, bands, G, K, L and the test",
        ["Input", "Cells", "Nests", "Seconds", "Core-seconds", "Peak MB"],
        (whole_command(*run) for run in runs),
    )
    slides = {
        cells: multiplex_slide(cells, np.random.default_rng(0)) for cells in (500, 6000, 60_000)
    }
    print_table(
        "Distances, bands and tallies, as `qpmihc run` measures them",
        ["mm²", "Cells", "Core-seconds"],
        (
            [cells / 3000, cells, time_call(measure, slide, repeat=2).cpu_s]
            for cells, slide in slides.items()
        ),
    )


if __name__ == "__main__":
    main("--all" in sys.argv)
