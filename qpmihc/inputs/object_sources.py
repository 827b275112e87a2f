"""Where classified objects come from: a QuPath project, files of objects, or cell tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.core.files import visible_in
from qpmihc.core.objects import Objects, concat_objects
from qpmihc.core.progress import say
from qpmihc.core.regions import drawn_areas
from qpmihc.inputs import cell_tables
from qpmihc.inputs.cell_tables import TableOptions, read_cell_table
from qpmihc.inputs.detections import classes_of, detections_of
from qpmihc.inputs.formats import GEOJSON_SUFFIXES, PARQUET_SUFFIXES, read_objects
from qpmihc.inputs.images import ImageInput, find_project, open_inputs
from qpmihc.inputs.survey import NoRegion
from qpmihc.slides.open import IMAGE_SUFFIXES

_OBJECT_SUFFIXES = (*GEOJSON_SUFFIXES, *PARQUET_SUFFIXES, ".qpdata")


class Contents(NamedTuple):
    classes: list[ObjectClass]
    drawn: Objects
    """The area annotations."""
    target: str | None = None


@dataclass
class ObjectSource:
    """One image's objects, as another tool found them."""

    image: ImageInput
    given: Objects | None = None
    """The objects, if they are in no file of their own."""
    _read: tuple[Objects, Objects] | None = None

    def contents(self) -> Contents:
        detections, annotations = self.objects()
        if detections.empty:
            raise NoRegion(f"{self.image.label} has no detections. Detect its cells in QuPath and save.")
        x, y = self.pixel_size()
        drawn = concat_objects([annotations, *map(read_objects, filter(None, [self.image.roi]))])
        return Contents(classes_of(detections, x * y), drawn_areas(drawn))

    def release(self) -> None:
        """Let go of objects that can be read again."""
        self._read = None

    def objects(self) -> tuple[Objects, Objects]:
        """The detections, and the annotations with the TMA cores."""
        if self._read is None:
            objects = self.image.objects() if self.given is None else self.given
            self._read = detections_of(objects), objects[objects["object_type"].isin(["annotation", "tma_core"])]
        return self._read

    def pixel_size(self) -> tuple[float, float]:
        image = self.image
        if known := image.pixel_size_um or (image.entry and image.entry.pixel_size_um):
            return known
        if image.path or image.pixels:
            return image.slide().require_pixel_size()
        raise InputError(f"{image.label} has no pixel size. Give it in µm with --pixel-size.")


def from_images(images: Sequence[ImageInput]) -> list[ObjectSource]:
    return [ObjectSource(image) for image in images]


def from_path(path: Path, roi: Path | None, options: TableOptions) -> list[ObjectSource]:
    """A project, images with their objects beside them, or files of objects or cell tables on their own."""
    files = visible_in(path) if path.is_dir() else [path]
    if not path.exists() or find_project(path) or any(file.name.lower().endswith(IMAGE_SUFFIXES) for file in files):
        tables = [file for file in files if file.name.endswith("cell_seg_data.txt")]
        if not tables:
            _refuse_columns(path, options)
            return from_images(open_inputs(path, options.pixel_size_um, roi))
        files = tables  # inForm exports its pictures beside them
    usable = [file for file in files if file.suffix.lower() in (*_OBJECT_SUFFIXES, *cell_tables.SUFFIXES)]
    usable = [file for file in usable if not (roi and roi.exists() and file.samefile(roi))]
    if not usable:
        raise InputError(f"{path} holds no cells. Give a result folder, a QuPath project, GeoJSON or a cell table.")
    if left := [file.name for file in files if file not in usable]:
        say(f"Not used: {', '.join(left[:5])}{' and others' if len(left) > 5 else ''}")
    sources = [source for file in usable for source in _from_file(file, roi, options)]
    seen: dict[str, ObjectSource] = {}
    for source in sources:
        if seen.setdefault(source.image.name, source) is not source:
            raise InputError(f"Two files in {path} hold {source.image.name}. Move one away, or its cells count twice.")
    return sources


def _refuse_columns(path: Path, options: TableOptions) -> None:
    if options.class_columns or options.region_column:
        raise InputError(f"{path} is not a table, and a --class-column or --region-column is for cell tables.")


def _from_file(file: Path, roi: Path | None, options: TableOptions) -> list[ObjectSource]:
    if file.suffix.lower() in _OBJECT_SUFFIXES:
        _refuse_columns(file, options)
        name = Path(file.name.removesuffix(".gz")).stem
        return [
            ObjectSource(ImageInput(name, None, object_files=(file,), roi=roi, pixel_size_um=options.pixel_size_um))
        ]
    return [
        ObjectSource(ImageInput(one.name, None, one.metadata, roi=roi, pixel_size_um=one.pixel_size_um), one.objects)
        for one in read_cell_table(file, options)
    ]
