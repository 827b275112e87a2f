"""The steps of one image: prepare it, find the objects of each chunk, then join, measure and write them.

Each step can run in any process that sees the slide and the result folder, and can be run twice without harm.
"""

import shutil
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from geopandas import GeoSeries

from qpmihc.core.errors import InputError
from qpmihc.core.flags import Flag
from qpmihc.core.geometry import Geometry
from qpmihc.core.machine import usable_cores
from qpmihc.core.objects import Objects
from qpmihc.inference.engine import Chunk, Detector
from qpmihc.inputs.images import ImageInput
from qpmihc.inputs.settings import Settings
from qpmihc.inputs.survey import Survey, survey
from qpmihc.models.appearance import check
from qpmihc.models.folder import Model
from qpmihc.models.readable import require_readable
from qpmihc.qupath.geojson_writer import write_parts
from qpmihc.results.measure import measure
from qpmihc.results.pictures import write_pictures
from qpmihc.results.store import ImageInfo, ImageResult, image_info, with_tissue, write_image
from qpmihc.slides.slide import Slide
from qpmihc.study.checkpoints import Checkpoints
from qpmihc.study.fingerprint import VERSION, describe_inputs, digest

Seconds = dict[str, float]
"""Time spent in each stage."""

_NO_TISSUE = Flag(code="no_tissue", message="No tissue was found in the regions. Check that they lie on the section.")


class Unwritable(InputError):
    """The result folder is full or gone, so no other image can be finished either."""


@dataclass(frozen=True)
class Job:
    survey: Survey
    model: Model
    info: ImageInfo
    work: Path
    """A private folder for this image's chunks, and for its result until that is whole."""
    area_mm2: float
    """The area to analyse: none where an earlier result is still right."""

    @property
    def key(self) -> str:
        return self.survey.image.key

    @property
    def detector(self) -> Detector:
        return _detector(self.model, self.survey.settings)

    @cached_property
    def checkpoints(self) -> Checkpoints:
        """A chunk's key covers its part of the regions, so chunks outlive an edit elsewhere in the image."""
        return Checkpoints(self.work, digest({**self.info.inputs, "regions": None}))


class Finished(NamedTuple):
    staged: Path
    """The image's result files, whole, waiting to be moved into place."""
    info: ImageInfo
    seconds: Seconds


def _detector(model: Model, settings: Settings) -> Detector:
    """Made where it is used, since a cluster's workers have GPUs that the machine running the command has not."""
    return Detector(model, settings.device, settings.tile_size, settings.method)


def device_name(model: Model, settings: Settings) -> str:
    return _detector(model, settings).device_name


def prepare(image: ImageInput, settings: Settings, model: Model, work: Path, earlier: str | None) -> Job:
    """Read the regions and check the slide. Tissue is looked for only if the `earlier` fingerprint is out of date."""
    found = survey(image, settings)
    require_readable(found.slide, model.card.pixel_size_um, model.card.traits.input_channels)
    info = _describe(found, model)
    pixels = 0 if info.fingerprint == earlier else found.area.area
    found.close_slide()
    return Job(found, model, info, work, pixels * info.pixel_size_um[0] * info.pixel_size_um[1] / 1e6)


def _describe(found: Survey, model: Model) -> ImageInfo:
    card, inputs = model.card, describe_inputs(found, model)
    method = f", method {found.settings.method}" if found.settings.method else ""
    return image_info(
        found,
        task=card.task,
        classes=card.classes,
        target=card.target,
        model=model.name,
        model_hash=model.hash,
        denominator=card.denominator or None,
        methods=f"Objects were found and classified with qpmihc {VERSION} and its model {model.name} "
        f"(hash {model.hash}{method}), at {card.pixel_size_um:g} µm a pixel. {card.traits.caveat}".strip(),
        fingerprint=digest(inputs),
        inputs=inputs,
    )


def plan(job: Job) -> list[Chunk]:
    return job.detector.plan(job.survey.slide, job.survey.area)


def find(job: Job, chunk: Chunk, at_hand: dict[str, Objects] | None = None) -> Seconds:
    """Save a chunk's pieces. Where one process does every step, keep them `at_hand` too, to spare reading them back."""
    seconds: Seconds = {}
    with _timed(seconds, "detect"):
        pieces = job.detector.process(job.survey.slide, chunk)
    with _timed(seconds, "checkpoint"), _writing(job.work):
        job.checkpoints.save(chunk.key, pieces)
    if at_hand is not None:
        at_hand[chunk.key] = pieces
    return seconds


def finish(job: Job, keys: list[str], at_hand: dict[str, Objects] | None = None) -> Finished:
    found, seconds, staged = job.survey, Seconds(), job.work / f"staged-{uuid.uuid4().hex[:8]}"
    with _timed(seconds, "checkpoint"):
        pieces = _gather(job, keys, at_hand or {})
    with _timed(seconds, "join"):
        findings = job.detector.join(found.slide, found.area, pieces)
        del pieces
        objects = findings.objects.assign(z=np.int32(job.info.z), t=np.int32(job.info.t))
        regions = _with_tissue(found.regions, findings.tissue)
    with _timed(seconds, "check"):
        appearance, tissue, unanalysed = job.model.card.appearance, findings.tissue, found.unanalysed
        flags = [_NO_TISSUE] if tissue.is_empty else check(appearance, found.slide, tissue)
    with _timed(seconds, "measure"):
        result = measure(
            ImageResult(job.info.model_copy(update={"flags": flags}), objects, regions, unanalysed),
            threads=usable_cores(),
        )
    with _timed(seconds, "write"), _writing(job.work):
        _write(staged, result, found.slide)
    return Finished(staged, result.info, seconds)


def _write(folder: Path, result: ImageResult, slide: Slide) -> None:
    folder.mkdir(parents=True)
    with ThreadPoolExecutor(1) as beside:
        for_qupath = beside.submit(write_parts, result.objects, folder / "detections.geojson")
        write_pictures(folder, result, slide)
        write_image(folder, result)
        for_qupath.result()


def _gather(job: Job, keys: list[str], at_hand: dict[str, Objects]) -> list[Objects]:
    """The pieces in the chunks' order, however they were found, so that sums and ties come out the same."""
    if len(at_hand) == len(keys):
        return [at_hand.pop(key) for key in keys]
    at_hand.clear()
    return [job.checkpoints.load(keys)]


def _with_tissue(regions: Objects, tissue: Geometry) -> Objects:
    """A lone region holds all the tissue, which spares an overlay of two slide-wide outlines."""
    return regions.assign(tissue=GeoSeries([tissue])) if len(regions) == 1 else with_tissue(regions, tissue)


def clear_staged(work: Path) -> None:
    for staged in work.glob("staged-*"):
        shutil.rmtree(staged, ignore_errors=True)


@contextmanager
def _timed(seconds: Seconds, stage: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds[stage] = time.perf_counter() - started


@contextmanager
def _writing(work: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        clear_staged(work)
        raise Unwritable(
            f"Nothing more can be written to {work} ({error}). Free some disk space, or reconnect the drive, and run "
            "the same command again: it goes on from the finished work."
        ) from error
