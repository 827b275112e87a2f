"""One image's result: the files in `images/NAME/`, from which every table derives."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import geopandas as gpd
import numpy as np
import shapely
from pydantic import BaseModel, ValidationError, model_validator

from qpmihc.core.classes import CD3, CD3_ONLY, ObjectClass, t_cell_classes
from qpmihc.core.errors import InputError
from qpmihc.core.files import write_text
from qpmihc.core.flags import Flag
from qpmihc.core.gates import Gate
from qpmihc.core.geometry import Geometry, union_of
from qpmihc.core.objects import Objects, concat_objects, make_objects
from qpmihc.core.scoring import Scoring
from qpmihc.core.units import PixelSize
from qpmihc.inputs.formats import read_objects, write_objects
from qpmihc.inputs.survey import Survey
from qpmihc.models.task import task_named
from qpmihc.results.tallies import TALLIES, ImageTallies, write_tallies
from qpmihc.slides.staining import Staining
from qpmihc.slides.tissue import is_snapshot

FORMAT_VERSION = 2
"""Of a result folder. Format 1 lacks unreadable areas and some fields, and opens as it is."""
IMPORTED = "imported"
INFO, DETECTIONS, REGIONS = "image.json", "detections.parquet", "regions.parquet"


class Compartments(BaseModel):
    """Which of an image's classes of areas divide its tissue among them."""

    classes: list[str]
    tumour: str | None = None
    margin_um: float | None = None
    """The width of the invasive margin round the tumour."""
    doubts: list[Flag] = []
    """Each about some of the classes. Measuring extends it to the cells in them."""


class ImageInfo(BaseModel):
    """The contents of `image.json`."""

    format_version: int = FORMAT_VERSION
    name: str
    path: str | None = None
    """The image file."""
    project: str | None = None
    """The QuPath project file, in which the image has `entry_id`."""
    entry_id: str | None = None
    case: str
    """A region whose metadata has a `Case ID`, as a TMA core's does, belongs to that case instead."""
    metadata: dict[str, str] = {}
    size: tuple[int, int]
    pixel_size_um: PixelSize
    z: int = 0
    t: int = 0
    task: str = IMPORTED
    """That of the model which found the objects."""
    classes: list[ObjectClass]
    t_cells: tuple[str, ...] = ()
    """The model's classes that add up to all T cells. It is kept when only some classes are measured."""
    target: str | None = None
    """The class that distances and bands are measured to."""
    margin: tuple[str, float] | None = None
    """If an invasive margin was added: the class of the outlines that it lies round, and its width in µm."""
    compartments: Compartments | None = None
    model: str = ""
    model_hash: str = ""
    denominator: str | None = None
    """What the model or the user's choice of classes makes `shares_of`."""
    methods: str | None = None
    """How the objects were found, as a sentence or two for a manuscript."""
    staining: Staining | None = None
    """With which stain vectors and background the cells were measured."""
    scoring: Scoring | None = None
    """How they were graded."""
    gates: tuple[Gate, ...] = ()
    """What gave them their classes, in place of those that they had."""
    flags: list[Flag] = []
    accepted: tuple[str, ...] = ()
    """What was given to `--accept`."""
    is_snapshot: bool = False
    """Whether it is one field among others, and not a slide."""
    fingerprint: str = ""
    """Changes whenever the inputs do."""
    inputs: dict[str, Any] = {}
    """What the inputs were."""

    @model_validator(mode="after")
    def _find_t_cells(self) -> Self:
        if not (self.t_cells or self.is_imported) and task_named(self.task).learns_from == "dots":
            self.t_cells = t_cell_classes(self.classes)
        return self

    def reported_name(self, name: str) -> str:
        """What the tables call a class of the objects."""
        return CD3_ONLY if name == CD3 and self.t_cells else name

    @property
    def compartment_classes(self) -> list[ObjectClass]:
        return [
            one
            for one in self.classes
            if self.compartments and one.name in self.compartments.classes
        ]

    @property
    def counts_stained_cells_only(self) -> bool:
        return not (self.is_imported or self.scores_a_share or self.denominator)

    @property
    def shares_of(self) -> str:
        """Which cells the shares are shares of, in words."""
        if self.counts_stained_cells_only:
            return "the stained cells only: unstained cells are not counted"
        return self.denominator or "all classified cells"

    @property
    def is_imported(self) -> bool:
        """Whether another tool found the objects."""
        return self.task == IMPORTED

    @property
    def scores_a_share(self) -> bool:
        return not self.is_imported and task_named(self.task).scores_a_share


