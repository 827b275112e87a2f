"""Where a project's image files are on this computer."""

import os
import posixpath
import re
from pathlib import Path
from urllib.parse import unquote

from qpmihc.core.errors import InputError

PATH_MAP = "QPMIHC_PATH_MAP"
r"""An environment variable such as `G:\slides=/mnt/slides;\\server\share=/mnt/share`."""


def stored_path(uri: str) -> str | None:
    """`/data/a.svs`, `G:/a.svs` or `//server/share/a.svs`; None for an image that is not a file."""
    if not (found := re.fullmatch(r"(?i)file:(?://localhost(?=/))?(/*)(.*)", uri, re.DOTALL)):
        return None
    slashes, rest = len(found[1]), unquote(found[2].partition("#")[0])
    return rest if re.match("[A-Za-z]:", rest) else ("/" if slashes in (1, 3) else "//") + rest


def locate(uri: str, project_uri: str | None, project: Path) -> Path:
    """The file where QuPath last saw it. Failing that, where it is if it moved with the project, or by the map."""
    stored = stored_path(uri)
    if stored is None:
        raise InputError(
            f"{uri} is not a file. Run the script in QuPath, which hands over the pixels."
        )
    if _is_native(stored) and Path(stored).is_file():
        return Path(stored)
    places = [*_mapped(stored), *_moved_along(stored, stored_path(project_uri or ""), project)]
    found = list({place.resolve(): place for place in places if place.is_file()}.values())
    if len(found) > 1:
        raise InputError(
            f"{stored} could now be {found[0]} or {found[1]}. Open the project in QuPath, and choose the image there."
        )
    if not found:
        tried = "".join(
            f", nor at {place}" for place in dict.fromkeys(places) if place != Path(stored)
        )
        raise InputError(
            f"There is no image at {stored}{tried}. Connect its drive, or open the project in QuPath to say where it "
            f"went, or set {PATH_MAP} to '{posixpath.dirname(stored)}=THE FOLDER ON THIS COMPUTER'."
        )
    return found[0]


def _is_native(stored: str) -> bool:
    return Path(stored).is_absolute() and (os.name == "nt" or not stored.startswith("//"))


def _moved_along(stored: str, old_project: str | None, project: Path) -> list[Path]:
    if old_project is None or _volume(stored) != _volume(old_project):
        return []
    folders, image = posixpath.dirname(old_project).split("/"), stored.split("/")
    shared = [
        *(old.casefold() == own.casefold() for old, own in zip(folders, image, strict=False)),
        False,
    ].index(False)
    return [
        Path(
            os.path.normpath(
                project.parent.joinpath(*[".."] * (len(folders) - shared), *image[shared:])
            )
        )
    ]


def _volume(stored: str) -> str:
    found = re.match("[A-Za-z]:|//[^/]*/[^/]*", stored)
    return found[0].casefold() if found else ""


def _mapped(stored: str) -> list[Path]:
    """By the longest prefix that fits, in any letter case, as on Windows."""
    fits = []
    for rule in filter(str.strip, os.environ.get(PATH_MAP, "").split(";")):
        old, _, new = (side.strip() for side in rule.partition("="))
        if not (old and new):
            raise InputError(
                rf"{PATH_MAP} holds '{rule}'. Write each rule as OLD=NEW, such as G:\slides=/mnt/slides."
            )
        prefix = old.replace("\\", "/").rstrip("/") + "/"
        if stored[: len(prefix)].casefold() == prefix.casefold():
            fits.append((len(prefix), Path(new, stored[len(prefix) :]).absolute()))
    return [place for length, place in fits if length == max(fits)[0]]
