"""Keeps patients apart: an image that holds several cases or TMA cores is measured as one small image for each."""

from collections.abc import Iterator
from dataclasses import replace

import geopandas as gpd
import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.geometry import Geometry, union_of
from qpmihc.inputs.tma import specimens
from qpmihc.results.arrangement import Arrangement
from qpmihc.results.store import ImageResult


def each_specimen(whole: Arrangement) -> Iterator[tuple[NDArray[np.intp], Arrangement]]:
    """For each case or core on an image: the rows of its objects among the image's, and their own arrangement."""
    result = whole.result
    # Even a lone core has neighbours, whose objects may have been imported with its own.
    if not any(region.label.case for region in whole.regions):
        yield np.arange(len(whole.shapes)), whole
        return
    groups, drawn = specimens(result.regions), result.regions.geometry.to_numpy()
    grounds = np.array([union_of(drawn[group]) for group in groups], object)
    area_rows = np.flatnonzero(whole.is_area)
    ground_of, area_of = shapely.STRtree(whole.shapes[area_rows]).query(grounds, "intersects")
    is_shared = np.bincount(area_of, minlength=len(area_rows)) > 1
    for number, group in enumerate(groups):
        own_areas = area_of[ground_of == number]
        cells = [whole.cells_of(whole.regions[at]) for at in group]
        rows = np.unique(np.concatenate([area_rows[own_areas], *cells]))
        to_cut = np.isin(rows, area_rows[own_areas[is_shared[own_areas]]])
        yield (
            rows,
            Arrangement(_specimen(result, rows, to_cut, group, grounds[number]), whole.settings),
        )


def _specimen(
    result: ImageResult,
    rows: NDArray[np.intp],
    to_cut: NDArray[np.bool_],
    regions: list[int],
    ground: Geometry,
) -> ImageResult:
    objects = result.objects.iloc[rows].reset_index(drop=True)
    if to_cut.any():
        shapes = objects.geometry.to_numpy().copy()
        shapes[to_cut] = [union_of(shape) for shape in shapely.intersection(shapes[to_cut], ground)]
        objects = objects.set_geometry(gpd.GeoSeries(shapes))
        # The cut is no edge of the tumour, which is how a detected nest's is treated.
        objects["object_type"] = objects["object_type"].mask(to_cut, "detection")
    return replace(
        result,
        objects=objects,
        regions=result.regions.iloc[regions].reset_index(drop=True),
        unanalysed=_within_reach(result.unanalysed, ground),
        unreadable={kind: union_of(shape & ground) for kind, shape in result.unreadable.items()},
    )


def _within_reach(shape: Geometry, ground: Geometry) -> Geometry:
    """The part that can censor a distance between two places on the ground."""
    if ground.is_empty:
        return ground
    left, top, right, bottom = ground.bounds
    reach = right - left + bottom - top
    return union_of(shape & shapely.box(left - reach, top - reach, right + reach, bottom + reach))
