"""Synthetic multiplex immunohistochemistry with known outlines, for any panel of stains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.classes import ObjectClass, to_rgb
from qpmihc.core.geometry import Geometry, centroids, polygons_of, scale, union_of
from qpmihc.core.objects import Objects, make_objects

SIX_STAINS = (
    ObjectClass(name="K17", kind="areas", color="#844a20"),
    ObjectClass(name="CD3", color="#a8921e"),
    ObjectClass(name="CD4", color="#3caabe"),
    ObjectClass(name="CD8", color="#862288"),
    ObjectClass(name="CD16", color="#382e28"),
    ObjectClass(name="CD20", color="#cc4884"),
)
"""A panel like the bundled model's. Each colour is how the stain looks at full strength."""

_GLASS = np.array([221, 220, 218], np.float32)
_HAEMATOXYLIN = "#5a7aa8"
_ANGLES = np.linspace(0, 2 * np.pi, 32, endpoint=False)


class Drawing(NamedTuple):
    pixels: NDArray[np.uint8]
    outlines: Objects
    """Every stained cell and every nest, with its class, in pixels."""
    dots: Objects
    """A point on every stained cell, the cells of nests too."""


@dataclass(frozen=True)
class _Blob:
    """A rounded shape, given by its radius at each angle. Lengths are in µm."""

    centre: NDArray
    radii: NDArray

    def scaled(self, factor: float) -> "_Blob":
        return _Blob(self.centre, self.radii * factor)

    @property
    def outline(self) -> Geometry:
        return shapely.Polygon(
            self.centre + self.radii[:, None] * np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
        )


def draw_tissue(
    stains: Sequence[ObjectClass] = SIX_STAINS,
    size: tuple[int, int] = (1024, 1024),
    pixel_size_um: float = 0.5,
    *,
    seed: int = 0,
    per_mm2: Mapping[str, float] | None = None,
    margin_um: float = 0.0,
    affinity: float = 0.0,
) -> Drawing:
    """Draw stroma with nests of each `areas` stain and single cells of each `cells` stain, some of them touching.

    `per_mm2` gives the number of cells or nests of a class. `margin_um` is the glass left round the tissue.
    With an `affinity` above 0 the cells gather at the nests, and below 0 they keep away.
    """
    canvas = _Canvas(size, pixel_size_um, np.random.default_rng(seed))
    canvas.paint_stroma(margin_um)
    area_mm2 = canvas.tissue.mean() * np.prod(canvas.extent_um) / 1e6
    wanted = {stain.name: 40.0 if stain.kind == "areas" else 250.0 for stain in stains} | dict(
        per_mm2 or {}
    )

    def one_each(kind: str) -> list[ObjectClass]:
        each = [
            stain
            for stain in stains
            if stain.kind == kind
            for _ in range(round(wanted[stain.name] * area_mm2))
        ]
        return [each[index] for index in canvas.random.permutation(len(each))]

    for stain in one_each("areas"):
        canvas.paint_nest(stain)
    canvas.paint_cells(one_each("cells"), affinity)
    canvas.paint_stromal_nuclei(round(4500 * area_mm2))
    return Drawing(
        canvas.photograph(), canvas.in_pixels(canvas.outlines), canvas.in_pixels(canvas.dots)
    )


def _absorbance(color: str) -> NDArray[np.float32]:
    return np.log(_GLASS / np.clip(np.array(to_rgb(color), np.float32), 8, _GLASS))


