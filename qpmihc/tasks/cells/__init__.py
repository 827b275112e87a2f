"""The `cells` task: one classified point a cell."""

from qpmihc.models.task import Lazy, Task

TASK = Task(
    name="cells",
    finds="A point on each cell, such as positive and negative",
    geometry="points",
    outputs=lambda classes: 1 + classes,  # centres, then classes
    margin=16,
    find=Lazy("qpmihc.tasks.cells.find:find"),
    train=Lazy("qpmihc.tasks.cells.train:train_cells"),
    scores_a_share=True,
    cases_of_doubt=4,  # one CD138 subject's best can be 0.2 or 0.6, and ruin the others' counts
)
