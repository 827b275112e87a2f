"""Register two of the user's images, and write what comes of it to a folder."""

from dataclasses import replace
from pathlib import Path

from PIL import Image

from qpmihc.alignment.agreement import overlay, tissue_area
from qpmihc.alignment.carry import carry, check_annotations
from qpmihc.alignment.control_points import paired
from qpmihc.alignment.register import register
from qpmihc.alignment.result import Registration
from qpmihc.core.errors import InputError
from qpmihc.core.files import atomic, visible_in
from qpmihc.core.objects import Objects
from qpmihc.core.progress import say
from qpmihc.core.regions import has_class, is_ours
from qpmihc.inputs.formats import write_objects
from qpmihc.inputs.images import ImageInput, open_inputs
from qpmihc.inputs.registered import FILE_NAME, WARPED_NAME
from qpmihc.slides.ometiff import write_ome_tiff
from qpmihc.slides.tissue import is_snapshot

OVERLAY_NAME, ANNOTATIONS_NAME, UNMATCHED_NAME = (
    "overlay.png",
    "annotations.geojson",
    "unmatched.geojson",
)
_RATE_NAMES = {"ppv": "PPV", "npv": "NPV"}


def one_image(
    name: str, project: Path | None, pixel_size_um: str | None, roi: Path | None = None
) -> ImageInput:
    images = open_inputs(project or name, pixel_size_um, roi, [name] if project else [])
    if len(images) > 1:
        raise InputError(
            f"{name} stands for {len(images)} images. Give one image file, or --project and an image's name or number."
        )
    return images[0]


def register_images(
    fixed: ImageInput,
    moving: ImageInput,
    out: Path,
    control_class: str | None = None,
    non_rigid: bool = True,
    warp: bool = True,
) -> tuple[Objects, Objects]:
    """Returns the annotations of `moving` on `fixed`: those that are carried, and those that are held back."""
    _check_folder(
        out, [fixed.path, moving.path, moving.roi, *fixed.object_files, *moving.object_files]
    )
    slides, drawn, points = (fixed.slide(), moving.slide()), moving.annotations(), None
    if control_class:
        marked = {f"{fixed.label} (fixed)": fixed.annotations(), f"{moving.label} (moving)": drawn}
        points, drawn = paired(marked, control_class), drawn[~has_class(drawn, [control_class])]
    drawn = drawn[~is_ours(drawn)]
    check_annotations(drawn, moving.label, slides[1].size)
    found = register(*slides, non_rigid=non_rigid, points=points)
    found = replace(
        found,
        fixed=found.fixed._replace(**_place(fixed)),
        moving=found.moving._replace(**_place(moving)),
    )
    say(describe(found))

    for name in (WARPED_NAME, ANNOTATIONS_NAME, UNMATCHED_NAME, OVERLAY_NAME):
        (out / name).unlink(missing_ok=True)
    found.save(out)
    with atomic(out / OVERLAY_NAME) as scratch:
        Image.fromarray(overlay(*slides, found)).save(scratch, compress_level=1)
    say(
        f"Look at {out / OVERLAY_NAME}: {fixed.label} is green, {moving.label} magenta, and where they agree is grey."
    )
    carried, unmatched = carry(drawn, found)
    if len(carried):
        write_objects(carried, out / ANNOTATIONS_NAME)
        say(f"Carried {len(carried)} annotation(s) to {out / ANNOTATIONS_NAME}.")
    if len(unmatched):
        write_objects(unmatched, out / UNMATCHED_NAME)
        say(held_back(unmatched, out))
    if not len(drawn):
        say(f"{moving.label} has no annotations to carry across.")
    if warp:
        area = None if is_snapshot(slides[0]) else tissue_area(*slides, found)
        origin = f"{moving.name}, registered to {fixed.name} by qpmihc."
        write_ome_tiff(found.warp(slides[1]), out / WARPED_NAME, origin, area)
        say(f"Wrote {out / WARPED_NAME}.")
    return carried, unmatched


def held_back(unmatched: Objects, out: Path) -> str:
    return (
        f"{len(unmatched)} annotation(s) were NOT carried: they lie off the image, or on tissue that does not match. "
        f"Their likely places are in {out / UNMATCHED_NAME}; import it and correct them by eye."
    )


def describe(found: Registration) -> str:
    how = f"{found.method}, mirrored" if found.transform.is_mirrored else found.method
    lines = [f"Aligned {found.moving.name} to {found.fixed.name} ({how})."]
    if found.method == "control points":
        lines.append(
            "The images themselves could not confirm this alignment: it is only as good as the points."
        )
    elif (errors := found.typical_errors()) is not None:
        (median, worst), (unit, _) = errors, found.error_unit
        lines.append(
            f"{found.matched_share:.0%} of the tissue matches; local error {median:.3g} {unit} (95% under {worst:.3g})."
        )
    rates = [
        f"{_RATE_NAMES.get(name, name)} {rate:.3f}"
        for name, rate in found.masks.items()
        if rate is not None
    ]
    if found.masks["specificity"] is None:
        rates.append("too little glass for a specificity")
    return "\n".join([*lines, f"Tissue masks: {', '.join(rates)}."])


def _place(image: ImageInput) -> dict:
    project = image.project and str(image.project)
    return {
        "name": image.name,
        "path": image.path and str(image.path),
        "project": project,
        "entry": project and image.key,
    }


def _check_folder(out: Path, inputs: list[Path | None]) -> None:
    if (out.is_file() or visible_in(out)) and not (out / FILE_NAME).is_file():
        raise InputError(f"{out} already holds something else. Give --out a new or empty folder.")
    if inside := [path for path in inputs if path and path.resolve().parent == out.resolve()]:
        raise InputError(
            f"{inside[0]} is in the folder that would be overwritten. Give another --out."
        )
