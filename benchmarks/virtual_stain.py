"""The default stain network beside the paper's pix2pix: speed on one core and, with --train, accuracy in equal time."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import print_table, shared, time_call
from qpmihc.evaluation.channel_scores import score_stain
from qpmihc.inference.engine import Detector
from qpmihc.inference.tiles import Tiler
from qpmihc.inputs.stain_pairs import read_pairs
from qpmihc.models.card import NetworkSpec
from qpmihc.models.weights import build
from qpmihc.tasks.stain.train import FAST, PAPER, train_on_pairs
from qpmihc.training.job import TrainingJob

RECIPES = {"default": FAST, "pix2pix": PAPER}
PAPER_STEPS = 200
"""These take somewhat longer than the default's whole training."""


def seconds_a_mm2(recipe, side):
    """Both run fused and in the same precision. The halo is not counted against either."""
    network = build(
        NetworkSpec(architecture=recipe.architecture, options={"outputs": 4, **recipe.options})
    )
    network.reach = 0
    tiler = Tiler(network, torch.device("cpu"))
    pixels = torch.randint(256, (side, side, 3), dtype=torch.uint8)
    return time_call(tiler.predict, pixels, repeat=3).cpu_s / (side * 0.5e-3) ** 2


def accuracy(name, steps):
    folder = shared() / "data" / "he-to-mif"
    with tempfile.TemporaryDirectory() as scratch:
        trained = time_call(
            train_on_pairs,
            read_pairs(folder / "train"),
            TrainingJob(Path(scratch), steps),
            RECIPES[name],
        )
    table = score_stain(read_pairs(folder / "test"), Detector(trained.value.model)).tables[
        "channels"
    ]
    pearson = table["Pearson"].to_numpy()[: len(table) // 2]
    return [
        name,
        f"{trained.cpu_s:.0f}",
        *(f"{value:.3f}" for value in [*pearson, np.mean(pearson)]),
    ]


def main():
    torch.set_num_threads(1)
    times = {
        side: [seconds_a_mm2(recipe, side) for recipe in RECIPES.values()] for side in (256, 1536)
    }
    rows = [
        [f"{side} px", f"{ours:.2f}", f"{paper:.1f}", f"{paper / ours:.0f}×"]
        for side, (ours, paper) in times.items()
    ]
    print_table("Stain networks, core-seconds a mm²", ["Image", *RECIPES, "Ratio"], rows)
    if "--train" in sys.argv:
        header = ["Network", "Training, core-s", "DAPI", "CD3", "CD20", "panCK", "Mean"]
        print_table(
            "Pearson on he-to-mif/test",
            header,
            [accuracy("default", None), accuracy("pix2pix", PAPER_STEPS)],
        )


if __name__ == "__main__":
    main()
