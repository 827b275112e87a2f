"""What there is to analyse in an image: its plane, regions and case. No model is needed, and few pixels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import shapely

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Geometry, union_of
from qpmihc.core.objects import Objects, concat_objects
from qpmihc.core.progress import say
from qpmihc.core.regions import (
    IGNORE,
    automatic_region,
    drawn_areas,
    excluded_area,
    has_class,
    on_plane,
    plane_of,
    select_regions,
    trim_regions,
)
from qpmihc.inputs.cases import case_of
from qpmihc.inputs.images import ImageInput
from qpmihc.inputs.settings import Settings
from qpmihc.inputs.strokes import stroke_keys
from qpmihc.inputs.tma import cores_with_cases, share_among_cores
from qpmihc.slides.slide import Slide


class NoRegion(InputError):
    """An image with nothing drawn on it to analyse. It is skipped, and has not failed."""


@dataclass(frozen=True)
class Survey:
    image: ImageInput
    settings: Settings
    case: str
    plane: tuple[int, int]
    drawn: Objects
    """The regions as drawn; none where the whole image or its tissue is taken."""
    excluded: Geometry
    cores: Objects
    """The TMA cores, each with its case."""

    @cached_property
    def slide(self) -> Slide:
        return self.image.slide(*self.plane)

    def close_slide(self) -> None:
        """Let go of the file and its pixels, which a cohort cannot hold all at once. The next use opens it again."""
        vars(self).pop("slide", None)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "slide"}

    @cached_property
    def regions(self) -> Objects:
        """What is analysed and reported: the regions on the image, less the exclusions."""
        chosen = self.drawn if len(self.drawn) else automatic_region(*self._automatic())
        regions = trim_regions(
            share_among_cores(chosen, self.cores, self.image.label), self.slide.size, self.excluded
        )
        if regions.geometry.is_empty.all():
            cause = (
                f"its regions lie off the image ({self.slide.size[0]} × {self.slide.size[1]} pixels) or under {IGNORE} "
                "and excluded areas. Check that the annotations belong to this image"
                if len(self.drawn)
                else "no tissue was found outside the excluded areas. Draw a region on it"
            )
            raise InputError(f"{self.image.label} has nothing to analyse: {cause}.")
        return regions

    @cached_property
    def area(self) -> Geometry:
        return union_of(self.regions.geometry.to_numpy())

    @cached_property
    def unanalysed(self) -> Geometry:
        """The tissue outside every region, where a nearer cell could lie unseen."""
        is_all_taken = self.drawn.empty and self.cores.empty and self.excluded.is_empty
        if is_all_taken or self.area.area == self.slide.size[0] * self.slide.size[1]:
            return shapely.MultiPolygon()
        return union_of(shapely.difference(self._tissue, self.area))

    @cached_property
    def _tissue(self) -> Geometry:
        from qpmihc.slides.tissue import detect_tissue

        return detect_tissue(self.slide)

    def _automatic(self) -> tuple[Geometry, str]:
        from qpmihc.slides.tissue import default_area

        frame = shapely.box(0, 0, *self.slide.size)
        area = (
            frame
            if self.settings.whole_image
            else self._tissue
            if self.settings.tissue
            else default_area(self.slide)
        )
        return area, "Whole image" if area.area == frame.area else "Detected tissue"


def survey(image: ImageInput, settings: Settings, annotations: Objects | None = None) -> Survey:
    """Raises NoRegion for an image to skip. Pass the image's annotations if they have been read already."""
    annotations = image.annotations() if annotations is None else annotations
    given = image.roi_objects() if image.roi else annotations
    drawn = _drawn_regions(image, given.reset_index(drop=True), settings)
    annotations = _together(given, annotations) if image.roi else annotations.reset_index(drop=True)
    plane = plane_of(drawn, image.label)
    cores = cores_with_cases(on_plane(annotations, plane), image, settings.case_key)
    case = image.label if len(cores) else case_of(image, settings.case_key)
    excluded = excluded_area(annotations, settings.exclude_classes, plane)
    found = Survey(image, settings, case, plane, drawn, excluded, cores)
    found.slide.require_pixel_size()
    return found


def _together(given: Objects, own: Objects) -> Objects:
    """The given annotations, then those of the image's own that are not among them."""
    given_cores = given["name"][given["object_type"] == "tma_core"]
    repeated = own["id"].isin(given["id"].dropna()) | (own["object_type"] == "tma_core") & own[
        "name"
    ].isin(given_cores)
    return concat_objects([given, own[~repeated]])


def _drawn_regions(image: ImageInput, annotations: Objects, settings: Settings) -> Objects:
    if settings.whole_image or settings.tissue:
        if image.roi:
            raise InputError(
                "--roi gives the regions, and so do --whole-image and --tissue. Give one of them."
            )
        return annotations.iloc[:0]
    chosen = select_regions(annotations, settings.roi_classes, settings.exclude_classes)
    drawn = chosen if image.roi else without_strokes(chosen, settings)
    if strokes := len(chosen) - len(drawn):
        say(
            f"{image.label}: {strokes} annotation(s) taught the regions model, so they are not taken as regions."
        )
    if drawn.empty and (image.project or image.roi or settings.roi_classes):
        wanted = (
            f"of class {' or '.join(settings.roi_classes)}"
            if settings.roi_classes
            else "to analyse"
        )
        raise NoRegion(
            f"{image.label} has no region {wanted} (its areas' classes: {_listed(area_classes(annotations))}). "
            "Draw an area annotation in QuPath and save, or give --tissue or --whole-image."
        )
    return drawn


def without_strokes(regions: Objects, settings: Settings) -> Objects:
    if settings.roi_classes or not settings.strokes or regions.empty:
        return regions
    return regions[~stroke_keys(regions).isin(settings.strokes)]


def area_classes(annotations: Objects) -> set[str]:
    return set(drawn_areas(annotations)["class"])


def check_classes(images: Sequence[ImageInput], settings: Settings) -> None:
    """Refuse a class that no image has: a misspelt one would change the numbers unnoticed."""
    unseen = {
        "--roi-class": set(settings.roi_classes),
        "--exclude-class": set(settings.exclude_classes),
    }
    seen: set[str] = set()
    for image in images:
        if not any(unseen.values()):
            return
        try:
            areas = drawn_areas(concat_objects([image.annotations(), image.roi_objects()]))
        except InputError:
            continue  # reported with the image's own result
        seen |= set(areas["class"])
        unseen = {
            key: {name for name in names if not has_class(areas, [name]).any()}
            for key, names in unseen.items()
        }
    for option, names in unseen.items():
        if names:
            raise InputError(
                f"{option} {_listed(names)}: no area annotation has that class. There are: {_listed(seen)}."
            )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names)) or "none"
