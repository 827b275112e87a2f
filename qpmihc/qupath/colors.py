"""Colours as QuPath packs them, and the colour of each class."""

import zlib

from qpmihc.core.objects import Objects


def unpack(argb: int) -> str:
    return f"#{argb & 0xFFFFFF:06x}"


def pack(color: str) -> int:
    """Java's signed, opaque ARGB integer."""
    return int(color[1:], 16) - 0x1000000


def class_colors(objects: Objects) -> dict[str, str]:
    """The commonest colour in each class. QuPath refuses a class without one, so such a class gets one by its name."""
    made_up = {name: unpack(zlib.crc32(name.encode())) for name in objects["class"].dropna().unique()}
    return made_up | dict(objects[["class", "color"]].value_counts(ascending=True).index)
