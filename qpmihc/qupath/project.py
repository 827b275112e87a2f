"""QuPath projects, read without Java. Nothing in a project is ever changed here."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from qpmihc.core.errors import InputError
from qpmihc.core.objects import Objects, make_objects
from qpmihc.core.units import PixelSize, PixelSizeLike, as_pixel_size
from qpmihc.qupath.builders import Builder, Stored
from qpmihc.qupath.cache import cached
from qpmihc.qupath.damage import parsing
from qpmihc.qupath.hand_import import without_copies
from qpmihc.qupath.locations import locate
from qpmihc.qupath.qpdata import read_qpdata, read_stains
from qpmihc.qupath.stains import Stains
from qpmihc.slides.slide import Slide

MAX_BYTES = 2**28


class StoredEntry(Stored):
    entry_id: int = Field(alias="entryID", ge=0)
    image_name: str = ""
    metadata: dict[str, str | None] = Field(default_factory=dict)
    server_builder: Any = None


class _StoredProject(Stored):
    version: str | None = None
    uri: str | None = None
    images: list[StoredEntry] = Field(default_factory=list)
    create_timestamp: int


@dataclass(frozen=True)
class Entry:
    """One image of a project. Nothing is read until it is asked for."""

    name: str
    entry_id: int
    metadata: dict[str, str]
    data_path: Path
    """Absent if the image was never saved."""
    builder: Builder
    project: Path
    project_uri: str | None
    """Where the project was when QuPath last saved it."""

    @property
    def size(self) -> tuple[int, int] | None:
        """Width and height, if the project records them."""
        return self.builder.size

    @property
    def pixel_size_um(self) -> PixelSize | None:
        """The project's own, which wins over the file's."""
        return self.builder.pixel_size_um

    @property
    def placement(self) -> list[dict[str, Any]]:
        return self.builder.placement()

    @property
    def path(self) -> Path | None:
        """The image file, or None if it cannot be found: `slide()` then says why."""
        with suppress(InputError, OSError, ValueError):
            return self._locate()
        return None

    def objects(self) -> Objects:
        """Every object. A file that was imported twice leaves two with one id, which count as one."""
        return (
            without_copies(read_qpdata(self.data_path).objects)
            if self.is_saved()
            else make_objects()
        )

    def annotations(self) -> Objects:
        """Annotations and TMA cores only."""
        if not self.is_saved():
            return make_objects()
        return cached(
            self.data_path,
            "annotations",
            lambda path: read_qpdata(path, annotations_only=True).objects,
        )

    def stains(self) -> Stains | None:
        """The stain vectors and background, or None if the image was never saved or its type has no stains."""
        return read_stains(self.data_path) if self.is_saved() else None

    def slide(self, z: int = 0, t: int = 0, pixel_size_um: PixelSizeLike | None = None) -> Slide:
        """One plane, in the frame that QuPath shows."""
        try:
            self.builder.check_readable()
            slide = self.builder.open(self._locate(), z, t)
        except InputError as error:
            raise type(error)(
                f"{self.name} (entry {self.entry_id}) cannot be read. {error}"
            ) from error
        slide.name = self.name
        if pixel_size_um is not None:
            slide.pixel_size_um = as_pixel_size(pixel_size_um)
        return slide

    def _locate(self) -> Path:
        *_, source = self.builder.steps()
        return locate(source.uri, self.project_uri, self.project)

    def is_saved(self) -> bool:
        """QuPath moves the file aside while it saves, so its absence does not always mean that nothing is drawn."""
        aside = self.data_path.with_name(f"{self.data_path.name}.bkp")
        if not self.data_path.exists() and aside.exists():
            raise InputError(
                f"QuPath is saving {self.name}, or stopped while it was. Try again; if this stays, rename {aside} to "
                f"{self.data_path.name}."
            )
        return self.data_path.exists()


@dataclass(frozen=True)
class Project:
    path: Path
    """The .qpproj file."""
    version: str | None
    """Of the QuPath that last saved it."""
    images: list[Entry]


def open_project(path: str | PathLike) -> Project:
    """Open a project of QuPath 0.2 to 0.7, without QuPath. Nothing in it is changed.

    Parameters
    ----------
    path : str or Path
        Its .qpproj file, or its folder.

    Returns
    -------
    Project
        Its `images` are a list of entries. Each has a `name`, its `metadata` as a dict, `objects()` for its
        annotations and detections as one GeoDataFrame, and `slide()` for its pixels.
    """
    path = _project_file(Path(path).absolute())
    with parsing(
        path, "a QuPath project", f"QuPath may have kept a sound copy, {path.name}.backup."
    ):
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES // 2**20} MB")
        stored = _StoredProject.model_validate(json.loads(path.read_bytes()))
        if doubled := [
            number
            for number, count in Counter(e.entry_id for e in stored.images).items()
            if count > 1
        ]:
            raise ValueError(f"two images have the entry number {doubled[0]}")
    return Project(
        path, stored.version, [make_entry(entry, path, stored.uri) for entry in stored.images]
    )


def _project_file(path: Path) -> Path:
    found = sorted(path.glob("*.qpproj")) if path.is_dir() else [path]
    if len(found) != 1:
        raise InputError(
            f"{path} holds {len(found)} QuPath projects. Name the .qpproj file itself."
        )
    return found[0]


def make_entry(stored: StoredEntry, project: Path, project_uri: str | None) -> Entry:
    try:
        builder = Builder.model_validate(stored.server_builder)
    except ValidationError:  # one strange image must not stop the others
        builder = Builder.model_validate({"builderType": "damaged or unknown"})
    return Entry(
        stored.image_name or f"entry {stored.entry_id}",
        stored.entry_id,
        {key: value for key, value in stored.metadata.items() if value is not None},
        project.parent / "data" / str(stored.entry_id) / "data.qpdata",
        builder,
        project,
        project_uri,
    )
