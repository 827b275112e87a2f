"""The folders that `qpmihc register` writes, as pairs of images in one frame."""

import json
from dataclasses import replace
from pathlib import Path

from qpmihc.core.errors import InputError
from qpmihc.inputs.images import ImageInput, find_project, open_inputs

FILE_NAME, WARPED_NAME = "registration.json", "registered.ome.tif"


def registration_folders(path: Path) -> list[Path]:
    """Those that `path` is or holds, two levels deep at most. For a project, those that it has images from."""
    if find_project(path):
        warped = [
            image.path
            for image in open_inputs(path)
            if image.path and image.path.name == WARPED_NAME
        ]
        stored = [image.with_name(FILE_NAME) for image in warped]
    else:
        stored = [found for depth in ("", "*/", "*/*/") for found in path.glob(depth + FILE_NAME)]
    return sorted({found.parent for found in stored if found.is_file()})


def registered_images(folder: Path) -> tuple[ImageInput, ImageInput]:
    """The fixed image, with the pixel size that it was registered at, and the moving one warped onto it."""
    if not (folder / WARPED_NAME).is_file():
        raise InputError(
            f"{folder} has no {WARPED_NAME}. Run qpmihc register on that pair again, without --no-warp."
        )
    try:
        stored = json.loads((folder / FILE_NAME).read_bytes())["fixed"]
        source, entries = (
            Path(stored["project"] or stored["path"]),
            [stored["entry"]] if stored["project"] else [],
        )
        pixel_size_um = stored["pixel_size_um"] and tuple(stored["pixel_size_um"])
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{folder / FILE_NAME} does not name its fixed image. Run qpmihc register again."
        ) from None
    if not source.exists():
        raise InputError(
            f"{folder} was registered to {source}, which is not there. Put it back, or register again."
        )
    fixed = replace(open_inputs(source, entries=entries)[0], pixel_size_um=pixel_size_um)
    # Every warped file has one name, so it takes the name and the case of its partner.
    return fixed, ImageInput(fixed.name, folder / WARPED_NAME, fixed.metadata)
