"""`qpmihc run --model dab-nuclear` for each further mm², beside InstanSeg's network."""

from benchmarks.baselines import baselines
from benchmarks.common import print_table
from benchmarks.mosaics import mosaic
from benchmarks.run import further, stage_shares, time_run

MODEL = "dab-nuclear"


def main() -> None:
    slides = mosaic("cd138", 2, 2), mosaic("cd138", 3, 3)
    runs = [time_run(slide.path, MODEL) for slide in slides]
    wall, cpu = further(*slides, *runs)
    print_table(
        f"A pyramidal JPEG slide of marrow that is all tissue, on {runs[1].value['device']}",
        [
            "mm²",
            "Start-up, CPU s",
            "s a further mm²",
            "CPU s a further mm²",
            "Peak MB",
            "MB written a mm²",
        ],
        [
            [
                slides[1].area_mm2,
                runs[0].cpu_s - cpu * slides[0].area_mm2,
                wall,
                cpu,
                runs[1].peak_mb,
                runs[1].value["bytes"] / 1e6 / slides[1].area_mm2,
            ]
        ],
    )
    shares = stage_shares(runs[1].value)
    print_table("Share of each stage", list(shares), [list(shares.values())])
    print_table(
        "The whole of `qpmihc run` against a network alone",
        ["Baseline", "Its CPU s a mm²", "Times faster", "Times faster, by CPU time"],
        [
            [name, slow_cpu, slow / wall, slow_cpu / cpu]
            for name, slow, slow_cpu in baselines(MODEL)
        ],
    )


if __name__ == "__main__":
    main()
