"""Files that are either whole or absent, and the same on every system."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LITTER = ("thumbs.db", "desktop.ini")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffixes. It replaces `path` only if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".part-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def visible_in(folder: Path) -> list[Path]:
    """What a folder holds, in order, less hidden files and those that Windows leaves there. Nothing, if it is none."""
    children = sorted(folder.iterdir()) if folder.is_dir() else []
    return [path for path in children if not path.name.startswith((".", "~$")) and path.name.lower() not in _LITTER]
