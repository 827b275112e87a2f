"""What each script does."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from qpmihc.core.errors import InputError
from qpmihc.core.files import visible_in
from qpmihc.core.progress import say
from qpmihc.core.regions import select_regions
from qpmihc.inputs.detections import detections_of
from qpmihc.inputs.formats import write_objects
from qpmihc.inputs.images import ImageInput
from qpmihc.inputs.object_sources import from_images
from qpmihc.inputs.settings import Settings
from qpmihc.inputs.survey import check_classes
from qpmihc.models.folder import Model, bundled_models, load_model
from qpmihc.qupath_link.fields import BANDS, case_field, model_field, results_field, scope_field
from qpmihc.qupath_link.forms import Field, choose
from qpmihc.qupath_link.link import Link, entry_of
from qpmihc.qupath_link.outcome import deliver, deliver_run, finish, where_to_look
from qpmihc.qupath_link.regions import as_regions, check_regions, drawn_ids, pair_results, require_record
from qpmihc.results import corrections
from qpmihc.results.folder import claim, slug, write_tables
from qpmihc.results.record import read_record
from qpmihc.results.store import read_info, read_regions
from qpmihc.study.choices import Choices
from qpmihc.study.detecting import ModelSource
from qpmihc.study.measuring import ObjectsSource, OthersObjects
from qpmihc.study.runner import run_study
from qpmihc.tasks import TASKS

_REGIONS = {
    "annotations": "Every area annotation",
    "tissue": "Tissue, found automatically",
    "whole-image": "The whole image",
}
_TASKS = {name: task.finds for name, task in TASKS.items() if task.learns_from == "dots"}


def run_model(link: Link) -> None:
    home = _home(link)
    classes = (
        sorted(set(select_regions(_current(link).annotations())["class"])) if link.state.current is not None else []
    )
    fields = [
        model_field("model", "Model", home, {}),
        scope_field(link, with_selection=True),
        Field(
            "regions", "Regions", _REGIONS | {name: f"Annotations of class {name}" for name in classes}, editable=True
        ),
        case_field(link.images()),
        BANDS,
        Field("out", "", {}, editable=True, shown=False),
    ]
    chosen = choose(link, "Run a model", fields, home / "choices" / "run.json")
    model, images, regions = _load_model(chosen["model"], home), _in_scope(link, chosen["scope"]), chosen["regions"]
    out = Path(chosen["out"] or home / "results" / slug(model.name)).absolute()
    selected = link.state.selected if chosen["scope"] == "selected" else []
    if selected:
        images, regions = [_with_selection(link, images[0], model, out)], "annotations"
    settings = Settings(
        roi_classes=() if regions in _REGIONS else (regions,),
        whole_image=regions == "whole-image",
        tissue=regions == "tissue",
        case_key=chosen["case-key"] or None,
    )
    if link.state.batch_size > 1 and _has_no_region(images[0], settings):
        return say(f"Skipped: {images[0].label} has no region to analyse.")
    check_classes(images, settings)
    record = run_study(ModelSource(images, model, settings), out, partial=chosen["scope"] != "project").record
    deliver_run(link, out, record, images, chosen["bands"] == "yes", selected)


def measure_distances(link: Link) -> None:
    home, objects = _home(link), _current(link).objects() if link.state.current is not None else None
    classes = [] if objects is None else sorted(objects["class"].dropna().unique())
    fields = [
        Field("target", "Measure to", {name: name for name in classes if not name.endswith("*")}, True, required=True),
        scope_field(link),
        case_field(link.images()),
        BANDS,
        Field("out", "", {}, editable=True, shown=False),
    ]
    chosen = choose(link, "Measure distances", fields, home / "choices" / "measure.json")
    images = _in_scope(link, chosen["scope"])
    out = Path(chosen["out"] or home / "distances" / slug(chosen["target"])).absolute()
    if link.state.batch_size > 1 and objects is not None and detections_of(objects).empty:
        return say(f"Skipped: {images[0].label} has no detections.")
    choices = Choices(Settings(case_key=chosen["case-key"] or None), target=chosen["target"])
    source = ObjectsSource([OthersObjects(each) for each in from_images(images)], choices)
    record = run_study(source, out, partial=chosen["scope"] != "project").record
    deliver_run(link, out, record, images, chosen["bands"] == "yes")


def import_results(link: Link) -> None:
    home = _home(link)
    fields = [results_field(link, home), scope_field(link), BANDS]
    chosen = choose(link, "Import results", fields, home / "choices" / "import.json")
    results = Path(chosen["results"]).absolute()
    record, wanted = require_record(results), {image.key: image for image in _in_scope(link, chosen["scope"])}
    with claim(results):
        pairs = [
            (f, wanted[image.key]) for f, image in pair_results(results, record, link.images()) if image.key in wanted
        ]
        if not pairs and link.state.batch_size == 1:
            raise InputError(f"{results} has no result for this image. Choose the whole project, or another folder.")
        for folder, image in pairs:
            check_regions(folder, image, record.settings, in_part=True)
        lines = [deliver(link, folder, image, chosen["bands"] == "yes") for folder, image in pairs]
    finish(link, lines, [])


def export_tables(link: Link) -> None:
    if link.state.batch_index < link.state.batch_size - 1:
        return
    home = _home(link)
    chosen = choose(link, "Export tables", [results_field(link, home)], home / "choices" / "export.json", once=True)
    results, images = Path(chosen["results"]).absolute(), _in_scope(link, "project")
    record = require_record(results)
    with claim(results):
        pairs = pair_results(results, record, images)
        partly = [i.label for f, i in pairs if not check_regions(f, i, record.settings, in_part=True)]
        for folder, image in pairs:
            if entry_of(image).pixel_size_um not in (None, read_info(folder).pixel_size_um):
                raise InputError(f"The pixel size of {image.label} is not the one that it was analysed at. Run again.")
            corrections.collect(folder, entry_of(image))
        write_tables(results, record)
    counts = [corrections.counts(folder) for folder, _ in pairs]
    counted = ", ".join(f"{sum(own[kind] for own in counts):,} {kind}" for kind in corrections.KINDS)
    notes = [f"Only some of the regions were analysed in: {', '.join(partly)}."] * bool(partly)
    finish(link, [f"Corrections counted: {counted}.", *notes, *where_to_look(link, results, record)], [])


def train_model(link: Link) -> None:
    if link.state.batch_index < link.state.batch_size - 1:
        return
    from qpmihc.inputs.labels import label_images
    from qpmihc.study.training import train

    home = _home(link)
    fields = [
        Field("task", "What it finds", _TASKS, required=True),
        Field("name", "Name", {}, editable=True, required=True),
        replace(model_field("start", "Start from", home, {"": "Nothing: a new model"}), required=False),
        case_field(link.images()),
        Field("steps", "", {}, editable=True, shown=False),
    ]
    chosen = choose(link, "Train a model", fields, home / "choices" / "train.json", once=True)
    if not chosen["name"] or not (chosen["steps"] or "1").isdecimal():
        raise InputError("Give the model a name, and any number of steps as a whole number.")
    out = home / "models" / slug(chosen["name"])
    if visible_in(out) or out.name.lower() in (model.name for model in bundled_models()):
        raise InputError(f"There is a model named {out.name} already, and none is ever overwritten. Give a new name.")
    start = _load_model(chosen["start"], home) if chosen["start"] else None
    labelled = label_images(_in_scope(link, "project"), case_key=chosen["case-key"] or None)
    result = train(chosen["task"], labelled, out, start=start, steps=int(chosen["steps"] or 0) or None)
    finish(link, [result.summary, f"The script Run a model now offers {out.name}. It is in {out}."], [])


def carry_annotations(link: Link) -> None:
    from qpmihc.qupath_link import carry

    carry.carry_annotations(link)


ACTIONS: dict[str, Callable[[Link], None]] = {
    "run": run_model,
    "train": train_model,
    "measure": measure_distances,
    "import": import_results,
    "export": export_tables,
    "carry": carry_annotations,
}


def _home(link: Link) -> Path:
    """Where the results and models go: in the project's folder, or beside an image that is in no project."""
    if link.state.project:
        return link.state.project.parent / "qpmihc"
    if (path := link.images()[0].path) is None:
        raise InputError("This image is not a file, so its results need a project. Create one, and add the image.")
    return path.with_name(f"{path.name}-qpmihc")


