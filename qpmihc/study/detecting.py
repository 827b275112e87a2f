"""A model as the source of a study's objects: each image is searched chunk by chunk, then joined and measured."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from geopandas import GeoSeries

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Geometry
from qpmihc.core.machine import usable_cores
from qpmihc.core.objects import Objects
from qpmihc.core.progress import Advance, say
from qpmihc.core.scoring import graded
from qpmihc.inference.engine import Chunk, Detector
from qpmihc.inputs.images import ImageInput
from qpmihc.inputs.settings import Settings
from qpmihc.inputs.survey import Survey, survey
from qpmihc.models.folder import Model, save_model
from qpmihc.models.outline_colors import in_class_colors, visible_classes
from qpmihc.models.readable import require_readable
from qpmihc.results.corrections import collect
from qpmihc.results.measure import measure
from qpmihc.results.record import Record
from qpmihc.results.store import ImageInfo, ImageResult, image_info, with_tissue
from qpmihc.slides.staining import Staining, staining_as_set
from qpmihc.spatial.settings import SpatialSettings
from qpmihc.study.checkpoints import Checkpoints
from qpmihc.study.classifying import check_choices, chosen_scoring, with_gates
from qpmihc.study.fingerprint import VERSION, describe_inputs, digest
from qpmihc.study.jobs import Finished, Seconds, Slot, Source, check_each, stage, timed, writing
from qpmihc.study.pools import Pool

_LARGE_MM2 = 5.0


@dataclass(frozen=True)
class DetectionJob:
    slot: Slot
    survey: Survey
    model: Model
    info: ImageInfo
    size: float
    """The mm² to analyse: none where an earlier result is still right."""

    @property
    def is_large(self) -> bool:
        return self.size > _LARGE_MM2

    @property
    def detector(self) -> Detector:
        return _detector(self.model, self.survey.settings, self.info.staining)

    @cached_property
    def checkpoints(self) -> Checkpoints:
        """A chunk's key covers its part of the regions, so chunks outlive an edit elsewhere, and new cutoffs."""
        return Checkpoints(self.slot.work, digest({**self.info.inputs, "regions": None, "classes": None}))

    def reusable(self) -> ImageInfo | None:
        """The name, the case, the metadata or the paths may be new."""
        if self.slot.earlier and self.slot.holds(self.info.fingerprint):
            found_out = ("flags", "staining", "classes", "gates", "target", "methods")
            return self.info.model_copy(update={name: getattr(self.slot.earlier, name) for name in found_out})
        return None

    def run(self, pool: Pool, advance: Advance) -> Finished:
        try:
            chunks = pool.call(self._plan)
            at_hand: dict[str, Objects] | None = None if pool.is_remote else {}
            seconds = self._find_all(chunks, at_hand, pool, advance)
            if self.is_large:
                say(f"{self.slot.image.label}: measuring and saving.")
            keys = [chunk.key for chunk in chunks]
            finished = pool.call(self._finish, keys, at_hand, chunks[0].staining)
        finally:
            self.survey.close_slide()
        self.checkpoints.keep_only(keys)
        seconds.update(finished.seconds)
        return finished._replace(seconds=dict(seconds))

    def _plan(self) -> list[Chunk]:
        return self.detector.plan(self.survey.slide, self.survey.area)

    def _find_all(
        self, chunks: list[Chunk], at_hand: dict[str, Objects] | None, pool: Pool, advance: Advance
    ) -> Counter[str]:
        """Search the chunks that no earlier run finished. Returns the time spent in each stage."""
        share = self.size / sum(chunk.area_mm2 for chunk in chunks)
        left = [chunk for chunk in chunks if not self.checkpoints.has(chunk.key)]
        if len(left) < len(chunks):
            say(f"{self.slot.image.label}: {len(chunks) - len(left)} of its {len(chunks)} parts are already done.")
            advance(self.size - share * sum(chunk.area_mm2 for chunk in left))
        seconds: Counter[str] = Counter()
        for chunk, spent in pool.map(partial(self._find, at_hand=at_hand), left):
            seconds.update(spent)
            advance(share * chunk.area_mm2)
        return seconds

    def _find(self, chunk: Chunk, at_hand: dict[str, Objects] | None) -> Seconds:
        """Save a chunk's pieces. Where one process does every step, they stay `at_hand`, to spare reading them back."""
        device, precision = _hardware(self.model, self.survey.settings)
        if precision != self.info.inputs["precision"]:
            raise InputError(
                f"A worker on {device} computes in {precision}, and another in {self.info.inputs['precision']}, which "
                "changes borderline cells. Use workers of one kind, and run the same command again."
            )
        seconds: Seconds = {}
        with timed(seconds, "detect"):
            pieces = self.detector.process(self.survey.slide, chunk)
        with timed(seconds, "checkpoint"), writing(self.slot.work):
            self.checkpoints.save(chunk.key, pieces)
        if at_hand is not None:
            at_hand[chunk.key] = pieces
        return seconds

    def _finish(self, keys: list[str], at_hand: dict[str, Objects] | None, staining: Staining | None) -> Finished:
        found, settings, seconds = self.survey, self.survey.settings, Seconds()
        with timed(seconds, "checkpoint"):
            pieces = self._gather(keys, at_hand or {})
        with timed(seconds, "join"):
            findings = self.detector.join(found.slide, found.area, pieces)
            del pieces
            objects = findings.objects.assign(z=np.int32(self.info.z), t=np.int32(self.info.t))
            objects = in_class_colors(objects, self.info.classes)
            regions = _with_tissue(found.regions, findings.tissue)
        with timed(seconds, "check"):
            flags, unanalysed = self.detector.flags(found.slide, findings), found.unanalysed
        with timed(seconds, "measure"):
            info = self.info.model_copy(update={"flags": flags, "staining": staining})
            objects = graded(objects, info.scoring, info.classes) if info.scoring else objects
            result = ImageResult(info, objects, regions, unanalysed, unreadable=findings.unreadable)
            spatial = SpatialSettings(include_derived=bool(settings.gates), hot_spot_cells=settings.hot_spot_cells)
            result = measure(with_gates(result, settings.gates, info.classes), spatial, usable_cores())
        with timed(seconds, "write"), writing(self.slot.work):
            staged = stage(result, found.slide, self.slot.work)
        return Finished(staged, result.info, seconds)

    def _gather(self, keys: list[str], at_hand: dict[str, Objects]) -> list[Objects]:
        """The pieces in the chunks' order, however they were found, so that sums and ties come out the same."""
        if len(at_hand) == len(keys):
            return [at_hand.pop(key) for key in keys]
        at_hand.clear()
        return [self.checkpoints.load(keys)]