class _Canvas:
    """Optical density, which stains add to, and the record of what was painted."""

    def __init__(
        self, size: tuple[int, int], pixel_size_um: float, random: np.random.Generator
    ) -> None:
        self.shape, self.pixel_size_um, self.random = size[::-1], pixel_size_um, random
        self.extent_um = np.array(size) * pixel_size_um
        self.density = np.zeros((*self.shape, 3), np.float32)
        self.grain = np.clip(1 + 0.3 * self.noise(0.7) + 0.22 * self.noise(1.8), 0.15, None)
        self.tissue = np.ones(self.shape, bool)
        self.taken = np.zeros(self.shape, bool)
        self.flow = 1.2 * self.noise(90)
        self.outlines: list[tuple[Geometry, ObjectClass]] = []
        self.dots: list[tuple[Geometry, ObjectClass]] = []

    def noise(self, scale_um: float) -> NDArray[np.float32]:
        """Smooth noise of about unit spread, with features of this size."""
        rows, columns = np.maximum(
            np.array(self.shape) * self.pixel_size_um / max(scale_um, self.pixel_size_um), 2
        )
        coarse = self.random.standard_normal((int(rows), int(columns)), np.float32)
        return np.asarray(
            cv2.resize(coarse, self.shape[::-1], interpolation=cv2.INTER_CUBIC), np.float32
        )

    def paint_stroma(self, margin_um: float) -> None:
        y, x = np.indices(self.shape, np.float32) * self.pixel_size_um
        if margin_um:
            reach = self.extent_um / 2 - margin_um
            roundness = ((x - self.extent_um[0] / 2) / reach[0]) ** 4 + (
                (y - self.extent_um[1] / 2) / reach[1]
            ) ** 4
            self.tissue = roundness**0.25 < 1 + 0.015 * self.noise(70) + 0.003 * self.noise(10)
        along_x, along_y = (
            np.cos(self.flow) / self.pixel_size_um,
            np.sin(self.flow) / self.pixel_size_um,
        )
        specks, x, y = self.noise(1.6), x / self.pixel_size_um, y / self.pixel_size_um
        fibres = sum(
            cv2.remap(
                specks,
                x + step * along_x,
                y + step * along_y,
                cv2.INTER_LINEAR,
                None,
                cv2.BORDER_REFLECT,
            )
            for step in range(-6, 7)
        )
        amount = np.clip(0.09 + 0.005 * fibres + 0.012 * self.noise(25), 0.03, None) * self.tissue
        self.density += amount[..., None] * np.array([1.25, 1.0, 0.7], np.float32)
        self.taken |= ~self.tissue

    def blob(
        self, centre: NDArray, radius_um: float, stretch: float, wobble: float = 0.05
    ) -> _Blob:
        """An uneven ellipse that lies along the stroma's fibres."""
        turned = _ANGLES - self.flow[self.pixel(centre)] - self.random.normal(0, 0.3)
        ellipse = 1 / np.hypot(np.cos(turned) / np.sqrt(stretch), np.sin(turned) * np.sqrt(stretch))
        waves = sum(
            np.cos(order * _ANGLES + self.random.uniform(0, 7)) / np.sqrt(order - 2)
            for order in (3, 4, 5, 7)
        )
        return _Blob(centre, radius_um * ellipse * (1 + wobble * waves))

    def pixel(self, point: NDArray) -> tuple[int, int]:
        row, column = np.clip(point[::-1] // self.pixel_size_um, 0, np.array(self.shape) - 1)
        return int(row), int(column)

    def reach(self, blob: _Blob) -> tuple[tuple[slice, slice], NDArray]:
        """The window round a blob, and each pixel's distance from its centre as a share of the way to its outline."""
        margin = 1.3 * blob.radii.max()
        (top, left), (bottom, right) = (
            self.pixel(blob.centre - margin),
            self.pixel(blob.centre + margin),
        )
        window = slice(top, bottom + 1), slice(left, right + 1)
        y, x = (np.mgrid[window] + 0.5) * self.pixel_size_um - blob.centre[::-1, None, None]
        return window, np.hypot(x, y) / np.interp(
            np.arctan2(y, x), _ANGLES, blob.radii, period=2 * np.pi
        )

    def claim(self, blob: _Blob) -> bool:
        """Take the blob's place, if it is free and on the image."""
        window, reach = self.reach(blob)
        on_image = (blob.centre > blob.radii.max()).all() and (
            blob.centre < self.extent_um - blob.radii.max()
        ).all()
        if not on_image or self.taken[window][reach <= 1].any():
            return False
        self.taken[window] |= reach <= 1
        return True

    def stain(self, window: tuple[slice, slice], amount: NDArray, color: str) -> None:
        self.density[window] += (amount * self.grain[window])[..., None] * _absorbance(color)

    def paint_nucleus(self, blob: _Blob, strength: float) -> None:
        window, reach = self.reach(blob)
        self.stain(window, strength * (reach <= 1) * (0.6 + 0.6 * reach**4), _HAEMATOXYLIN)

    def paint_nest(self, stain: ObjectClass) -> None:
        """Crowded cells with stained cytoplasm and pale nuclei. A large nest is a gland, round a lumen."""
        radius_um = self.random.uniform(18, 62)
        tries = (
            self.blob(self.anywhere(), radius_um, self.random.uniform(1.1, 2.2), 0.09)
            for _ in range(60)
        )
        if (nest := next((blob for blob in tries if self.claim(blob.scaled(1.08))), None)) is None:
            return
        window, reach = self.reach(nest)
        lumen_share = 1 - 22 / radius_um if radius_um > 38 else 0.0
        wall = (reach <= 1) & (reach >= lumen_share)
        shape = (
            shapely.difference(nest.outline, nest.scaled(lumen_share).outline)
            if lumen_share
            else nest.outline
        )
        centres = self.spread(shapely.buffer(shape, -5.5), 12.0)
        y, x = (np.mgrid[window] + 0.5) * self.pixel_size_um
        apart = np.sort(
            [np.hypot(x - cx, y - cy) for cx, cy in [*centres, (1e9, 0), (-1e9, 0)]], axis=0
        )
        membranes = np.exp(-(apart[1] - apart[0]) / 2.5)
        cytoplasm = (
            wall * self.random.uniform(0.7, 1.0) * (0.7 + 0.75 * membranes) * (1 + 0.3 * reach**8)
        )
        self.density[window] *= (reach >= lumen_share)[..., None]
        for centre in centres:
            nucleus = self.blob(centre, self.random.uniform(3.2, 4.8), self.random.uniform(1, 1.4))
            self.paint_nucleus(nucleus, self.random.uniform(0.25, 0.5))
            cytoplasm *= 1 - self.random.uniform(0.7, 0.98) * shapely.contains_xy(
                nucleus.outline, x, y
            )
            self.dots.append((shapely.Point(centre), stain))
        self.stain(window, cytoplasm, stain.color)
        self.outlines += [(part, stain) for part in polygons_of(shape)]

    def spread(self, shape: Geometry, gap_um: float) -> list[NDArray]:
        """Random points in a shape, no two nearer than the gap."""
        kept: list[NDArray] = []
        if not shape.is_empty:
            tries = self.random.uniform(shape.bounds[:2], shape.bounds[2:], (900, 2))
            for point in tries[shapely.contains_xy(shape, *tries.T)]:
                if not kept or np.linalg.norm(np.array(kept) - point, axis=1).min() > gap_um:
                    kept.append(point)
        return kept

    def anywhere(self) -> NDArray:
        return self.random.uniform(0, self.extent_um)

    def paint_cells(self, stains: list[ObjectClass], affinity: float) -> None:
        """Each cell is a stained ring round a nucleus. Cells gather in patches, each class in its own."""
        nests = union_of([shape for shape, _ in self.outlines])
        patches = {name: self.noise(110) for name in sorted({stain.name for stain in stains})}
        for stain in stains:
            tries = self.random.uniform(0, self.extent_um, (24, 2))
            nearness = np.exp(
                -np.nan_to_num(shapely.distance(shapely.points(tries), nests), nan=0) / 30
            )
            liking = 3 * affinity * nearness + [
                patches[stain.name][self.pixel(point)] for point in tries
            ]
            for centre in tries[np.argsort(-liking - self.random.gumbel(size=len(tries)))]:
                cell = self.blob(
                    centre, self.random.uniform(3.0, 4.6), self.random.uniform(1, 2), 0.08
                )
                if self.claim(cell):
                    self.paint_cell(cell, stain)
                    break

    def paint_cell(self, cell: _Blob, stain: ObjectClass) -> None:
        window, reach = self.reach(cell)
        ring = 1 - self.random.uniform(0.1, 0.6) * np.exp(-((reach / 0.55) ** 4))
        self.stain(window, self.random.uniform(0.75, 1.15) * ring * (reach <= 1), stain.color)
        granules = (
            np.clip(self.grain[window] - 1.25, 0, None)
            * np.clip(1.3 - reach, 0, None)
            * (reach > 1)
        )
        self.stain(window, 6 * granules, stain.color)
        self.paint_nucleus(cell.scaled(0.6), self.random.uniform(0.15, 0.4))
        self.outlines.append((cell.outline, stain))
        self.dots.append((shapely.Point(centroids([cell.outline])[0]), stain))

    def paint_stromal_nuclei(self, count: int) -> None:
        for _ in range(count):
            nucleus = self.blob(
                self.anywhere(), self.random.uniform(1.3, 3.2), self.random.uniform(1, 3), 0.04
            )
            if self.claim(nucleus):
                self.paint_nucleus(nucleus, self.random.uniform(0.15, 0.55))

    def photograph(self) -> NDArray[np.uint8]:
        light = cv2.GaussianBlur(_GLASS * np.exp(-self.density), (0, 0), 0.25 / self.pixel_size_um)
        return (light + 0.8 * self.noise(0)[..., None]).round().clip(0, 255).astype(np.uint8)

    def in_pixels(self, painted: list[tuple[Geometry, ObjectClass]]) -> Objects:
        shapes = scale(
            np.array([shape for shape, _ in painted], object), (1 / self.pixel_size_um,) * 2
        )
        classes = {
            "class": [stain.name for _, stain in painted],
            "color": [stain.color for _, stain in painted],
        }
        return make_objects(shapes, {"object_type": "annotation", **classes})
