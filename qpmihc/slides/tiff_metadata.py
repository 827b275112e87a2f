"""Pixel size and channels, as OME, Aperio, Akoya, ImageJ and plain TIFF state them."""

import re
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from tifffile import RESUNIT, TiffFile

from qpmihc.core.units import PixelSize
from qpmihc.slides.array import numbered_channels
from qpmihc.slides.file import stated_pixel_size
from qpmihc.slides.slide import RGB, Channel

_UM_IN = {
    "pm": 1e-6,
    "Å": 1e-4,
    "nm": 1e-3,
    "µm": 1,
    "μm": 1,
    "um": 1,
    "\\u00B5m": 1,
    "micron": 1,
    "microns": 1,
    "mm": 1e3,
    "cm": 1e4,
    "m": 1e6,
}
UM_IN_UNIT: dict[int, float] = {
    RESUNIT.INCH: 25400,
    RESUNIT.CENTIMETER: 1e4,
    RESUNIT.MILLIMETER: 1e3,
    RESUNIT.MICROMETER: 1,
}


def pixel_size(tiff: TiffFile, series: int) -> PixelSize | None:
    page = tiff.series[series].keyframe
    if (pixels := _ome_pixels(tiff, series)) is not None:
        stated = pixels.attrib
        return stated_pixel_size(
            lambda: [float(stated[f"PhysicalSize{a}"]) * _UM_IN[stated.get(f"PhysicalSize{a}Unit", "µm")] for a in "XY"]
        )
    if tiff.is_svs:
        return stated_pixel_size(
            lambda: [re.findall(r"\| ?MPP = ([\d.,]+)", page.description)[0].replace(",", ".")] * 2
        )
    unit = _UM_IN.get((tiff.imagej_metadata or {}).get("unit", "")) or UM_IN_UNIT.get(page.resolutionunit, 0)
    ratios = page.tags.valueof("XResolution"), page.tags.valueof("YResolution")
    return stated_pixel_size(lambda: [unit * length / count for count, length in ratios])


def channels(tiff: TiffFile, series: int, pages: Sequence[Any], count: int) -> tuple[Channel, ...]:
    """Of pixels that the file does not call RGB."""
    if (pixels := _ome_pixels(tiff, series)) is not None:
        stated = [(channel.get("Name"), _ome_colour(channel.get("Color"))) for channel in pixels.findall("{*}Channel")]
    elif tiff.is_qpi:
        stated = [_akoya_channel(page.aspage().description) for page in pages]
    else:
        stated = []
    found = numbered_channels(count)
    if len(stated) == count:
        found = tuple(
            Channel(name or own.name, colour or own.color) for (name, colour), own in zip(stated, found, strict=True)
        )
    return RGB if [channel.name.title() for channel in found] == ["Red", "Green", "Blue"] else found


def _ome_pixels(tiff: TiffFile, series: int) -> ElementTree.Element | None:
    if tiff.series[series].kind != "ome":
        return None
    return ElementTree.fromstring(tiff.ome_metadata or "").findall("{*}Image/{*}Pixels")[series]


def _ome_colour(rgba: str | None) -> str | None:
    return f"#{int(rgba) >> 8 & 0xFFFFFF:06x}" if rgba else None


def _akoya_channel(description: str) -> tuple[str | None, str | None]:
    root = ElementTree.fromstring(description)
    colour = root.findtext("Color")
    return root.findtext("Name"), colour and "#" + bytes(map(int, colour.split(","))).hex()
