"""From an uploaded file to its cells, by the functions that `qpmihc run` calls."""

from typing import NamedTuple

import numpy as np
import shapely
import simplejpeg
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import centroids, union_of
from qpmihc.core.units import PixelSize, as_pixel_size
from qpmihc.models.appearance import check
from qpmihc.slides.slide import Slide, Window
from qpmihc.slides.snapshot import Upload, snapshot_from_bytes
from qpmihc.web.catalog import Catalog
from qpmihc.web.counting import tally
from qpmihc.web.identity import fingerprint_of, likeness_of
from qpmihc.web.limits import Limits
from qpmihc.web.schema import Cells, Detection, Snapshot

_NAME = "This file"
_LONGEST_PICTURE_SIDE = 16_000


class Picture(NamedTuple):
    jpeg: bytes
    fingerprint: str
    orientation: int


def picture_of(data: bytes, limits: Limits) -> Picture:
    """The pixels that the model sees, in a form that every browser shows and none turns by itself."""
    slide = _open(data, None, limits)
    shown = slide.read_scaled(Window(0, 0, *slide.size)).pixels
    jpeg = simplejpeg.encode_jpeg(np.ascontiguousarray(shown), quality=92, colorsubsampling="420")
    return Picture(jpeg, fingerprint_of(slide.pixels), slide.orientation)


def detect_in(data: bytes, catalog: Catalog, model_name: str, pixel_size_um: PixelSize, limits: Limits) -> Detection:
    model = catalog.info(model_name)
    slide = _open(data, pixel_size_um, limits)
    _require_a_field(slide, limits)
    frame = shapely.box(0, 0, *slide.size)
    findings = catalog.detectors[model.name].find(slide, frame)
    card, objects = catalog.models[model.name].card, findings.objects
    area_classes = model.named("areas")
    cells = objects[~objects["class"].isin(area_classes)]
    x, y = centroids(cells.geometry).T
    snapshot = Snapshot(
        fingerprint=fingerprint_of(slide.pixels),
        likeness=likeness_of(slide.pixels),
        model=model.name,
        model_hash=model.hash,
        size=slide.size,
        pixel_size_um=pixel_size_um,
        cells=Cells(x=x.tolist(), y=y.tolist(), classes=cells["class"].tolist()),
        areas={name: _exact_wkt(objects.geometry[objects["class"] == name].to_numpy()) for name in area_classes},
        tissue=_exact_wkt(findings.tissue),
        flags=check(card.appearance, slide, findings.tissue) if card.appearance else [],
    )
    outlines = shapely.to_wkt(cells.geometry.to_numpy(), 1).tolist() if card.traits.geometry == "outlines" else None
    return Detection(snapshot=snapshot, outlines=outlines, tally=tally(snapshot, model))


def read_scale(text: str) -> PixelSize:
    try:
        return as_pixel_size(text)
    except InputError:
        raise InputError(f"{text!r} is not a scale. Give µm a pixel: 0.25, or 0.25x0.5 where x and y differ.") from None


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


def _require_a_field(slide: Slide, limits: Limits) -> None:
    """The work grows with the area shown, and not with the file."""
    (width, height), (size_x, size_y) = slide.size, slide.require_pixel_size()
    width_mm, height_mm = width * size_x / 1000, height * size_y / 1000
    if max(width_mm, 1) * max(height_mm, 1) > limits.area_mm2:
        raise InputError(
            f"At {size_x:g} µm a pixel this snapshot would show {width_mm:.3g} × {height_mm:.3g} mm, and the limit is "
            f"{limits.area_mm2:g} mm². Check the scale. Use qpmihc run for scans."
        )


def _exact_wkt(shapes: NDArray) -> str:
    return shapely.to_wkt(union_of(shapes), rounding_precision=-1)