class ModelSource(Source):
    activity, unit = "Analysing", "mm²"

    def __init__(self, images: Sequence[ImageInput], model: Model, settings: Settings) -> None:
        check_choices(model.card, settings)
        self.images, self.model, self.settings, self.origin = images, model, settings, images[0].source

    def new_record(self, out: Path, earlier: Record | None) -> Record:
        if earlier and earlier.images and not earlier.model:
            raise InputError(f"{out} holds what `qpmihc spatial` measured. Give another --out, so that it stays.")
        record = Record(model=self.model.name, model_hash=self.model.hash, settings=self.settings)
        if earlier:
            record.device, record.precision = earlier.device, earlier.precision
        return record

    def prepare(
        self, pool: Pool, slots: Sequence[Slot], record: Record, out: Path
    ) -> Sequence[DetectionJob | Exception]:
        """Results from another kind of machine stay only if there is nothing to add, so that no study blends two."""
        model = _shared(self.model, pool, out / "work" / "model") if pool.is_remote else self.model
        device, precision = pool.call(_hardware, model, self.settings)
        if record.precision and record.precision != precision:
            jobs = check_each(pool, partial(_prepare, self.settings, model, record.precision), slots)
            if all(job.reusable() for job in jobs if isinstance(job, DetectionJob)):
                return jobs
            say(f"The earlier results were computed in {record.precision}, and cannot be mixed with this machine's.")
        record.device, record.precision = device, precision
        say(f"Model {model.name} on {device}, in {precision}.")
        return check_each(pool, partial(_prepare, self.settings, model, precision), slots)

    def published(self, folder: Path, image: ImageInput) -> None:
        if image.entry:
            collect(folder, image.entry)


def _detector(model: Model, settings: Settings, staining: Staining | None = None) -> Detector:
    """Made where it is used, since a cluster's workers have GPUs that the machine running the command has not."""
    return Detector(model, settings.device, settings.tile_size, settings.method, staining)


def _hardware(model: Model, settings: Settings) -> tuple[str, str]:
    """The device that the calling process would use, and the precision that it would compute in."""
    from qpmihc.inference.device import choose_device, precision_of

    return _detector(model, settings).device_name, precision_of(model.card, choose_device(settings.device))


def _shared(model: Model, pool: Pool, folder: Path) -> Model:
    from qpmihc.study.cluster import SharedModel

    save_model(model, folder / model.hash)
    return SharedModel(model.card, model.weights, folder / model.hash)


def _prepare(settings: Settings, model: Model, precision: str, slot: Slot) -> DetectionJob:
    """Read the regions and check the slide. Tissue is looked for only if the earlier result is out of date."""
    found = survey(slot.image, settings)
    require_readable(found.slide, model.card.pixel_size_um, model.card.traits.input_channels)
    info = _describe(found, model, precision)
    pixels = 0 if slot.holds(info.fingerprint) else found.area.area
    found.close_slide()
    return DetectionJob(slot, found, model, info, pixels * info.pixel_size_um[0] * info.pixel_size_um[1] / 1e6)


def _describe(found: Survey, model: Model, precision: str) -> ImageInfo:
    card, scoring = model.card, chosen_scoring(model.card, found.settings)
    staining = _staining(found.image) if card.traits.measures_stains else None
    inputs = describe_inputs(found, model, precision, staining)
    method = f", method {found.settings.method}" if found.settings.method else ""
    methods = (
        f"Objects were found and classified with qpmihc {VERSION} and its model {model.name} "
        f"(hash {model.hash}{method}), at {card.pixel_size_um:g} µm a pixel and in {precision}. {card.traits.caveat}"
    )
    return image_info(
        found,
        task=card.task,
        classes=visible_classes(card),
        target=card.target,
        model=model.name,
        model_hash=model.hash,
        denominator=card.denominator or None,
        methods=" ".join([methods.strip(), *(step.description for step in (staining, scoring) if step)]),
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
    return staining_as_set(vectors, stains.background if stains.own_background else None, image.label)


def _with_tissue(regions: Objects, tissue: Geometry) -> Objects:
    """A lone region holds all the tissue, which spares an overlay of two slide-wide outlines."""
    return regions.assign(tissue=GeoSeries([tissue])) if len(regions) == 1 else with_tissue(regions, tissue)
