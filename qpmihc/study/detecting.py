"""A model as the source of a study's objects: each image is searched chunk by chunk, then joined and measured."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from geopandas import GeoSeries

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Geometry, union_of
from qpmihc.core.machine import usable_cores
from qpmihc.core.objects import Objects, concat_objects
from qpmihc.core.progress import Advance, say
from qpmihc.core.scoring import graded
from qpmihc.inference.engine import Detector
from qpmihc.inference.pieces import Findings
from qpmihc.inputs.images import ImageInput
from qpmihc.inputs.settings import Settings
from qpmihc.inputs.survey import Survey, survey
from qpmihc.models.folder import Model, save_model
from qpmihc.models.outline_colors import visible_classes
from qpmihc.models.readable import require_readable
from qpmihc.results.corrections import collect
from qpmihc.results.measure import measure
from qpmihc.results.record import Record
from qpmihc.results.store import Compartments, ImageInfo, ImageResult, image_info, with_tissue
from qpmihc.slides.staining import Staining, staining_as_set
from qpmihc.spatial.settings import SpatialSettings
from qpmihc.study.checkpoints import Checkpoints, keep_only
from qpmihc.study.classifying import check_choices, chosen_scoring, with_gates
from qpmihc.study.compartments import renamed, with_compartments, with_doubts, with_regions_model
from qpmihc.study.fingerprint import VERSION, describe_inputs, digest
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
from qpmihc.study.pools import Pool
from qpmihc.study.searching import Search, Searched, hardware

_LARGE_MM2 = 5.0


@dataclass(frozen=True)
class DetectionJob:
    slot: ImageSlot
    survey: Survey
    model: Model
    roi_model: Model | None
    info: ImageInfo
    size: float
    """The mm² to analyse: none where an earlier result is still right."""

    @property
    def is_large(self) -> bool:
        return self.size > _LARGE_MM2

    @cached_property
    def searches(self) -> list[Search]:
        """The model's, then any regions model's.

        A chunk's key covers its part of the regions, so chunks outlive an edit elsewhere, new cutoffs, and a change of
        the other model.
        """
        settings = self.survey.settings
        inputs = self.info.inputs | dict.fromkeys(["regions", "classes", "compartments"])
        detector = _detector(self.model, settings, self.info.staining)
        kept = Checkpoints(self.slot.work, digest(inputs))
        searches = [Search(detector, self.survey, kept, inputs["precision"])]
        if self.roi_model:
            # The cell model says what is unreadable, from its finer pixels.
            detector = Detector(
                self.roi_model, settings.device, settings.tile_size, keep_unreadable=True
            )
            kept = Checkpoints(
                self.slot.work, digest(inputs | {"model": self.roi_model.hash, "stains": None})
            )
            searches.append(Search(detector, self.survey, kept, None))
        return searches

    def reusable(self) -> ImageInfo | None:
        """The name, the case, the metadata or the paths may be new."""
        if self.slot.earlier and self.slot.holds(self.info.fingerprint):
            found_out = (
                "flags",
                "staining",
                "classes",
                "gates",
                "target",
                "compartments",
                "methods",
            )
            return self.info.model_copy(
                update={name: getattr(self.slot.earlier, name) for name in found_out}
            )
        return None

    def run(self, pool: Pool, advance: Advance) -> Finished:
        effort = np.array(
            [search.detector.model.card.pixel_size_um**-2 for search in self.searches]
        )
        try:
            done = [
                search.run(pool, advance, self.size * share)
                for search, share in zip(self.searches, effort / effort.sum(), strict=True)
            ]
            if self.is_large:
                say(f"{self.slot.image.label}: measuring and saving.")
            finished = pool.call(self._finish, done)
        finally:
            self.survey.close_slide()
        kept = zip(self.searches, done, strict=True)
        keep_only(
            self.slot.work,
            [search.checkpoints.path(key) for search, own in kept for key in own.keys],
        )
        return finished._replace(
            seconds=dict(sum((own.seconds for own in done), Counter(finished.seconds)))
        )

    def _finish(self, done: list[Searched]) -> Finished:
        found, settings, seconds = self.survey, self.survey.settings, Seconds()
        with timed(seconds, "join"):
            findings = self.searches[0].join(done[0], found.area)
            regions = _with_tissue(found.regions, findings.tissue)
        with timed(seconds, "check"):
            flags, unanalysed = (
                self.searches[0].detector.flags(found.slide, findings),
                found.unanalysed,
            )
        info = self.info.model_copy(update={"flags": flags, "staining": done[0].staining})
        objects = (
            graded(findings.objects, info.scoring, info.classes)
            if info.scoring
            else findings.objects
        )
        if self.roi_model:
            with timed(seconds, "compartments"):
                patches, info.compartments = self._compartments(done[1], findings)
                objects = concat_objects([objects, patches])
        with timed(seconds, "measure"):
            objects = objects.assign(z=np.int32(info.z), t=np.int32(info.t))
            result = ImageResult(info, objects, regions, unanalysed, unreadable=findings.unreadable)
            spatial = SpatialSettings(
                include_derived=bool(settings.gates), hot_spot_cells=settings.hot_spot_cells
            )
            result = measure(
                with_gates(result, settings.gates, info.classes), spatial, usable_cores()
            )
        with timed(seconds, "write"), writing(self.slot.work):
            staged = stage(result, found.slide, self.slot.work)
        return Finished(staged, result.info, seconds)

    def _compartments(self, done: Searched, of_cells: Findings) -> tuple[Objects, Compartments]:
        assert self.roi_model and self.info.compartments
        search, about = self.searches[1], self.info.compartments
        patches = search.join(
            done, self.survey.area - union_of(list(of_cells.unreadable.values()))
        ).objects
        flags = search.detector.flags(self.survey.slide, of_cells)
        return renamed(patches, self.roi_model, about), with_doubts(about, self.roi_model, flags)


class ModelSource(Source):
    activity, unit = "Analysing", "mm²"

    def __init__(
        self,
        images: Sequence[ImageInput],
        model: Model,
        settings: Settings,
        roi_model: Model | None = None,
    ) -> None:
        check_choices(model.card, settings)
        self.settings = with_regions_model(settings, model, roi_model)
        self.images, self.model, self.roi_model, self.origin = (
            images,
            model,
            roi_model,
            images[0].source,
        )

    def new_record(self, out: Path, earlier: Record | None) -> Record:
        if earlier and earlier.images and not earlier.model:
            raise InputError(
                f"{out} holds what `qpmihc spatial` measured. Give another --out, so that it stays."
            )
        record = Record(model=self.model.name, model_hash=self.model.hash, settings=self.settings)
        if earlier:
            record.device, record.precision = earlier.device, earlier.precision
        return record

    def prepare(
        self, pool: Pool, slots: Sequence[ImageSlot], record: Record, out: Path
    ) -> Sequence[DetectionJob | Exception]:
        """Results from another kind of machine stay only if there is nothing to add, so that no study blends two."""
        model = _shared(self.model, pool, out)
        prepare = partial(
            _prepare, self.settings, model, self.roi_model and _shared(self.roi_model, pool, out)
        )
        device, precision = pool.call(hardware, _detector(model, self.settings))
        if record.precision and record.precision != precision:
            jobs = check_each(pool, partial(prepare, record.precision), slots)
            if all(job.reusable() for job in jobs if isinstance(job, DetectionJob)):
                return jobs
            say(
                f"The earlier results were computed in {record.precision}, and cannot be mixed with this machine's."
            )
        record.device, record.precision = device, precision
        say(f"Model {model.name} on {device}, in {precision}.")
        return check_each(pool, partial(prepare, precision), slots)

    def published(self, folder: Path, image: ImageInput) -> None:
        if image.entry:
            collect(folder, image.entry)


def _detector(model: Model, settings: Settings, staining: Staining | None = None) -> Detector:
    """Made where it is used, since a cluster's workers have GPUs that the machine running the command has not."""
    return Detector(
        model,
        settings.device,
        settings.tile_size,
        settings.method,
        staining,
        settings.keep_unreadable,
    )


