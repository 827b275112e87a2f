"""What was found in large data files, kept in the user's cache so that a million detections are passed over once."""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

from qpmihc.core.files import atomic
from qpmihc.core.objects import Objects
from qpmihc.qupath.geoparquet import read_geoparquet, write_geoparquet

SMALLEST_CACHED_BYTES = 2**20
_KEPT_FOR_S = 90 * 24 * 3600


def cached(path: Path, what: str, read: Callable[[Path], Objects]) -> Objects:
    """`read(path)`, unless the file is as it was the last time. A cache that cannot be used only costs time."""
    if path.stat().st_size < SMALLEST_CACHED_BYTES:
        return read(path)
    folder, place = user_cache_path("qpmihc") / what, _digest(path.resolve())
    kept = folder / f"{place}-{_digest([file_state(path), version('qpmihc')])}.parquet"
    with suppress(OSError, ValueError):
        return read_geoparquet(kept)
    objects = read(path)
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for other in folder.iterdir():
            if other.name.startswith(place) or time.time() - other.stat().st_mtime > _KEPT_FOR_S:
                other.unlink()
        with atomic(kept) as scratch:
            write_geoparquet(objects, scratch)
    return objects


def file_state(path: Path) -> tuple[int, ...] | None:
    """Changes whenever QuPath saves the file, which it does by writing a new one. None if there is no file."""
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    return None


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]
