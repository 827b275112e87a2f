"""What a model's training images looked like, and whether another image is like them."""

from collections.abc import Sequence

from pydantic import BaseModel

from qpmihc.core.flags import Flag
from qpmihc.core.geometry import Geometry
from qpmihc.core.objects import Objects
from qpmihc.slides.slide import Slide


class Appearance(BaseModel, frozen=True):
    pixel_size_um: float


def describe(images: Sequence[tuple[Slide, Geometry]], pixel_size_um: float) -> Appearance:
    return Appearance(pixel_size_um=pixel_size_um)


def check(appearance: Appearance, slide: Slide, area: Geometry, objects: Objects) -> list[Flag]:
    return []
