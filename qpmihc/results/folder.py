"""The result folder: who may write to it, what each image's folder is called, and how a result gets there."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from qpmihc.core.errors import InputError
from qpmihc.core.files import move, remove, visible_in
from qpmihc.core.flags import parse_accepted
from qpmihc.results.corrections import CORRECTIONS, is_of
from qpmihc.results.export import EXPORTED, export
from qpmihc.results.record import ImageRecord, Record, read_record, write_record
from qpmihc.results.result import Result
from qpmihc.results.store import DETECTIONS, INFO, REGIONS, ImageInfo, read_info, write_info
from qpmihc.slides.open import IMAGE_SUFFIXES

BANDS, ANNDATA = "bands.geojson", "cells.h5ad"

_SET_ASIDE = "image.outdated.json"
_OPTIONAL = ("detections*.geojson", BANDS, ANNDATA, "points.tsv")
"""Files that one result has and the next may not."""
_LONGEST_SLUG = 40
"""Windows allows a whole path only 260 characters."""
_WINDOWS_DEVICES = re.compile(r"^(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)", re.IGNORECASE)


@contextmanager
def claim(out: Path, source: Path | None = None) -> Iterator[Record | None]:
    """Lock a folder that is new, empty or holds the results of this project or folder. Yields its last run's record."""
    _refuse_other_content(out)
    lock = FileLock(out / "work" / "lock")
    (out / "work").mkdir(parents=True, exist_ok=True)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another qpmihc command is writing to {out}. Wait for it to end, or give another --out."
        ) from None
    try:
        earlier = read_record(out)
        # A source that is no longer there has moved, and its results stay its own.
        if (
            source
            and earlier
            and earlier.source
            and Path(earlier.source).exists()
            and not source.samefile(earlier.source)
        ):
            raise InputError(
                f"{out} holds the results of {earlier.source}. Give another --out for {source}."
            )
        for unfinished in [*out.glob(".part-*"), *out.glob("images/*/.part-*")]:
            remove(unfinished)
        yield earlier
    finally:
        lock.release()


def _refuse_other_content(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is a file. Give a new or empty folder.")
    if not out.exists() or read_record(out):
        return
    held = _names_in(out)
    foreign = {name for name in _names_in(out / "work") if not name.endswith(".log")} - {
        "lock",
        "model",
        "images",
    }
    if (out / "work").is_dir() and not foreign:
        held -= {"work"}
    if held:
        raise InputError(
            f"--out {out} holds something other than qpmihc's results ({', '.join(sorted(held)[:3])}). "
            "Give a new or empty folder."
        )


def _names_in(folder: Path) -> set[str]:
    return {path.name for path in visible_in(folder)}


def slug(name: str, taken: Iterable[str] = ()) -> str:
    """A folder name that any system accepts, and that differs from those taken even where case is ignored."""
    suffix = next((suffix for suffix in IMAGE_SUFFIXES if name.lower().endswith(suffix)), "")
    plain = re.sub(r"[^\w.-]+", "_", unicodedata.normalize("NFKC", name[: len(name) - len(suffix)]))
    stem = _WINDOWS_DEVICES.sub(r"\1_", plain[:_LONGEST_SLUG].strip("._-")) or "image"
    used = {other.casefold() for other in taken}
    candidates = (stem if number == 1 else f"{stem}-{number}" for number in range(1, len(used) + 2))
    return next(candidate for candidate in candidates if candidate.casefold() not in used)


def image_folder(out: Path, row: ImageRecord) -> Path:
    return out / "images" / row.folder


def earlier_info(folder: Path) -> ImageInfo | None:
    """What an image's folder holds, be it in the tables or set aside. None if a file of it is lost or cut short."""
    try:
        for name in (DETECTIONS, REGIONS):
            pq.read_metadata(folder / name)
    except (OSError, ValueError):
        return None
    return _stored_info(folder) if any(folder.glob("detections*.geojson")) else None


def _stored_info(folder: Path) -> ImageInfo | None:
    for name in (INFO, _SET_ASIDE):
        if (folder / name).exists():
            try:
                return ImageInfo.model_validate_json((folder / name).read_bytes())
            except ValueError:
                return None
    return None


def is_in_tables(folder: Path) -> bool:
    return (folder / INFO).exists()


def write_tables(out: Path, record: Record) -> Result:
    """Write the tables and the report of a folder that is claimed. Only images that the record calls done count."""
    done = {row.folder for row in record.having("done")}
    for path in out.glob("images/*"):
        # Some of a Mac's drives list an accented letter as two characters.
        if unicodedata.normalize("NFC", path.name) not in done:
            set_aside(path)
    if lost := [
        row.name for row in record.having("done") if not is_in_tables(image_folder(out, row))
    ]:
        raise InputError(
            f"{out} has lost the result of {', '.join(lost)}. Give the command that made it again."
        )
    return Result(out, record, export(out, record.failures(), record.settings.compare))


def renew_tables(
    out: Path, record: Record, accept: Sequence[str] = (), compare: str | None = None
) -> Result:
    """As `write_tables`, with further flags accepted or another comparison. Both are recorded."""
    if accept or compare:
        remove_tables(out)
        for row in record.having("done"):
            info = read_info(image_folder(out, row))
            accepted = parse_accepted([*info.accepted, *accept])
            write_info(image_folder(out, row), info.model_copy(update={"accepted": accepted}))
        changes = {
            "accept": parse_accepted([*record.settings.accept, *accept]),
            "compare": compare or record.settings.compare,
        }
        record.settings = record.settings.model_copy(update=changes)
        write_record(out, record)
    return write_tables(out, record)


def remove_tables(out: Path) -> None:
    """The likeliest to be open in Excel go first, so that a refusal leaves the others."""
    for name in ("cases.csv", "measurements.xlsx", *EXPORTED):
        remove(out / name)


def set_aside(folder: Path) -> None:
    """Take a result out of the tables. Its files stay, and serve again if its inputs return to what they were."""
    if is_in_tables(folder):
        move(folder / INFO, folder / _SET_ASIDE)


def restore(folder: Path) -> None:
    if (folder / _SET_ASIDE).exists():
        move(folder / _SET_ASIDE, folder / INFO)


def publish(staged: Path, folder: Path) -> None:
    """Move a whole result into an image's folder, `image.json` last. The user's corrections stay.

    If the folder held another image, as after a project was made anew, its corrections are put aside under its name.
    """
    folder.mkdir(parents=True, exist_ok=True)
    before, now = _stored_info(folder), _stored_info(staged)
    if (
        before
        and now
        and (folder / CORRECTIONS).exists()
        and not is_of(before, now.name, Path(now.path or ""))
    ):
        move(folder / CORRECTIONS, folder / f"corrections-of-{slug(before.name)}.parquet")
    for old in [
        folder / INFO,
        folder / _SET_ASIDE,
        *(path for pattern in _OPTIONAL for path in folder.glob(pattern)),
    ]:
        remove(old)
    for name in sorted(_names_in(staged), key=lambda name: name == INFO):
        move(staged / name, folder / name)