def _current(link: Link) -> ImageInput:
    return _in_scope(link, "image")[0]


def _in_scope(link: Link, scope: str) -> list[ImageInput]:
    return [link.as_it_stands(image) for image in link.images(only_current=scope != "project")]


def _load_model(name: str, home: Path) -> Model:
    return load_model(own if (own := home / "models" / name).is_dir() and name else name)


def _has_no_region(image: ImageInput, settings: Settings) -> bool:
    return (
        not (settings.tissue or settings.whole_image)
        and select_regions(image.annotations(), settings.roi_classes).empty
    )


def _with_selection(link: Link, image: ImageInput, model: Model, out: Path) -> ImageInput:
    """The image's regions that this model analysed before stay in its result, so that the tables match the screen."""
    annotations, ids, record = image.annotations(), set(link.state.selected), read_record(out)
    if as_regions(annotations, ids).empty:
        raise InputError(
            "The selection holds no area to analyse. Select an annotation that you drew round some tissue."
        )
    for row in record.having("done") if record and record.model_hash == model.hash else []:
        if row.key == image.key:
            ids |= drawn_ids(read_regions(out / "images" / row.folder).regions)
    write_objects(as_regions(annotations, ids), link.scratch / "selection.parquet")
    return replace(image, roi=link.scratch / "selection.parquet")
