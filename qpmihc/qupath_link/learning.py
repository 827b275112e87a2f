"""Training and evaluating, as the scripts and the panel ask for them."""

from dataclasses import replace
from itertools import count
from pathlib import Path

import shapely

from qpmihc.core.errors import InputError
from qpmihc.core.files import visible_in
from qpmihc.core.geometry import union_of
from qpmihc.core.regions import has_class, on_plane, select_regions
from qpmihc.inputs.formats import write_objects
from qpmihc.inputs.images import ImageInput
from qpmihc.inputs.labels import LabelledImage, label_images
from qpmihc.inputs.settings import Settings
from qpmihc.inputs.strokes import read_strokes
from qpmihc.models.folder import Model, bundled_models
from qpmihc.models.task import Task
from qpmihc.qupath.reviewed import REVIEWED
from qpmihc.qupath_link.actions import run_and_deliver
from qpmihc.qupath_link.link import Link
from qpmihc.qupath_link.models import find_model
from qpmihc.qupath_link.outcome import Outcome
from qpmihc.qupath_link.questions import Question, case_question, choose, model_question
from qpmihc.results.folder import slug
from qpmihc.study.detecting import ModelSource
from qpmihc.tasks import TASKS

_TASKS = {name: task.finds for name, task in TASKS.items() if task.learns_from != "pairs"}
_QUICK_STEPS = 100
_TUNED = "-tuned-"


def train_model(link: Link) -> Outcome:
    if not link.state.is_last:
        return Outcome()
    from qpmihc.study.training import train

    start = model_question(link, "start", "Start from")
    questions = [
        Question("task", "What it finds", _TASKS, editable=False, required=True),
        Question("name", "Name", required=True, remembered=False),
        replace(start, choices={"": "The default for a new model"} | start.choices, required=False),
        case_question(link.images()),
        Question("steps"),
    ]
    chosen = choose(link, "Train a model", questions, once=True)
    if not chosen["name"] or not (chosen["steps"] or "1").isdecimal():
        raise InputError("Give the model a name, and any number of steps as a whole number.")
    out = link.home / "models" / slug(chosen["name"])
    if visible_in(out) or out.name.lower() in (model.name for model in bundled_models()):
        raise InputError(
            f"There is a model named {out.name} already, and none is ever overwritten. Give a new name."
        )
    first = find_model(chosen["start"], link.home) if chosen["start"] else None
    steps = int(chosen["steps"] or 0) or None
    result = train(
        chosen["task"],
        _labelled(link, chosen, TASKS[chosen["task"]]),
        out,
        start=first,
        steps=steps,
    )
    offered = f"Run a model now offers {out.name}. It is in {out}."
    return Outcome(
        where=[offered], lines=[result.summary], panel={"model": out.name, "isTable": True}
    )


def learn_from_reviewed(link: Link) -> Outcome:
    """Fine-tune a model for a moment, and show what it then finds in the view."""
    from qpmihc.study.training import train

    chosen = choose(
        link, "Learn", [model_question(link), case_question(link.images()), Question("steps")]
    )
    start, (image,) = find_model(chosen["model"], link.home), link.in_scope("image")
    if start.card.traits.learns_from != "dots":
        raise InputError(
            f"{start.name} does not learn from checked cells. Fine-tune it with Train a model."
        )
    if not has_class(image.annotations(), [REVIEWED]).any():
        raise InputError(
            f"Correct every cell in a small area, draw an annotation round it, and give that the class {REVIEWED}. "
            "The model learns from what lies inside."
        )
    in_view, out = _in_view(link, image), _free_folder(link.home / "models", start)
    # The task `nuclei` learns outlines alone, so the classes of such a model are learned by the task `cells`.
    task = "cells" if start.card.scoring or start.card.has_class_maps else start.card.task
    about = f"{start.name}, fine-tuned briefly on this project's {REVIEWED} areas."
    steps = int(chosen["steps"] or _QUICK_STEPS)
    model = train(
        task, _labelled(link, chosen, TASKS[task]), out, start=start, steps=steps, description=about
    ).model
    previews = link.home / "models" / ".previews" / out.name
    outcome, _ = run_and_deliver(
        link, ModelSource([in_view], model, Settings()), previews, {}, step=None
    )
    outcome.lines = [
        f"The view now shows {out.name}, with your corrections. Press Run to use it, and to get tables."
    ]
    panel = {"model": out.name, "classes": outcome.panel.get("classes")}
    return Outcome(outcome.lines, failures=outcome.failures, panel=panel)


def _free_folder(models: Path, start: Model) -> Path:
    stem = slug(start.name.partition(_TUNED)[0])
    return next(
        folder
        for number in count(1)
        if not visible_in(folder := models / f"{stem}{_TUNED}{number}")
    )


def _in_view(link: Link, image: ImageInput) -> ImageInput:
    """The image with only what the viewer shows of its regions. A region that is cut stands in under a new id."""
    if link.state.view is None:
        raise InputError("This needs QuPath's window. Without one, use the script Train a model.")
    *bounds, z, t = link.state.view
    view, regions = (
        shapely.box(*bounds),
        on_plane(select_regions(image.annotations()), (int(z), int(t))),
    )
    is_cut = ~regions.covered_by(view)
    regions = regions.assign(id=regions["id"].mask(is_cut))
    regions = regions.set_geometry([union_of(shape) for shape in regions.intersection(view)])
    if regions.is_empty.all():
        raise InputError("The view shows none of the regions. Move to one, and try again.")
    write_objects(regions[~regions.is_empty], link.scratch / "view.parquet")
    return replace(image, roi=link.scratch / "view.parquet")


def evaluate_model(link: Link) -> Outcome:
    from qpmihc.evaluation.evaluate import evaluate

    chosen = choose(link, "Evaluate a model", [model_question(link), case_question(link.images())])
    model = find_model(chosen["model"], link.home)
    out = link.home / "evaluations" / slug(model.name)
    evaluation = evaluate(
        _labelled(link, chosen, model.card.traits), model, out=out, methods=model.card.methods[0]
    )
    return Outcome(
        [str(evaluation)], where=[f"Tables and pictures: {out}"], panel={"isTable": True}
    )


def _labelled(link: Link, chosen: dict[str, str], task: Task) -> list[LabelledImage]:
    read = read_strokes if task.learns_from == "strokes" else label_images
    return read(link.in_scope("project"), case_key=chosen["case-key"] or None)
