"""The `stain` task: fluorescence channels predicted from brightfield, and the cells and tumour areas in them."""

from qpmihc.models.task import Lazy, Task, TrainOption

TASK = Task(
    name="stain",
    finds="Predicted fluorescence channels",
    geometry="outlines",
    outputs=lambda classes: classes,
    margin=64,
    find=Lazy("qpmihc.tasks.stain.find:find"),
    train=Lazy("qpmihc.tasks.stain.train:train_stain"),
    train_help="Learn to predict fluorescence channels from brightfield, from registered pairs of images.",
    train_options=(
        TrainOption("target", str, None, "The tumour's channel, outlined as areas.", "CHANNEL"),
        TrainOption(
            "paper", bool, False, "Train the paper's pix2pix, which needs a GPU to finish in hours."
        ),
    ),
    learns_from="pairs",
    maps=Lazy("qpmihc.tasks.stain.find:predicted_maps"),
    caveat="The markers were predicted from the brightfield image, and not stained.",
)
