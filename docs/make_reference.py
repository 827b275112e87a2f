"""Write `python-reference.md` from the docstrings of the public names: `python docs/make_reference.py`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import qpmihc

PAGE = Path(__file__).with_name("python-reference.md")

_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_ENTRY = re.compile(r"^(\S.*)\n((?: +.*\n?)*)", re.MULTILINE)


def reference() -> str:
    parts = [
        "# Python reference",
        "Generated from the docstrings. [Python](python.md) has examples.",
    ]
    for name in sorted(qpmihc.__all__, key=str.casefold):
        parts += _described(name, getattr(qpmihc, name))
    return "\n\n".join(parts) + "\n"


def sections(thing: Any) -> tuple[str, dict[str, list[tuple[str, str]]]]:
    """A numpydoc docstring's opening text, and each section's entries as their heads and their text."""
    opening, *rest = _HEADING.split(f"{inspect.getdoc(thing)}\n")
    return opening.strip(), {
        title: [(head, " ".join(text.split())) for head, text in _ENTRY.findall(body)]
        for title, body in zip(rest[::2], rest[1::2], strict=True)
    }


def _described(name: str, thing: Any) -> Iterator[str]:
    yield f"## {name}"
    if inspect.isfunction(thing):
        signature = inspect.signature(thing)
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        yield f"`{name}{inspect.Signature(bare)}`"
    opening, entries_of = sections(thing)
    yield opening
    for title, entries in entries_of.items():
        rows = [f"| {title} | |", "|---|---|"]
        for head, text in entries:
            names, _, kind = head.partition(" : ")
            rows.append(f"| `{names}` | *{kind}.* {text} |" if kind else f"| `{names}` | {text} |")
        yield "\n".join(rows)
    for method, function in vars(thing).items():
        if inspect.isfunction(function) and not method.startswith("_"):
            yield from _described(f"{name}.{method}", function)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8", newline="\n")
