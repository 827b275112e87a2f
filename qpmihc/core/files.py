"""Files that are either whole or absent, and the same on every system."""

import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_LITTER = ("thumbs.db", "desktop.ini")
_WAITS_S = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


def move(source: Path, target: Path) -> None:
    """Rename a file over any other of that name."""
    _patiently(lambda: source.replace(target))


def remove(path: Path) -> None:
    """Delete a file, if there is one."""
    _patiently(lambda: path.unlink(missing_ok=True))


def _patiently(change: Callable[[], object]) -> None:
    """Windows refuses to change a file for as long as a virus scanner or an indexer is reading it."""
    for seconds in _WAITS_S:
        with suppress(PermissionError):
            change()
            return
        time.sleep(seconds)
    change()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffixes. It replaces `path` only if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".part-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        move(scratch, path)
    finally:
        remove(scratch)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def visible_in(folder: Path) -> list[Path]:
    """What a folder holds, in order, less hidden files and those that Windows leaves there. Nothing, if it is none."""
    children = sorted(folder.iterdir()) if folder.is_dir() else []
    return [
        path
        for path in children
        if not path.name.startswith((".", "~$")) and path.name.lower() not in _LITTER
    ]
