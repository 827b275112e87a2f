"""Pieces: what a chunk yields, and how they are joined into a slide's objects.

Pieces are Objects on the model's grid, whose `object_type` is their role. Cells are whole already. Areas, tissue and
support are cut along the chunks' edges, where their vertices match exactly.
"""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from qpmihc.core.geometry import Geometry, Shapes, cell_centres, polygons_of, scale
from qpmihc.core.objects import TEXT, Objects, make_objects, measurement_names, reproducible_ids
from qpmihc.core.outlines import united
from qpmihc.core.scoring import graded
from qpmihc.inference.chunks import CHUNK
from qpmihc.models.card import ModelCard
from qpmihc.models.folder import Model
from qpmihc.models.outline_colors import visible_classes
from qpmihc.slides.slide import Downsample, Slide
from qpmihc.slides.unreadable import KINDS

CELL, AREA, TISSUE, UNREADABLE, SUPPORT = "cell", "area", "tissue", "unreadable", "support"
"""Support is the mask of a class, in an anchored ensemble. What lies on a patch with no anchor pixel is dropped."""
CODE, ANCHORED = "code", "anchored"

SMALLEST_AREA_UM2 = 40.0
"""A patch of an area class under the size of a small cell is a speck of stain."""


class Findings(NamedTuple):
    objects: Objects
    tissue: Geometry
    """The imaged, readable tissue within the area that was analysed."""
    unreadable: Mapping[str, Geometry]
    """What else of the area is hidden, for each of `slides.unreadable.KINDS` that occurs. It holds no objects, and
    overlaps neither the tissue nor another kind."""


def make_pieces(
    role: str, shapes: Shapes, codes: Any = -1, measurements: Mapping[str, Any] | None = None
) -> Objects:
    """`codes` are indices into the model's classes."""
    return make_objects(
        shapes, {"object_type": role, CODE: np.full(len(shapes), codes), **(measurements or {})}
    )


def join(slide: Slide, area: Geometry, model: Model, pieces: Objects) -> Findings:
    """Merge what chunks cut, keep the cells whose centroid is in the readable area, and clip the rest to it."""
    if pieces.empty:
        return Findings(make_objects(), shapely.MultiPolygon(), {})
    downsample = slide.downsample(model.card.pixel_size_um)
    area = shapely.intersection(area, shapely.box(0, 0, *slide.size))
    pieces = pd.DataFrame(
        {
            name: np.asarray(pieces[name].array)
            for name in ["geometry", "nucleus", *measurement_names(pieces)]
        }
    ).assign(role=pieces["object_type"].array)
    cells = pieces[pieces["role"] == CELL].drop(columns="role")
    areas, tissue, hidden, support = (
        pieces[pieces["role"] == role].drop(columns=["role", "nucleus"])
        for role in (AREA, TISSUE, UNREADABLE, SUPPORT)
    )
    by_kind = {
        kind: _outline(hidden[hidden[CODE] == code], downsample, area)
        for code, kind in enumerate(KINDS)
    }
    unreadable = {kind: shape for kind, shape in by_kind.items() if not shape.is_empty}
    for shape in unreadable.values():
        area = shapely.difference(area, shape)
    with ThreadPoolExecutor(1) as beside:
        # Two threads cannot share a prepared shape.
        within = beside.submit(_outline, tissue, downsample, copy(area))
        found = _within(*_kept(cells, areas, support, model.card), downsample, area)
        return Findings(_finished(found, slide, model), within.result(), unreadable)


def _kept(
    cells: pd.DataFrame, areas: pd.DataFrame, support: pd.DataFrame, card: ModelCard
) -> tuple[pd.DataFrame, pd.DataFrame]:
    areas = _merged(areas)
    areas = areas[shapely.area(_shapes(areas)) * card.pixel_size_um**2 >= SMALLEST_AREA_UM2]
    if card.traits.tidy:
        areas = card.traits.tidy(areas, card.pixel_size_um)
    if support.empty:
        return cells, areas
    support = _merged(support)
    anchored = support[support[ANCHORED] > 0]
    return _on(cells, anchored), _on(areas, anchored)


