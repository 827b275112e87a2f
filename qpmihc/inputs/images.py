"""What a command's INPUT holds: the images of a QuPath project or of a folder, with what is drawn on them."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from qpmihc.core.errors import InputError
from qpmihc.core.files import visible_in
from qpmihc.core.objects import Objects, concat_objects, make_objects
from qpmihc.core.progress import say
from qpmihc.core.regions import drawn_areas
from qpmihc.core.units import PixelSize, PixelSizeLike, as_pixel_size
from qpmihc.inputs.formats import read_objects
from qpmihc.inputs.viewers import VIEWER_SUFFIXES, holds_annotations
from qpmihc.qupath.project import Entry, open_project
from qpmihc.slides.companions import one_file_a_slide
from qpmihc.slides.open import IMAGE_SUFFIXES, open_slide
from qpmihc.slides.slide import Slide

_SAME_SCALE = 0.02
_BESIDE = re.compile(
    r"(\.geojson(\.gz|\.zip)?|([-_ ]points)?\.tsv|\.xml|\.annotations|\.ndpa)$", re.IGNORECASE
)


@dataclass(frozen=True)
class ImageInput:
    """One image, in a project or on its own. Picklable; nothing is read until it is asked for."""

    name: str
    path: Path | None
    """The image file, where there is one."""
    metadata: dict[str, str] = field(default_factory=dict)
    project: Path | None = None
    entry: Entry | None = None
    """The project's entry for this image."""
    object_files: tuple[Path, ...] = ()
    """Files that hold the image's objects. If there are any, a project's own are not read."""
    roi: Path | None = None
    """A file that gives the regions. What the image's own annotations exclude is still excluded."""
    pixel_size_um: PixelSize | None = None
    pixels: Slide | None = None
    """Pixels to use in place of the file's."""
    has_namesake: bool = False

    @property
    def key(self) -> str:
        """What tells this image from the others of its input, even from one of the same name."""
        return self.name if self.entry is None else str(self.entry.entry_id)

    @property
    def source(self) -> Path | None:
        """The project or the folder that the image belongs to."""
        return self.project or (self.path and self.path.parent)

    @property
    def label(self) -> str:
        """The name, with the entry's number where another image has the same name."""
        return f"{self.name} (entry {self.key})" if self.has_namesake else self.name

    def objects(self) -> Objects:
        if self.entry is not None and not self.object_files:
            return self.entry.objects()
        return _read(self.object_files, self.path)

    def annotations(self) -> Objects:
        """Annotations and TMA cores only."""
        if self.entry is not None and not self.object_files:
            return self.entry.annotations()
        objects = _read(self.object_files, self.path)
        return objects[objects["object_type"].isin(["annotation", "tma_core"])]

    def roi_objects(self) -> Objects:
        """What the `roi` file holds; nothing if there is none."""
        if self.roi is None:
            return make_objects()
        if (
            self.roi.suffix.lower() in VIEWER_SUFFIXES
            and self.entry
            and len(self.entry.placement) > 1
        ):
            raise InputError(
                f"The project shows {self.label} turned or cropped, so the regions of {self.roi.name} would lie "
                "elsewhere. Give the image file in place of the project."
            )
        return read_objects(self.roi, self.path)

    def slide(self, z: int = 0, t: int = 0) -> Slide:
        if self.pixels is not None:
            return self.pixels
        if self.entry is not None:
            return self.entry.slide(z=z, t=t, pixel_size_um=self.pixel_size_um)
        assert self.path is not None
        return open_slide(self.path, self.pixel_size_um, z=z, t=t)


def _read(files: Sequence[Path], image: Path | None) -> Objects:
    """Regions from QuPath take the place of another viewer's, from which they may have been redrawn."""
    from_viewers = [file for file in files if file.suffix.lower() in VIEWER_SUFFIXES]
    objects = concat_objects(read_objects(file) for file in files if file not in from_viewers)
    if not from_viewers:
        return objects
    if len(drawn_areas(objects)):
        say_once(f"Not used, since the GeoJSON beside it has regions: {from_viewers[0].name}")
        return objects
    drawn = concat_objects(read_objects(file, image) for file in from_viewers)
    is_repeated = drawn[["class"]].assign(outline=drawn.normalize().to_wkb()).duplicated()
    return concat_objects([objects, drawn[~is_repeated]])


say_once = cache(say)
"""For what is said while objects are read, which happens several times in a run."""


def open_inputs(
    path: Path | str,
    pixel_size_um: PixelSizeLike | None = None,
    roi: Path | None = None,
    entries: Sequence[str] = (),
) -> list[ImageInput]:
    """The images of a project (its folder or its .qpproj), of a folder, or one image.

    `entries` picks some of them, by name or by entry number.
    """
    path = Path(path).absolute()
    for needed in filter(None, (path, roi)):
        if not needed.exists():
            raise InputError(f"{needed} does not exist. Check the path.")
    project = find_project(path)
    images = _in_project(project) if project else _in_folder(path)
    if not images:
        raise InputError(
            f"{path} holds no images. Give a QuPath project, an image, or the folder that holds the images."
        )
    images = (
        images if pixel_size_um is None else _with_pixel_size(images, as_pixel_size(pixel_size_um))
    )
    images = _picked(images, entries, path) if entries else images
    if roi and len(images) > 1:
        raise InputError(
            f"--roi gives the regions of one image, but {path} holds {len(images)}. "
            "Put each image's regions beside it as NAME.geojson, or draw them in a QuPath project."
        )
    return [replace(image, roi=roi) for image in images]


