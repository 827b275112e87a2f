"""What an input holds, and what would stop a run, without analysing anything."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

import shapely

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import union_of
from qpmihc.core.objects import Objects
from qpmihc.core.regions import named_classes
from qpmihc.core.units import PixelSize
from qpmihc.inputs.cases import case_of
from qpmihc.inputs.images import ImageInput
from qpmihc.inputs.labels import dots_in
from qpmihc.inputs.settings import Settings
from qpmihc.inputs.survey import NoRegion, Survey, survey
from qpmihc.inputs.tma import cases_of_cores
from qpmihc.models.readable import require_readable


@dataclass
class RegionTotal:
    count: int
    area_mm2: float
    """On the image and outside the excluded areas. It still includes glass."""


@dataclass
class Inspection:
    name: str
    entry: str | None
    path: str | None
    metadata: dict[str, str]
    status: Literal["ready", "skipped", "failed"] = "ready"
    problems: list[str] = field(default_factory=list)
    size: tuple[int, int] | None = None
    pixel_size_um: PixelSize | None = None
    cases: list[str] = field(default_factory=list)
    annotations: dict[str, int] = field(default_factory=dict)
    """How many of each class, TMA cores too."""
    dots: dict[str, int] = field(default_factory=dict)
    regions: dict[str, RegionTotal] = field(default_factory=dict)
    """Empty, for an image that is ready, where it is taken whole or by its tissue."""

    @contextmanager
    def noting_problems(self) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            self.status = "skipped" if isinstance(error, NoRegion) else "failed"
            if str(error) not in self.problems:
                self.problems.append(str(error))


def inspect_image(image: ImageInput, settings: Settings) -> Inspection:
    """Each check is made whether or not another failed, so that one look shows all there is to put right."""
    seen = Inspection(
        image.name,
        image.key if image.project else None,
        str(image.path) if image.path else None,
        image.metadata,
    )
    with seen.noting_problems():
        annotations = image.annotations()
        seen.annotations, seen.dots = (
            _class_counts(annotations),
            _class_counts(dots_in(annotations)),
        )
        found = survey(image, settings, annotations)
        seen.size, seen.pixel_size_um = found.slide.size, found.slide.pixel_size_um
        seen.cases = cases_of_cores(found.cores) or [found.case]
        seen.regions = _region_totals(found) if len(found.drawn) else {}
        require_readable(found.slide)
    if seen.size is None:
        with seen.noting_problems():
            slide = image.slide()
            seen.size = slide.size
            seen.pixel_size_um = slide.require_pixel_size()
            if seen.status == "failed":
                require_readable(slide)
        with seen.noting_problems():
            seen.cases = [case_of(image, settings.case_key)]
    return seen


def _class_counts(objects: Objects) -> dict[str, int]:
    counts = named_classes(objects).value_counts().sort_index()
    return {str(name): int(count) for name, count in counts.items()}


def _region_totals(found: Survey) -> dict[str, RegionTotal]:
    width_um, height_um = found.slide.require_pixel_size()
    return {
        str(name): RegionTotal(
            len(group), shapely.area(union_of(group.to_numpy())) * width_um * height_um / 1e6
        )
        for name, group in found.regions.geometry.groupby(found.regions["class"])
    }
