"""Which case an image belongs to: the rule of `--case-key`."""

import re

from qpmihc.core.errors import InputError
from qpmihc.inputs.images import ImageInput

_PATTERN_SIGNS = re.compile(r"[(\[\\]|\.[*+{]")
"""Plain text is never a pattern: it would match the same in every name, and make one case of them all."""
_NO_VALUE = {"na", "n/a", "#n/a", "nan", "null", "-", "?"}
"""How spreadsheets, R and people write that there is none. As a case, it would pool unrelated patients."""


def case_of(image: ImageInput, case_key: str | None) -> str:
    """The image's value for a metadata key, or else what a pattern (its first group) matches in the image's name."""
    if not case_key:
        return image.label
    if value := metadata_value(image.metadata, case_key):
        return value
    if _PATTERN_SIGNS.search(case_key) and (value := _match(case_key, image.name)):
        return value
    keys = ", ".join(key for key in image.metadata if metadata_value(image.metadata, key)) or "none"
    raise InputError(
        f"--case-key '{case_key}' gives no case for {image.label} (its metadata keys: {keys}). Set that key in "
        'QuPath, or give a pattern with the case in brackets: "^([^_]+)_" takes the name up to its first _.'
    )


def metadata_value(metadata: dict[str, str] | None, key: str) -> str:
    """The value for a key, spelled exactly or else in any letter case; empty if there is none, or it is `NA`."""
    loose = {name.strip().casefold(): value for name, value in (metadata or {}).items()}
    value = str((metadata or {}).get(key) or loose.get(key.strip().casefold()) or "").strip()
    return "" if value.casefold() in _NO_VALUE else value


def _match(pattern: str, name: str) -> str:
    try:
        found = re.search(pattern, name)
    except re.error as error:
        raise InputError(
            f"--case-key '{pattern}' is neither a metadata key nor a valid pattern: {error}."
        ) from error
    return (found[min(found.re.groups, 1)] or "").strip() if found else ""
