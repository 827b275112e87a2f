"""What pathologists drew in ImageScope, ASAP, HALO and NDP.view, as annotations in QuPath's frame."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import shapely

from qpmihc.core.errors import InputError
from qpmihc.core.files import visible_in
from qpmihc.core.objects import Objects, make_objects
from qpmihc.inputs.drawings import Drawing, Layer, Vertices, shapes_of
from qpmihc.qupath.damage import parsing
from qpmihc.qupath.rows import class_of, sound_shapes
from qpmihc.slides.open import IMAGE_SUFFIXES, open_slide

VIEWER_SUFFIXES = (".xml", ".annotations", ".ndpa")

_MAX_BYTES = 2**28
_KINDS = {
    "outline": ("0", "polygon", "spline", "freehand", "none", ""),
    "box": ("1", "rectangle"),
    "ellipse": ("2", "ellipse", "circle"),
    "line": ("3", "4", "ruler", "measurement", "line", "arrow", "pointer", "linearmeasure"),
    "dots": ("5", "dot", "pointset", "pin"),
}
"""The viewers' types of shape. ImageScope numbers them."""
_KIND_OF = {spelling: kind for kind, spellings in _KINDS.items() for spelling in spellings}
_DEFAULT_LAYER = re.compile(r"(layer ?\d*)?", re.IGNORECASE)
_CROPPED = (".mrxs", ".scn", ".vsi")
_NDPI_CENTRE_TAGS = 65422, 65423


def holds_annotations(path: Path) -> bool:
    """Whether an `.xml` is a viewer's, as a damaged one may be. Cameras leave XML beside their images too."""
    with path.open("rb") as file:
        try:
            _, root = next(ElementTree.iterparse(file, ["start"]))
        except (ElementTree.ParseError, ValueError, LookupError):
            return True
    return root.tag in _READERS and root.tag != "annotations"  # only in an .ndpa is that NDP.view's


def read_viewer_file(path: Path, image: Path | None = None) -> Objects:
    """`image` is the file that was drawn on; by default, the one beside `path` that has its name."""
    with parsing(path, "annotations", "Save them again from ImageScope, ASAP, HALO or NDP.view."):
        root = _parsed(path)
        viewer = _READERS[root.tag]
        pairs = [pair for layer in viewer.layers(root) for pair in shapes_of(layer)]
        to_pixels = viewer.frame(path, image or _image_beside(path))
        shapes = shapely.transform(np.array([shape for shape, _ in pairs], object), to_pixels)
        columns = {
            "object_type": "annotation",
            "class": [class_of(drawing.class_name) for _, drawing in pairs],
            "name": [drawing.name or None for _, drawing in pairs],
            "color": [drawing.color for _, drawing in pairs],
        }
        return make_objects(sound_shapes(shapes), columns)


def _parsed(path: Path) -> Element:
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"it is over {_MAX_BYTES // 2**20} MB")
    try:
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise ValueError(str(error)) from error
    if root.tag not in _READERS:
        raise ValueError(f"it starts with <{root.tag}>, as no viewer's file does")
    return root


def _image_beside(path: Path) -> Path | None:
    images = [file for file in visible_in(path.parent) if file.suffix.lower() in IMAGE_SUFFIXES]
    stem = path.stem.casefold()
    return next(
        (file for file in images if stem in (file.name.casefold(), file.stem.casefold())), None
    )


# Each viewer's drawings


def _aperio_layers(root: Element) -> Iterator[Layer]:
    """ImageScope's, and HALO's, which has the same layout with shorter names."""
    for number, layer in enumerate(root.findall("Annotation"), 1):
        title = layer.get("Name", "").strip()
        blue_green_red = int(layer.get("LineColor") or 0) & 0xFFFFFF
        color = "#" + blue_green_red.to_bytes(3, "little").hex() if layer.get("LineColor") else None
        drawings = []
        for region in layer.iter("Region"):
            if region.get("InputRegionId", "0") not in ("0", ""):
                continue  # the result of an analysis, which repeats the region that it was run on
            text = region.get("Text", "").strip()
            is_untitled = _DEFAULT_LAYER.fullmatch(title)
            class_name = (
                text if is_untitled and text else title or f"Layer {layer.get('Id', number)}"
            )
            kind = "line" if _is_on(region.get("HasEndcaps")) else _kind(region.get("Type"))
            xy = _vertices(
                [(vertex.get("X"), vertex.get("Y")) for vertex in region.findall("Vertices/*")]
            )
            drawings.append(
                Drawing(kind, xy, class_name, text, color, _is_on(region.get("NegativeROA")))
            )
        yield drawings


