"""`run`: every image through the pipeline, doing only what the result folder does not hold yet."""

import time
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager
from pathlib import Path

from qpmihc.core.errors import InputError
from qpmihc.core.progress import say
from qpmihc.inputs.images import ImageInput
from qpmihc.inputs.settings import Settings
from qpmihc.models.folder import Model, save_model
from qpmihc.results.export import export
from qpmihc.results.folder import claim, slug
from qpmihc.results.record import ImageRecord, Record, write_record
from qpmihc.study.detecting import device_name
from qpmihc.study.pools import Pool, thread_pool
from qpmihc.study.runner import Dispatch


def run(
    images: Sequence[ImageInput],
    model: Model,
    out: Path,
    settings: Settings | None = None,
    *,
    partial: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Record:
    """Analyse the images into `out`, and write its tables and report. An image that fails does not stop the others.

    With `partial`, these are only some of a project's or folder's images, and the others' results stay in the
    tables if they were made with the same model and settings. If no image can be analysed, nothing changes.
    """
    started, settings, out, source = time.perf_counter(), settings or Settings(), out.absolute(), images[0].source
    with claim(out, source) as earlier:
        if earlier and earlier.images and not earlier.model:
            raise InputError(f"{out} holds what `qpmihc spatial` measured. Give another --out, so that it stays.")
        record = Record(
            source=str(source) if source else None, model=model.name, model_hash=model.hash, settings=settings
        )
        record.images = list_images(images, record, earlier, out, partial)
        try:
            with _open_pool(workers, scheduler, settings.device) as pool:
                model = _share(model, pool, out / "work" / "model") if pool.is_remote else model
                record.device = pool.call(device_name, model, settings)
                say(f"Model {model.name} on {record.device}.")
                record.seconds["start"] = time.perf_counter() - started
                Dispatch(pool, out, record, model).analyse(images)
        except CancelledError:
            raise InputError("The workers were lost. Run the same command again to go on from here.") from None
        record.seconds["images"] = time.perf_counter() - started - record.seconds["start"]
        export(out, failures=record.failures())
        record.seconds["tables"] = time.perf_counter() - started - sum(record.seconds.values())
        write_record(out, record)
    return record


def _open_pool(workers: int | None, scheduler: str | None, device: str) -> AbstractContextManager[Pool]:
    if workers and scheduler:
        raise InputError("--workers starts workers here, and --scheduler uses a cluster's. Give one of them.")
    if not (workers or scheduler):
        return thread_pool()
    from qpmihc.study.cluster import local_pool, scheduler_pool

    return local_pool(workers, device) if workers else scheduler_pool(str(scheduler))


def _share(model: Model, pool: Pool, folder: Path) -> Model:
    from qpmihc.study.cluster import SharedModel

    save_model(model, folder / model.hash)
    if not pool.call(Path.is_dir, folder / model.hash):
        raise InputError(f"The workers cannot see {folder}. Put --out and the slides on a file system that they share.")
    return SharedModel(model.card, model.weights, folder / model.hash)


def list_images(
    images: Sequence[ImageInput], record: Record, earlier: Record | None, out: Path, partial: bool
) -> list[ImageRecord]:
    """A row for each image of this run and of earlier ones. Each keeps the folder that it was first given."""
    rows = {row.key: row for row in (earlier.images if earlier else [])}
    alike = earlier and earlier.model_hash == record.model_hash and earlier.settings.same_results(record.settings)
    if not (partial and alike):
        rows = {key: row.model_copy(update={"status": "outdated", "message": ""}) for key, row in rows.items()}
    taken = {row.folder.casefold() for row in rows.values()} | {path.name.casefold() for path in out.glob("images/*")}
    for image in images:
        folder = rows[image.key].folder if image.key in rows else slug(image.name, taken)
        taken.add(folder.casefold())
        rows[image.key] = ImageRecord(name=image.label, key=image.key, folder=folder)
    return list(rows.values())
