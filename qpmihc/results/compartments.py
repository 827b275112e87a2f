"""The zones that predicted compartments make of each class of region: `Tumor in Tissue`, and the invasive margin.

They are worked out whenever an image is measured, so they follow every edit of the compartments.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely

from qpmihc.core.flags import Flag
from qpmihc.core.geometry import Geometry, Shapes, polygons_of, scale, union_of
from qpmihc.results.arrangement import ArrangedRegion, Arrangement
from qpmihc.results.tallies import RegionLabel
from qpmihc.spatial.outline import shared_area

MARGIN = "Invasive margin"
WHOLLY_ANALYSED = 0.9
"""The share of a margin's outer half that the regions must take in."""

# The tumour as a whole. Distances are still measured to each nest.
JOINED_WITHIN_UM = 200.0
SMALLEST_TUMOUR_UM2 = 50_000.0
_THINNEST_HOST_UM, _TOLERANCE_UM = 50.0, 5.0


class Zone(NamedTuple):
    region: ArrangedRegion
    """It has the zone's label and cells. Its shapes are still those of the whole region."""
    drawn_um2: float
    tissue_um2: float


class Zones:
    """Those of one case or TMA core. There are none if no model divided its tissue, or none found cells."""

    def __init__(self, arranged: Arrangement) -> None:
        self.arranged, about = arranged, arranged.result.info.compartments
        self.names = (
            [name for name in about.classes if name in arranged.area_names] if about else []
        )
        self.names = self.names if arranged.cell_names else []
        self.tumour = about.tumour if about and about.tumour in self.names else None
        self.margin_um = about.margin_um if about and self.tumour else None

    def __iter__(self) -> Iterator[Zone]:
        for pool in self.arranged.pools:
            yield from self._divided(
                pool, {name: self.arranged.cover_near(name, pool) for name in self.names}
            )
            yield from self._divided(pool, self._margin_and_centre)

    def flags(self) -> Iterator[Flag]:
        """A doubt about a compartment is one about the cells in it too."""
        about, pools = self.arranged.result.info.compartments, self.arranged.pools
        cases = tuple(filter(None, {pool.label.case for pool in pools}))

        def in_pools(names: list[str]) -> tuple[str, ...]:
            return tuple(_zone_name(name, pool) for pool in pools for name in names)

        for doubt in about.doubts if about else ():
            names = [
                *doubt.classes,
                *(self._margin_and_centre if self.tumour in doubt.classes else ()),
            ]
            yield doubt.model_copy(update={"region_classes": in_pools(names), "cases": cases})
        if self.margin_um and self._bulk.is_empty:
            message = f"No piece of {self.tumour} reaches {SMALLEST_TUMOUR_UM2 / 1e6:g} mm², so there is no margin."
            yield Flag(code="no_margin", message=message, cases=cases)
        elif self.margin_um and (share := self._share_analysed(self.margin_um)) < WHOLLY_ANALYSED:
            message = (
                f"Only {share:.0%} of the tissue round {self.tumour} lies in the regions, so its margin is not whole. "
                "Draw a region that takes it all in, or give --tissue."
            )
            zones = in_pools(list(self._margin_and_centre))
            yield Flag(code="partial_margin", message=message, region_classes=zones, cases=cases)

    def _divided(self, pool: ArrangedRegion, parts: dict[str, Shapes]) -> Iterator[Zone]:
        """A cell on the line between two parts goes to the first."""
        arranged, left = self.arranged, self.arranged.cells_of(pool)
        for name, shapes in parts.items():
            whole = shapely.MultiPolygon(list(shapes))
            shapely.prepare(whole)
            inside = shapely.intersects_xy(whole, arranged.xy[left])
            label = RegionLabel(case=pool.label.case, region_class=_zone_name(name, pool))
            outline, area = arranged.outline(shapes), arranged.area_um2(shapes)
            yield Zone(
                ArrangedRegion(label, pool.drawn, pool.tissue, left[inside], pool.names),
                drawn_um2=shared_area(outline, area, arranged.outline(pool.drawn)),
                tissue_um2=shared_area(outline, area, arranged.tissue_of(pool)),
            )
            left = left[~inside]

    def _in_um(self, shapes: Shapes | Geometry) -> Shapes:
        return shapely.simplify(
            scale(polygons_of(shapes), self.arranged.pixel_size_um), _TOLERANCE_UM
        )

    @cached_property
    def _bulk(self) -> Geometry:
        """The nests with the stroma among them, in µm. A speck by itself would get a margin of its own."""
        assert self.tumour
        grown = _grown(self._in_um(self.arranged.cover(self.tumour)), JOINED_WITHIN_UM / 2)
        filled = union_of(shapely.polygons(shapely.get_exterior_ring(polygons_of(grown))))
        pieces = polygons_of(filled.buffer(-JOINED_WITHIN_UM / 2))
        return union_of(pieces[shapely.area(pieces) >= SMALLEST_TUMOUR_UM2])

    @cached_property
    def _margin_and_centre(self) -> dict[str, Shapes]:
        """The margin follows the line between tumour and other tissue. A cut edge, against glass, is no such line."""
        if not self.margin_um:
            return {}
        others = [self.arranged.cover(name) for name in self.names if name != self.tumour]
        beyond = (
            _grown(self._in_um(np.concatenate([np.empty(0, object), *others])), _TOLERANCE_UM)
            - self._bulk
        )
        host = beyond.buffer(-_THINNEST_HOST_UM / 2).buffer(_THINNEST_HOST_UM / 2)
        front = shapely.line_merge(
            shapely.intersection(self._bulk.boundary, host.buffer(2 * _TOLERANCE_UM))
        )
        margin = _grown(shapely.get_parts(front), self.margin_um / 2)
        to_pixels = np.reciprocal(self.arranged.pixel_size_um)
        parts = {MARGIN: margin, f"{self.tumour} centre": self._bulk - margin}
        return {name: scale(polygons_of(shape), to_pixels) for name, shape in parts.items()}

    def _share_analysed(self, margin_um: float) -> float:
        """Of the tissue within half the margin's width outside the tumour."""
        arranged = self.arranged
        ring_um = self._bulk.buffer(margin_um / 2) - self._bulk
        ring = arranged.outline(scale(ring_um, np.reciprocal(arranged.pixel_size_um)))
        tissue = union_of(arranged.result.regions["tissue"].to_numpy())
        seen, missed = (
            shared_area(ring, ring_um.area, arranged.outline(shape))
            for shape in (tissue, arranged.result.unanalysed)
        )
        return seen / (seen + missed) if missed else 1.0


def _zone_name(name: str, pool: ArrangedRegion) -> str:
    return f"{name} in {pool.label.region_class}"


def _grown(shapes: Shapes, by_um: float) -> Geometry:
    return union_of(shapely.buffer(shapes, by_um))
