"""Synthetic cells, nests and tissue, in µm, for the spatial benchmarks and tests."""

import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.classes import ObjectClass
from qpmihc.core.geometry import Geometry, Shapes, scale, union_of
from qpmihc.core.objects import make_objects, reproducible_ids
from qpmihc.core.regions import automatic_region
from qpmihc.results.store import ImageInfo, ImageResult, with_tissue

CELL_CLASSES = ("CD3", "CD4", "CD8", "CD16", "CD20")


def blobs(
    centres: NDArray, radii: NDArray, vertices: int, roughness: float, rng: np.random.Generator
) -> Shapes:
    """Star-shaped polygons, ragged at every scale down to their edges."""
    angle, wobble = (
        np.linspace(0, 2 * np.pi, vertices, endpoint=False),
        np.ones((len(centres), vertices)),
    )
    for waves in np.unique(np.geomspace(2, vertices / 3, int(np.log2(vertices)) * 2).astype(int)):
        weights = rng.normal(size=(len(centres), 2)) * roughness / waves**0.9
        wobble += weights @ np.array([np.cos(waves * angle), np.sin(waves * angle)])
    reach = radii[:, None] * wobble.clip(0.3, 1.7)
    return shapely.polygons(
        centres[:, None] + reach[..., None] * np.column_stack([np.cos(angle), np.sin(angle)])
    )


def spaced_blobs(
    side: float, count: int, vertices: int, fill: float, rng: np.random.Generator
) -> Shapes:
    """About this many blobs in a square, none touching another. `fill`, up to 1, sets their size."""
    across = max(round(count**0.5), 1)
    pitch = side / across
    radii = rng.uniform(0.3, 1, across**2) * fill * pitch / 3.5
    room = (pitch / 2 - 1.7 * radii)[:, None] * rng.uniform(-1, 1, (across**2, 2))
    return blobs(
        (np.indices((across, across)).reshape(2, -1).T + 0.5) * pitch + room,
        radii,
        vertices,
        0.2,
        rng,
    )


def giant_nest(side: float, vertices: int, holes: int, rng: np.random.Generator) -> Geometry:
    """One ragged nest in a square. Half its vertices are its holes', if it has any."""
    shell = blobs(
        np.full((1, 2), side / 2),
        np.array([side * 0.38]),
        vertices // (2 if holes else 1),
        0.04,
        rng,
    )[0]
    inner = spaced_blobs(side * 0.4, holes, vertices // 2 // holes, 1, rng) if holes else []
    return shapely.Polygon(
        shell.exterior, [hole.exterior.coords + np.array(side * 0.3) for hole in inner]
    )


def cell_outlines(xy: NDArray, rng: np.random.Generator) -> Shapes:
    parts = np.array_split(xy, len(xy) // 50_000 + 1)
    return np.concatenate(
        [blobs(part, rng.uniform(3, 5, len(part)), 30, 0.08, rng) for part in parts]
    )


def uniform(area: Geometry, count: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """About this many points, spread at random over an area."""
    xy = rng.uniform(
        area.bounds[:2], area.bounds[2:], (round(count * area.envelope.area / area.area), 2)
    )
    return within(area, xy)


def clustered(
    area: Geometry, clusters: float, size: float, spread: float, rng: np.random.Generator
) -> NDArray:
    """A Thomas process: about this many clusters in the area, each of about `size` points."""
    wider = area.envelope.buffer(3 * spread, join_style="mitre")
    parents = uniform(wider, rng.poisson(clusters * wider.area / area.area), rng)
    xy = parents.repeat(rng.poisson(size, len(parents)), axis=0)
    return within(area, xy + rng.normal(0, spread, xy.shape))


def within(area: Geometry, xy: NDArray) -> NDArray[np.float64]:
    shapely.prepare(area)
    return xy[shapely.contains_xy(area, xy)]


def c_shape(side: float = 1000) -> Geometry:
    """A C with a hole in its back."""
    shape = (
        shapely.box(0, 0, 10, 10) - shapely.box(4.5, 3.5, 10, 6.5) - shapely.Point(2.2, 5).buffer(1)
    )
    return scale(shape, (side / 10, side / 10))


def image_result(
    classes: dict[str, Shapes | NDArray],
    region: Geometry,
    *,
    areas: tuple[str, ...] = ("K17",),
    tissue: Geometry | None = None,
    unanalysed: Geometry | None = None,
    **info: object,
) -> ImageResult:
    """A result from each class's shapes or (n, 2) points. A pixel is 1 µm unless `pixel_size_um` says otherwise."""
    shapes = [
        shapely.points(own) if np.ndim(own) == 2 else np.asarray(own, object)
        for own in classes.values()
    ]
    geometry = np.concatenate(shapes)
    names = np.repeat(list(classes), list(map(len, shapes)))
    colors = np.resize(
        ["#a5a82d", "#3e9397", "#763e97", "#1e1e1e", "#ae264b", "#97523e"], len(classes)
    ).tolist()
    defaults = {
        "name": "image",
        "case": "case",
        "size": tuple(np.ceil(region.bounds[2:]).astype(int).tolist()),
        "pixel_size_um": (1.0, 1.0),
        "task": "multiplex",
        "target": next((name for name in areas if name in classes), None),
        "classes": [
            ObjectClass(name=name, kind="areas" if name in areas else "cells", color=color)
            for name, color in zip(classes, colors, strict=True)
        ],
    }
    return ImageResult(
        ImageInfo.model_validate(defaults | info),
        make_objects(geometry, {"class": names, "id": reproducible_ids(geometry, "synthetic")}),
        with_tissue(
            automatic_region(union_of(region), "Region"), region if tissue is None else tissue
        ),
        union_of([] if unanalysed is None else unanalysed),
    )


def multiplex_slide(cells: int, rng: np.random.Generator, one_nest: bool = False) -> ImageResult:
    """3,000 outlined cells a mm², in tissue full of holes, with 200 ragged nests a mm² or one that spans the slide."""
    side = (cells / 3000) ** 0.5 * 1000
    frame, area_mm2 = shapely.box(0, 0, side, side), side**2 / 1e6
    nests = (
        np.array([giant_nest(side, 2 * cells, cells // 100, rng)])
        if one_nest
        else spaced_blobs(side, round(200 * area_mm2), 120, 1, rng)
    )
    holes = spaced_blobs(side, round(100 * area_mm2), 40, 0.6, rng)
    outlines = np.array_split(cell_outlines(uniform(frame, cells, rng), rng), len(CELL_CLASSES))
    tissue = shapely.Polygon(frame.exterior, shapely.get_exterior_ring(holes))
    return image_result(
        dict(zip(CELL_CLASSES, outlines, strict=True)) | {"K17": nests}, frame, tissue=tissue
    )