@dataclass(frozen=True)
class ImageResult:
    info: ImageInfo
    objects: Objects
    regions: Objects
    """Each drawn area, less exclusions and clipped to the image. The column `tissue` is the part really analysed."""
    unanalysed: Geometry
    """The tissue outside every region."""
    unreadable: Mapping[str, Geometry] = field(default_factory=dict)
    """What lies in the regions and could not be read, by kind. It is no part of their tissue."""
    tallies: ImageTallies | None = None
    """What `measure` found."""
    arranged: Any = field(default=None, repr=False)
    """How `measure` arranged the objects, kept so that drawing them need not do it again."""

    @property
    def unseen(self) -> list[Geometry]:
        """Where a nearer target could lie unnoticed."""
        return [self.unanalysed, *self.unreadable.values()]


class Failure(BaseModel):
    """An image that has no result, and that its case's row must name."""

    image: str
    case: str
    reason: str
    skipped: bool = False
    core_cases: list[str] = []
    """A TMA's cases, which take the place of `case`."""

    @property
    def cases(self) -> list[str]:
        return self.core_cases or [self.case]


def image_info(found: Survey, **about_objects: Any) -> ImageInfo:
    image = found.image
    return ImageInfo(
        name=image.name,
        path=str(image.path) if image.path else None,
        project=str(image.project) if image.project else None,
        entry_id=image.key if image.project else None,
        case=found.case,
        metadata=image.metadata,
        size=found.slide.size,
        pixel_size_um=found.slide.require_pixel_size(),
        z=found.plane[0],
        t=found.plane[1],
        accepted=found.settings.accept,
        is_snapshot=is_snapshot(found.slide),
        **about_objects,
    )


def with_tissue(regions: Objects, tissue: Geometry) -> Objects:
    """The regions with their `tissue` column: each one's share of the tissue."""
    shares = [
        union_of(shape) for shape in shapely.intersection(regions.geometry.to_numpy(), tissue)
    ]
    return regions.assign(tissue=gpd.GeoSeries(shares, index=regions.index))


def write_image(folder: Path, result: ImageResult) -> None:
    """Write the objects, the regions and, last of all, `image.json`: a folder without it is unfinished."""
    (folder / INFO).unlink(missing_ok=True)
    write_objects(result.objects, folder / DETECTIONS)
    _write_regions(folder / REGIONS, result)
    if result.tallies:
        write_tallies(folder, result.tallies)
    else:
        (folder / TALLIES).unlink(missing_ok=True)
    write_info(folder, result.info)


def write_info(folder: Path, info: ImageInfo) -> None:
    write_text(folder / INFO, info.model_dump_json(indent=2))


def read_image(folder: Path) -> ImageResult:
    return replace(read_regions(folder), objects=read_objects(folder / DETECTIONS))


def read_regions(folder: Path) -> ImageResult:
    """The result without its objects."""
    info = read_info(folder)
    rows = read_objects(folder / REGIONS)
    regions, rest = rows[rows["analysed"]].drop(columns="analysed"), rows[~rows["analysed"]]
    *unreadable, unanalysed = rest.geometry
    return ImageResult(
        info, make_objects(), regions, unanalysed, dict(zip(rest["name"], unreadable, strict=False))
    )


def read_info(folder: Path) -> ImageInfo:
    path = folder / INFO
    try:
        fields = json.loads(path.read_bytes())
        if isinstance(fields, dict) and (version := fields.get("format_version", 1)) not in range(
            1, FORMAT_VERSION + 1
        ):
            raise InputError(
                f"{path} has format version {version}, from a newer qpmihc. Upgrade qpmihc."
            )
        return ImageInfo.model_validate(fields)
    except (FileNotFoundError, ValidationError, ValueError):
        raise InputError(f"{path} is missing or damaged. Delete {folder} and run again.") from None


def image_folders(result_dir: Path) -> list[Path]:
    """The folders of the finished images, in name order."""
    return sorted(path.parent for path in (result_dir / "images").glob(f"*/{INFO}"))


def _write_regions(path: Path, result: ImageResult) -> None:
    """After the regions, with `analysed` false, come the kinds of unreadable tissue and last the unanalysed tissue."""
    unseen = {**result.unreadable, "Unanalysed tissue": result.unanalysed}
    rest = make_objects(list(unseen.values()), {"object_type": "annotation", "name": list(unseen)})
    rest["tissue"] = rest.geometry
    rows = concat_objects([result.regions, rest])
    rows["analysed"] = np.arange(len(rows)) < len(result.regions)
    write_objects(rows, path)
