"""Tissue microarrays: each core is a case, and so is whatever is drawn on it."""

from collections import Counter, defaultdict

import geopandas as gpd
import numpy as np
import shapely

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Shapes, centroids, union_of
from qpmihc.core.objects import Objects, concat_objects
from qpmihc.core.regions import CASE_ID, drawn_areas, is_missing_core
from qpmihc.inputs.cases import metadata_value
from qpmihc.inputs.images import ImageInput

CORE = "TMA core"
"""The metadata key by which a region knows its core."""


def cores_with_cases(annotations: Objects, image: ImageInput, case_key: str | None) -> Objects:
    """The cores that are present, each with its `Case ID` and a name of its own as `TMA core` in its metadata.

    The case is the core's value for `case_key`, or else its case ID. Where no core has either, each is its own case.
    Two cores that overlap are parted halfway between their centres.
    """
    cores = annotations[annotations["object_type"] == "tma_core"]
    if cores.empty:
        return cores
    cores = drawn_areas(cores[~is_missing_core(cores)])
    names = _own_names(cores)
    key = (
        case_key
        if case_key and any(metadata_value(own, case_key) for own in cores["metadata"])
        else CASE_ID
    )
    cases = [metadata_value(own, key) for own in cores["metadata"]]
    if not any(cases) and not case_key:
        cases = [f"{image.label} {name}" for name in names]
    if unnamed := [name for name, case in zip(names, cases, strict=True) if not case]:
        raise InputError(
            f"In {image.label}, these TMA cores have no '{key}': {', '.join(unnamed[:10])}. "
            "In QuPath, give each its case (File > TMA data > Import TMA data), or mark it as missing."
        )
    metadata = [
        (own or {}) | {CASE_ID: case, CORE: name}
        for own, case, name in zip(cores["metadata"], cases, names, strict=True)
    ]
    parted = gpd.GeoSeries(_without_overlaps(cores.geometry.to_numpy()), index=cores.index)
    return cores.assign(metadata=metadata).set_geometry(parted)


def _own_names(cores: Objects) -> list[str]:
    """A core with no name, or with another's, is named by the pixel at its centre."""
    names = [name.strip() for name in cores["name"].fillna("")]
    uses = Counter(names)
    return [
        name if name and uses[name] == 1 else f"{name or 'core'} at ({x:.0f}, {y:.0f})"
        for name, (x, y) in zip(names, centroids(cores.geometry.to_numpy()), strict=True)
    ]


def _without_overlaps(circles: Shapes) -> Shapes:
    parted, centres = circles.copy(), centroids(circles)
    for own, other in shapely.STRtree(circles).query(circles, "overlaps").T:
        if (centres[own] != centres[other]).any():
            pair = shapely.multipoints(centres[[own, other]])
            nearer_to_other = shapely.voronoi_polygons(
                pair, extend_to=circles[other], ordered=True
            ).geoms[1]
            parted[own] = union_of(parted[own] - (circles[other] & nearer_to_other))
    return parted


def cases_of_cores(cores: Objects) -> list[str]:
    return sorted({metadata[CASE_ID] for metadata in cores["metadata"]})


def share_among_cores(regions: Objects, cores: Objects, image_name: str) -> Objects:
    """Give each region its core's metadata. One that spans several cores becomes its part of each."""
    if cores.empty:
        return regions
    own = cores.loc[cores.index.intersection(regions.index[regions["object_type"] == "tma_core"])]
    others = regions[regions["object_type"] != "tma_core"]
    shapes, circles = others.geometry.to_numpy(), cores.geometry.to_numpy()
    region, core = shapely.STRtree(circles).query(shapes, "intersects")
    if (astray := np.setdiff1d(np.arange(len(others)), region)).size:
        x, y = shapely.get_coordinates(shapely.point_on_surface(shapes[astray[0]]))[0]
        raise InputError(
            f"In {image_name}, the region at pixel ({x:.0f}, {y:.0f}) lies on no TMA core, so it has no case. "
            "Move a core over it, or give it the class Ignore*."
        )
    spans = np.bincount(region)[region] > 1
    parts = others.iloc[region].reset_index(drop=True)
    parts.loc[spans, "geometry"] = shapely.intersection(shapes[region[spans]], circles[core[spans]])
    parts["parent_id"] = parts["parent_id"].mask(spans, parts["id"])
    parts["id"] = parts["id"].mask(spans)
    parts["metadata"] = [
        (drawn or {}) | of_core
        for drawn, of_core in zip(parts["metadata"], cores["metadata"].iloc[core], strict=True)
    ]
    return concat_objects([own, parts])


def specimens(regions: Objects) -> list[list[int]]:
    """The regions' positions, in one list for each case or TMA core. Nothing is measured from one into another."""
    shapes, metadata = regions.geometry.to_numpy(), [own or {} for own in regions["metadata"]]
    cases = [own.get(CASE_ID, "") for own in metadata]
    circles = np.flatnonzero(regions["object_type"] == "tma_core").tolist()
    groups = defaultdict(list)
    for at, case in enumerate(cases):
        # The regions of older results do not name their core, and go with the one that they lie on.
        beneath = (
            core for core in circles if cases[core] == case and shapes[core].intersects(shapes[at])
        )
        core = metadata[at].get(CORE) or (at if at in circles else next(beneath, None))
        groups[case, core].append(at)
    return list(groups.values())