def _asap_layers(root: Element) -> Iterator[Layer]:
    for drawn in root.findall("Annotations/Annotation"):
        corners = sorted(
            drawn.findall("Coordinates/Coordinate"), key=lambda corner: int(corner.get("Order", 0))
        )
        xy = _vertices([(corner.get("X"), corner.get("Y")) for corner in corners])
        group = drawn.get("PartOfGroup")
        class_name = None if group == "None" else group
        yield [
            Drawing(
                _kind(drawn.get("Type")),
                xy,
                class_name,
                drawn.get("Name"),
                _color(drawn.get("Color")),
            )
        ]


def _ndp_layers(root: Element) -> Iterator[Layer]:
    for view in root.findall("ndpviewstate"):
        if (drawn := view.find("annotation")) is None:
            continue  # a saved view
        if (unit := view.findtext("coordformat", "nanometers")) != "nanometers":
            raise ValueError(f"its positions are in {unit}, and not in nanometers")
        kind = "line" if drawn.findtext("closed") == "0" else _kind(drawn.get("type"))
        pairs = [
            (point.findtext("x"), point.findtext("y")) for point in drawn.findall("pointlist/point")
        ]
        own_ends = [
            (drawn.findtext(f"x{end}"), drawn.findtext(f"y{end}")) for end in ("", "1", "2")
        ]
        xy = _vertices(pairs or [pair for pair in own_ends if pair != (None, None)])
        if kind == "ellipse":
            xy = xy + np.array([[-1], [1]]) * _number(drawn.findtext("radius"))
        yield [
            Drawing(
                kind,
                xy,
                view.findtext("title"),
                view.findtext("details"),
                _color(drawn.get("color")),
            )
        ]


def _kind(spelling: str | None) -> str:
    if (kind := _KIND_OF.get((spelling or "").strip().casefold())) is None:
        raise ValueError(f"it has a shape of the unknown type {spelling!r}")
    return kind


def _is_on(value: str | None) -> bool:
    return (value or "").casefold() in ("1", "true")


def _vertices(pairs: list[tuple[str | None, str | None]]) -> Vertices:
    return np.array([(_number(x), _number(y)) for x, y in pairs]).reshape(-1, 2)


def _number(text: str | None) -> float:
    """The viewers write the computer's own decimal mark."""
    number = float((text or "").replace(",", "."))
    if not np.isfinite(number):
        raise ValueError(f"the coordinate {text!r} is not a number")
    return number


def _color(text: str | None) -> str | None:
    return text.lower() if text and re.fullmatch("#[0-9a-fA-F]{6}", text) else None


# Each viewer's frame

ToPixels = Callable[[Vertices], Vertices]


def _scanned_corner(image: Path | None) -> tuple[int, int]:
    """Where QuPath's frame starts in the file's."""
    if image is None or image.suffix.lower() not in _CROPPED:
        return 0, 0
    bounds = open_slide(image, crop_to_bounds=False).bounds
    return (bounds.x, bounds.y) if bounds else (0, 0)


def _asap_frame(path: Path, image: Path | None) -> ToPixels:
    """ASAP shows all that OpenSlide does, with the unscanned margin."""
    corner = _scanned_corner(image)
    return lambda xy: xy - corner


def _aperio_frame(path: Path, image: Path | None) -> ToPixels:
    """ImageScope turns a Leica scan, and no file says how either viewer crops one."""
    if image and _scanned_corner(image) != (0, 0):
        raise InputError(
            f"{path.name} cannot be placed on {image.name}: viewers crop and turn this kind of scan each in their "
            f"own way. Move {path.name} away, and draw the regions in QuPath."
        )
    return lambda xy: xy


def _ndp_frame(path: Path, image: Path | None) -> ToPixels:
    """Nanometres from the centre of the glass slide. The scan says where its own centre lies."""
    from tifffile import TiffFile

    from qpmihc.slides.file import opening

    if image is None or image.suffix.lower() != ".ndpi":
        raise InputError(
            f"{path} can only be placed on its .ndpi scan. Keep the two together, as NAME.ndpi.ndpa."
        )
    slide = open_slide(image)
    with opening(image.name), TiffFile(image) as tiff:
        centre_nm = np.array([tiff.pages.first.tags[tag].value for tag in _NDPI_CENTRE_TAGS])
    pixel_nm = np.multiply(slide.require_pixel_size(), 1000)
    return lambda xy: (xy - centre_nm) / pixel_nm + np.divide(slide.size, 2)


class _Viewer(NamedTuple):
    layers: Callable[[Element], Iterator[Layer]]
    frame: Callable[[Path, Path | None], ToPixels]


_READERS = {
    "Annotations": _Viewer(_aperio_layers, _aperio_frame),
    "ASAP_Annotations": _Viewer(_asap_layers, _asap_frame),
    "annotations": _Viewer(_ndp_layers, _ndp_frame),
}
"""By the file's root element."""
