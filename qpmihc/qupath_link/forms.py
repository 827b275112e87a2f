"""A script's choices: asked in a dialog and remembered, or given as `--args key=value` where there is no window."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from qpmihc.core.errors import InputError
from qpmihc.core.files import write_text
from qpmihc.qupath_link.link import Link


class Cancelled(Exception):
    """The user closed the dialog."""


@dataclass(frozen=True)
class Field:
    key: str
    label: str
    choices: dict[str, str]
    """Each value, with the words that the dialog shows for it. The first is the default."""
    editable: bool = False
    is_folder: bool = False
    required: bool = False
    """Whether it must be given where there is no dialog."""
    shown: bool = True
    preview: Callable[[str], str] | None = None


def choose(link: Link, title: str, fields: Sequence[Field], memory: Path, once: bool = False) -> dict[str, str]:
    """In "Run for project", the first image asks and the others take what it remembered, unless this runs `once`."""
    values = {field.key: next(iter(field.choices), "") for field in fields}
    if not link.state.gui:
        return values | from_arguments(link.state.args, fields)
    with suppress(OSError, ValueError, AttributeError):
        kept = json.loads(memory.read_bytes())
        values |= {
            f.key: str(kept[f.key])
            for f in fields
            if f.shown and f.key in kept and (f.editable or kept[f.key] in f.choices)
        }
    while once or link.state.batch_index == 0:
        described = [_described(field, values[field.key]) for field in fields if field.shown]
        if (answer := link.call("ask", title=title, fields=described)) is None:
            raise Cancelled
        values |= {key: (value or "").strip() for key, value in answer.items()}
        if all(values[field["key"]] in field["previews"] for field in described if field["previews"]):
            write_text(memory, json.dumps(values, indent=2))
            break
    return values


def from_arguments(arguments: Sequence[str], fields: Sequence[Field]) -> dict[str, str]:
    by_key, given = {field.key: field for field in fields}, {}
    for argument in arguments:
        key, equals, value = (part.strip() for part in argument.partition("="))
        if not equals or key not in by_key:
            raise InputError(
                f"--args '{argument}' is not understood. Give KEY=VALUE, with one of: {', '.join(by_key)}."
            )
        if not (by_key[key].editable or value in by_key[key].choices):
            raise InputError(f"--args '{argument}': {key} can be {', '.join(by_key[key].choices)}.")
        given[key] = value
    for field in fields:
        if field.required and not given.get(field.key):
            raise InputError(f"Give --args {field.key}=..., such as {', '.join(field.choices) or 'a folder'}.")
    return given


def _described(field: Field, value: str) -> dict:
    previews = {choice: field.preview(choice) for choice in [*field.choices, value]} if field.preview else None
    shown = {name: getattr(field, name) for name in ("key", "label", "choices", "editable")}
    return shown | {"value": value, "isFolder": field.is_folder, "previews": previews}
