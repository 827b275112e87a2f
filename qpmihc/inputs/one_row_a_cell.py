"""Make one detection of each cell, however another tool wrote it: twice, as a tile, or many in one object."""

from collections.abc import Callable
from re import Pattern

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Shapes, centroids
from qpmihc.core.objects import Objects, concat_objects, make_objects
from qpmihc.core.regions import UNCLASSIFIED, is_ours
from qpmihc.core.tables import plain_name
from qpmihc.inputs.conventions import CELL_CLASS, NUCLEUS_CLASS
from qpmihc.inputs.images import say_once

LARGEST_CELL_UM2 = 1000.0

_DETECTIONS = ("detection", "cell", "tile")
_FEWEST_OUTLINES, _CELL_SIZED_SHARE = 5, 0.75
_SAMPLED_TILES, _SHARED_EDGE = 200, 0.5
_SAME_PLACE_PX = 1.0


def one_row_a_cell(
    objects: Objects, pixel_um2: Callable[[], float], name: str, in_project: bool
) -> Objects:
    """`pixel_um2` gives a pixel's area, and is asked only where an object's size decides what it is.

    In a QuPath project, annotations are what the user drew, and never cells.
    """
    objects = _without_copies(objects.reset_index(drop=True), name)
    objects = _tiles_as_cells(objects, pixel_um2)
    if not in_project:
        objects = _parts_as_cells(objects, pixel_um2)
    return _nuclei_in_their_cells(objects)


def _without_copies(objects: Objects, name: str) -> Objects:
    """A file that was imported twice leaves each detection twice: under one id, or with one outline."""
    rows = np.flatnonzero(objects["object_type"].isin(_DETECTIONS))
    found = objects[["id", "class", "z", "t"]].iloc[rows].reset_index(drop=True)
    shapes = objects.geometry.to_numpy()[rows]
    places = shapely.bounds(shapes)
    has_twin = pd.DataFrame(places).duplicated(keep=False).to_numpy()
    outlines = shapely.to_wkb(np.where(has_twin, shapes, None))
    is_copy = has_twin & found.drop(columns="id").assign(outline=outlines).duplicated().to_numpy()
    repeated = np.flatnonzero(found["id"].duplicated() & found["id"].notna())
    if repeated.size:
        id_number = pd.factorize(found["id"], use_na_sentinel=False)[0]
        first = np.unique(id_number, return_index=True)[1][id_number[repeated]]
        planes = found[["z", "t"]].to_numpy()
        is_same = np.abs(places[repeated] - places[first]).max(axis=1) <= _SAME_PLACE_PX
        is_same &= (planes[repeated] == planes[first]).all(axis=1)
        classes = found["class"].fillna(UNCLASSIFIED).to_numpy()
        _refuse_differing_copies(classes[repeated[is_same]], classes[first[is_same]], name)
        is_copy[repeated[is_same]] = True
    if not is_copy.any():
        return objects
    say_once(f"In {name}, {is_copy.sum():,} detections are copies of others, and are left out.")
    return objects.drop(index=rows[is_copy]).reset_index(drop=True)


def _refuse_differing_copies(classes: NDArray, first_classes: NDArray, name: str) -> None:
    if (differing := np.flatnonzero(classes != first_classes)).size:
        raise InputError(
            f"In {name}, {differing.size:,} cells are there twice with different classes, such as "
            f"{first_classes[differing[0]]} and {classes[differing[0]]}. They were probably imported twice. "
            "Delete the wrong copies in QuPath."
        )


def _tiles_as_cells(objects: Objects, pixel_um2: Callable[[], float]) -> Objects:
    """HoVer-NeXt calls its nuclei tiles. True tiles lie on a grid, and superpixels share their edges."""
    types = objects["object_type"]
    is_tile = types == "tile"
    if not is_tile.any() or types.isin(["detection", "cell"]).any():
        return objects
    tiles = objects.geometry[is_tile].to_numpy()
    is_large = np.median(shapely.area(tiles)) * pixel_um2() > LARGEST_CELL_UM2
    if is_large or _lie_on_a_grid(tiles) or _share_their_edges(tiles):
        return objects
    say_once("Tiles that are as small as cells, and lie apart, are counted as cells.")
    return objects.assign(object_type=types.mask(is_tile, "detection"))


