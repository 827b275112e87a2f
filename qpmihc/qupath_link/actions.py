"""Running, measuring, importing and exporting, as the scripts and the panel ask for them."""

import json
from dataclasses import replace
from pathlib import Path

from qpmihc.core.errors import InputError
from qpmihc.core.files import write_text
from qpmihc.core.gates import read_gates
from qpmihc.core.progress import say
from qpmihc.core.regions import select_regions
from qpmihc.core.scoring import read_cutoffs
from qpmihc.inputs.detections import detections_of
from qpmihc.inputs.formats import write_objects
from qpmihc.inputs.images import ImageInput
from qpmihc.inputs.object_sources import from_images
from qpmihc.inputs.settings import Settings
from qpmihc.inputs.survey import check_classes, without_strokes
from qpmihc.qupath.redrawn import REDRAWN
from qpmihc.qupath_link.delivery import make_parcel, measurements_parcel, shows_measurements
from qpmihc.qupath_link.install import script_text
from qpmihc.qupath_link.link import Link, entry_of
from qpmihc.qupath_link.models import find_model, results_of
from qpmihc.qupath_link.outcome import LAST_RUN, Outcome
from qpmihc.qupath_link.parcel import Step
from qpmihc.qupath_link.questions import (
    ACCEPT,
    BANDS,
    Question,
    accepted_flags,
    case_question,
    choose,
    compartments_question,
    model_question,
    results_question,
    scope_question,
)
from qpmihc.qupath_link.regions import (
    as_regions,
    check_regions,
    drawn_ids,
    pair_results,
    require_record,
)
from qpmihc.results import corrections
from qpmihc.results.folder import (
    claim,
    image_folder,
    remove_tables,
    renew_tables,
    slug,
    write_tables,
)
from qpmihc.results.record import Record, read_record, write_record
from qpmihc.results.store import read_info, read_regions
from qpmihc.study.choices import Choices, read_margin
from qpmihc.study.detecting import ModelSource
from qpmihc.study.jobs import Source
from qpmihc.study.measuring import ObjectsSource, OthersObjects
from qpmihc.study.runner import run_study

_REGIONS = {
    "annotations": "Every area annotation",
    "tissue": "Tissue, found automatically",
    "whole-image": "The whole image",
}


def run_questions(link: Link) -> list[Question]:
    drawn = (
        []
        if link.state.current is None
        else select_regions(link.in_scope("image")[0].annotations())["class"]
    )
    return [
        model_question(link),
        scope_question(link, with_selection=True),
        Question(
            "regions",
            "Regions",
            _REGIONS | {name: f"Annotations of class {name}" for name in sorted(set(drawn))},
        ),
        compartments_question(link),
        case_question(link.images()),
        BANDS,
        ACCEPT,
        Question("margin"),
        Question("threshold"),
        Question("gate", repeatable=True),
        Question("out"),
    ]


def run_model(link: Link) -> Outcome:
    chosen = choose(link, "Run a model", run_questions(link))
    model, images, regions = (
        find_model(chosen["model"], link.home),
        link.in_scope(chosen["scope"]),
        chosen["regions"],
    )
    out = Path(chosen["out"] or results_of(model, link.home)).absolute()
    earlier = read_record(out)
    if (
        link.state.gui and earlier and not chosen["threshold"]
    ):  # a cutoff that was chosen by eye holds for the project
        chosen = chosen | {"threshold": ",".join(map(str, earlier.settings.cutoffs))}
    if chosen["scope"] == "selected" or (chosen["scope"] == "again" and regions == "annotations"):
        selected = link.state.selected if chosen["scope"] == "selected" else []
        images, regions = [_with_selection(link, images[0], selected, out, earlier)], "annotations"
    settings = Settings(
        roi_classes=() if regions in _REGIONS else (regions,),
        whole_image=regions == "whole-image",
        tissue=regions == "tissue",
        case_key=chosen["case-key"] or None,
        accept=accepted_flags(chosen["accept"]),
        cutoffs=read_cutoffs(chosen["threshold"] or None),
        gates=read_gates(chosen["gate"].split(";") if chosen["gate"] else None),
        margin_um=read_margin(chosen["margin"] or None),
    )
    divides = chosen["roi-model"] and not model.card.divides_tissue
    source = ModelSource(
        images, model, settings, find_model(chosen["roi-model"], link.home) if divides else None
    )
    if link.state.batch_size > 1 and _has_no_region(images[0], source.settings):
        return _skip(link, images[0], out, f"{images[0].label} has no region to analyse.")
    check_classes(images, settings)
    chosen = chosen | {"regions": regions}
    outcome, record = run_and_deliver(
        link, source, out, chosen, _step(f"qpmihc: run {model.name}", "run", chosen)
    )
    were_done = {row.name for row in earlier.having("done")} if earlier else set()
    if dropped := were_done & {row.name for row in record.having("outdated")}:
        outcome.lines.append(
            f"Left out of the tables, being gone or run with other choices: {', '.join(sorted(dropped))}. "
            "Run the whole project to have them all alike."
        )
    return outcome


