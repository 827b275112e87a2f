"""Objects that were found before, by qpmihc or by any other tool, as the source of a study."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol

from shapely.errors import GEOSException

from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.core.machine import usable_cores
from qpmihc.core.progress import Advance, say
from qpmihc.inputs.formats import write_objects
from qpmihc.inputs.images import ImageInput
from qpmihc.inputs.object_sources import Contents, ObjectSource
from qpmihc.inputs.settings import Settings
from qpmihc.results.anndata_export import require_anndata, write_anndata
from qpmihc.results.band_shapes import band_objects
from qpmihc.results.folder import ANNDATA, BANDS
from qpmihc.results.measure import measure
from qpmihc.results.record import ImageRecord, Record
from qpmihc.results.store import ImageInfo
from qpmihc.study.choices import Choices
from qpmihc.study.fingerprint import VERSION, digest, file_digest, objects_digest
from qpmihc.study.jobs import (
    Finished,
    ImageSlot,
    Seconds,
    Source,
    check_each,
    stage,
    timed,
    writing,
)
from qpmihc.study.measuring_plan import Plan, make_plan
from qpmihc.study.placing import Placed, place
from qpmihc.study.pools import Pool

_MOST_THREADS = 4
_LARGE_COUNT = 50_000


@dataclass(frozen=True)
class Inventory:
    """What one image holds. The plan is made from all the images' before any is measured."""

    contents: Contents
    digest: str
    """Changes whenever the objects, or anything else that the result depends on, do."""
    object_count: int


class FoundObjects(Protocol):
    """One image's objects, wherever they are kept."""

    @property
    def image(self) -> ImageInput: ...

    def inventory(self, keep: bool) -> Inventory:
        """With `keep`, what is read may stay in memory for `placed`."""

    def placed(self, classes: list[ObjectClass], settings: Settings) -> Placed: ...


@dataclass(frozen=True)
class OthersObjects:
    """The objects of a project, a file or a cell table."""

    source: ObjectSource

    @property
    def image(self) -> ImageInput:
        return self.source.image

    def inventory(self, keep: bool) -> Inventory:
        image = self.image
        try:
            contents = self.source.contents()
            detections, annotations = self.source.objects()
        finally:
            if not keep:
                self.source.release()
        shapes = [
            objects_digest(objects) for objects in (detections, annotations, image.roi_objects())
        ]
        about = image.label, image.path, image.project, image.metadata, self.source.pixel_size()
        return Inventory(contents, digest([shapes, about, file_digest(image)]), len(detections))

    def placed(self, classes: list[ObjectClass], settings: Settings) -> Placed:
        try:
            placed = place(
                self.image, self.source.pixel_size(), *self.source.objects(), classes, settings
            )
        finally:
            self.source.release()
        info = placed.result.info.model_copy(update={"inputs": {"file": file_digest(self.image)}})
        return placed._replace(result=replace(placed.result, info=info))


@dataclass(frozen=True)
class MeasuringJob:
    slot: ImageSlot
    found: FoundObjects
    inventory: Inventory
    plan: Plan
    choices: Choices
    size: float = 1.0

    @property
    def is_large(self) -> bool:
        return self.inventory.object_count > _LARGE_COUNT

    @property
    def fingerprint(self) -> str:
        return digest([self.inventory.digest, self.plan, self.choices, VERSION])

    def reusable(self) -> ImageInfo | None:
        return self.slot.earlier if self.slot.holds(self.fingerprint) else None

    def run(self, pool: Pool, advance: Advance) -> Finished:
        try:
            return pool.call(self._finish)
        except GEOSException as error:
            raise InputError(
                f"{self.slot.image.label} has an unusable outline ({error})."
            ) from None
        finally:
            advance(self.size)

    def _finish(self) -> Finished:
        seconds: Seconds = {}
        with timed(seconds, "read"):
            placed = self.found.placed(self.plan.found, self.choices.regions)
        with timed(seconds, "measure"):
            result = self.plan.applied(placed, self.inventory.contents.classes)
            result = replace(
                result, info=result.info.model_copy(update={"fingerprint": self.fingerprint})
            )
            result = measure(result, self.plan.settings, min(usable_cores(), _MOST_THREADS))
            assert result.tallies
            header = result.tallies.header.model_copy(update={"corrected": placed.corrected})
            result = replace(result, tallies=replace(result.tallies, header=header))
        with timed(seconds, "write"), writing(self.slot.work):
            staged = stage(result, placed.pixels, self.slot.work)
            if self.choices.band_polygons and result.info.target:
                write_objects(band_objects(result), staged / BANDS)
            if self.choices.anndata:
                write_anndata(result, staged / ANNDATA)
        return Finished(staged, result.info, seconds)


class ObjectsSource(Source):
    activity, unit, fails_late = "Measuring", "images", True

    def __init__(
        self,
        found: Sequence[FoundObjects],
        choices: Choices,
        origin: Path | None = None,
        missing: Sequence[ImageRecord] = (),
    ) -> None:
        if choices.anndata:
            require_anndata()
        self.found, self.choices, self.missing = found, choices, missing
        self.images, self.settings = [each.image for each in found], choices.regions
        self.origin = origin or self.images[0].source

    def new_record(self, out: Path, earlier: Record | None) -> Record:
        if earlier and earlier.model:
            raise InputError(
                f"{out} holds what the model {earlier.model} found. Give another --out, so that it stays."
            )
        return Record(settings=self.settings)

    def prepare(
        self, pool: Pool, slots: Sequence[ImageSlot], record: Record, out: Path
    ) -> Sequence[MeasuringJob | Exception]:
        outcomes = check_each(pool, partial(_inventory, keep=len(slots) == 1), self.found)
        failures = [each for each in outcomes if isinstance(each, Exception)]
        if len(failures) == len(outcomes):
            return failures
        plan = make_plan(
            [each.contents for each in outcomes if isinstance(each, Inventory)], self.choices
        )
        _say_plan(plan)
        return [
            outcome
            if isinstance(outcome, Exception)
            else MeasuringJob(slot, found, outcome, plan, self.choices)
            for slot, found, outcome in zip(slots, self.found, outcomes, strict=True)
        ]


def _inventory(found: FoundObjects, keep: bool) -> Inventory:
    return found.inventory(keep)


def _say_plan(plan: Plan) -> None:
    for kind in ("cells", "areas"):
        if names := [one.name for one in plan.classes if one.kind == kind]:
            say(f"Classes of {kind}: {', '.join(names)}.")
    drawn = " (the annotations)" if plan.drawn_class else ""
    say(
        f"Target: {plan.target}{drawn}." if plan.target else "With no --target, there are no bands."
    )
