"""From a slide and a model to objects. torch is loaded only when a chunk is first processed."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import shapely

from qpmihc.core.errors import InputError
from qpmihc.core.flags import Flag
from qpmihc.core.geometry import Geometry, union_of
from qpmihc.core.machine import in_threads, usable_cores
from qpmihc.core.objects import Objects, concat_objects
from qpmihc.core.regions import excluded_area, plane_of, select_regions
from qpmihc.inference import chunks, pieces
from qpmihc.inference.chunks import Chunk
from qpmihc.inference.pieces import Findings
from qpmihc.models.appearance import BLURRED, check
from qpmihc.models.card import DEFAULT_METHOD
from qpmihc.models.folder import Model
from qpmihc.models.readable import require_readable
from qpmihc.models.sample import read_visible
from qpmihc.models.validity import model_flags
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.marks import without_marks
from qpmihc.slides.slide import Slide, Window
from qpmihc.slides.staining import Staining
from qpmihc.slides.tissue import default_area, is_snapshot

_SMALLEST_TILE = 64
_FEWEST_TO_COMPARE = 15
_MUCH_UNREADABLE = 0.25
_NO_TISSUE = Flag(
    code="no_tissue",
    message="No tissue was found in the regions. Check that they lie on the section.",
)


@dataclass(frozen=True)
class Detector:
    """A model with the settings to run it. Neither the tile size nor the order of the chunks changes its objects."""

    model: Model
    device: str = "auto"
    tile_size: int | None = None
    method: str | None = None
    staining: Staining | None = None
    """For a task that measures stains. With none, the vectors are the fixed ones and the background is estimated."""
    keep_unreadable: bool = False
    """Whether to analyse what looks like ink, blur or a fold too."""

    def __post_init__(self) -> None:
        if (self.method or DEFAULT_METHOD) not in self.model.card.methods:
            raise InputError(
                f"The model {self.model.name} has no method {self.method!r}. Give --method one of: "
                f"{', '.join(self.model.card.methods)}. The multiplex paper's need a model trained with --paper."
            )
        if self.tile_size is not None and self.tile_size < _SMALLEST_TILE:
            raise InputError(
                f"--tile-size {self.tile_size} is too small. Give {_SMALLEST_TILE} or more."
            )

    @property
    def device_name(self) -> str:
        from qpmihc.inference.device import choose_device, describe_device

        return describe_device(choose_device(self.device))

    def plan(self, slide: Slide, area: Geometry) -> list[Chunk]:
        card = self.model.card
        require_readable(slide, card.pixel_size_um, card.traits.input_channels)
        slide = _cleaned(slide)
        staining = self._staining_on(slide)
        planned = chunks.plan(slide, area, card, self.keep_unreadable)
        return [replace(chunk, staining=staining) for chunk in planned]

    def process(self, slide: Slide, chunk: Chunk, cores: int = 1) -> Objects:
        """One chunk's pieces. Safe to call from several threads."""
        from qpmihc.inference.view import process

        method = self.method or DEFAULT_METHOD
        return process(
            _cleaned(slide), chunk, self.model, method, self.device, self.tile_size, cores
        )

    def join(self, slide: Slide, area: Geometry, parts: Iterable[Objects]) -> Findings:
        return pieces.join(slide, area, self.model, concat_objects(parts))

    def find(self, slide: Slide, area: Geometry) -> Findings:
        """Chunks run on all cores, so that reading, the network and outlining overlap."""
        planned = self.plan(slide, area)
        threads = max(1, min(usable_cores(), len(planned)))
        process = partial(self.process, slide, cores=usable_cores() // threads)
        return self.join(slide, area, in_threads(process, planned, threads))

    def flags(self, slide: Slide, findings: Findings) -> list[Flag]:
        """The doubts about an image whose objects have been found."""
        hidden = shapely.union_all(list(findings.unreadable.values()))
        flags = [] if findings.tissue.is_empty else self.flags_in(slide, findings.tissue, hidden)
        return [*flags, *(flag for flag in _coverage(findings) if flag not in flags)]

    def flags_in(self, slide: Slide, area: Geometry, hidden: Geometry | None = None) -> list[Flag]:
        """The doubts about this model on an area of a slide, without looking at what is `hidden`."""
        card, slide = self.model.card, _cleaned(slide)
        # A virtual stain's cells have no confidence.
        second_opinion = (
            None if card.traits.learns_from == "pairs" else partial(self._surer_at, slide, hidden)
        )
        of_staining = staining.flags if (staining := self._staining_on(slide)) else []
        of_look = check(card.appearance, slide, area, hidden, second_opinion)
        return [*of_look, *model_flags(card, slide, area), *of_staining]

    def _staining_on(self, slide: Slide) -> Staining | None:
        return (
            (self.staining or Staining()).on(slide)
            if self.model.card.traits.measures_stains
            else None
        )

    def _surer_at(
        self, slide: Slide, hidden: Geometry | None, windows: list[Window], factor: float
    ) -> float:
        """The gain in the cells' mean confidence, if the pixels were `factor` times the size that they are said to be.

        A network is surest at the scale that it learned. The gain is -1 where it would find too few cells to tell.
        """
        other = self._confidences(slide, hidden, windows, factor)
        if len(other) < _FEWEST_TO_COMPARE:
            return -1.0
        own = self._confidences(slide, hidden, windows, 1.0)
        return float(np.mean(other) - np.mean(own or [0.0]))

    def _confidences(
        self, slide: Slide, hidden: Geometry | None, windows: list[Window], factor: float
    ) -> list[float]:
        """Of the cells in a sample's windows, with the slide's pixel size multiplied by `factor`."""
        card, reader, confidences = self.model.card, replace(self, keep_unreadable=True), []
        assert card.appearance is not None
        zoom = factor * card.appearance.pixel_size_um / card.pixel_size_um
        area_classes = [each.name for each in card.classes if each.kind == "areas"]
        for window in windows:
            zoomed = Window(*(round(value * zoom) for value in window))
            pixels, imaged = read_visible(slide, zoomed, card.pixel_size_um / factor, hidden)
            picture = ArraySlide(pixels, card.pixel_size_um, imaged=imaged)
            found = reader.find(picture, shapely.box(0, 0, *picture.size)).objects
            confidences += list(found[~found["class"].isin(area_classes)].get("Confidence", ()))
        return confidences


def _coverage(findings: Findings) -> list[Flag]:
    """The doubts that come from how little could be read."""
    areas = {kind: shape.area for kind, shape in findings.unreadable.items()}
    tissue, lost = findings.tissue.area, sum(areas.values())
    if areas.get("blur", 0) > tissue:
        return [BLURRED]
    if lost > _MUCH_UNREADABLE * (tissue + lost):
        message = (
            f"{lost / (tissue + lost):.0%} of the area was left out as unreadable ({', '.join(areas)}), so the "
            "numbers are of the rest. Check that the rest is typical, or clean the slide and scan it again."
        )
        return [Flag(code="much_unreadable", message=message)]
    return [] if tissue else [_NO_TISSUE]


def _cleaned(slide: Slide) -> Slide:
    return without_marks(slide) if is_snapshot(slide) else slide


def detect(
    slide: Slide,
    model: Model,
    regions: Objects | Geometry | None = None,
    *,
    device: str = "auto",
    method: str | None = None,
) -> Objects:
    """Find and classify the cells and nests in a slide's regions, outside ink, blur and folds.

    It does not check that the image suits the model, as `run` does.

    Parameters
    ----------
    slide : Slide
        From `open_slide`, or from an image of a project. It must have a pixel size.
    model : Model
        From `load_model`.
    regions : GeoDataFrame or shapely geometry, optional
        Annotations, of which the same count as for `run`, or one shape in pixels. With none, a snapshot is taken whole
        and a slide by its tissue.
    device : str
        "auto", "cpu", "cuda" or "mps".
    method : str, optional
        Another of the model's methods than its default.

    Returns
    -------
    GeoDataFrame
        One row an object, with its geometry in full-resolution pixels, its class and its measurements.
    """
    plane = (0, 0)
    if isinstance(regions, pd.DataFrame):
        drawn = select_regions(regions)
        if drawn.empty:
            raise InputError(
                f"The regions given for {slide.name} hold no area annotation. Pass a shape, or None."
            )
        plane = plane_of(drawn, slide.name)
        regions = shapely.difference(
            union_of(drawn.geometry.to_numpy()), excluded_area(regions, plane=plane)
        )
    area = (
        default_area(slide)
        if regions is None
        else union_of(shapely.make_valid(regions, method="structure"))
    )
    objects = Detector(model, device, method=method).find(slide, area).objects
    return objects.assign(z=np.int32(plane[0]), t=np.int32(plane[1]))