def _shared(model: Model, pool: Pool, out: Path) -> Model:
    """Workers in other processes read it from the result folder."""
    if not pool.is_remote:
        return model
    from qpmihc.study.cluster import SharedModel

    folder = out / "work" / "model" / model.hash
    save_model(model, folder)
    return SharedModel(model.card, model.weights, folder)


def _prepare(
    settings: Settings, model: Model, roi_model: Model | None, precision: str, slot: ImageSlot
) -> DetectionJob:
    """Read the regions and check the slide. Tissue is looked for only if the earlier result is out of date."""
    found = survey(slot.image, settings)
    require_readable(found.slide, model.card.pixel_size_um, model.card.traits.input_channels)
    if roi_model:
        require_readable(found.slide, roi_model.card.pixel_size_um)
    info = with_compartments(_describe(found, model, precision), model, roi_model, settings)
    pixels = 0 if slot.holds(info.fingerprint) else found.area.area
    found.close_slide()
    return DetectionJob(
        slot,
        found,
        model,
        roi_model,
        info,
        pixels * info.pixel_size_um[0] * info.pixel_size_um[1] / 1e6,
    )


def _describe(found: Survey, model: Model, precision: str) -> ImageInfo:
    card, scoring = model.card, chosen_scoring(model.card, found.settings)
    staining = _staining(found.image) if card.traits.measures_stains else None
    inputs = describe_inputs(found, model, precision, staining)
    method = f", method {found.settings.method}" if found.settings.method else ""
    methods = (
        f"Objects were found and classified with qpmihc {VERSION} and its model {model.name} "
        f"(hash {model.hash}{method}), at {card.pixel_size_um:g} µm a pixel and in {precision}. {card.traits.caveat}"
    )
    if found.settings.keep_unreadable:
        methods = f"{methods.strip()} Ink, blur and folds were not looked for."
    return image_info(
        found,
        task=card.task,
        classes=visible_classes(card),
        target=card.target,
        model=model.name,
        model_hash=model.hash,
        denominator=card.denominator or None,
        methods=" ".join(
            [methods.strip(), *(step.description for step in (staining, scoring) if step)]
        ),
        staining=staining,
        scoring=scoring,
        fingerprint=digest(inputs),
        inputs=inputs,
    )


def _staining(image: ImageInput) -> Staining:
    """What the user set in QuPath. What QuPath has by default is nobody's judgement of this slide."""
    stains = image.entry.stains() if image.entry else None
    if stains is None:
        return Staining()
    vectors = stains.vectors if stains.own_vectors else {}
    return staining_as_set(
        vectors, stains.background if stains.own_background else None, image.label
    )


def _with_tissue(regions: Objects, tissue: Geometry) -> Objects:
    """A lone region holds all the tissue, which spares an overlay of two slide-wide outlines."""
    return (
        regions.assign(tissue=GeoSeries([tissue]))
        if len(regions) == 1
        else with_tissue(regions, tissue)
    )