def measure_distances(link: Link) -> Outcome:
    objects = None if link.state.current is None else link.in_scope("image")[0].objects()
    classes = [] if objects is None else sorted(objects["class"].dropna().unique())
    questions = [
        Question(
            "target",
            "Measure to",
            {name: name for name in classes if not name.endswith("*")},
            required=True,
        ),
        scope_question(link),
        case_question(link.images()),
        BANDS,
        ACCEPT,
        Question("out"),
    ]
    chosen = choose(link, "Measure distances", questions)
    images = link.in_scope(chosen["scope"])
    out = Path(chosen["out"] or link.home / "distances" / slug(chosen["target"])).absolute()
    if link.state.batch_size > 1 and objects is not None and detections_of(objects).empty:
        return _skip(link, images[0], out, f"{images[0].label} has no detections.")
    settings = Settings(
        case_key=chosen["case-key"] or None, accept=accepted_flags(chosen["accept"])
    )
    source = ObjectsSource(
        [OthersObjects(one) for one in from_images(images)],
        Choices(settings, target=chosen["target"]),
    )
    step = _step(f"qpmihc: distances to {chosen['target']}", "measure", chosen)
    return run_and_deliver(link, source, out, chosen, step)[0]


def import_results(link: Link) -> Outcome:
    chosen = choose(link, "Import results", [results_question(link), scope_question(link), BANDS])
    results, outcome = Path(chosen["results"]).absolute(), Outcome()
    record, wanted = (
        require_record(results),
        {image.key: image for image in link.in_scope(chosen["scope"])},
    )
    step = _step("qpmihc: import results", "import", chosen | {"results": str(results)})
    with claim(results):
        pairs = pair_results(results, record, link.images())
        pairs = [(folder, wanted[image.key]) for folder, image in pairs if image.key in wanted]
        if not pairs and link.state.batch_size == 1:
            raise InputError(
                f"{results} has no result for this image. Choose the whole project, or another folder."
            )
        for folder, image in pairs:
            check_regions(folder, image, record.settings, in_part=True)
        before = [corrections.stored(folder) for folder, _ in pairs]
        for folder, image in pairs:
            _deliver(link, outcome, folder, image, chosen["bands"] == "yes", step)
        if any(
            len(edits) or len(corrections.stored(folder))
            for edits, (folder, _) in zip(before, pairs, strict=True)
        ):
            renew_tables(
                results, record
            )  # the import took in corrections that the tables may not have
    outcome.note_tables(results, record, len(link.state.images))
    return outcome


def export_tables(link: Link) -> Outcome:
    if not link.state.is_last:
        return Outcome()
    chosen = choose(link, "Export tables", [results_question(link), ACCEPT], once=True)
    results, images, outcome = (
        Path(chosen["results"]).absolute(),
        link.in_scope("project"),
        Outcome(),
    )
    record = require_record(results)
    with claim(results):
        pairs = pair_results(results, record, images)
        partly = [
            image.label
            for folder, image in pairs
            if not check_regions(folder, image, record.settings, True)
        ]
        for folder, image in pairs:
            _collect(folder, image)
        renew_tables(results, record, accepted_flags(chosen["accept"]))
        unlike = [
            image.label for folder, image in pairs if not _renew_measurements(link, folder, image)
        ]
        counts = [corrections.counts(folder) for folder, _ in pairs]
        for folder, image in pairs:
            outcome.note_result(folder, link.is_current(image))
    counted = ", ".join(
        f"{sum(own[kind] for own in counts):,} {kind}" for kind in corrections.KINDS
    )
    if redrawn := sum(own.get(REDRAWN, 0) for own in counts):
        counted += f", {redrawn:,} compartments redrawn"
    outcome.lines.append(f"Corrections counted: {counted}.")
    if partly:
        outcome.lines.append(f"Only some of the regions were analysed in: {', '.join(partly)}.")
    if unlike:
        outcome.lines.append(
            f"QuPath does not show the objects that these tables count in: {', '.join(unlike)}. "
            "Import results brings them in."
        )
    outcome.note_tables(results, record, len(link.state.images))
    return outcome


