"""Send each image's steps to the pool, and keep the result folder and its record true at every moment."""

import traceback
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unicodedata import normalize

from qpmihc.core.errors import InputError
from qpmihc.core.files import write_text
from qpmihc.core.objects import Objects
from qpmihc.core.progress import Advance, progress, say
from qpmihc.inputs.images import ImageInput
from qpmihc.inputs.settings import Settings
from qpmihc.inputs.survey import NoRegion
from qpmihc.inputs.tma import cases_of_cores
from qpmihc.models.folder import Model
from qpmihc.results import folder
from qpmihc.results.corrections import collect
from qpmihc.results.record import ImageRecord, Record, write_record
from qpmihc.results.store import ImageInfo, write_info
from qpmihc.study.detecting import Finished, Job, Unwritable, clear_staged, find, finish, plan, prepare
from qpmihc.study.pools import Pool

_SLIDE_MM2 = 5.0
"""From this area on, an image's objects take enough memory to be rationed."""
_MOST_AT_ONCE = 512
_REASONS_SHOWN = 5


@dataclass
class Dispatch:
    pool: Pool
    out: Path
    record: Record
    model: Model

    def __post_init__(self) -> None:
        self.rows = {row.key: row for row in self.record.images}

    def analyse(self, images: Sequence[ImageInput]) -> None:
        earlier = {image.key: folder.earlier_info(self._folder(image.key)) for image in images}
        jobs = self._prepare(images, earlier)
        # The record goes first: it holds the folders' names, and marks the folder as ours.
        write_record(self.out, self.record)
        current = [job for job in jobs if (info := earlier[job.key]) and info.fingerprint == job.info.fingerprint]
        for job in current:
            self._reuse(job, earlier[job.key])
        self._withdraw_the_rest()
        if current:
            say(f"Already done and unchanged: {len(current)} of {len(images)} images.")
        try:
            self._run_all([job for job in jobs if self.rows[job.key].status == "pending"])
        finally:
            with suppress(OSError):
                write_record(self.out, self.record)

    def _folder(self, key: str) -> Path:
        return self.out / "images" / self.rows[key].folder

    def _prepare(self, images: Sequence[ImageInput], earlier: dict[str, ImageInfo | None]) -> list[Job]:
        """Check every image before any is analysed, so that trouble shows in the first minute and not the last."""
        tasks = [
            (image, self.out / "work" / "images" / self.rows[image.key].folder, earlier[image.key]) for image in images
        ]
        outcomes: dict[str, Job | Exception] = {}
        with progress("Checking", len(images), "images") as advance:
            for (image, *_), outcome in self.pool.map(partial(_try_prepare, self.record.settings, self.model), tasks):
                outcomes[image.key] = outcome
                advance(1)
        troubles = [(image, error) for image in images if isinstance(error := outcomes[image.key], Exception)]
        if len(troubles) == len(images):
            reasons = [_explain(image.label, error) for image, error in troubles[:_REASONS_SHOWN]]
            more = [f"... and {len(images) - len(reasons)} more."] * (len(images) > len(reasons))
            raise InputError("\n".join(["No image can be analysed."] * (len(images) > 1) + reasons + more))
        for image, error in troubles:
            self.rows[image.key].note_cases(image, self.record.settings.case_key)
            self._note_failure(self.rows[image.key], error)
        jobs = [job for image in images if isinstance(job := outcomes[image.key], Job)]
        for job in jobs:
            self.rows[job.key].case, self.rows[job.key].core_cases = job.info.case, cases_of_cores(job.survey.cores)
        return jobs

    def _reuse(self, job: Job, earlier: ImageInfo | None) -> None:
        """The objects are still right. The name, the case, the metadata or the paths may be new."""
        assert earlier
        info = job.info.model_copy(update={"flags": earlier.flags})
        folder.restore(self._folder(job.key))
        if info != earlier:
            write_info(self._folder(job.key), info)
        self.rows[job.key].reused = True
        self._note_done(job, info)

    def _withdraw_the_rest(self) -> None:
        """Take every result that is not known to be current out of the tables' reach, and the old tables with them."""
        current = {row.folder for row in self.record.having("done")}
        # Some of a Mac's drives list an accented letter as two characters.
        stale = [path for path in self.out.glob("images/*") if normalize("NFC", path.name) not in current]
        if stale or self.record.having("pending"):
            folder.remove_tables(self.out)
        if withdrawn := [
            row.name for row in self.record.having("outdated") if folder.is_in_tables(self._folder(row.key))
        ]:
            say(f"Left out of the tables, being gone from the input or run with other settings: {', '.join(withdrawn)}")
        for path in stale:
            folder.set_aside(path)

    def _run_all(self, jobs: list[Job]) -> None:
        running: dict[Future[Finished], Job] = {}
        total = sum(job.area_mm2 for job in jobs)
        with progress("Analysing", total, "mm²") as advance, ThreadPoolExecutor(_MOST_AT_ONCE) as drivers:
            try:
                for job in jobs:
                    while not self._has_room([*running.values(), job]):
                        self._collect(running)
                    running[drivers.submit(self._drive, job, advance)] = job
                while running:
                    self._collect(running)
            finally:
                self.pool.stopped.set()

    def _has_room(self, jobs: list[Job]) -> bool:
        tasks, slides = self.pool.capacity()
        return len(jobs) <= tasks + 1 and sum(job.area_mm2 > _SLIDE_MM2 for job in jobs) <= slides

    def _drive(self, job: Job, advance: Advance) -> Finished:
        """One image from start to end. This thread only waits; the pool does the work."""
        chunks = self.pool.call(plan, job)
        share = job.area_mm2 / sum(chunk.area_mm2 for chunk in chunks)
        left = [chunk for chunk in chunks if not job.checkpoints.has(chunk.key)]
        if len(left) < len(chunks):
            say(f"{job.survey.image.label}: {len(chunks) - len(left)} of its {len(chunks)} parts are already done.")
            advance(job.area_mm2 - share * sum(chunk.area_mm2 for chunk in left))
        seconds: Counter[str] = Counter()
        at_hand: dict[str, Objects] | None = None if self.pool.is_remote else {}
        for chunk, spent in self.pool.map(partial(find, job, at_hand=at_hand), left):
            seconds.update(spent)
            advance(share * chunk.area_mm2)
        if job.area_mm2 > _SLIDE_MM2:
            say(f"{job.survey.image.label}: measuring and saving.")
        keys = [chunk.key for chunk in chunks]
        finished = self.pool.call(finish, job, keys, at_hand)
        job.checkpoints.keep_only(keys)
        seconds.update(finished.seconds)
        return finished._replace(seconds=dict(seconds))

    def _collect(self, running: dict[Future[Finished], Job]) -> None:
        for future in wait(running, 1.0, FIRST_COMPLETED).done:
            job = running.pop(future)
            job.survey.close_slide()
            row = self.rows[job.key]
            try:
                finished = future.result()
            except (Unwritable, CancelledError):
                raise
            except Exception as error:
                self._note_failure(row, error)
            else:
                folder.publish(finished.staged, self._folder(job.key))
                row.seconds = {stage: round(spent, 4) for stage, spent in finished.seconds.items()}
                self._note_done(job, finished.info)
            write_record(self.out, self.record)

    def _note_done(self, job: Job, info: ImageInfo) -> None:
        row = self.rows[job.key]
        clear_staged(job.work)
        try:
            if entry := job.survey.image.entry:
                collect(self._folder(job.key), entry)
        except InputError as error:
            folder.set_aside(self._folder(job.key))
            self._note_failure(row, error)
            return
        row.status = "done"
        for flag in info.flags:
            say(f"Check {row.name}: {flag.message}" + " It is left out of its case's totals." * flag.excludes)

    def _note_failure(self, row: ImageRecord, error: Exception) -> None:
        row.status, row.message = "skipped" if isinstance(error, NoRegion) else "failed", _explain(row.name, error)
        if not isinstance(error, InputError | OSError):
            log = self.out / "work" / f"{row.folder}.log"
            write_text(log, "".join(traceback.format_exception(error)))
            row.message += f" The details are in {log}."
        say(f"{row.status.capitalize()}: {row.message}")


def _try_prepare(settings: Settings, model: Model, task: tuple[ImageInput, Path, ImageInfo | None]) -> Job | Exception:
    image, work, earlier = task
    try:
        return prepare(image, settings, model, work, earlier.fingerprint if earlier else None)
    except Exception as error:
        return error


def _explain(name: str, error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error) if name in str(error) else f"{name}: {error}"
    if type(error).__name__ in ("MemoryError", "KilledWorker"):
        return f"{name} ran out of memory, or its workers were killed. Use fewer workers, and run the command again."
    return f"{name} could not be analysed ({type(error).__name__}: {error})."
