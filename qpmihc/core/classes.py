"""The classes that a model finds and a table reports."""

from typing import Literal

from pydantic import BaseModel, Field


class ObjectClass(BaseModel, frozen=True):
    name: str
    kind: Literal["cells", "areas"] = "cells"
    """Cells are counted. Areas, such as tumour nests, have an area and no count."""
    color: str = Field(pattern="^#[0-9a-f]{6}$")


def to_hex(rgb: tuple[int, ...] | list[int]) -> str:
    return "#" + bytes(rgb[:3]).hex()


def to_rgb(color: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(color[1:]))
