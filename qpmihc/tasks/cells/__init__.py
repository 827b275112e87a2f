"""The `cells` task: one classified point a cell."""

from pathlib import Path

from qpmihc.models.task import Lazy, Task, TrainOption

TASK = Task(
    name="cells",
    finds="A point on each cell, such as positive and negative",
    geometry="points",
    outputs=lambda classes: 1 + classes,  # centres, then classes
    margin=16,
    find=Lazy("qpmihc.tasks.cells.find:find"),
    train=Lazy("qpmihc.tasks.cells.train:train_cells"),
    train_help="Learn to find and classify cells from dots, such as epithelium and stroma, or positive and negative.",
    train_options=(
        TrainOption(
            "points",
            bool,
            False,
            "Train a smaller, faster network from nothing. It gives no outlines.",
        ),
        TrainOption(
            "grade",
            str,
            "auto",
            "Which DAB gives each class an H-score. By default the nucleus's, if the dotted cells have any.",
            choices=("auto", "nuclear", "membrane", "none"),
        ),
        TrainOption(
            "paper", bool, False, "Train the paper's VGG U-Net, which is far slower, instead."
        ),
        TrainOption(
            "encoder_weights", Path, None, "VGG13's ImageNet weights, for --paper.", "FILE"
        ),
        TrainOption(
            "denominator",
            str,
            "",
            "Which cells were dotted. It is stated with every share.",
            "TEXT",
        ),
    ),
    scores_a_share=True,
    cases_of_doubt=4,  # one CD138 subject's best can be 0.2 or 0.6, and ruin the others' counts
)
