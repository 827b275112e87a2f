"""From an uploaded file to its cells, by the functions that `qpmihc run` calls."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely
import simplejpeg
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Geometry, centroids, union_of
from qpmihc.core.scoring import graded
from qpmihc.core.units import PixelSize, as_pixel_size
from qpmihc.models.readable import require_readable
from qpmihc.models.sample import take_sample
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.slide import Window
from qpmihc.slides.snapshot import Upload, snapshot_from_bytes
from qpmihc.web.catalog import Catalog
from qpmihc.web.counting import tally
from qpmihc.web.limits import Limits
from qpmihc.web.repeats import fingerprint_of, likeness_of
from qpmihc.web.schema import Cells, Detection, Snapshot

_NAME = "This file"
_LONGEST_PICTURE_SIDE = 16_000


class Picture(NamedTuple):
    jpeg: bytes
    fingerprint: str
    orientation: int
    stated_pixel_size_um: PixelSize | None


def picture_of(data: bytes, limits: Limits) -> Picture:
    """The pixels that the model sees, in a form that every browser shows and none turns by itself."""
    slide = _open(data, None, limits)
    shown = slide.read_scaled(Window(0, 0, *slide.size)).pixels
    jpeg = simplejpeg.encode_jpeg(np.ascontiguousarray(shown), quality=92, colorsubsampling="420")
    return Picture(
        jpeg, fingerprint_of(slide.pixels), slide.orientation, slide.stated_pixel_size_um
    )


def detect_in(
    data: bytes,
    catalog: Catalog,
    model_name: str,
    pixel_size_um: PixelSize,
    limits: Limits,
    thresholds: Sequence[float] = (),
) -> Detection:
    """The cells and tissue in an uploaded file, the doubts about it, and its tally before any correction.

    `thresholds` take the place of a DAB model's own: that of 1+, or all three.
    """
    model = catalog.info(model_name)
    if thresholds and not model.scoring:
        raise InputError(f"A threshold is a cutoff of DAB, and the model {model.name} grades none.")
    scoring = model.scoring and model.scoring.with_cutoffs(thresholds)
    slide = _open(data, pixel_size_um, limits)
    check_scale(slide.size, pixel_size_um, catalog, model_name, limits)
    detector = catalog.detectors[model.name]
    findings = detector.find(slide, shapely.box(0, 0, *slide.size))

    card, objects = detector.model.card, findings.objects
    area_classes = model.named("areas")
    cells = objects[~objects["class"].isin(area_classes)]
    cells = graded(cells, scoring, card.classes) if scoring else cells
    # A cell that was grown round its nucleus has no true outline of its own.
    shapes = np.asarray(cells["nucleus" if card.traits.geometry == "cells" else "geometry"], object)
    x, y = centroids(shapes).T
    densities = list(cells.get(scoring.measurement, ())) if scoring else None
    sample = take_sample(slide, findings.tissue, card.pixel_size_um)
    snapshot = Snapshot(
        fingerprint=fingerprint_of(slide.pixels),
        likeness=likeness_of(slide.pixels),
        model=model.name,
        model_hash=model.hash,
        size=slide.size,
        pixel_size_um=pixel_size_um,
        cells=Cells(x=x.tolist(), y=y.tolist(), classes=cells["class"].tolist(), dab=densities),
        thresholds=scoring.cutoffs if scoring else None,
        areas={
            name: _exact_wkt(objects.geometry[objects["class"] == name].to_numpy())
            for name in area_classes
        },
        tissue=_exact_wkt(findings.tissue),
        unreadable={kind: _exact_wkt(shape) for kind, shape in findings.unreadable.items()},
        sharpness=sample.sharpness if sample else 0,
        flags=detector.flags(slide, findings),
    )
    outlines = None if card.traits.geometry == "points" else shapely.to_wkt(shapes, 1).tolist()
    return Detection(snapshot=snapshot, outlines=outlines, tally=tally(snapshot, model))


def read_scale(text: str) -> PixelSize:
    """µm a pixel along x and y, from what the user typed."""
    try:
        return as_pixel_size(text)
    except InputError:
        raise InputError(
            f"{text!r} is not a scale. Give µm a pixel: 0.25, or 0.25x0.5 where x and y differ."
        ) from None


def check_scale(
    size: tuple[int, int],
    pixel_size_um: PixelSize,
    catalog: Catalog,
    model_name: str,
    limits: Limits,
) -> None:
    """Refuse a scale at which a snapshot of this size in pixels would show too much, or no cells."""
    width_mm, height_mm = np.multiply(size, pixel_size_um) / 1000
    # The work grows with the area shown, and not with the file.
    if max(width_mm, 1) * max(height_mm, 1) > limits.area_mm2:
        raise InputError(
            f"At {pixel_size_um[0]:g} µm a pixel this snapshot would show {width_mm:.3g} × {height_mm:.3g} mm, and "
            f"the limit is {limits.area_mm2:g} mm². Check the scale. Use qpmihc run for scans."
        )
    stand_in = ArraySlide(np.zeros((1, 1, 3), np.uint8), pixel_size_um, "This snapshot")
    require_readable(stand_in, catalog.model(model_name).card.pixel_size_um)


def _open(data: bytes, pixel_size_um: PixelSize | None, limits: Limits) -> Upload:
    if not data:
        raise InputError(f"{_NAME} is empty. Save the snapshot again.")
    slide = snapshot_from_bytes(data, _NAME, pixel_size_um, limits.pixels)
    slide.require_rgb()
    if max(slide.size) > _LONGEST_PICTURE_SIDE:
        raise InputError(
            f"{_NAME} has a side of {max(slide.size):,} pixels, and the limit is {_LONGEST_PICTURE_SIDE:,}. "
            "Use qpmihc run for scans."
        )
    return slide


def _exact_wkt(shapes: NDArray | Geometry) -> str:
    return shapely.to_wkt(union_of(shapes), rounding_precision=-1)
