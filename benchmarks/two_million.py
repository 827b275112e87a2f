"""A slide of two million cells, killed while its result is being saved, and then run again."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet

from benchmarks.common import print_table, time_call, time_qpmihc
from benchmarks.mosaics import mosaic

CAP_MB = 4000


def kill_while_saving(arguments: list[str], out: Path) -> None:
    with subprocess.Popen(
        [sys.executable, "-m", "qpmihc", *arguments], stderr=subprocess.DEVNULL
    ) as process:
        while not any(out.glob("work/images/*/staged-*/*")):
            if process.poll() is not None:
                raise RuntimeError(
                    f"The run ended, with status {process.returncode}, before it could be killed."
                )
            time.sleep(0.1)
        process.kill()


def main(blocks: int = 18) -> None:
    slide = mosaic("cd138", blocks, blocks)
    with tempfile.TemporaryDirectory() as folder:
        out, arguments = Path(folder), ["run", str(slide.path), "--model", "cd138", "--out", folder]
        first, second = time_call(kill_while_saving, arguments, out), time_qpmihc(*arguments)
        cells = pyarrow.parquet.read_metadata(
            next(out.glob("images/*/detections.parquet"))
        ).num_rows
        stages = json.loads((out / "run.json").read_bytes())["images"][0]["seconds"]
    print_table(
        f"`cd138`, {slide.area_mm2:.0f} mm² and {cells:,} cells",
        ["", "s", "Peak MB", "Ran the network"],
        [
            ["Until killed while saving", first.wall_s, first.peak_mb, "yes"],
            [
                "The same command again",
                second.wall_s,
                second.peak_mb,
                "yes" if "detect" in stages else "no",
            ],
        ],
    )
    if max(first.peak_mb, second.peak_mb) > CAP_MB or "detect" in stages:
        raise SystemExit(
            f"Failed: both runs must stay under {CAP_MB} MB, and the second must not run the network."
        )


if __name__ == "__main__":
    main()
