"""Pixel size and channels, as OME, Aperio, Akoya, ImageJ and plain TIFF state them."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from tifffile import RESUNIT, TiffFile

from qpmihc.core.units import PixelSize
from qpmihc.slides.array import numbered_channels
from qpmihc.slides.file import stated_pixel_size
from qpmihc.slides.slide import RGB, Channel

_UNITS = {
    1e-6: "pm|picomet(er|re)",
    1e-4: "å|angstrom|ångström",
    1e-3: "nm|nanomet(er|re)",
    1: "(â?[μu]|\\\\u00b5|\\\\u03bc)(m|met(er|re))?|mi[ck]ron|mi[ck]ro ?m[eè]t(er|re)",
    1e3: "mm|millimet(er|re)",
    1e4: "cm|centimet(er|re)",
    25400: "in|inch|inches",
    1e6: "m|met(er|re)",
}
"""The µm in each unit, and its spellings. ImageJ stores whatever was typed, with µ as an escape."""
UM_IN_UNIT: dict[int, float] = {
    RESUNIT.INCH: 25400,
    RESUNIT.CENTIMETER: 1e4,
    RESUNIT.MILLIMETER: 1e3,
    RESUNIT.MICROMETER: 1,
}


def pixel_size(tiff: TiffFile, series: int) -> PixelSize | None:
    page = tiff.series[series].keyframe
    if (pixels := _ome_pixels(tiff, series)) is not None:
        return stated_pixel_size(lambda: [_ome_size(pixels.attrib, axis) for axis in "XY"])
    if tiff.is_svs:
        found = re.findall(r"\| ?MPP = ([\d.,]+)", page.description)
        return stated_pixel_size(lambda: [found[0].replace(",", ".")] * 2)
    imagej = tiff.imagej_metadata or {}
    x_unit = _um_in(imagej.get("unit")) or UM_IN_UNIT.get(page.resolutionunit, 0)
    y_unit = _um_in(imagej.get("yunit")) or x_unit
    ratios = (x_unit, page.tags.valueof("XResolution")), (y_unit, page.tags.valueof("YResolution"))
    return stated_pixel_size(lambda: [unit * length / count for unit, (count, length) in ratios])


def _ome_size(stated: dict[str, str], axis: str) -> float:
    return float(stated[f"PhysicalSize{axis}"]) * _um_in(
        stated.get(f"PhysicalSize{axis}Unit", "µm")
    )


def _um_in(unit: object) -> float:
    """0 for what is no unit of length, such as `pixel`."""
    spelled = unicodedata.normalize("NFKC", str(unit)).casefold().strip()
    return next(
        (um for um, spellings in _UNITS.items() if re.fullmatch(f"({spellings})s?", spelled)), 0
    )


def channels(tiff: TiffFile, series: int, pages: Sequence[Any], count: int) -> tuple[Channel, ...]:
    """Of pixels that the file does not call RGB."""
    if (pixels := _ome_pixels(tiff, series)) is not None:
        stated = [
            (channel.get("Name"), _ome_colour(channel.get("Color")))
            for channel in pixels.findall("{*}Channel")
        ]
    elif tiff.is_qpi:
        stated = [_akoya_channel(page.aspage().description) for page in pages]
    elif tiff.is_imagej:
        stated = _imagej_channels(tiff.imagej_metadata or {}, count)
    else:
        stated = []
    found = numbered_channels(count)
    if len(stated) == count:
        found = tuple(
            Channel(name or own.name, colour or own.color)
            for (name, colour), own in zip(stated, found, strict=True)
        )
    return RGB if [channel.name.title() for channel in found] == ["Red", "Green", "Blue"] else found


def _imagej_channels(stated: dict[str, Any], count: int) -> list[tuple[str | None, str | None]]:
    """A composite that stores no colours is shown in red, green and blue. So is an RGB stack, by its labels."""
    labels, tables = stated.get("Labels", ()), stated.get("LUTs", ())
    is_rgb_stack = [str(label).title() for label in labels] == [channel.name for channel in RGB]
    if count == len(RGB) and (
        is_rgb_stack or (len(tables) == 0 and stated.get("mode") != "grayscale")
    ):
        return [(None, channel.color) for channel in RGB]
    return [(None, "#" + bytes(table[:, -1]).hex()) for table in tables] if count > 1 else []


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
