"""`qpmihc train TASK`: one command for each task, made from its record."""

from collections.abc import Callable
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from qpmihc.cli import options
from qpmihc.core.progress import say
from qpmihc.models.task import Task, TrainOption
from qpmihc.tasks import TASKS

command = typer.Typer(
    help="Train a model from dots, strokes, stain colours or registered pairs.",
    no_args_is_help=True,
)

Pairs = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A folder with brightfield/ and fluorescence/, or a QuPath project, of pairs.",
    ),
]
Strokes = Annotated[
    Path,
    Argument(
        metavar="DATA", help="A QuPath project with area annotations, or images with NAME.geojson."
    ),
]
From = Annotated[
    str | None,
    Option("--from", metavar="NAME_OR_DIR", help="Fine-tune this model on the new labels."),
]
Description = Annotated[
    str,
    Option("--description", metavar="TEXT", help="What the model is for, and who made its labels."),
]


def _parameters(task: Task) -> list[Parameter]:
    """The command's arguments and options, named as `qpmihc.train` names them."""
    data = {"dots": options.Data, "pairs": Pairs, "strokes": Strokes}[task.learns_from]
    parameters = [
        _parameter("data", data),
        _parameter("out", options.Out),
        _parameter("pixel_size_um", options.PixelSize, None),
        _parameter("case_key", options.CaseKey, None),
    ]
    if task.learns_from != "pairs":
        parameters += [
            _parameter("roi_classes", options.DottedClass, None),
            _parameter("whole_image", options.WhollyDotted, False),
            _parameter("start", From, None),
        ]
    return [
        *parameters,
        *(
            _parameter(option.name, _annotation(option), option.default)
            for option in task.train_options
        ),
        _parameter("description", Description, ""),
        _parameter("steps", options.Steps, None),
        _parameter("device", options.Device, "auto"),
        _parameter("seed", options.Seed, 0),
    ]


def _parameter(name: str, annotation: Any, default: Any = Parameter.empty) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def _annotation(option: TrainOption) -> Any:
    flag = "--" + option.name.replace("_", "-")
    if option.choices:
        return Annotated[Literal[option.choices], Option(flag, help=option.help)]
    return Annotated[option.kind, Option(flag, metavar=option.metavar, help=option.help)]


def _command_of(task: Task) -> Callable[..., None]:
    def train_task(**chosen: Any) -> None:
        from qpmihc.study.training import CURVE, train

        result, out = train(task.name, **chosen), chosen["out"]
        say(
            f"{result.summary}\nLearning curve: {(out / CURVE).absolute()}\nModel: {out.absolute()}"
        )

    train_task.__signature__ = Signature(_parameters(task))  # type: ignore[attr-defined]
    return train_task


for _task in TASKS.values():
    command.command(_task.name, help=_task.train_help)(_command_of(_task))
