"""Reading and writing objects, beside GeoPandas."""

import tempfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely

from benchmarks.common import print_table, time_call
from qpmihc import read_objects, write_objects
from qpmihc.core.objects import make_objects, reproducible_ids


def synthetic_cells(count, vertices=20, seed=0):
    """Ragged round outlines of two classes, with ten measurements each."""
    rng = np.random.default_rng(seed)
    turn = np.exp(2j * np.pi * np.arange(vertices) / vertices)
    centres = (rng.random(count) + 1j * rng.random(count)) * 40 * np.sqrt(count)
    rings = centres[:, None] + turn * rng.uniform(7, 9, (count, vertices))
    shapes = shapely.polygons(np.stack([rings.real, rings.imag], axis=-1))
    is_cd8 = rng.random(count) < 0.5
    columns = {
        "class": np.where(is_cd8, "CD8", "CD4"),
        "color": np.where(is_cd8, "#8030c0", "#30b0b0"),
    }
    measurements = {f"Measurement {n} µm": rng.random(count) * 100 for n in range(10)}
    return make_objects(
        shapes, columns | {"id": reproducible_ids(shapes, "benchmark")} | measurements
    )


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for count in (1_000, 50_000):
            objects, repeat = synthetic_cells(count), 3 if count < 10_000 else 1
            plain = objects.drop(columns=["nucleus", "metadata"]).set_crs("EPSG:3857")
            for suffix, write, read in (
                (
                    ".geojson",
                    lambda path, plain=plain: plain.to_file(path, COORDINATE_PRECISION=2),
                    gpd.read_file,
                ),
                (".parquet", plain.to_parquet, gpd.read_parquet),
            ):
                ours, theirs = Path(folder, f"ours{suffix}"), Path(folder, f"theirs{suffix}")
                for task, our_call, their_call in (
                    ("Write", (write_objects, objects, ours), (write, theirs)),
                    ("Read", (read_objects, ours), (read, theirs)),
                ):
                    our_s, their_s = (
                        time_call(*call, repeat=repeat).cpu_s for call in (our_call, their_call)
                    )
                    rows.append(
                        [
                            f"{task} {suffix}",
                            f"{count:,}",
                            f"{our_s:.3f}",
                            f"{their_s:.3f}",
                            f"{their_s / our_s:.1f}×",
                        ]
                    )
    print_table(
        "Files of objects", ["Task", "Polygons", "qpmihc, CPU s", "GeoPandas, CPU s", "Ratio"], rows
    )


if __name__ == "__main__":
    main()
