"""`qpmihc run` for each further mm², beside the papers' networks; each stage's share; start-up; `inspect`."""

import json
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.baselines import baselines
from benchmarks.common import Timing, print_table, time_command, time_qpmihc
from benchmarks.mosaics import Mosaic, mosaic

SIZES = {"pdac-6plex": ((2, 2), (5, 5)), "cd138": ((2, 2), (8, 6))}
"""Blocks across and down of a small and a large slide."""

_STUDY_MM2 = 1000 * 150
_DETECT = "import sys, qpmihc as q; q.detect(q.open_slide(sys.argv[1]), q.load_model(sys.argv[2]))"
_FLOAT32 = "import torch, qpmihc.inference.device as d; d.has_int8 = bool; d.fast_dtype = lambda _: torch.float32; "
_OLDER_CPU = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}


def time_run(path: Path, model: str, *arguments: Any, **options: Any) -> Timing:
    """The whole command, into an empty folder. The timing's value is its `run.json`, and the folder's `bytes`."""
    with tempfile.TemporaryDirectory() as out:
        timing = time_qpmihc("run", path, "--model", model, "--out", out, *arguments, **options)
        timing.value = json.loads((Path(out) / "run.json").read_bytes())
        timing.value["bytes"] = sum(file.stat().st_size for file in Path(out).rglob("*"))
    return timing


def further(small: Mosaic, large: Mosaic, first: Timing, second: Timing) -> tuple[float, float]:
    """Wall and CPU seconds for each further mm², which leaves start-up out."""
    area_mm2 = large.area_mm2 - small.area_mm2
    return (second.wall_s - first.wall_s) / area_mm2, (second.cpu_s - first.cpu_s) / area_mm2


def stage_shares(record: dict) -> dict[str, str]:
    seconds = sum((Counter(image["seconds"]) for image in record["images"]), Counter())
    seconds["tables"] = record["seconds"]["tables"]
    return {stage: f"{spent / seconds.total():.0%}" for stage, spent in seconds.items()}


def main() -> None:
    speeds, ratios, studies, shares = [], [], [], {}
    for model, sizes in SIZES.items():
        slides = [mosaic(model, *size) for size in sizes]
        runs = [time_run(slide.path, model) for slide in slides]
        calls = [time_command(sys.executable, "-c", _DETECT, slide.path, model) for slide in slides]
        older = [
            time_command(sys.executable, "-c", _FLOAT32 + _DETECT, s.path, model, env=_OLDER_CPU)
            for s in slides
        ]
        interfaces = {
            "`qpmihc run`": runs,
            "`qpmihc.detect`": calls,
            "`detect`, float32 and AVX2": older,
        }
        for interface, (first, second) in interfaces.items():
            wall, cpu = further(*slides, first, second)
            start_up = first.wall_s - wall * slides[0].area_mm2
            speeds.append(
                [
                    model,
                    interface,
                    slides[1].area_mm2,
                    second.wall_s,
                    start_up,
                    wall,
                    cpu,
                    second.peak_mb,
                ]
            )
        wall, cpu = further(*slides, *runs)
        ratios += [
            [model, name, slow, slow / wall, slow_cpu / cpu]
            for name, slow, slow_cpu in baselines(model)
        ]
        sizes_gb = np.array([slides[1].path.stat().st_size, runs[1].value["bytes"]]) / 1e9
        studies.append(
            [model, cpu * _STUDY_MM2 / 3600, *sizes_gb * _STUDY_MM2 / slides[1].area_mm2]
        )
        shares[model] = stage_shares(runs[1].value)
    print_table(
        f"A pyramidal JPEG slide that is all tissue, on {runs[1].value['device']}",
        [
            "Model",
            "Interface",
            "mm²",
            "Whole, s",
            "Start-up, s",
            "s a further mm²",
            "CPU s a further mm²",
            "Peak MB",
        ],
        speeds,
    )
    print_table(
        "The whole of `qpmihc run` against a network alone",
        ["Model", "Baseline", "Baseline's s a mm²", "Times faster", "Times faster, by CPU time"],
        ratios,
    )
    stages = list(shares["cd138"])
    print_table(
        "Share of each stage",
        ["Model", *stages],
        [[model, *map(of.get, stages)] for model, of in shares.items()],
    )
    print_table(
        "Worked out for 1,000 slides of 150 mm²",
        ["Model", "Core-hours", "GB read", "GB written"],
        studies,
    )
    demo = Path(__file__).parents[1] / "sample_projects" / "demo"
    quick = {
        "`--help`": ["--help"],
        "`inspect`, the demo": ["inspect", demo],
        "`inspect`, a slide": ["inspect", slides[1].path],
    }
    print_table(
        "Quick commands",
        ["Command", "s"],
        [[name, time_qpmihc(*words, repeat=3).wall_s] for name, words in quick.items()],
    )


if __name__ == "__main__":
    main()
