"""A quick way through a Java stream that holds a million similar objects.

A slide's detections differ only in their numbers and texts. So the reader turns one into a regular expression, in
which those are groups and everything else is literal, and steps over each object that matches. An object that does
not match is read in full, so nothing is ever assumed about it.
"""

import re
from bisect import bisect_right
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from qpmihc.qupath.java import JavaClass, JavaObject, JavaStream

_LONGEST_EXAMPLE = 16_384
_FIRST_LESSON = 500


class Slot(NamedTuple):
    """Stands, in a template's example, for a value that differs among the look-alikes."""

    group: int
    decode: Callable[[bytes], Any]


@dataclass(eq=False, slots=True)
class Template:
    pattern: re.Pattern[bytes]
    example: JavaObject
    handle_count: int

    def groups(self, data: bytes, starts: list[int]) -> list[tuple[bytes, ...]]:
        """For each slot, its bytes in each of the look-alikes that start at these places."""
        matches = (self.pattern.match(data, start) for start in starts)
        return list(zip(*(match.groups() for match in matches if match), strict=True))


class LookAlike(NamedTuple):
    """In place of an object that matches `template.pattern` at this place in the data."""

    template: Template
    start: int


class SkimmingStream(JavaStream):
    def __init__(self, data: bytes, repeated: str, varying: str) -> None:
        """Objects whose class's name starts with `repeated` may be look-alikes, whichever `varying` they refer to."""
        super().__init__(data)
        self._repeated, self._varying = repeated, varying
        self._templates: list[Template] = []
        self._skipped_handles: list[int] = []
        self._skipped_starts: list[int] = []
        self._misses, self._next_lesson = 0, _FIRST_LESSON

    def _members(self, items: list) -> None:
        while True:
            if len(items) > 3:  # children come after an object's own fields
                self._skim(items)
            if self._ends():
                return
            start, handle = self.at, self._next_handle
            items.append(item := self.read())
            if isinstance(item, JavaObject) and item.java_class.name.startswith(self._repeated):
                self._missed(start, handle)

    def _skim(self, items: list) -> None:
        data, at, handle = self.data, self.at, self._next_handle
        while True:
            for template in self._templates:
                if match := template.pattern.match(data, at):
                    break
            else:
                self.at, self._next_handle = at, handle
                return
            items.append(LookAlike(template, at))
            self._skipped_handles.append(handle)
            self._skipped_starts.append(at)
            at, handle = match.end(), handle + template.handle_count

    def _missed(self, start: int, handle: int) -> None:
        """Learn ever more rarely, so that a file in which nothing repeats costs little more than a plain reading."""
        self._misses += 1
        if self._misses >= self._next_lesson and self.at - start <= _LONGEST_EXAMPLE:
            self._next_lesson = self._misses * 5 // 4
            if template := _Tracer(self, start, handle).template():
                self._templates.append(template)

    def _resolve(self, handle: int) -> Any:
        """A later object may refer to part of one that was stepped over, which is then read after all."""
        if handle not in self._handles and handle < self._next_handle:
            skipped = bisect_right(self._skipped_handles, handle) - 1
            _Rereader(self, self._skipped_starts[skipped], self._skipped_handles[skipped]).read()
        return self._handles[handle]


class _Rereader(JavaStream):
    def __init__(self, stream: SkimmingStream, start: int, handle: int) -> None:
        super().__init__(stream.data)
        self._stream, self._handles, self.at, self._next_handle = (
            stream,
            stream._handles,
            start,
            handle,
        )
        self._first_handle = handle

    def _resolve(self, handle: int) -> Any:
        if handle >= self._first_handle:
            raise ValueError("an object refers to itself")
        return self._stream._resolve(handle)


class _Tracer(_Rereader):
    """Reads an object once more, leaving a slot for each value and writing down the pattern."""

    def __init__(self, stream: SkimmingStream, start: int, handle: int) -> None:
        super().__init__(stream, start, handle)
        self._handles = ChainMap({}, stream._handles)
        self._pieces: list[bytes] = []
        self._traced = start

    def template(self) -> Template | None:
        try:
            example = self.read()
        except ValueError:
            return None
        pattern = b"".join(self._pieces) + re.escape(self.data[self._traced : self.at])
        return Template(
            re.compile(pattern, re.DOTALL), example, self._next_handle - self._first_handle
        )

    def _slot(self, start: int, pattern: bytes, decode: Callable[[bytes], Any]) -> Slot:
        self._pieces.append(re.escape(self.data[self._traced : start]) + b"(" + pattern + b")")
        self._traced = self.at
        return Slot(len(self._pieces) - 1, decode)

    def _value(self, size: int, decode: Callable[[bytes], Any] = bytes) -> Slot:
        self.at += size
        return self._slot(self.at - size, b".{%d}" % size, decode)

    def _primitives(self, item_size: int) -> Slot:
        """An array starts with its length, which a pattern can follow only by listing each: up to 255."""
        start, length = self.at, self._number(4)
        if length > 255:
            return self._value(length * item_size)
        self.at += length * item_size
        lengths = b"|".join(b"\\x%02x.{%d}" % (count, count * item_size) for count in range(256))
        return self._slot(start + 3, lengths, lambda array: array[1:])

    def _reference(self) -> Any:
        target = super()._reference()
        if isinstance(target, JavaObject) and target.java_class.name == self._stream._varying:
            stream = self._stream
            return self._slot(
                self.at - 4, b".{4}", lambda handle: stream._resolve(int.from_bytes(handle))
            )
        return target

    def _class(self) -> JavaClass:
        raise ValueError(
            "the first object of a class describes the class, so no other looks like it"
        )
