"""Java's serialization stream, read as plain data. No class is loaded and nothing in the file is run.

The grammar is that of the Java Object Serialization Specification, chapter 6.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_NULL, _REFERENCE, _CLASS_DESCRIPTION, _OBJECT, _STRING, _ARRAY, _CLASS, _BLOCK = range(0x70, 0x78)
_LONG_BLOCK, _LONG_STRING, _ENUM = 0x7A, 0x7C, 0x7E
_END = b"\x78"
_WRITES_MORE, _EXTERNALIZABLE = 1, 4
_FIRST_HANDLE = 0x7E0000
_PRIMITIVES = {
    "B": "i1",
    "C": ">u2",
    "D": ">f8",
    "F": ">f4",
    "I": ">i4",
    "J": ">i8",
    "S": ">i2",
    "Z": "?",
}

_DEEPEST_INHERITANCE = 32


@dataclass(eq=False, slots=True)
class JavaClass:
    name: str
    flags: int = 0
    numbers: np.dtype = field(default_factory=lambda: np.dtype([]))
    """The layout of its primitive fields."""
    references: tuple[str, ...] = ()
    lineage: tuple["JavaClass", ...] = ()


@dataclass(eq=False, slots=True)
class JavaObject:
    """Text is `str`, an array of primitives is its bytes, and any other array is a list."""

    java_class: JavaClass
    fields: dict[str, Any]
    contents: list
    """What the class wrote by its own code: objects, and bytes for primitives."""
    packed: Any = b""
    """The primitive fields of the object's own class, laid out as `java_class.numbers`."""


class JavaStream:
    """Raises ValueError, or the error of a wrong type, key or index, for a damaged stream."""

    def __init__(self, data: bytes) -> None:
        if data[:4] != b"\xac\xed\x00\x05":
            raise ValueError("it is empty" if not data else "it does not start as one")
        self.data = data
        self.at = 4
        self._handles: Any = {}
        self._next_handle = _FIRST_HANDLE

    def read(self) -> Any:
        try:
            tag = self.data[self.at]
        except IndexError:
            raise EOFError("it is cut short") from None
        self.at += 1
        if tag == _REFERENCE:
            return self._reference()
        if tag == _NULL:
            return None
        if tag == _OBJECT:
            return self._object()
        if tag == _ARRAY:
            return self._array()
        if tag in (_STRING, _LONG_STRING):
            return self._keep(self._value(self._number(2 if tag == _STRING else 8), _decode))
        if tag in (_BLOCK, _LONG_BLOCK):
            return self._value(self._number(1 if tag == _BLOCK else 4))
        if tag == _CLASS_DESCRIPTION:
            return self._class()
        if tag in (_CLASS, _ENUM):
            named = self._keep(JavaObject(self.read(), {}, []))
            named.fields["name"] = self.read() if tag == _ENUM else None
            return named
        raise ValueError(f"it is damaged at byte {self.at - 1:,}")

    def _reference(self) -> Any:
        return self._resolve(self._number(4))

    def _resolve(self, handle: int) -> Any:
        return self._handles[handle]

    def _keep(self, value: Any) -> Any:
        self._handles[self._next_handle] = value
        self._next_handle += 1
        return value

    def _bytes(self, size: int) -> bytes:
        taken = self.data[self.at : self.at + size]
        if len(taken) < size:
            raise EOFError("it is cut short")
        self.at += size
        return taken

    def _number(self, size: int) -> int:
        return int.from_bytes(self._bytes(size))

    def _value(self, size: int, decode: Callable[[bytes], Any] = bytes) -> Any:
        return decode(self._bytes(size))

    def _primitives(self, item_size: int) -> Any:
        return self._value(self._number(4) * item_size)

    def _name(self) -> str:
        return _decode(self._bytes(self._number(2)))

    def _class(self) -> JavaClass:
        described = self._keep(JavaClass(self._name()))
        described.flags = self._bytes(9)[8]
        numbers, references = [], []
        for _ in range(self._number(2)):
            code, name = chr(self._number(1)), self._name()
            if code in _PRIMITIVES:
                numbers.append((name, _PRIMITIVES[code]))
            else:
                references.append(name)
                self.read()
        described.numbers, described.references = np.dtype(numbers), tuple(references)
        self._contents([])
        parent = self.read()
        described.lineage = (*(parent.lineage if parent else ()), described)
        if len(described.lineage) > _DEEPEST_INHERITANCE:
            raise RecursionError
        return described

    def _object(self) -> JavaObject:
        java_class = self.read()
        made = self._keep(JavaObject(java_class, {}, []))
        if java_class.flags & _EXTERNALIZABLE:
            self._members(made.contents)
            return made
        for level in java_class.lineage:
            if size := level.numbers.itemsize:
                made.packed = self._value(size)
            for name in level.references:
                made.fields[name] = self.read()
            if level.flags & _WRITES_MORE:
                self._contents(made.contents)
        return made

    def _array(self) -> Any:
        if primitive := _PRIMITIVES.get(self.read().name[1]):
            return self._keep(self._primitives(np.dtype(primitive).itemsize))
        items = self._keep([])
        for _ in range(self._number(4)):
            items.append(self.read())
        return items

    def _contents(self, items: list) -> None:
        while not self._ends():
            items.append(self.read())

    def _members(self, items: list) -> None:
        """The contents of an Externalizable, which is where QuPath keeps an object's children."""
        self._contents(items)

    def _ends(self) -> bool:
        ends = self.data[self.at : self.at + 1] == _END
        self.at += ends
        return ends


def _decode(text: bytes) -> str:
    """Java's modified UTF-8 spells NUL in two bytes, and characters beyond U+FFFF as surrogate pairs."""
    if text.isascii():
        return text.decode()
    halves = text.replace(b"\xc0\x80", b"\0").decode("utf-8", "surrogatepass")
    return halves.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
