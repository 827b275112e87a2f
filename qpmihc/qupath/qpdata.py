"""The objects in QuPath's `data.qpdata`, read without Java."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qpmihc.core.geometry import Shapes
from qpmihc.core.objects import Objects
from qpmihc.qupath.colors import unpack
from qpmihc.qupath.damage import parsing
from qpmihc.qupath.java import JavaClass, JavaObject, JavaStream
from qpmihc.qupath.repeated_objects import LookAlike, SkimmingStream, Slot
from qpmihc.qupath.rois import roi_shapes
from qpmihc.qupath.rows import ANNOTATION_TYPES, MISSING_CORE, OBJECT_TYPES, build_objects
from qpmihc.qupath.stains import Stains, parse_stains

STAND_IN_PREFIX = "00000000-0000-8000-8000-"
"""Before QuPath 0.4 objects had no ids, and the hierarchy needs them."""
MAX_BYTES = 2**33
_NEWEST_FORMAT = 3
_AT_ONCE = 50_000
_LONGEST_HEADING = 2**24
_GREATEST_EXPANSION = 50
"""Objects may share a part. A file whose objects add up to this many times its size is not QuPath's work."""

_REMEDY = (
    "Do not save this image in QuPath, which would show it empty and write over what is left. "
    "Restore the file from a backup."
)


class ImageData(NamedTuple):
    objects: Objects
    metadata: dict[str, str]
    """That of the hierarchy's root."""
    properties: dict[str, Any]


def read_qpdata(path: Path, annotations_only: bool = False) -> ImageData:
    with parsing(path, "a QuPath data file", _REMEDY):
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES / 2**30:g} GB")
        return parse_qpdata(path.read_bytes(), annotations_only)


def read_stains(path: Path) -> Stains | None:
    """None if the image's type has no stains. They come before the objects, which are not read."""
    with parsing(path, "a QuPath data file", _REMEDY), path.open("rb") as file:
        stream = JavaStream(file.read(_LONGEST_HEADING))
        items = (item for item in iter(stream.read, "EOF") if isinstance(item, JavaObject))
        next(item for item in items if _short_name(item) == "ImageData$ImageType")
        stains = stream.read()
        return parse_stains(stains.contents[1]) if stains else None


def parse_qpdata(data: bytes, annotations_only: bool = False) -> ImageData:
    stream = SkimmingStream(
        data, repeated="qupath.lib.objects.Path", varying="qupath.lib.objects.classes.PathClass"
    )
    version = int(stream.read()[2:].removeprefix(b"Data file version "))
    if version > _NEWEST_FORMAT:
        raise ValueError(f"it is in QuPath's data format {version}, which needs a newer qpmihc")
    saved = {
        _short_name(item): item for item in iter(stream.read, "EOF") if isinstance(item, JavaObject)
    }
    root = saved["PathObjectHierarchy"].fields["rootObject"]
    table = _Table(data, annotations_only)
    table.add(root, _Batch(1), [None])
    properties = saved["HashMap"].contents[1:]
    root_metadata = table.metadata(_parts(root).metadata, _Batch(1))[0]
    return ImageData(
        table.objects(), root_metadata, dict(zip(properties[::2], properties[1::2], strict=True))
    )


class _Batch(NamedTuple):
    """Objects that are described together: look-alikes, or one on its own."""

    size: int
    groups: Sequence[Sequence[bytes]] = ()


class _Parts(NamedTuple):
    name: Any
    color: Any
    metadata: JavaObject | None
    measurements: JavaObject | None
    child_count: Any
    children: list
    path_class: Any = None
    roi: JavaObject | None = None
    last: Any = None
    """A cell's nucleus, or the bytes that end in a TMA core's missing flag."""


def _parts(stored: JavaObject) -> _Parts:
    """In the order of QuPath's `writeExternal`."""
    name, color, *rest = stored.contents
    metadata = (
        rest.pop(0)
        if isinstance(rest[0], JavaObject) and _short_name(rest[0]) == "MetadataMap"
        else None
    )
    measurements, child_count, *rest = rest
    kind = _object_type(stored)
    if kind == "root":
        return _Parts(name, color, metadata, measurements, child_count, rest)
    *children, _locked, path_class, roi, _probability = rest[:-1] if kind == "cell" else rest
    return _Parts(
        name, color, metadata, measurements, child_count, children, path_class, roi, rest[-1]
    )


