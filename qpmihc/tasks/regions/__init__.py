"""The `regions` task: tissue divided into compartments, such as tumour and stroma."""

from qpmihc.models.task import Lazy, Task, TrainOption

TASK = Task(
    name="regions",
    finds="Tissue compartments, such as tumour and stroma",
    geometry="compartments",
    outputs=lambda classes: classes,
    margin=64,
    find=Lazy("qpmihc.tasks.regions.find:find"),
    tidy=Lazy("qpmihc.tasks.regions.shapes:tidy"),
    train=Lazy("qpmihc.tasks.regions.train:train_regions"),
    train_help="Learn to divide tissue into compartments, such as tumour and stroma, from brush strokes.",
    train_options=(
        TrainOption(
            "classes", str, "", "Learn only these classes of annotation: Tumor,Stroma.", "NAMES"
        ),
        TrainOption(
            "target", str, None, "The class to measure distances to, if not Tumor.", "CLASS"
        ),
    ),
    learns_from="strokes",
)
