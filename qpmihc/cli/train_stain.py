"""`qpmihc train stain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from qpmihc.cli import options
from qpmihc.core.progress import say

Pairs = Annotated[
    Path, Argument(metavar="DATA", help="A folder with brightfield/ and fluorescence/, or a QuPath project, of pairs.")
]
Target = Annotated[str | None, Option("--target", metavar="CHANNEL", help="The tumour's channel, outlined as areas.")]
Paper = Annotated[
    bool, options.Flag("--paper", help="Train the paper's pix2pix, which needs a GPU to finish in hours.")
]


def command(
    data: Pairs,
    out: options.Out,
    pixel_size: options.PixelSize = None,
    case_key: options.CaseKey = None,
    target: Target = None,
    paper: Paper = False,
    steps: options.Steps = None,
    device: options.Device = "auto",
    seed: options.Seed = 0,
) -> None:
    """Learn to predict fluorescence channels from brightfield, from registered pairs of images."""
    from qpmihc.inputs.stain_pairs import read_pairs
    from qpmihc.tasks.stain.train import FAST, PAPER, train_stain
    from qpmihc.training.dots import Options

    pairs = read_pairs(data, pixel_size, case_key)
    train_stain(pairs, Options(out, steps, seed, device), PAPER if paper else FAST, target)
    say(f"Model: {out.absolute()}")