def _lie_on_a_grid(tiles: Shapes) -> bool:
    """Whether most are alike, and whole steps apart. Those at the edge of a region are cut."""
    bounds = shapely.bounds(tiles)
    sizes = bounds[:, 2:] - bounds[:, :2]
    step = np.median(sizes, axis=0)
    if not (step > 0).all():
        return False
    corners = bounds[np.isclose(sizes, step).all(axis=1), :2]
    steps_apart = (corners - corners[:1]) / step
    on_grid = np.isclose(steps_apart, steps_apart.round(), atol=0.01).all(axis=1)
    return bool(on_grid.sum() > len(tiles) / 2)


def _share_their_edges(tiles: Shapes) -> bool:
    sample = np.arange(0, len(tiles), len(tiles) // _SAMPLED_TILES + 1)
    edges = shapely.boundary(tiles[sample])
    own, other = shapely.STRtree(tiles).query(edges, "intersects")
    is_neighbour = sample[own] != other
    shared = shapely.intersection(edges[own[is_neighbour]], tiles[other[is_neighbour]])
    return bool(shapely.length(shared).sum() >= _SHARED_EDGE * shapely.length(edges).sum())


def _parts_as_cells(objects: Objects, pixel_um2: Callable[[], float]) -> Objects:
    """CellViT writes one object a class with each cell as a part, and many tools give theirs no type."""
    types, shapes = objects["object_type"], objects.geometry.to_numpy()
    is_detection = types.isin(_DETECTIONS).to_numpy()
    is_area = shapely.get_dimensions(shapes) == 2
    if is_detection.any():
        if objects["class"][is_detection].duplicated().any():
            return objects
        is_candidate, dots = (types == "detection").to_numpy(), 0
    else:
        is_candidate = (types == "annotation").to_numpy() & is_area
        dots = shapely.get_num_coordinates(shapes[shapely.get_dimensions(shapes) == 0]).sum()
    rows = np.flatnonzero(is_candidate & ~is_ours(objects))
    parts, owner = shapely.get_parts(shapes[rows], return_index=True)
    if len(parts) < _FEWEST_OUTLINES:
        return objects
    areas_um2 = shapely.area(parts) * pixel_um2()
    large_um2 = np.bincount(owner, areas_um2 * (areas_um2 > LARGEST_CELL_UM2))
    is_cell = (large_um2 <= np.bincount(owner, areas_um2) / 2)[owner]
    if is_cell.mean() < _CELL_SIZED_SHARE or is_cell.sum() < dots:
        return objects
    say_once("Each outline that is as small as a cell is counted as one.")
    owners = rows[owner[is_cell]]
    columns = dict(objects.drop(columns="geometry").iloc[owners].items())
    # An object's id and measurements are not those of each of its parts.
    if len(np.unique(owners)) < len(owners):
        columns = {name: columns[name] for name in ("class", "color", "z", "t")}
    cells = make_objects(parts[is_cell], columns | {"object_type": "detection"})
    return concat_objects([objects.drop(index=owners), cells])


def _nuclei_in_their_cells(objects: Objects) -> Objects:
    """InstanSeg writes each cell as Nuclei and again as Cells. A nucleus with no cell round it is a cell too."""
    nuclei, cells = _rows_of(objects, NUCLEUS_CLASS), _rows_of(objects, CELL_CLASS)
    if not len(nuclei) or not len(cells):
        return objects
    shapes = objects.geometry.to_numpy()
    centres = shapely.points(centroids(shapes[nuclei]))
    cell, nucleus = shapely.STRtree(centres).query(shapes[cells], "intersects")
    if not len(cell):
        return objects
    say_once("A nucleus and the cell round it are counted as one cell.")
    joined = objects.copy()
    joined.loc[cells[cell], "nucleus"] = shapes[nuclei[nucleus]]
    joined.loc[nuclei, "class"] = objects["class"][cells[0]]
    joined.loc[np.append(cells, nuclei), "object_type"] = "cell"
    return joined.drop(index=nuclei[nucleus]).reset_index(drop=True)


def _rows_of(objects: Objects, spelling: Pattern) -> NDArray[np.intp]:
    names = [
        name for name in objects["class"].dropna().unique() if spelling.fullmatch(plain_name(name))
    ]
    return np.flatnonzero(objects["class"].isin(names) & objects["object_type"].isin(_DETECTIONS))
