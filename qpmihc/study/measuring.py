"""Measure objects that were found before, into a result folder of their own."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from shapely.errors import GEOSException

from qpmihc.core.errors import InputError
from qpmihc.core.machine import usable_cores
from qpmihc.core.progress import progress, say
from qpmihc.inputs.formats import write_objects
from qpmihc.inputs.object_sources import Contents
from qpmihc.inputs.object_sources import ObjectSource as Source
from qpmihc.inputs.survey import NoRegion
from qpmihc.qupath.geojson_writer import write_parts
from qpmihc.results.anndata_export import require_anndata, write_anndata
from qpmihc.results.band_shapes import band_objects
from qpmihc.results.export import export
from qpmihc.results.folder import claim, remove_tables, set_aside
from qpmihc.results.measure import measure
from qpmihc.results.pictures import POINTS, write_pictures
from qpmihc.results.record import ImageRecord, Record, write_record
from qpmihc.results.store import read_info, write_image
from qpmihc.study.choices import Choices
from qpmihc.study.commands import list_images
from qpmihc.study.measuring_plan import Plan, make_plan
from qpmihc.study.placing import Placed, place

BANDS, ANNDATA = "bands.geojson", "cells.h5ad"

_MOST_THREADS = 4


def analyse(
    sources: Sequence[Source],
    out: Path,
    choices: Choices,
    *,
    origin: Path | None = None,
    missing: Sequence[ImageRecord] = (),
    partial: bool = False,
) -> Record:
    """One image that fails does not stop the others. If none can be measured, `out` keeps what it had.

    `origin` is the input that `out` belongs to, and `missing` are its images that have no objects to give. With
    `partial`, these are only some of a project's images, and the others' results stay in the tables.
    """
    started, origin = time.perf_counter(), origin or sources[0].image.source
    if choices.anndata:
        require_anndata()
    with claim(out, origin) as earlier:
        if earlier and earlier.model:
            raise InputError(f"{out} holds what the model {earlier.model} found. Give another --out, so that it stays.")
        record = Record(source=str(origin.absolute()) if origin else None, settings=choices.regions)
        record.images = list_images([source.image for source in sources], record, earlier, out, partial)
        by_key = {row.key: row for row in record.images}
        jobs = [(source, by_key[source.image.key]) for source in sources]
        contents = _read_contents(jobs, choices)
        plan = make_plan(list(contents.values()), choices)
        _say_plan(plan)
        with progress("Measuring", len(contents), "images") as advance:
            for source, row in (job for job in jobs if job[1].key in contents):
                with _recording(row, source, choices):
                    placed = _measured(source, contents[row.key], plan, choices)
                    if all(other.status != "done" for _, other in jobs):
                        _retire_earlier(out, record)
                    _write(out / "images" / row.folder, placed, choices)
                    row.status, row.case = "done", placed.result.info.case
                    del placed
                advance(1)
        _refuse_if_none(jobs, "done")
        _say_flags(out, [row for _, row in jobs])
        # Their keys are kept apart from the sources', and an earlier command's rows for them give way.
        lost = {f"missing {row.key}": row for row in missing}
        record.images = [row for row in record.images if row.key not in lost]
        record.images += [row.model_copy(update={"key": key}) for key, row in lost.items()]
        write_record(out, record)
        export(out, record.failures())
        record.seconds["all"] = time.perf_counter() - started
        write_record(out, record)
    return record


def _read_contents(jobs: Sequence[tuple[Source, ImageRecord]], choices: Choices) -> dict[str, Contents]:
    contents = {}
    for source, row in jobs:
        with _recording(row, source, choices):
            contents[row.key] = source.contents()
        if len(jobs) > 1:
            source.release()
    _refuse_if_none(jobs, "pending")
    return contents


@contextmanager
def _recording(row: ImageRecord, source: Source, choices: Choices) -> Iterator[None]:
    try:
        yield
    except (InputError, GEOSException) as error:
        row.status = "skipped" if isinstance(error, NoRegion) else "failed"
        row.message = str(error) if isinstance(error, InputError) else f"{row.name} has an unusable outline ({error})."
        row.note_cases(source.image, choices.regions.case_key)


def _refuse_if_none(jobs: Sequence[tuple[Source, ImageRecord]], status: str) -> None:
    rows = [row for _, row in jobs]
    if all(row.status != status for row in rows):
        worst = min(rows, key=lambda row: row.status != "failed")
        raise InputError(worst.message + (f" None of the {len(rows)} images could be measured." * (len(rows) > 1)))


def _say_flags(out: Path, rows: Sequence[ImageRecord]) -> None:
    """Each message once, however many images it is true of."""
    names = defaultdict(list)
    for row in rows:
        for flag in read_info(out / "images" / row.folder).flags if row.status == "done" else ():
            names[flag.message].append(row.name)
        if row.message:
            say(f"{row.status.capitalize()}: {row.message}")
    for message, images in names.items():
        say(f"Check {images[0]}{f' and {len(images) - 1} more' if len(images) > 1 else ''}: {message}")


def _say_plan(plan: Plan) -> None:
    for kind in ("cells", "areas"):
        if names := [one.name for one in plan.classes if one.kind == kind]:
            say(f"Classes of {kind}: {', '.join(names)}.")
    drawn = " (the annotations)" if plan.drawn_class else ""
    say(f"Target: {plan.target}{drawn}." if plan.target else "With no --target, there are no bands.")


def _measured(source: Source, contents: Contents, plan: Plan, choices: Choices) -> Placed:
    placed = (
        place(source.image, source.pixel_size(), *source.objects(), plan.found, choices.regions)
        if isinstance(source, Source)
        else source.placed(plan.found, choices.regions)
    )
    source.release()
    result = measure(plan.applied(placed, contents.classes), plan.settings, min(usable_cores(), _MOST_THREADS))
    assert result.tallies
    header = result.tallies.header.model_copy(update={"corrected": placed.corrected})
    return placed._replace(result=replace(result, tallies=replace(result.tallies, header=header)))


def _retire_earlier(out: Path, record: Record) -> None:
    """Results of other settings must never share a table with the new ones, even if this command is killed."""
    remove_tables(out)
    for row in record.having("pending", "failed", "skipped", "outdated"):
        set_aside(out / "images" / row.folder)
    write_record(out, record)


def _write(folder: Path, placed: Placed, choices: Choices) -> None:
    result = placed.result
    for name in (BANDS, ANNDATA, POINTS):
        (folder / name).unlink(missing_ok=True)
    write_pictures(folder, result, placed.pixels)
    is_drawn = result.objects["object_type"] == "annotation"
    write_parts(result.objects[~is_drawn] if is_drawn.any() else result.objects, folder / "detections.geojson")
    if choices.band_polygons and result.info.target:
        write_objects(band_objects(result), folder / BANDS)
    if choices.anndata:
        write_anndata(result, folder / ANNDATA)
    write_image(folder, result)
