"""The classes that are reported: those of the objects, and groups of them."""

from collections.abc import Sequence

from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.spatial.settings import SpatialSettings


def reported_classes(classes: Sequence[ObjectClass], settings: SpatialSettings) -> dict[ObjectClass, list[str]]:
    """Each class or group, with the names of the objects' classes that it takes in. Absent members are passed over."""
    members = {one: [one.name] for one in classes}
    if settings.include_derived:
        known = {one.name: one for one in classes}
        for one in classes:
            for part in _parts(one.name) if one.kind == "cells" else ():
                known.setdefault(part, one.model_copy(update={"name": part}))
        members = {
            one: [other.name for other in classes if other.kind == one.kind and _is_within(other.name, one.name)]
            for one in known.values()
        }
    for name, parts in settings.groups.items():
        chosen = [one for one in members if one.name in parts]
        if len({one.kind for one in chosen}) > 1:
            raise InputError(f"The group {name!r} mixes cells and areas ({', '.join(parts)}). Keep to one kind.")
        if chosen:
            members[chosen[0].model_copy(update={"name": name})] = [part for one in chosen for part in members[one]]
    return members


def _parts(name: str) -> list[str]:
    return [part.strip() for part in name.split(":")]


def _is_within(name: str, wider: str) -> bool:
    return set(_parts(wider)) <= set(_parts(name))