def _collect(folder: Path, image: ImageInput) -> None:
    """Take in an image's corrections, unless its tables would then differ from what QuPath shows."""
    if entry_of(image).pixel_size_um not in (None, read_info(folder).pixel_size_um):
        raise InputError(
            f"The pixel size of {image.label} is not the one that it was analysed at. Run again."
        )
    if len(corrections.collect(folder, entry_of(image))):
        raise InputError(
            f"In {image.label}, all the objects of a region were deleted, which starts it afresh. Run again to have "
            "them back. To leave the region out, give it the class Ignore* first."
        )


def _renew_measurements(link: Link, folder: Path, image: ImageInput) -> bool:
    """Returns whether QuPath shows this result."""
    if shows_measurements(folder, entry_of(image)):
        return True
    return (
        link.deliver(image, lambda current: measurements_parcel(folder, entry_of(current)))
        is not None
    )


def run_and_deliver(
    link: Link, source: Source, out: Path, chosen: dict[str, str], step: Step | None
) -> tuple[Outcome, Record]:
    """The objects come into QuPath before the tables are written. An image that fails does not stop the others."""
    outcome = Outcome()

    def deliver_all(record: Record) -> None:
        rows = {row.key: row for row in record.images}
        for image in source.images:
            row = rows[image.key]
            if row.status != "done":
                (outcome.lines if row.status == "skipped" else outcome.failures).append(row.message)
                continue
            try:
                if step and record.model and entry_of(image).entry_id in link.state.open:
                    check_regions(
                        image_folder(out, row),
                        link.as_it_stands(image),
                        record.settings,
                        in_part=True,
                    )
                _deliver(
                    link, outcome, image_folder(out, row), image, chosen.get("bands") == "yes", step
                )
            except InputError as error:
                outcome.failures.append(
                    f"{image.label} was analysed, but its objects are not in QuPath. {error}"
                )
        say("Writing the tables and the report.")

    record = run_study(
        source, out, partial=chosen.get("scope") != "project", before_tables=deliver_all
    ).record
    kept = [f"{key}={value}" for key, value in chosen.items() if key not in ("accept", "threshold")]
    write_text(out / LAST_RUN, json.dumps(kept))
    outcome.note_tables(out, record, len(link.state.images))
    return outcome, record


def _deliver(
    link: Link,
    outcome: Outcome,
    folder: Path,
    image: ImageInput,
    bands: bool,
    step: Step | None,
) -> None:
    say(f"Bringing the result of {image.label} into QuPath.")
    parcel = link.deliver(
        image, lambda now: replace(make_parcel(folder, entry_of(now), bands), step=step)
    )
    assert parcel is not None
    count = (
        (parcel.add["object_type"] != "annotation").sum()
        if parcel.ledger
        else max(map(len, parcel.measure))
    )
    model = read_info(folder).model
    outcome.lines.append(f"{image.label}: {count:,} objects" + (f", by {model}." if model else "."))
    outcome.note_result(folder, link.is_current(image))


def _skip(link: Link, image: ImageInput, out: Path, reason: str) -> Outcome:
    """An image of a batch that has nothing to analyse. Its earlier result, if any, leaves the tables."""
    outcome = Outcome([f"Skipped: {reason}"])
    if read_record(out):
        with claim(out) as record:
            assert record is not None
            for row in (row for row in record.having("done") if row.key == image.key):
                row.status, row.message = "skipped", reason
                remove_tables(out)
                write_record(out, record)
                outcome.lines.append(f"The earlier result of {image.label} has left the tables.")
                if record.having("done"):
                    write_tables(out, record)
                    outcome.note_tables(out, record, len(link.state.images))
    return outcome


def _step(name: str, action: str, chosen: dict[str, str]) -> Step:
    """A workflow is one image's, so a run on the project is replayed on that image alone."""
    chosen = chosen | {"scope": "selected" if chosen["scope"] == "selected" else "image"}
    return Step(
        name, script_text(action, [f"{key}={value}" for key, value in chosen.items() if value])
    )


def _has_no_region(image: ImageInput, settings: Settings) -> bool:
    is_automatic = settings.tissue or settings.whole_image
    return (
        not is_automatic
        and without_strokes(
            select_regions(image.annotations(), settings.roi_classes), settings
        ).empty
    )


def _with_selection(
    link: Link, image: ImageInput, selected: list[str], out: Path, earlier: Record | None
) -> ImageInput:
    """The image's regions that were analysed before stay in its result, so that the tables match the screen."""
    annotations, ids = image.annotations(), set(selected)
    for row in earlier.having("done") if earlier else []:
        if row.key == image.key:
            ids |= drawn_ids(read_regions(image_folder(out, row)).regions)
    if as_regions(annotations, ids).empty:
        raise InputError(
            "The selection holds no area to analyse. Select an annotation that you drew round some tissue."
        )
    write_objects(as_regions(annotations, ids), link.scratch / "selection.parquet")
    return replace(image, roi=link.scratch / "selection.parquet")
