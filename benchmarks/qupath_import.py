"""Objects into a real QuPath, beside its GeoJSON importer, and back out of its data file. Needs QPMIHC_QUPATH."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import shapely

from benchmarks.common import print_table, time_call
from benchmarks.qupath_files import synthetic_cells
from qpmihc import read_objects, write_objects
from qpmihc.core.objects import make_objects, reproducible_ids
from qpmihc.qupath.cache import cached
from qpmihc.qupath.qpdata import read_qpdata
from qpmihc.qupath_link.delivery import in_pieces
from qpmihc.qupath_link.install import SHARED
from qpmihc.qupath_link.parcel import Parcel, write_parcel


def ragged_nest(vertices):
    rng, along = np.random.default_rng(0), np.arange(vertices) / vertices
    wiggle = 1500 * np.sin(2 * np.pi * 300 * along) + rng.uniform(-2, 2, vertices)
    ring = (20_000 + wiggle) * np.exp(2j * np.pi * along) + (22_000 + 2_000j)
    shapes = [shapely.Polygon(np.column_stack([ring.real, ring.imag]))]
    return make_objects(shapes, {"class": "K17", "id": reproducible_ids(shapes, "nest")})


def in_qupath(qupath, way, source, heap, saved="-"):
    arguments = [f"--args={argument}" for argument in (way, source, SHARED, saved)]
    command = [
        qupath / "bin" / "QuPath",
        "script",
        Path(__file__).with_suffix(".groovy"),
        *arguments,
    ]
    # This one overrides the options that QuPath's launcher gives.
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"_JAVA_OPTIONS": f"-Xmx{heap}"}
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return {name: float(value) for name, value in re.findall(r"TIMED (\w+) (\S+)", done.stdout)}


def row(name, heap, written_s, timed):
    seconds = written_s, timed.get("compile"), timed["import"], timed["import_cpu"], timed["view"]
    return [name, int(timed["count"]), *seconds, f"{timed['heap']:,.0f} of {heap}"]


def main():
    if not os.environ.get("QPMIHC_QUPATH"):
        print("Import into QuPath: skipped. Set QPMIHC_QUPATH to the folder of a QuPath for Linux.")
        return
    qupath = Path(os.environ["QPMIHC_QUPATH"].split(os.pathsep)[0])
    with tempfile.TemporaryDirectory() as name:
        folder, cells, imports = Path(name), synthetic_cells(100_000), []
        geojson, saved = folder / "cells.geojson", folder / "cells.qpdata"

        def by_parcel(label, objects, keep="-"):
            written = time_call(
                lambda: write_parcel(Parcel(0, add=in_pieces(objects, (0.25, 0.25))), folder)
            )
            imports.append(
                row(label, "2 GB", written.wall_s, in_qupath(qupath, "parcel", folder, "2g", keep))
            )

        written_s = time_call(write_objects, cells, geojson).wall_s
        imports.append(
            row(
                "QuPath's GeoJSON importer",
                "8 GB",
                written_s,
                in_qupath(qupath, "geojson", geojson, "8g"),
            )
        )
        by_parcel("qpmihc", cells, saved)
        by_parcel("qpmihc", synthetic_cells(1_000_000))
        by_parcel("qpmihc, one nest of 2,000,000 vertices", ragged_nest(2_000_000))
        header = [
            "Way",
            "Objects",
            "Write, s",
            "Compile, s",
            "Import, s",
            "Its CPU, s",
            "Draw a view, s",
            "Heap after, MB",
        ]
        print_table(
            f"Import into {qupath.name}: polygons of 20 vertices, 10 measurements", header, imports
        )

        def annotations():
            return cached(
                saved, "benchmark", lambda path: read_qpdata(path, annotations_only=True).objects
            )

        reads = {
            "QuPath itself": in_qupath(qupath, "qpdata", saved, "8g")["import"],
            "qpmihc, every object": time_call(read_objects, saved).wall_s,
            "qpmihc, annotations": time_call(annotations).wall_s,
            "qpmihc, annotations again": time_call(annotations).wall_s,
        }
        print_table(
            "Reading a data.qpdata of 100,000 polygons",
            ["Reader", "s"],
            [[k, f"{s:.3f}"] for k, s in reads.items()],
        )


if __name__ == "__main__":
    main()
