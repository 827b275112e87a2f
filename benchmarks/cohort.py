"""How `qpmihc run` scales: with the slide's area, with workers, and with the number of images."""

import itertools
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet
import shapely
from distributed import Client, LocalCluster

from benchmarks.common import print_table, time_call, time_qpmihc
from benchmarks.mosaics import PIXEL_SIZE_UM, mosaic, real_tiles
from benchmarks.run import further, time_run
from qpmihc import detect, load_model, open_slide

Sizes = tuple[tuple[int, int], ...]
"""Blocks across and down of a small and a large slide."""


def area_scaling(sizes: Sizes = ((4, 2), (10, 8))) -> None:
    rows = []
    for size in sizes:
        slide = mosaic("pdac-6plex", *size, spanning_nest=True)
        with tempfile.TemporaryDirectory() as out:
            command = "run", slide.path, "--model", "pdac-6plex", "--out", out
            timing, again = time_qpmihc(*command), time_qpmihc(*command)
            table = pyarrow.parquet.read_table(
                next(Path(out).glob("images/*/detections.parquet")), columns=["geometry"]
            )
        shapes = shapely.from_wkb(table["geometry"].to_numpy())
        nest = shapes[shapely.area(shapes).argmax()]
        span = f"{nest.envelope.area * PIXEL_SIZE_UM['pdac-6plex'] ** 2 / 1e6 / slide.area_mm2:.0%}"
        vertices, growth = (
            int(shapely.get_num_coordinates(nest)),
            timing.wall_s / rows[0][4] if rows else 1.0,
        )
        rows.append(
            [
                slide.area_mm2,
                len(shapes),
                span,
                vertices,
                timing.wall_s,
                growth,
                timing.peak_mb,
                again.wall_s,
            ]
        )
    header = [
        "mm²",
        "Objects",
        "The nest spans",
        "Its vertices",
        "s",
        "Times the first",
        "Peak MB",
        "Run again, s",
    ]
    print_table("`pdac-6plex` with one ragged nest across the slide", header, rows)


def worker_scaling(sizes: Sizes = ((2, 2), (6, 5))) -> None:
    if not (cores := _two_cores()):
        return
    slides, rows = [mosaic("pdac-6plex", *size) for size in sizes], []
    for name, arguments, pinned in [
        ("`--workers 1`, on one core", ["--workers", 1], cores[:1]),
        ("`--workers 2`, on two cores", ["--workers", 2], cores),
        ("one process, on two cores", [], cores),
    ]:
        small, large = (
            time_run(slide.path, "pdac-6plex", *arguments, cores=pinned) for slide in slides
        )
        wall, _ = further(*slides, small, large)
        rows.append([name, large.wall_s, wall, rows[0][2] / wall if rows else 1.0, large.peak_mb])
    header = [
        "",
        f"{slides[1].area_mm2:.0f} mm², s",
        "s a further mm²",
        "Times faster than one worker",
        "Peak MB",
    ]
    print_table("`pdac-6plex`, one slide", header, rows)


def pinned_workers(sizes: Sizes = ((2, 2), (6, 5)), copies: int = 2) -> None:
    """As on a cluster, where a worker cannot borrow the other's core to finish a slide."""
    if not (cores := _two_cores()):
        return
    small, large = (mosaic("pdac-6plex", *size) for size in sizes)
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        for number in range(copies):
            shutil.copyfile(large.path, Path(folder) / f"{number}.tif")
        for count in (1, 2):
            with _pinned_cluster(cores[:count]) as address:
                paths = (
                    small.path,
                    small.path,
                    large.path,
                    Path(folder),
                )  # the first only warms the workers up
                _, least, *rest = (
                    time_run(path, "pdac-6plex", "--scheduler", address).wall_s for path in paths
                )
            seconds.append(
                np.subtract(rest, least) / (np.array([1, copies]) * large.area_mm2 - small.area_mm2)
            )
    print_table(
        "`pdac-6plex` on a scheduler whose workers are each pinned to a core",
        [
            f"Slides of {large.area_mm2:.0f} mm²",
            "One worker, s a further mm²",
            "Two workers",
            "Times faster",
        ],
        [
            [count, one, two, one / two]
            for count, one, two in zip((1, copies), *seconds, strict=True)
        ],
    )


def _two_cores() -> list[int]:
    if hasattr(os, "sched_setaffinity") and len(cores := psutil.Process().cpu_affinity()) > 1:
        return cores[:2]
    print("Workers are left out: this needs two cores that a process can be pinned to.")
    return []


@contextmanager
def _pinned_cluster(cores: list[int]) -> Iterator[str]:
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": logging.CRITICAL,
    }
    with (
        LocalCluster(n_workers=len(cores), threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        for pid, core in zip(client.run(os.getpid).values(), cores, strict=True):
            for thread in psutil.Process(pid).threads():
                os.sched_setaffinity(thread.id, [core])
        yield cluster.scheduler_address


def many_snapshots(count: int = 200) -> None:
    """Overhead is all that the command does for an image beyond `detect`: checks, tables, pictures and files."""
    tiles, model = (
        list(itertools.islice(itertools.cycle(real_tiles("cd138")), count)),
        load_model("cd138"),
    )
    with tempfile.TemporaryDirectory() as folder:
        for number, tile in enumerate(tiles):
            shutil.copyfile(tile, Path(folder) / f"{number}.png")
        one, every = (
            time_run(path, "cd138", "--pixel-size", 0.25) for path in (tiles[0], Path(folder))
        )
    each_s = (every.wall_s - one.wall_s) / (count - 1)
    detect_s = (
        time_call(
            lambda: [detect(open_slide(tile, 0.25), model) for tile in tiles[:20]], repeat=2
        ).wall_s
        / 20
    )
    print_table(
        f"`cd138`, {count} snapshots in one command",
        [
            "One, s",
            "All, s",
            "Each further image, s",
            "`detect` alone, s an image",
            "Overhead, s an image",
            "Peak MB",
        ],
        [[one.wall_s, every.wall_s, each_s, detect_s, each_s - detect_s, every.peak_mb]],
    )


def main() -> None:
    area_scaling()
    worker_scaling()
    pinned_workers()
    many_snapshots()


if __name__ == "__main__":
    main()
