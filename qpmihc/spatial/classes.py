"""The classes that are reported: those of the objects, and groups of them."""

from collections.abc import Sequence

from qpmihc.core.classes import CD3, CD3_ONLY, T_CELLS, ObjectClass, distinct_colors
from qpmihc.core.errors import InputError
from qpmihc.spatial.settings import SpatialSettings

Members = dict[ObjectClass, list[str]]
"""Each class or group, with the names of the objects' classes that it takes in."""


def reported_classes(classes: Sequence[ObjectClass], settings: SpatialSettings) -> Members:
    """The classes, and after them the groups that the settings ask for. Absent members are passed over."""
    members = {one: [one.name] for one in classes}
    if settings.include_derived:
        known = {one.name: one for one in classes}
        for one in classes:
            for part in _parts(one.name) if one.kind == "cells" else ():
                known.setdefault(part, _named(one, part))
        members = {
            one: [
                other.name
                for other in classes
                if other.kind == one.kind and _is_within(other.name, one.name)
            ]
            for one in known.values()
        }
    for name, parts in settings.groups.items():
        chosen = [one for one in members if one.name in parts]
        if len({one.kind for one in chosen}) > 1:
            raise InputError(
                f"The group {name!r} mixes cells and areas ({', '.join(parts)}). Keep to one kind."
            )
        if chosen:
            members[_named(chosen[0], name)] = [part for one in chosen for part in members[one]]
    return members


def with_t_cells(members: Members, t_cells: Sequence[str]) -> Members:
    """Report the left-over class `CD3` as `CD3_only`, and add the total of `t_cells` if all of them are measured."""
    by_name = {one.name: one for one in members}
    if not t_cells or CD3 not in by_name:
        return members
    renamed = {
        (_named(one, CD3_ONLY) if one.name == CD3 else one): parts for one, parts in members.items()
    }
    if set(t_cells) <= set(by_name) and T_CELLS not in by_name:
        renamed[_named(by_name[CD3], T_CELLS)] = list(t_cells)
    return renamed


def with_distinct_colors(members: Members) -> Members:
    """A class whose colour an earlier one has gets a new colour."""
    own = {one.color for one in members}
    spare = (color for color in distinct_colors() if color not in own)
    recolored: Members = {}
    for one, parts in members.items():
        is_taken = any(one.color == other.color for other in recolored)
        recolored[one.model_copy(update={"color": next(spare)}) if is_taken else one] = parts
    return recolored


def _named(one: ObjectClass, name: str) -> ObjectClass:
    return one.model_copy(update={"name": name})


def _parts(name: str) -> list[str]:
    return [part.strip() for part in name.split(":")]


def _is_within(name: str, wider: str) -> bool:
    return set(_parts(wider)) <= set(_parts(name))
