"""What the runner asks of a source of objects, and of the job that it makes for each image.

A job's steps can run in any process that sees the slide and the result folder, and can be run twice without harm.
"""

import shutil
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol, TypeVar

from qpmihc.core.errors import InputError
from qpmihc.core.files import remove
from qpmihc.core.progress import Advance, progress
from qpmihc.inputs.images import ImageInput
from qpmihc.inputs.settings import Settings
from qpmihc.results.corrections import write_for_qupath
from qpmihc.results.pictures import Picture, write_pictures
from qpmihc.results.record import ImageRecord, Record
from qpmihc.results.store import ImageInfo, ImageResult, write_image
from qpmihc.slides.slide import Slide
from qpmihc.study.pools import Pool

Item = TypeVar("Item")
Value = TypeVar("Value")

Seconds = dict[str, float]
"""Time spent in each stage."""


class Unwritable(InputError):
    """The result folder is full or gone, so no other image can be finished either."""


class ImageSlot(NamedTuple):
    """An image's place in the result folder."""

    image: ImageInput
    work: Path
    """A private folder for its chunks, and for its result until that is whole."""
    earlier: ImageInfo | None
    """What an earlier run left for it, if that is whole."""

    def holds(self, fingerprint: str) -> bool:
        return self.earlier is not None and self.earlier.fingerprint == fingerprint


class Finished(NamedTuple):
    staged: Path
    """The image's result files, whole, waiting to be moved into place."""
    info: ImageInfo
    seconds: Seconds


class Job(Protocol):
    @property
    def slot(self) -> ImageSlot: ...

    @property
    def size(self) -> float:
        """How much work it is, in its source's unit."""

    @property
    def is_large(self) -> bool:
        """Whether its objects take enough memory to be rationed."""

    def reusable(self) -> ImageInfo | None:
        """The earlier result's description, brought up to date, if its objects are still right."""

    def run(self, pool: Pool, advance: Advance) -> Finished:
        """The image from start to end. The calling thread only waits; the pool does the work."""


class Source(ABC):
    """Where a study's objects come from: a model, or files that hold them already."""

    activity: ClassVar[str]
    unit: ClassVar[str]
    fails_late: ClassVar[bool] = False
    """Whether input can pass `prepare` and still prove unusable. Old results then stay until an image is done."""

    images: Sequence[ImageInput]
    settings: Settings
    origin: Path | None
    """The input that the result folder belongs to."""
    missing: Sequence[ImageRecord] = ()
    """Images that have no objects to give, and that the tables must name all the same."""

    @abstractmethod
    def new_record(self, out: Path, earlier: Record | None) -> Record:
        """The record of this run, without its images. Refuses a folder that holds the other kind of result."""

    @abstractmethod
    def prepare(
        self, pool: Pool, slots: Sequence[ImageSlot], record: Record, out: Path
    ) -> Sequence[Job | Exception]:
        """Check every image before any is analysed, so that trouble shows in the first minute and not the last."""

    def published(self, folder: Path, image: ImageInput) -> None:  # noqa: B027
        """Called once an image's result is in its folder. An InputError fails that image."""


def check_each(
    pool: Pool, check: Callable[[Item], Value], items: Sequence[Item]
) -> list[Value | Exception]:
    """For each item in order, what `check` returns or what it raises."""
    outcomes = {}
    with progress("Checking", len(items), "images") as advance:
        for (number, _), outcome in pool.map(partial(_attempt, check), list(enumerate(items))):
            outcomes[number] = outcome
            advance(1)
    return [outcomes[number] for number in range(len(items))]


def _attempt(check: Callable[[Item], Value], numbered: tuple[int, Item]) -> Value | Exception:
    try:
        return check(numbered[1])
    except Exception as error:
        return error


def stage(result: ImageResult, pixels: Slide | list[Picture] | None, work: Path) -> Path:
    """Write a measured result into a new folder under `work`, and return that."""
    folder = work / f"staged-{uuid.uuid4().hex[:8]}"
    folder.mkdir(parents=True)
    is_drawn = result.objects["object_type"] == "annotation"
    detections = result.objects[~is_drawn] if is_drawn.any() else result.objects
    with ThreadPoolExecutor(1) as beside:
        for_qupath = beside.submit(
            write_for_qupath, folder, detections, None if result.info.is_imported else detections
        )
        write_pictures(folder, result, pixels)
        write_image(folder, result)
        for_qupath.result()
    return folder


def clear_staged(work: Path) -> None:
    """Remove unfinished results, and the scratch files that a killed run left."""
    for staged in work.glob("staged-*"):
        shutil.rmtree(staged, ignore_errors=True)
    for scratch in work.glob(".part-*"):
        remove(scratch)


@contextmanager
def timed(seconds: Seconds, step: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds[step] = time.perf_counter() - started


@contextmanager
def writing(work: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        clear_staged(work)
        raise Unwritable(
            f"Nothing more can be written to {work} ({error}). Free some disk space, or reconnect the drive, and run "
            "the same command again: it goes on from the finished work."
        ) from error
