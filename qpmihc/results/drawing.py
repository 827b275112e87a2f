"""A picture of the report: a JPEG, and the marks that are drawn over it."""

import base64
from typing import Literal

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from pydantic import BaseModel

from qpmihc.core.geometry import Shapes


class Mark(BaseModel):
    """Drawn over a picture, in its own pixels."""

    kind: Literal["outline", "dots", "label"] = "outline"
    color: str
    path: str = ""
    text: str = ""
    at: tuple[float, float] = (0, 0)
    case: str = ""


class Picture(BaseModel):
    kind: Literal["overview", "crop", "map", "cells"]
    box: tuple[float, float, float, float]
    """What it shows: x, y, width and height at full resolution."""
    size: tuple[int, int]
    jpeg: str
    """Base 64."""
    caption: str = ""
    case: str = ""
    flag: str = ""
    """The code of the doubt that a crop is there to settle."""
    marks: list[Mark] = []
    legend: dict[str, str] = {}
    """What each colour stands for."""

    def placed(self, xy: NDArray) -> NDArray[np.float64]:
        return (xy - self.box[:2]) * self.size / self.box[2:]


def encode(kind: str, box: tuple[float, ...], rgb: NDArray, caption: str) -> Picture:
    """A picture with no marks yet, of the pixels that show a box of the image."""
    quality = [cv2.IMWRITE_JPEG_QUALITY, 90 if kind in ("map", "cells") else 70]
    jpeg = base64.b64encode(
        cv2.imencode(".jpg", cv2.cvtColor(rgb.astype(np.uint8), cv2.COLOR_RGB2BGR), quality)[1].data
    )
    fields = {
        "kind": kind,
        "box": box,
        "size": rgb.shape[1::-1],
        "jpeg": jpeg.decode(),
        "caption": caption,
    }
    return Picture.model_validate(fields)


def svg_path(lines: Shapes, picture: Picture) -> str:
    """Lines in the image's pixels, as an SVG path in the picture's."""
    parts = shapely.simplify(
        shapely.transform(shapely.get_parts(lines), picture.placed), 0.5, preserve_topology=False
    )
    xy, owner = shapely.get_coordinates(parts[shapely.length(parts) > 3], return_index=True)
    starts = np.diff(owner, prepend=-1).astype(bool).tolist()
    return "".join(
        f"{'M' if new else ' '}{x:g} {y:g}"
        for new, (x, y) in zip(starts, xy.round(1).tolist(), strict=True)
    )
