"""The annotations of large data files, kept in the user's cache so that a million detections are passed over once."""

import hashlib
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from qpmihc.core.files import atomic
from qpmihc.core.objects import Objects
from qpmihc.qupath.geoparquet import read_geoparquet, write_geoparquet
from qpmihc.qupath.qpdata import read_qpdata

SMALLEST_CACHED_BYTES = 2**20


def read_annotations(path: Path) -> Objects:
    """Annotations and TMA cores. A cache that cannot be read or written only costs time."""
    if path.stat().st_size < SMALLEST_CACHED_BYTES:
        return read_qpdata(path, annotations_only=True).objects
    folder = user_cache_path("qpmihc") / "annotations"
    place, state = _digest(path.resolve()), file_state(path)
    cached = folder / f"{place}-{state}.parquet"
    with suppress(OSError, ValueError):
        return read_geoparquet(cached)
    annotations = read_qpdata(path, annotations_only=True).objects
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for outdated in folder.glob(f"{place}-*"):
            outdated.unlink()
        with atomic(cached) as scratch:
            write_geoparquet(annotations, scratch)
    return annotations


def file_state(path: Path) -> str:
    """Changes whenever QuPath saves the file, which it does by writing a new one."""
    status = path.stat()
    return _digest((status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]