@dataclass
class _Gathered:
    """Like things from many batches, with the rows that they belong to."""

    rows: list[int] = field(default_factory=list)
    values: dict[str, list] = field(default_factory=lambda: defaultdict(list))


class _Table:
    def __init__(self, data: bytes, annotations_only: bool) -> None:
        self._data, self._annotations_only = data, annotations_only
        self._allowance = _GREATEST_EXPANSION * len(data)
        self._seen: set[JavaObject] = set()
        self._stand_in_ids = count(1)
        self._columns: dict[str, list] = defaultdict(list)
        self._rois: dict[tuple[str, JavaClass], _Gathered] = defaultdict(_Gathered)
        self._measurements: dict[tuple[tuple[str, ...], str], _Gathered] = defaultdict(_Gathered)

    def add(self, stored: JavaObject, batch: _Batch, parent_ids: list[str | None]) -> None:
        parts, kind = _parts(stored), _object_type(stored)
        if self._is_unwanted(stored):
            return
        if {int.from_bytes(number) for number in set(self._each(parts.child_count, batch))} != {
            len(parts.children)
        }:
            raise ValueError("an object has another number of children than it says")
        metadata = self.metadata(parts.metadata, batch)
        ids: list = (
            [own.pop("Object ID", "") or self._stand_in_id() for own in metadata]
            if kind != "root"
            else [None]
        )
        if kind in ANNOTATION_TYPES or not (self._annotations_only or kind == "root"):
            self._add_rows(
                parts, kind, batch, {"id": ids, "parent_id": parent_ids, "metadata": metadata}
            )
        self._add_children(parts.children, batch, ids)

    def objects(self) -> Objects:
        size = len(self._columns["id"])
        shapes: dict[str, Shapes] = {
            "geometry": np.full(size, None),
            "nucleus": np.full(size, None),
        }
        planes = {"z": np.zeros(size, np.int32), "t": np.zeros(size, np.int32)}
        for (column, java_class), rois in self._rois.items():
            numbers = np.frombuffer(b"".join(rois.values["packed"]), java_class.numbers)
            kind = java_class.name.rpartition(".")[2].partition("$")[0]
            shapes[column][rois.rows] = roi_shapes(kind, numbers, rois.values)
            planes["z"][rois.rows], planes["t"][rois.rows] = numbers["z"], numbers["t"]
        tables = [
            (names, found.rows, np.frombuffer(b"".join(found.values["values"]), dtype))
            for (names, dtype), found in self._measurements.items()
        ]
        return build_objects(shapes["geometry"], shapes["nucleus"], self._columns | planes, tables)

    def metadata(self, stored: JavaObject | None, batch: _Batch) -> list[dict[str, str]]:
        found: list[dict[str, str]] = [{} for _ in range(batch.size)]
        for key, value in zip(*stored.contents[1:], strict=True) if stored else ():
            for own, own_key, own_value in zip(
                found, self._each(key, batch), self._each(value, batch), strict=True
            ):
                if own_value is not None:
                    own[own_key + ""] = own_value + ""  # only text can be added to text
        return found

    def _add_children(self, children: list, batch: _Batch, ids: list[str | None]) -> None:
        starts = defaultdict(list)
        for child in children:
            if isinstance(child, LookAlike):
                starts[child.template].append(child.start)
                continue
            if not batch.groups and child in self._seen:
                raise ValueError("an object is in the hierarchy twice")
            self._seen.add(child)
            self.add(child, batch, ids)
        for template, own_starts in starts.items():
            for first in range(
                0, 0 if self._is_unwanted(template.example) else len(own_starts), _AT_ONCE
            ):
                some = own_starts[first : first + _AT_ONCE]
                self.add(
                    template.example,
                    _Batch(len(some), template.groups(self._data, some)),
                    ids * len(some),
                )

    def _is_unwanted(self, stored: JavaObject) -> bool:
        return (
            self._annotations_only
            and _object_type(stored) not in ANNOTATION_TYPES
            and not _parts(stored).children
        )

    def _add_rows(self, parts: _Parts, kind: str, batch: _Batch, columns: dict[str, list]) -> None:
        rows = range(len(self._columns["id"]), len(self._columns["id"]) + batch.size)
        if kind == "tma_core":
            for metadata, flags in zip(
                columns["metadata"], self._each(parts.last, batch), strict=True
            ):
                metadata.update({MISSING_CORE: "true"} if flags[-1] else {})
        names, colors = zip(*self._classes(parts.path_class, batch), strict=True)
        columns |= {
            "metadata": [own or None for own in columns["metadata"]],
            "object_type": [kind] * batch.size,
            "name": self._each(parts.name, batch),
            "class": list(names),
            "color": self._colors(parts.color, batch) if parts.color else list(colors),
        }
        for name, values in columns.items():
            self._columns[name] += values
        self._add_roi("geometry", parts.roi, rows, batch)
        if kind == "cell" and parts.last:
            self._add_roi("nucleus", parts.last, rows, batch)
        if parts.measurements:
            self._add_measurements(parts.measurements, rows, batch)

    def _add_roi(self, column: str, roi: Any, rows: range, batch: _Batch) -> None:
        gathered = self._rois[column, roi.java_class]
        gathered.rows += rows
        gathered.values["packed"] += self._each(roi.packed, batch)
        for name in roi.fields.keys() & {"x", "y", "wkb"}:
            gathered.values[name] += self._each(roi.fields[name], batch)

    def _add_measurements(self, stored: JavaObject, rows: range, batch: _Batch) -> None:
        if "list" in stored.fields:  # a list of objects, each with a name and a value
            items = _items(stored.fields["list"])
            for item in items:
                dtype = item.java_class.numbers["value"].str
                self._add_values([item.fields["name"]], item.packed, dtype, rows, batch)
        else:
            dtype = ">f4" if _short_name(stored).endswith("FloatList") else ">f8"
            self._add_values(
                _items(stored.fields["names"]), stored.fields["values"], dtype, rows, batch
            )

    def _add_values(self, names: list, values: Any, dtype: str, rows: range, batch: _Batch) -> None:
        self._spend(len(names) * batch.size)
        size = len(names) * int(dtype[-1])  # the array may have spare room at its end
        if any(isinstance(name, Slot) for name in names):
            own_names: Any = zip(*(self._each(name, batch) for name in names), strict=True)
            runs = [
                (n, [row], [own])
                for n, row, own in zip(own_names, rows, self._each(values, batch), strict=True)
            ]
        else:
            runs = [(tuple(names), rows, self._each(values, batch))] if names else []  # type: ignore[list-item]
        for key, own_rows, own_values in runs:
            gathered = self._measurements[key, dtype]
            gathered.rows += own_rows
            gathered.values["values"] += [own[:size] for own in own_values]

    def _classes(self, stored: Any, batch: _Batch) -> Iterator[tuple[str | None, str | None]]:
        if isinstance(stored, JavaObject):
            parents = self._classes(stored.fields["parentClass"], batch)
            colors = self._colors(stored.fields["colorRGB"], batch)
            for (parent, _), name, color in zip(
                parents, self._each(stored.fields["name"], batch), colors, strict=True
            ):
                yield f"{parent}: {name}" if parent else name, color
        else:
            each = self._each(stored, batch)
            described = {
                own: next(self._classes(own, _Batch(1))) if own else (None, None)
                for own in set(each)
            }
            yield from map(described.__getitem__, each)

    def _colors(self, stored: JavaObject | None, batch: _Batch) -> list:
        if stored is None:
            return [None] * batch.size
        return [unpack(int.from_bytes(argb)) for argb in self._each(stored.packed, batch)]

    def _each(self, value: Any, batch: _Batch) -> list:
        """A value of the example, for each object of the batch."""
        if isinstance(value, Slot):
            return list(map(value.decode, batch.groups[value.group]))
        self._spend(batch.size * (len(value) if isinstance(value, bytes | str) else 1))
        return [value] * batch.size

    def _spend(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise ValueError(
                f"its objects would take over {_GREATEST_EXPANSION} times the size of the file"
            )

    def _stand_in_id(self) -> str:
        return f"{STAND_IN_PREFIX}{next(self._stand_in_ids):012x}"


def _short_name(stored: JavaObject) -> str:
    return stored.java_class.name.rpartition(".")[2]


def _object_type(stored: JavaObject) -> str:
    for level in reversed(stored.java_class.lineage):
        if kind := OBJECT_TYPES.get(level.name.rpartition(".")[2]):
            return kind
    raise ValueError(
        f"it holds a kind of object that qpmihc does not know, {stored.java_class.name[:80]}"
    )


def _items(stored: JavaObject | None) -> list:
    """The items of one of Java's lists, or of the list that it wraps."""
    if stored is None:
        return []
    if wrapped := stored.fields.get("list") or stored.fields.get("c"):
        return _items(wrapped)
    return stored.fields.get("a") or stored.contents[1:]
