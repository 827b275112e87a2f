"""The one runner: each image's job goes to the pool, and the result folder and its record stay true at every moment."""

import time
import traceback
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from qpmihc.core.errors import InputError
from qpmihc.core.files import write_text
from qpmihc.core.progress import progress, say
from qpmihc.inputs.survey import NoRegion
from qpmihc.results import folder
from qpmihc.results.folder import image_folder
from qpmihc.results.record import ImageRecord, Record, write_record
from qpmihc.results.result import Result
from qpmihc.results.store import ImageInfo, write_info
from qpmihc.study.jobs import Finished, ImageSlot, Job, Source, Unwritable, clear_staged
from qpmihc.study.pools import Pool, open_pool
from qpmihc.study.roster import counted_twice, keep_the_others, list_images

_MOST_AT_ONCE = 512
_REASONS_SHOWN = 5


def run_study(
    source: Source,
    out: Path,
    *,
    partial: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    before_tables: Callable[[Record], None] = lambda record: None,
) -> Result:
    """Bring `out` up to date with a source, doing only what it does not hold yet, and write its tables and report.

    An image that fails does not stop the others. If none can be done, `out` keeps what it had. With `partial`, the
    source has only some of a project's or folder's images, and the others' results may stay in the tables.
    `before_tables` is called once the images are done, while the folder is still claimed.
    """
    started, out = time.perf_counter(), out.absolute()
    with folder.claim(out, source.origin) as earlier:
        record = source.new_record(out, earlier)
        record.source = str(source.origin.absolute()) if source.origin else None
        record.images = list_images(source.images, earlier, out)
        try:
            with open_pool(workers, scheduler, source.settings.device, out) as pool:
                record.seconds["start"] = time.perf_counter() - started
                _Runner(source, pool, out, record, earlier if partial else None).run()
        except CancelledError:
            raise InputError(
                "The workers were lost. Run the same command again to go on from here."
            ) from None
        before_tables(record)
        record.seconds["images"] = time.perf_counter() - started - record.seconds["start"]
        result = folder.write_tables(out, record)
        record.seconds["tables"] = time.perf_counter() - started - sum(record.seconds.values())
        write_record(out, record)
    return result


