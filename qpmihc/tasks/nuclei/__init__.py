"""The `nuclei` task: every nucleus outlined and grown into a cell, with its shape, haematoxylin and DAB."""

from qpmihc.models.task import Lazy, Task, TrainOption

TASK = Task(
    name="nuclei",
    finds="Every nucleus outlined, with its haematoxylin and DAB",
    geometry="cells",
    outputs=lambda classes: 7,
    can_learn_classes=True,
    margin=64,
    find=Lazy("qpmihc.tasks.nuclei.find:find"),
    train=Lazy("qpmihc.tasks.nuclei.train:train_nuclei"),
    train_help="Learn to outline every nucleus, from outlines, from dots, or from both.",
    train_options=(
        TrainOption(
            "from_scratch",
            bool,
            False,
            "Start from nothing, and not from the bundled nuclei model.",
        ),
    ),
    scores_a_share=True,
    measures_stains=True,
    measurements=Lazy("qpmihc.tasks.nuclei.measurements:names"),
    caveat="Each nucleus was expanded by up to 5 µm into a cell that overlaps no other.",
    match_radius_um=4.0,
    cases_of_doubt=4,
)
