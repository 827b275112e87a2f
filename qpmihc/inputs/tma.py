"""Tissue microarrays: each core is a case, and so is whatever is drawn on it."""

import numpy as np
import shapely

from qpmihc.core.errors import InputError
from qpmihc.core.objects import Objects, concat_objects
from qpmihc.core.regions import CASE_ID, drawn_areas, is_missing_core
from qpmihc.inputs.cases import metadata_value
from qpmihc.inputs.images import ImageInput


def cores_with_cases(annotations: Objects, image: ImageInput, case_key: str | None) -> Objects:
    """The cores that are present, each with its case as `Case ID` in its metadata.

    The case is the core's value for `case_key`, or else its case ID. Where no core has either, each is its own case.
    """
    cores = annotations[annotations["object_type"] == "tma_core"]
    if cores.empty:
        return cores
    cores = drawn_areas(cores[~is_missing_core(cores)])
    key = case_key if case_key and any(metadata_value(own, case_key) for own in cores["metadata"]) else CASE_ID
    cases = [metadata_value(own, key) for own in cores["metadata"]]
    if not any(cases) and not case_key:
        cases = [f"{image.label} {name}" for name in cores["name"]]
    if unnamed := [str(name) for name, case in zip(cores["name"], cases, strict=True) if not case]:
        raise InputError(
            f"In {image.label}, these TMA cores have no '{key}': {', '.join(unnamed[:10])}. "
            "In QuPath, give each its case (File > TMA data > Import TMA data), or mark it as missing."
        )
    return cores.assign(
        metadata=[(own or {}) | {CASE_ID: case} for own, case in zip(cores["metadata"], cases, strict=True)]
    )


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
        (drawn or {}) | of_core for drawn, of_core in zip(parts["metadata"], cores["metadata"].iloc[core], strict=True)
    ]
    return concat_objects([own, parts])
