"""Where classified objects come from: a QuPath project, files of objects, or cell tables."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.core.files import visible_in
from qpmihc.core.objects import Objects, concat_objects
from qpmihc.core.progress import say
from qpmihc.core.regions import drawn_areas
from qpmihc.inputs import cell_tables
from qpmihc.inputs.cell_tables import NoCells, TableImage, TableOptions, read_cell_table
from qpmihc.inputs.conventions import INFORM_CELLS, NO_CELLS_FILE
from qpmihc.inputs.detections import classes_of, detections_of
from qpmihc.inputs.formats import GEOJSON_SUFFIXES, PARQUET_SUFFIXES
from qpmihc.inputs.images import ImageInput, find_project, open_inputs, say_not_used
from qpmihc.inputs.one_row_a_cell import one_row_a_cell
from qpmihc.inputs.overlaid import refuse_several_images
from qpmihc.inputs.phenotypes import classes_from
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
    class_columns: Sequence[str] = ()
    """The properties that give the classes of a file's detections."""
    _read: tuple[Objects, Objects] | None = None

    def contents(self) -> Contents:
        detections, annotations = self.objects()
        if detections.empty:
            raise NoRegion(
                f"{self.image.label} has no detections. Detect its cells in QuPath and save."
            )
        drawn = concat_objects([annotations, self.image.roi_objects()])
        return Contents(classes_of(detections, self._pixel_um2()), drawn_areas(drawn))

    def release(self) -> None:
        """Let go of objects that can be read again."""
        self._read = None

    def objects(self) -> tuple[Objects, Objects]:
        """The detections, and the annotations with the TMA cores."""
        if self._read is None:
            objects = self.image.objects() if self.given is None else self.given
            if self.class_columns:
                objects = self._reclassed(objects)
            objects = one_row_a_cell(
                objects, self._pixel_um2, self.image.label, self.image.entry is not None
            )
            is_drawn = objects["object_type"].isin(["annotation", "tma_core"])
            detections = detections_of(objects)
            if self.image.object_files:
                refuse_several_images(detections, self.image.label)
            self._read = detections, objects[is_drawn]
        return self._read

    def pixel_size(self) -> tuple[float, float]:
        image = self.image
        if known := image.pixel_size_um or (image.entry and image.entry.pixel_size_um):
            return known
        if image.path or image.pixels:
            return image.slide().require_pixel_size()
        raise InputError(f"{image.label} has no pixel size. Give it in µm with --pixel-size.")

    def _pixel_um2(self) -> float:
        width_um, height_um = self.pixel_size()
        return width_um * height_um

    def _reclassed(self, objects: Objects) -> Objects:
        """Regions keep their classes, unless the cells themselves may be among the annotations."""
        is_drawn = objects["object_type"].isin(["annotation", "tma_core"])
        classes = classes_from(objects, self.class_columns, self.image.label)
        kept = is_drawn & classes.isna() if is_drawn.all() else is_drawn
        return objects.assign(**{"class": classes.mask(kept, objects["class"])})


def from_images(images: Sequence[ImageInput]) -> list[ObjectSource]:
    return [ObjectSource(image) for image in images]


def from_path(path: Path, roi: Path | None, options: TableOptions) -> list[ObjectSource]:
    """A project, images with their objects beside them, or files of objects or cell tables on their own."""
    files = visible_in(path) if path.is_dir() else [path]
    has_images = any(file.name.lower().endswith(IMAGE_SUFFIXES) for file in files)
    # inForm exports its pictures beside its tables.
    inform_tables = [file for file in files if INFORM_CELLS.fullmatch(file.name)]
    if not path.exists() or find_project(path) or (has_images and not inform_tables):
        _refuse_region_column(path, options)
        images = open_inputs(path, options.pixel_size_um, roi)
        return [ObjectSource(image, class_columns=options.class_columns) for image in images]
    files = _files_of_cells(path, inform_tables if has_images else files, roi)
    tables = [file for file in files if file.suffix.lower() in cell_tables.SUFFIXES]
    sources = [_from_objects(file, roi, options) for file in files if file not in tables]
    for one in _read_tables(tables, options):
        image = ImageInput(one.name, None, one.metadata, roi=roi, pixel_size_um=one.pixel_size_um)
        sources.append(ObjectSource(image, one.objects))
    seen: dict[str, ObjectSource] = {}
    for source in sources:
        if seen.setdefault(source.image.name, source) is not source:
            raise InputError(
                f"Two files in {path} hold {source.image.name}. Move one away, or its cells count twice."
            )
    return sources


def _files_of_cells(path: Path, files: list[Path], roi: Path | None) -> list[Path]:
    usable = [
        file for file in files if file.suffix.lower() in (*_OBJECT_SUFFIXES, *cell_tables.SUFFIXES)
    ]
    if roi and roi.exists():
        usable = [file for file in usable if not file.samefile(roi)]
    if not usable:
        raise InputError(
            f"{path} holds no cells. Give a result folder, a QuPath project, GeoJSON or a cell table."
        )
    usable = [file for file in usable if not NO_CELLS_FILE.fullmatch(file.name)] or usable
    say_not_used([file.name for file in files if file not in usable], "holding no cells")
    return usable


def _refuse_region_column(path: Path, options: TableOptions) -> None:
    if options.region_column:
        raise InputError(f"{path} is not a table, and --region-column is for cell tables.")


def _from_objects(file: Path, roi: Path | None, options: TableOptions) -> ObjectSource:
    _refuse_region_column(file, options)
    name = Path(file.name.removesuffix(".gz")).stem
    image = ImageInput(
        name, None, object_files=(file,), roi=roi, pixel_size_um=options.pixel_size_um
    )
    return ObjectSource(image, class_columns=options.class_columns)


def _read_tables(files: list[Path], options: TableOptions) -> list[TableImage]:
    """Tables that each hold one class of an image, and are named after it, are joined.

    HoVer-NeXt writes `pred_Tumor.tsv` and `pred_Immune.tsv`, and an empty table for an absent class.
    """
    images: list[TableImage] = []
    by_class: dict[str, list[TableImage]] = defaultdict(list)
    empty: dict[Path, NoCells] = {}
    for file in files:
        try:
            found = list(read_cell_table(file, options))
        except NoCells as error:
            empty[file] = error
            continue
        rest = _without_class(file.stem, found[0]) if len(found) == 1 else None
        if rest is None:
            images += found
        else:
            by_class[rest] += found
    for file, refusal in empty.items():
        if not any(rest in file.stem for rest in by_class):
            raise refusal
    if empty:
        say(f"These tables hold no cells: {', '.join(file.name for file in empty)}.")
    for rest, parts in by_class.items():
        name = files[0].absolute().parent.name if rest in ("", "pred") else rest
        joined = replace(
            parts[0], name=name, objects=concat_objects(part.objects for part in parts)
        )
        images.append(joined if len(parts) > 1 else parts[0])
    return images


def _without_class(stem: str, image: TableImage) -> str | None:
    """What is left of a file's name without its only class, if that tells of the image."""
    classes = image.objects["class"].unique()
    if image.name != stem or len(classes) > 1 or not isinstance(classes[0], str):
        return None
    words = "[ ._:-]*".join(map(re.escape, re.split("[ ._:-]+", classes[0])))
    found = re.fullmatch(rf"(?:(.*)[ ._-])?{words}(?:[ ._-](.*))?", stem, re.IGNORECASE)
    return "_".join(filter(None, found.groups())).strip(" ._-") if found else None
