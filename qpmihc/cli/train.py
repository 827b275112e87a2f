"""`qpmihc train multiplex`, `cells` and `stain`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Option

from qpmihc.cli import options, train_stain
from qpmihc.core.errors import InputError
from qpmihc.core.progress import say

if TYPE_CHECKING:
    from qpmihc.tasks.multiplex.panel import Panel
    from qpmihc.training.dots import Options, Outcome

command = typer.Typer(help="Train a model from dots, stain colours or registered pairs.", no_args_is_help=True)

From = Annotated[str | None, Option("--from", metavar="NAME_OR_DIR", help="Fine-tune this model on the new dots.")]
Description = Annotated[
    str, Option("--description", metavar="TEXT", help="What the model is for, and who made its labels.")
]
PanelFile = Annotated[Path | None, Option("--panel", metavar="FILE", help="A table of classes, colours and kinds.")]
NoDots = Annotated[
    bool, options.Flag("--no-dots", help="Learn from the panel's colours alone, in regions chosen as for run.")
]
PaperToo = Annotated[bool, options.Flag("--paper", help="Also train the paper's ColorAE and U-Net, for --method.")]
Labels = Annotated[Literal["superpixels", "dots"], Option("--paper-labels", help="The labels of the paper's U-Net.")]
Paper = Annotated[bool, options.Flag("--paper", help="Train the paper's VGG U-Net, which is far slower, instead.")]
Encoder = Annotated[
    Path | None,
    Option(
        "--encoder-weights", metavar="FILE", help="ImageNet weights: ResNet-18's for teachers, or VGG13's with --paper."
    ),
]
Denominator = Annotated[
    str, Option("--denominator", metavar="TEXT", help="Which cells were dotted. It is stated with every share.")
]


@command.command()
def multiplex(
    data: options.Data,
    out: options.Out,
    pixel_size: options.PixelSize = None,
    roi_class: options.DottedClass = None,
    whole_image: options.WhollyDotted = False,
    case_key: options.CaseKey = None,
    panel: PanelFile = None,
    no_dots: NoDots = False,
    start: From = None,
    paper: PaperToo = False,
    paper_labels: Labels = "superpixels",
    description: Description = "",
    steps: options.Steps = None,
    device: options.Device = "auto",
    seed: options.Seed = 0,
) -> None:
    """Learn to outline the cells and nests of up to eight chromogens."""
    from qpmihc.inputs.labels import read_labelled
    from qpmihc.tasks.multiplex.panel import Panel, read_panel
    from qpmihc.tasks.multiplex.train import train_multiplex

    settings = _settings(out, steps, seed, device, start, description)
    declared, labels = read_panel(panel) if panel else Panel(), paper_labels if paper else None
    if paper_labels != "superpixels" and not paper:
        raise InputError(f"--paper-labels {paper_labels} is for the paper's U-Net. Give --paper too.")
    if no_dots:
        _from_colors(data, pixel_size, roi_class, whole_image, settings, declared, labels)
    else:
        images = read_labelled(data, pixel_size, roi_class, whole_image, case_key)
        _train(lambda: train_multiplex(images, settings, declared, labels), out)


@command.command()
def cells(
    data: options.Data,
    out: options.Out,
    pixel_size: options.PixelSize = None,
    roi_class: options.DottedClass = None,
    whole_image: options.WhollyDotted = False,
    case_key: options.CaseKey = None,
    start: From = None,
    paper: Paper = False,
    encoder_weights: Encoder = None,
    denominator: Denominator = "",
    description: Description = "",
    steps: options.Steps = None,
    device: options.Device = "auto",
    seed: options.Seed = 0,
) -> None:
    """Learn to put a classified point on every cell, such as positive and negative."""
    from qpmihc.inputs.labels import read_labelled
    from qpmihc.tasks.cells.train import train_cells

    settings = _settings(out, steps, seed, device, start, description)
    images = read_labelled(data, pixel_size, roi_class, whole_image, case_key)
    _train(lambda: train_cells(images, settings, paper, encoder_weights, denominator), out)


command.command("stain")(train_stain.command)


def _settings(out: Path, steps: int | None, seed: int, device: str, start: str | None, description: str) -> "Options":
    from qpmihc.inference.device import choose_device
    from qpmihc.models.folder import load_model, require_room_for_model
    from qpmihc.training.dots import Options

    require_room_for_model(out)
    choose_device(device)
    return Options(out, steps, seed, device, load_model(start) if start else None, description)


def _from_colors(
    data: Path,
    pixel_size: str | None,
    roi_class: list[str] | None,
    whole_image: bool,
    settings: "Options",
    panel: "Panel",
    labels: str | None,
) -> None:
    from qpmihc.inputs.images import open_inputs
    from qpmihc.inputs.settings import Settings
    from qpmihc.inputs.survey import survey
    from qpmihc.tasks.multiplex.train import train_from_colors

    regions = Settings(roi_classes=tuple(roi_class or ()), whole_image=whole_image)
    surveys = [survey(image, regions) for image in open_inputs(data, pixel_size)]
    sources = [(each.image.label, each.slide, each.area) for each in surveys]
    _train(lambda: train_from_colors(sources, settings, panel, labels), settings.out)


def _train(train: Callable[[], "Outcome"], out: Path) -> None:
    from qpmihc.models.folder import CARD
    from qpmihc.training.summary import CURVE, draw_curve, summary

    try:
        outcome = train()
    except KeyboardInterrupt:
        say(f"Stopped. The best model so far is in {out.absolute()}." if (out / CARD).exists() else "Stopped.")
        raise
    draw_curve(outcome.curve, out)
    say(f"{summary(outcome)}\nLearning curve: {(out / CURVE).absolute()}\nModel: {out.absolute()}")