def _with_pixel_size(images: list[ImageInput], given: PixelSize) -> list[ImageInput]:
    """A size given for the images that lack one must not rescale the others. If none lacks one, it is a correction."""
    own: dict[str, PixelSize | None] = {}
    for image in images:
        with suppress(InputError):  # reported when the image is used
            own[image.key] = image.slide().pixel_size_um
    stated = {key: size for key, size in own.items() if size}
    if len(stated) < len(own):
        if stated:
            say(
                f"--pixel-size is for the {len(own) - len(stated)} images that have none. The others keep their own."
            )
        return [
            image if image.key in stated else replace(image, pixel_size_um=given)
            for image in images
        ]
    sizes = np.array([*stated.values()] or [given])
    if not np.allclose(sizes, sizes[0], rtol=_SAME_SCALE):
        raise InputError(
            f"The images state different pixel sizes, from {sizes.min():.4g} to {sizes.max():.4g} µm, so one "
            "--pixel-size cannot be right for all. Leave it out, and correct any wrong one in QuPath's Image tab."
        )
    if not np.allclose(sizes[0], given, rtol=_SAME_SCALE):
        say(f"Using --pixel-size {given[0]:g} in place of the stated {sizes[0, 0]:.4g} µm.")
    return [replace(image, pixel_size_um=given) for image in images]


def _picked(images: list[ImageInput], entries: Sequence[str], path: Path) -> list[ImageInput]:
    keys = {image.key for image in images}
    if unknown := set(entries) - keys - {image.name for image in images}:
        raise InputError(
            f"{path} has no image {', '.join(sorted(unknown))}. `qpmihc inspect` lists those that it has."
        )
    return [image for image in images if image.key in entries or image.name in set(entries) - keys]


def find_project(path: Path) -> Path | None:
    """The .qpproj file that a path means, if it means one."""
    found = [
        file
        for file in (_files_in(path) if path.is_dir() else [path])
        if file.suffix.lower() == ".qpproj"
    ]
    if len(found) > 1:
        raise InputError(
            f"{path} holds several projects ({', '.join(file.name for file in found)}). Name one."
        )
    return found[0] if found else None


def images_beside(image: ImageInput) -> dict[str, ImageInput]:
    """All the images of this one's project or folder, by their keys."""
    if image.project:
        return {each.key: each for each in _in_project(image.project)}
    return {
        file.name: ImageInput(file.name, file)
        for file in (_files_in(image.path.parent) if image.path else [])
    }


def _in_project(project: Path) -> list[ImageInput]:
    entries = open_project(project).images
    names = Counter(entry.name for entry in entries)
    return [
        ImageInput(
            entry.name,
            entry.path,
            dict(entry.metadata),
            project,
            entry,
            has_namesake=names[entry.name] > 1,
        )
        for entry in entries
    ]


def _in_folder(path: Path) -> list[ImageInput]:
    files = _files_in(path if path.is_dir() else path.parent)
    images = [file for file in files if file.name.lower().endswith(tuple(IMAGE_SUFFIXES))]
    chosen = one_file_a_slide(images) if path.is_dir() else [path]
    beside = object_files(files, chosen)
    if path.is_dir():
        _say_what_is_left(
            path, files, {*images, *(file for found in beside.values() for file in found)}
        )
    return [ImageInput(file.name, file, object_files=beside[file]) for file in chosen]


def _files_in(folder: Path) -> list[Path]:
    return [file for file in visible_in(folder) if not file.is_dir()]


def object_files(files: list[Path], images: list[Path]) -> dict[Path, tuple[Path, ...]]:
    """Each image's own files of objects.

    For `a.ome.tif`: `a`, `a.ome` or `a.ome.tif`, followed by `.geojson`, `.tsv`, `-points.tsv`,
    `.xml`, `.annotations` or `.ndpa`.
    """
    by_stem: dict[str, list[Path]] = {}
    for file in filter(lambda file: _BESIDE.search(file.name), files):
        by_stem.setdefault(_BESIDE.sub("", file.name).casefold(), []).append(file)
    beside = {}
    for image in images:
        named_alike = [file for stem in _stems(image) for file in by_stem.get(stem, ())]
        beside[image] = tuple(
            file for file in named_alike if file.suffix.lower() != ".xml" or holds_annotations(file)
        )
    for file, count in Counter(file for found in beside.values() for file in found).items():
        if count > 1:
            names = [image.name for image, found in beside.items() if file in found]
            raise InputError(
                f"{file} could belong to {' or '.join(names)}. Name it in full, as {names[0]}{file.suffix}."
            )
    return beside


def _stems(image: Path) -> list[str]:
    stem = image.stem.casefold()
    return list(dict.fromkeys([image.name.casefold(), stem, stem.removesuffix(".ome")]))


def _say_what_is_left(folder: Path, files: list[Path], used: set[Path]) -> None:
    stems = {file.stem for file in used}
    folders = [
        f"{child.name}/"
        for child in visible_in(folder)
        if child.is_dir() and child.name.strip("_") not in stems
    ]
    left = [file.name for file in files if file not in used]
    say_not_used(left + folders, "being neither an image nor named after one")


def say_not_used(names: Sequence[str], reason: str) -> None:
    if names:
        more = f" and {len(names) - 5} more" if len(names) > 5 else ""
        say(f"Not used, {reason}: {', '.join(names[:5])}{more}")