class _Runner:
    def __init__(
        self, source: Source, pool: Pool, out: Path, record: Record, continued: Record | None
    ) -> None:
        """`continued` is the record whose other images may keep their results."""
        self.source, self.pool, self.out, self.record, self.continued = (
            source,
            pool,
            out,
            record,
            continued,
        )
        by_key = {row.key: row for row in record.images}
        self.rows = {image.key: by_key[image.key] for image in source.images}
        self.has_taken_over = False

    def run(self) -> None:
        jobs, reused = self._prepare(), 0
        for job in jobs:
            if info := job.reusable():
                self._reuse(job, info)
                reused += 1
        if reused:
            say(f"Already done and unchanged: {reused} of {len(self.rows)} images.")
        if jobs and not self.source.fails_late:
            self._take_over()
        try:
            self._run_all([job for job in jobs if self._row(job).status == "pending"])
            if not self.has_taken_over:
                raise InputError(self._why_nothing_was_done())
            self._fail_repeats()
        finally:
            if self.has_taken_over:
                with suppress(OSError):
                    write_record(self.out, self.record)

    def _row(self, job: Job) -> ImageRecord:
        return self.rows[job.slot.image.key]

    def _work(self, row: ImageRecord) -> Path:
        return self.out / "work" / "images" / row.folder

    def _prepare(self) -> list[Job]:
        slots = [
            ImageSlot(image, self._work(row), folder.earlier_info(image_folder(self.out, row)))
            for image, row in zip(self.source.images, self.rows.values(), strict=True)
        ]
        jobs = []
        for slot, outcome in zip(
            slots, self.source.prepare(self.pool, slots, self.record, self.out), strict=True
        ):
            row = self.rows[slot.image.key]
            row.note_cases(slot.image, self.record.settings.case_key)
            if isinstance(outcome, Exception):
                self._note_failure(row, outcome)
            else:
                jobs.append(outcome)
        return jobs

    def _take_over(self) -> None:
        """Make the folder this run's. The old tables go first, so that the new record never stands beside them."""
        if self.has_taken_over:
            return
        folder.remove_tables(self.out)
        if self.continued:
            keep_the_others(self.record, self.continued, self.source.images[0], self.out)
        self.record.add_missing(self.source.missing)
        write_record(self.out, self.record)
        self.has_taken_over = True
        outdated = self.record.having("outdated")
        if names := [
            row.name for row in outdated if folder.is_in_tables(image_folder(self.out, row))
        ]:
            say(
                f"Left out of the tables, being gone from the input or run with other settings: {', '.join(names)}"
            )
        for row in self.rows.values():
            if row.message:
                _say_failure(row)

    def _reuse(self, job: Job, info: ImageInfo) -> None:
        self._take_over()
        own = image_folder(self.out, self._row(job))
        folder.restore(own)
        if info != job.slot.earlier:
            write_info(own, info)
        self._row(job).reused = True
        self._note_done(job, info)

    def _run_all(self, jobs: list[Job]) -> None:
        running: dict[Future[Finished], Job] = {}
        total = sum(job.size for job in jobs)
        with (
            progress(self.source.activity, total, self.source.unit) as advance,
            ThreadPoolExecutor(_MOST_AT_ONCE) as drivers,
        ):
            try:
                for job in jobs:
                    while not self._has_room([*running.values(), job]):
                        self._collect(running)
                    running[drivers.submit(job.run, self.pool, advance)] = job
                while running:
                    self._collect(running)
            finally:
                self.pool.stopped.set()

    def _has_room(self, jobs: list[Job]) -> bool:
        tasks, slides = self.pool.capacity()
        return len(jobs) <= tasks + 1 and sum(job.is_large for job in jobs) <= slides

    def _collect(self, running: dict[Future[Finished], Job]) -> None:
        for future in wait(running, 1.0, FIRST_COMPLETED).done:
            job = running.pop(future)
            row = self._row(job)
            try:
                finished = future.result()
            except (Unwritable, CancelledError):
                raise
            except Exception as error:
                self._note_failure(row, error)
            else:
                self._take_over()
                if folder.is_in_tables(image_folder(self.out, row)):
                    with suppress(
                        InputError
                    ):  # the corrections of the old objects; a fault shows again below
                        self.source.published(image_folder(self.out, row), job.slot.image)
                folder.publish(finished.staged, image_folder(self.out, row))
                row.seconds = {step: round(spent, 4) for step, spent in finished.seconds.items()}
                self._note_done(job, finished.info)
            if self.has_taken_over:
                write_record(self.out, self.record)

    def _note_done(self, job: Job, info: ImageInfo) -> None:
        row = self._row(job)
        clear_staged(job.slot.work)
        try:
            self.source.published(image_folder(self.out, row), job.slot.image)
        except InputError as error:
            self._note_failure(row, error)
        else:
            row.status, row.case = "done", info.case

    def _fail_repeats(self) -> None:
        for first, second in list(counted_twice(self.record, self.out)):
            if first.status == second.status == "done":
                message = (
                    f"{second.name} is the same slide as {first.name}, and their regions overlap, so its cells would "
                    "count twice in one case. Remove one of them from the project."
                )
                self._note_failure(second, InputError(message))

    def _note_failure(self, row: ImageRecord, error: Exception) -> None:
        row.status = "skipped" if isinstance(error, NoRegion) else "failed"
        row.message = _explain(row.name, error)
        if not isinstance(error, InputError | OSError):
            log = self.out / "work" / f"{row.folder}.log"
            write_text(log, "".join(traceback.format_exception(error)))
            row.message += f" The details are in {log}."
        if self.has_taken_over:
            _say_failure(row)

    def _why_nothing_was_done(self) -> str:
        rows = sorted(self.rows.values(), key=lambda row: row.status != "failed")
        lines = [row.message for row in rows[:_REASONS_SHOWN]]
        if len(rows) > 1:
            lines.insert(0, "No image can be analysed.")
        if len(rows) > _REASONS_SHOWN:
            lines.append(f"... and {len(rows) - _REASONS_SHOWN} more.")
        return "\n".join(lines)


def _say_failure(row: ImageRecord) -> None:
    say(f"{row.status.capitalize()}: {row.message}")


def _explain(name: str, error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error) if name in str(error) else f"{name}: {error}"
    if type(error).__name__ in ("MemoryError", "KilledWorker"):
        return f"{name} ran out of memory, or its workers were killed. Use fewer workers, and run the command again."
    return f"{name} could not be analysed ({type(error).__name__}: {error})."
