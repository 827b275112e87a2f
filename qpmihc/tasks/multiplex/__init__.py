"""The `multiplex` task: outlines of single cells and of nests, with the amount of each stain in them."""

from pathlib import Path
from typing import TYPE_CHECKING

from qpmihc.models.task import Lazy, Task, TrainOption

if TYPE_CHECKING:
    from qpmihc.models.card import ModelCard

PAPER_METHODS = ("colorae", "unet", "union", "intersection", "union-anchor-ae", "union-anchor-unet")
NEAREST_COLOR = "nearest-color"


def _other_methods(card: "ModelCard") -> tuple[str, ...]:
    return (*PAPER_METHODS, NEAREST_COLOR) if "colorae" in card.networks else (NEAREST_COLOR,)


TASK = Task(
    name="multiplex",
    finds="Outlines, for several chromogens",
    geometry="outlines",
    # Centres; background and classes; then the classes' stains, the counterstain and the background.
    outputs=lambda classes: 1 + (1 + classes) + (classes + 2),
    margin=64,
    find=Lazy("qpmihc.tasks.multiplex.find:find"),
    train=Lazy("qpmihc.tasks.multiplex.train:train_multiplex"),
    train_help="Learn to outline the cells and nests of up to eight chromogens.",
    train_options=(
        TrainOption("panel", Path, None, "A table of classes, colours and kinds.", "FILE"),
        TrainOption(
            "no_dots",
            bool,
            False,
            "Learn from the panel's colours alone, in regions chosen as for run.",
        ),
        TrainOption(
            "paper", bool, False, "Also train the paper's ColorAE and U-Net, for --method."
        ),
        TrainOption(
            "paper_labels",
            str,
            "superpixels",
            "The labels of the paper's U-Net.",
            choices=("superpixels", "dots"),
        ),
    ),
    maps=Lazy("qpmihc.tasks.multiplex.find:concentration_maps"),
    other_methods=_other_methods,
    match_radius_um=5.0,
)
