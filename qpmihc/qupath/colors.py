"""Colours as QuPath packs them, and the colour of each class."""

import zlib

import pandas as pd

from qpmihc.core.objects import TEXT, Objects


def unpack(argb: int) -> str:
    return f"#{argb & 0xFFFFFF:06x}"


def pack(color: str) -> int:
    """Java's signed, opaque ARGB integer."""
    return int(color[1:], 16) - 0x1000000


def class_colors(objects: Objects) -> dict[str, str]:
    """The commonest colour in each class. QuPath refuses a class without one, so such a class gets one by its name."""
    made_up = {
        name: unpack(zlib.crc32(name.encode())) for name in objects["class"].dropna().unique()
    }
    return made_up | dict(objects[["class", "color"]].value_counts(ascending=True).index)


def own_colors(objects: Objects, colors: dict[str, str]) -> pd.Series:
    """Missing where an object just has the colour of its class."""
    codes, names = pd.factorize(objects["class"])
    of_class = pd.array([colors.get(name) for name in names], TEXT).take(codes, allow_fill=True)
    return objects["color"].mask(objects["color"].array == of_class)
