"""What lies in the counted part of a snapshot, as numbers or as dots to train on."""

import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Geometry, Shapes, polygons_of, union_of
from qpmihc.core.objects import Objects, concat_objects, make_objects
from qpmihc.core.regions import LABELLED
from qpmihc.core.repair import repair
from qpmihc.core.scoring import POSITIVE, overruled, read_cutoffs
from qpmihc.spatial.blocks import tissue_blocks
from qpmihc.spatial.outline import as_points
from qpmihc.web.limits import MAX_CROSSINGS, MAX_DRAWN_POINTS
from qpmihc.web.repeats import packed
from qpmihc.web.schema import Grades, ModelInfo, Snapshot, Tally

_SEGMENTS_A_QUERY = 50


def tally(snapshot: Snapshot, model: ModelInfo) -> Tally:
    """The cells by block, and the areas in mm², of what is drawn and readable."""
    drawn, unreadable = _drawn_area(snapshot), _unreadable_area(snapshot)
    area = union_of(shapely.difference(drawn, unreadable))
    mm2_a_pixel = snapshot.pixel_size_um[0] * snapshot.pixel_size_um[1] / 1e6
    tissue_mm2 = shapely.intersection(area, _outline(snapshot.tissue)).area * mm2_a_pixel
    xy, classes, inside = _cells_in(area, snapshot, model)
    blocks = tissue_blocks(as_points(xy * snapshot.pixel_size_um), tissue_mm2 * 1e6)
    block_count = blocks.max(initial=0) + 1
    return Tally(
        fingerprint=snapshot.fingerprint,
        likeness=snapshot.likeness,
        model=snapshot.model,
        model_hash=snapshot.model_hash,
        pixel_size_um=snapshot.pixel_size_um,
        blocks={
            name: np.bincount(blocks[classes == name], minlength=block_count).tolist()
            for name in model.named("cells")
        },
        grades=_count_grades(snapshot, inside, model),
        thresholds=snapshot.thresholds,
        areas_mm2={
            name: shape.area * mm2_a_pixel
            for name, shape in _areas_in(area, snapshot, model).items()
        },
        tissue_mm2=tissue_mm2,
        unreadable_mm2=shapely.intersection(drawn, unreadable).area * mm2_a_pixel,
        centres=packed(xy * snapshot.pixel_size_um),
        sharpness=snapshot.sharpness,
        flags=snapshot.flags,
    )


def labels(snapshot: Snapshot, model: ModelInfo) -> Objects:
    """The counted area as a `Region*` annotation, with a set of dots or the outlines of each class in it."""
    area = union_of(shapely.difference(_drawn_area(snapshot), _unreadable_area(snapshot)))
    xy, classes, _ = _cells_in(area, snapshot, model)
    shapes = {name: [shapely.multipoints(xy[classes == name])] for name in sorted(set(classes))}
    shapes |= {
        name: list(polygons_of(shape)) for name, shape in _areas_in(area, snapshot, model).items()
    }
    colors = {entry.name: entry.color for entry in model.classes} | {LABELLED: "#0000b4"}
    return concat_objects(
        make_objects(parts, {"class": name, "color": colors[name], "object_type": "annotation"})
        for name, parts in ({LABELLED: [] if area.is_empty else [area]} | shapes).items()
    )


def _cells_in(
    area: Geometry, snapshot: Snapshot, model: ModelInfo
) -> tuple[NDArray, NDArray, NDArray]:
    """The places and classes of the cells in the area, and which of the snapshot's cells they are."""
    require_classes(set(snapshot.cells.classes), model.named("cells"), model)
    xy, classes = (
        np.array([snapshot.cells.x, snapshot.cells.y]).T,
        np.array(snapshot.cells.classes, object),
    )
    shapely.prepare(area)
    inside = shapely.intersects_xy(area, xy)
    return xy[inside], classes[inside], inside


def _count_grades(snapshot: Snapshot, inside: NDArray[np.bool_], model: ModelInfo) -> Grades | None:
    """How many of these cells have each grade from 0 to 3+, if the model grades them."""
    if model.scoring is None:
        return None
    if snapshot.cells.dab is None or snapshot.thresholds is None:
        raise InputError(
            f"{model.name} needs each cell's dab, and the thresholds. Send them as /api/detect gave them."
        )
    scoring = model.scoring.with_cutoffs(read_cutoffs(snapshot.thresholds))
    densities = np.array([density or 0.0 for density in snapshot.cells.dab])
    grades = overruled(
        scoring.grades(densities), np.array(snapshot.cells.classes, object) == POSITIVE
    )
    return tuple(np.bincount(grades[inside], minlength=4).tolist())


def _areas_in(area: Geometry, snapshot: Snapshot, model: ModelInfo) -> dict[str, Geometry]:
    known = model.named("areas")
    require_classes(set(snapshot.areas), known, model)
    return {
        name: shapely.intersection(area, _outline(snapshot.areas.get(name, "POLYGON EMPTY")))
        for name in known
    }


def require_classes(given: set[str], known: list[str], model: ModelInfo) -> None:
    """Refuse a class that the model lacks, whose cells would otherwise go uncounted."""
    if unknown := given.difference(known):
        raise InputError(
            f"{min(unknown)!r} is not among these classes of {model.name}: {', '.join(known) or 'none'}."
        )


def _outline(wkt: str) -> Geometry:
    shape = shapely.from_wkt(wkt, on_invalid="ignore")
    if not shapely.is_valid(shape):
        raise InputError(
            "An outline is not a valid polygon. Send tissue and areas as /api/detect gave them."
        )
    return shape


def _unreadable_area(snapshot: Snapshot) -> Geometry:
    return union_of(np.array([_outline(wkt) for wkt in snapshot.unreadable.values()], object))


def _drawn_area(snapshot: Snapshot) -> Geometry:
    """The regions, or else the whole snapshot, less what is left out. Overlaps count once."""
    rings = [*snapshot.regions, *snapshot.exclusions]
    if (points := sum(map(len, rings))) > MAX_DRAWN_POINTS:
        raise InputError(
            f"The drawn areas have {points:,} corners, and the limit is {MAX_DRAWN_POINTS:,}. Undo some."
        )
    drawn = np.array([shapely.Polygon(ring) for ring in rings], object)
    _require_few_crossings(drawn)
    regions, exclusions = np.split(repair(drawn), [len(snapshot.regions)])
    frame = shapely.box(0, 0, *snapshot.size)
    chosen = shapely.intersection(frame, union_of(regions)) if len(regions) else frame
    return union_of(shapely.difference(chosen, union_of(exclusions)))


def _require_few_crossings(drawn: Shapes) -> None:
    """A scribble of a few thousand points can cross itself millions of times, which takes minutes to fill."""
    xy, owner = shapely.get_coordinates(drawn, return_index=True)
    segments = shapely.linestrings(np.stack([xy[:-1], xy[1:]], axis=1)[owner[:-1] == owner[1:]])
    tree, crossings = shapely.STRtree(segments), 0
    for start in range(0, len(segments), _SEGMENTS_A_QUERY):
        crossings += tree.query(segments[start : start + _SEGMENTS_A_QUERY], "crosses").shape[1]
        if crossings > 2 * MAX_CROSSINGS:
            raise InputError(
                f"The drawn areas cross more than {MAX_CROSSINGS:,} times. Undo, and draw simpler ones."
            )
