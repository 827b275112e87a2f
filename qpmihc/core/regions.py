"""Which drawn areas are analysed: regions, less what is excluded, on one plane of the image."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Geometry, union_of
from qpmihc.core.objects import OUR_ID_PREFIX, Objects, make_objects, reproducible_ids

IGNORE = "Ignore*"
LABELLED = "Region*"
UNCLASSIFIED = "Unclassified"
TMA_CORE = "TMA core"
TISSUE = "Tissue"
CASE_ID = "Case ID"
"""The metadata key by which a region, such as a TMA core, belongs to another case than its image's."""

_KEPT_COLUMNS = ("object_type", "name", "parent_id", "z", "t", "color", "metadata")


def has_class(objects: Objects, names: Sequence[str]) -> NDArray[np.bool_]:
    """Whether each object is of a named class, or one derived from it, in any letter case."""
    wanted = [_parts(name) for name in names]
    classes = objects["class"].fillna(UNCLASSIFIED)
    matching = [
        name
        for name in classes.unique()
        if any(_parts(name)[: len(parts)] == parts for parts in wanted)
    ]
    return classes.isin(matching).to_numpy()


def _parts(class_name: str) -> list[str]:
    return [part.strip() for part in class_name.casefold().split(":")]


def is_ignored(objects: Objects) -> NDArray[np.bool_]:
    """Whether each object's class is `Ignore*`, or has it as a part (`Tumor: Ignore*`)."""
    classes = objects["class"].fillna("")
    return classes.isin(
        [name for name in classes.unique() if IGNORE.casefold() in _parts(name)]
    ).to_numpy()


def is_ours(objects: Objects) -> NDArray[np.bool_]:
    """Whether qpmihc wrote each object as a result."""
    return (
        objects["source"].notna() | objects["id"].str.startswith(OUR_ID_PREFIX, na=False)
    ).to_numpy()


def is_missing_core(objects: Objects) -> NDArray[np.bool_]:
    flagged = [
        str((metadata or {}).get("isMissing")).lower() == "true" for metadata in objects["metadata"]
    ]
    return np.array(flagged, bool) & (objects["object_type"] == "tma_core").to_numpy()


def drawn_areas(objects: Objects) -> Objects:
    """The user's own area annotations and TMA cores, with a class for those that have none."""
    areas = objects[objects["object_type"].isin(["annotation", "tma_core"])]
    areas = areas[(shapely.area(areas.geometry.to_numpy()) > 0) & ~is_ours(areas)]
    return areas.assign(**{"class": named_classes(areas)})


def named_classes(objects: Objects) -> pd.Series:
    classes = objects["class"].mask(
        objects["class"].isna() & (objects["object_type"] == "tma_core"), TMA_CORE
    )
    return classes.fillna(UNCLASSIFIED)


def select_regions(
    objects: Objects, roi_classes: Sequence[str] = (), exclude_classes: Sequence[str] = ()
) -> Objects:
    """The regions as drawn: the areas of the named classes, or else of every class that does not end in `*`."""
    if objects.empty:
        return objects
    areas = drawn_areas(objects)
    chosen = (
        has_class(areas, roi_classes)
        if roi_classes
        else ~areas["class"].str.endswith("*").to_numpy(bool)
    )
    return areas[chosen & ~_is_excluded(areas, exclude_classes)]


def _is_excluded(areas: Objects, exclude_classes: Sequence[str]) -> NDArray[np.bool_]:
    return is_ignored(areas) | has_class(areas, exclude_classes) | is_missing_core(areas)


def excluded_area(
    objects: Objects, exclude_classes: Sequence[str] = (), plane: tuple[int, int] = (0, 0)
) -> Geometry:
    """What `Ignore*` areas, the areas of the named classes and missing TMA cores cover on one plane."""
    if objects.empty:
        return shapely.MultiPolygon()
    areas = on_plane(drawn_areas(objects), plane)
    excluded = areas[_is_excluded(areas, exclude_classes)]
    missing = is_missing_core(excluded)
    present = areas[(areas["object_type"] == "tma_core").to_numpy() & ~is_missing_core(areas)]
    # A missing core's circle is a placeholder, and often lies over a real neighbour.
    gaps = shapely.difference(
        excluded.geometry.to_numpy()[missing], union_of(present.geometry.to_numpy())
    )
    return union_of(np.concatenate([excluded.geometry.to_numpy()[~missing], gaps]))


def on_plane(objects: Objects, plane: tuple[int, int]) -> Objects:
    return objects[(objects["z"] == plane[0]) & (objects["t"] == plane[1])]


def plane_of(regions: Objects, image_name: str) -> tuple[int, int]:
    """The one (z, t) that the regions lie on. Planes are never pooled, so several are an error."""
    planes = sorted(set(zip(regions["z"].tolist(), regions["t"].tolist(), strict=True))) or [(0, 0)]
    if len(planes) > 1:
        listed = "; ".join(f"z = {z}, t = {t}" for z, t in planes)
        raise InputError(
            f"{image_name} has regions on several planes ({listed}), and planes are never pooled. Keep the regions on "
            "one plane, or give each plane's regions their own class and choose one with --roi-class."
        )
    return planes[0]


def trim_regions(regions: Objects, size: tuple[int, int], excluded: Geometry) -> Objects:
    """Clip regions to the image and subtract what is excluded. A region with nothing left stays, empty."""
    drawn = regions.geometry.to_numpy()
    allowed = shapely.difference(shapely.box(0, 0, *size), excluded)
    shapely.prepare(allowed)
    shapes = np.array(
        [union_of(shape if allowed.covers(shape) else shape & allowed) for shape in drawn], object
    )
    ids = regions["id"].to_numpy(object, copy=True)
    for row in np.flatnonzero(regions["id"].isna() | regions["id"].duplicated()):
        ids[row] = reproducible_ids(drawn[row : row + 1], f"region {row}")[0]
    kept = {name: regions[name] for name in _KEPT_COLUMNS}
    return make_objects(shapes, {"class": regions["class"], "id": ids, **kept})


def automatic_region(area: Geometry, name: str) -> Objects:
    """A region that nobody drew: a whole image, or the tissue found in it."""
    return make_objects(
        [area], {"class": TISSUE, "name": name, "object_type": "annotation", "color": "#808080"}
    )