def _within(
    cells: pd.DataFrame, areas: pd.DataFrame, downsample: Downsample, area: Geometry
) -> pd.DataFrame:
    clipped, origin = _clipped(scale(_shapes(areas), downsample), area)
    outlines, nuclei = (
        scale(cells[name].to_numpy(object), downsample) for name in ("geometry", "nucleus")
    )
    is_inside = shapely.intersects_xy(area, *cell_centres(outlines, nuclei).T)
    cells = cells.assign(geometry=outlines, nucleus=nuclei)[is_inside]
    return (
        pd.concat([cells, areas.iloc[origin].assign(geometry=clipped, nucleus=None)])
        if len(clipped)
        else cells
    )


def _outline(pieces: pd.DataFrame, downsample: Downsample, area: Geometry) -> Geometry:
    """What the pieces cover of the area, in the slide's pixels."""
    wholes = _shapes(_merged(pieces[["geometry", CODE]]))
    return shapely.MultiPolygon(list(_clipped(scale(wholes, downsample), area)[0]))


def _shapes(table: pd.DataFrame) -> Shapes:
    return table["geometry"].to_numpy(object)


def _merged(pieces: pd.DataFrame) -> pd.DataFrame:
    """Join the pieces of each class across seams. A measurement becomes its mean over the area."""
    is_cut = (shapely.bounds(_shapes(pieces)) % CHUNK == 0).any(axis=1)
    tables = [pieces[~is_cut]]
    for code, cut in pieces[is_cut].groupby(CODE):
        (wholes, whole), weights = united(_shapes(cut)), shapely.area(_shapes(cut))
        means = {
            name: np.bincount(whole, cut[name].to_numpy() * weights) / np.bincount(whole, weights)
            for name in cut.columns.drop(["geometry", CODE])
        }
        tables.append(pd.DataFrame({"geometry": wholes, CODE: code, **means}))
    return pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)


def _on(table: pd.DataFrame, support: pd.DataFrame) -> pd.DataFrame:
    """The rows that lie on support of their own class."""
    under, row = shapely.STRtree(shapely.point_on_surface(_shapes(table))).query(
        _shapes(support), "intersects"
    )
    return table.iloc[
        np.unique(row[support[CODE].to_numpy()[under] == table[CODE].to_numpy()[row]])
    ]


def _clipped(shapes: Shapes, area: Geometry) -> tuple[Shapes, NDArray]:
    """The parts of the shapes that lie in the area, and which shape each came from."""
    shapely.prepare(area)
    is_inside = shapely.contains_properly(area, shapes)
    parts, origins = [shapes[is_inside]], [np.flatnonzero(is_inside)]
    for index in np.flatnonzero(~is_inside & shapely.intersects(area, shapes)):
        parts.append(polygons_of(shapely.intersection(shapes[index], area)))
        origins.append(np.full(len(parts[-1]), index))
    return np.concatenate(parts), np.concatenate(origins)


def _finished(found: pd.DataFrame, slide: Slide, model: Model) -> Objects:
    """Objects in a fixed order, with their names, ids and shape measurements."""
    bounds = shapely.bounds(_shapes(found))
    found = found.iloc[np.lexsort((*bounds.T, found[CODE].to_numpy()))]
    shapes, codes, classes = _shapes(found), found[CODE].to_numpy(int), visible_classes(model.card)
    columns = {
        "class": pd.array([each.name for each in classes], TEXT).take(codes),
        "color": pd.array([each.color for each in classes], TEXT).take(codes),
        "id": reproducible_ids(shapes, model.hash),
        "source": f"qpmihc {model.name}",
    }
    if model.card.traits.geometry in ("outlines", "compartments"):
        columns |= _shape_measurements(scale(shapes, slide.require_pixel_size()))
    if model.card.traits.geometry == "cells":
        columns |= {"object_type": "cell", "nucleus": found["nucleus"]}
    measured = found.drop(columns=["geometry", "nucleus", CODE, ANCHORED], errors="ignore")
    objects = make_objects(
        shapes, columns | {name: measured[name].to_numpy(float).round(3) for name in measured}
    )
    return graded(objects, model.card.scoring, classes) if model.card.scoring else objects


def _shape_measurements(shapes_um: Shapes) -> dict[str, NDArray]:
    area, perimeter = shapely.area(shapes_um), shapely.length(shapes_um)
    return {
        "Area µm^2": area,
        "Perimeter µm": perimeter.round(2),
        "Circularity": (4 * np.pi * area / perimeter**2).round(3),
    }
