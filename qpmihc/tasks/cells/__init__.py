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
    train_help="Learn to put a classified point on every cell, such as positive and negative.",
    train_options=(
        TrainOption("paper", bool, False, "Train the paper's VGG U-Net, which is far slower, instead."),
        TrainOption(
            "encoder_weights",
            Path,
            None,
            "ImageNet weights: ResNet-18's for teachers, or VGG13's with --paper.",
            "FILE",
        ),
        TrainOption("denominator", str, "", "Which cells were dotted. It is stated with every share.", "TEXT"),
    ),
    scores_a_share=True,
    cases_of_doubt=4,  # one CD138 subject's best can be 0.2 or 0.6, and ruin the others' counts
)
