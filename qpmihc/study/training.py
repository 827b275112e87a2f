"""`train`: from labelled images or pairs to a model folder, for any task."""

import inspect
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from qpmihc.core.errors import InputError
from qpmihc.core.files import atomic
from qpmihc.core.progress import say
from qpmihc.core.units import PixelSizeLike
from qpmihc.inputs.dataset import Dataset
from qpmihc.inputs.labels import LabelledImage
from qpmihc.inputs.settings import as_names
from qpmihc.models.folder import CARD, Model, claim_model_folder, load_model, save_model
from qpmihc.models.task import Task
from qpmihc.tasks import TASKS
from qpmihc.training.job import TrainingJob, TrainingResult

CURVE = "learning-curve.png"


def train(
    task: str,
    data: str | Path | Sequence[LabelledImage],
    out: str | Path,
    *,
    pixel_size_um: PixelSizeLike | None = None,
    roi_classes: str | Sequence[str] | None = None,
    whole_image: bool = False,
    case_key: str | None = None,
    start: str | Path | Model | None = None,
    description: str = "",
    steps: int | None = None,
    device: str = "auto",
    seed: int = 0,
    **options: Any,
) -> TrainingResult:
    """Train a model and store it in a folder, as `qpmihc train` does.

    Some cases are held out to choose the weights and thresholds, and are then learned from too.
    After Ctrl+C, the best weights so far stay in `out`, with a card that says so.

    Parameters
    ----------
    task : str
        What the model finds: a name that `qpmihc train --help` lists, such as "cells".
    data : str or Path
        A QuPath project with dots, or images with NAME.geojson beside each. For a task that
        learns from pairs, a folder or project of brightfield and fluorescence images.
    out : str or Path
        A new or empty folder. A model is never overwritten.
    pixel_size_um : float or (float, float), optional
        The µm a pixel, for images that do not state it or state it wrongly.
    roi_classes : str or sequence of str, optional
        The classes of the areas in which every cell has a dot, if not `Region*`.
    whole_image : bool, optional
        Whether every cell in each image has a dot.
    case_key : str, optional
        The QuPath metadata key, or a pattern on the image name, that gives each image's case.
        Without it, one patient's images can be both learned from and held out.
    start : str, Path or Model, optional
        A model to fine-tune, or its name or folder.
    description : str, optional
        What the model is for, and who made its labels.
    steps : int, optional
        How long to train. The default suits most data.
    device : str, optional
        "auto", "cpu", "cuda", "cuda:N" or "mps".
    seed : int, optional
        One seed gives one model on the same processor and number of cores.
    **options
        The task's own options, below.

    Returns
    -------
    TrainingResult
        With `model`, the text `summary`, and the DataFrames `scores`, `images` and `curve`.

    Raises
    ------
    InputError
        If the data or an option cannot be used, or `out` is taken.

    Other Parameters
    ----------------
    """
    from qpmihc.inference.device import choose_device

    if task not in TASKS:
        raise InputError(f"{task!r} is no task. Give one of: {', '.join(TASKS)}.")
    if (steps is not None and steps < 1) or seed < 0:
        raise InputError(
            f"Steps must be 1 or more, and the seed 0 or more. They are {steps} and {seed}."
        )
    own_options, out = _checked(TASKS[task], options), Path(out)
    choose_device(device)
    first = load_model(start) if isinstance(start, str | Path) else start
    dataset = Dataset(data, pixel_size_um, as_names(roi_classes), whole_image, case_key)
    job = TrainingJob(out, steps, seed, device, first, description)
    with claim_model_folder(out):
        with _keeping_the_best(job):
            result = TASKS[task].train(dataset, job, **own_options)
        save_model(result.model, out)
        shutil.rmtree(job.unfinished, ignore_errors=True)
        _draw_curve(result.curve, out / CURVE)
    return result


@contextmanager
def _keeping_the_best(job: TrainingJob) -> Iterator[None]:
    """On Ctrl+C, the best model so far becomes the folder's model."""
    shutil.rmtree(job.unfinished, ignore_errors=True)
    try:
        yield
    except KeyboardInterrupt:
        if (job.unfinished / CARD).exists():
            save_model(load_model(job.unfinished), job.out)
            shutil.rmtree(job.unfinished)
            say(f"Stopped. The best model so far is in {job.out.absolute()}.")
        else:
            say("Stopped before anything was learned, so there is no model.")
        raise


def _checked(task: Task, given: dict[str, Any]) -> dict[str, Any]:
    """Every option of the task, with its default where it was not given."""
    known = {option.name: option for option in task.train_options}
    for name, value in given.items():
        if name not in known:
            raise InputError(
                f"Training {task.name} has no option {name}. It has: {', '.join(known) or 'none'}."
            )
        if known[name].choices and value not in known[name].choices:
            raise InputError(f"{name} is {value!r}. Give one of: {', '.join(known[name].choices)}.")
    values = {name: given.get(name, option.default) for name, option in known.items()}
    return {
        name: Path(value) if value and known[name].kind is Path else value
        for name, value in values.items()
    }


def _draw_curve(curve: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    panels = curve.set_index("step")
    for axes, name in zip(
        figure.subplots(1, panels.shape[1], squeeze=False)[0], panels, strict=True
    ):
        axes.plot(panels[name], marker="o")
        axes.set(xlabel="step", ylabel=name)
        axes.grid(alpha=0.3)
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=110)


def _documented_options() -> str:
    """The tasks' options as numpydoc parameters, so that a new task documents itself."""
    kinds, uses = {}, dict[str, list[str]]()
    for task in TASKS.values():
        for option in task.train_options:
            kinds[option.name] = (
                " or ".join(f'"{each}"' for each in option.choices) or option.kind.__name__
            )
            uses.setdefault(option.name, []).append(f'    For "{task.name}": {option.help}')
    return "\n".join(
        line for name in uses for line in (f"{name} : {kinds[name]}, optional", *uses[name])
    )


train.__doc__ = f"{inspect.getdoc(train)}\n{_documented_options()}"
