"""`qpmihc register`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from qpmihc.cli import options
from qpmihc.core.errors import InputError
from qpmihc.core.progress import say


def command(
    fixed: Annotated[str, Argument(metavar="FIXED", help="The image that stays as it is.")],
    moving: Annotated[
        str, Argument(metavar="MOVING", help="The image to move onto it, with its annotations.")
    ],
    out: options.Out,
    project: Annotated[
        Path | None,
        Option(
            metavar="PATH", help="FIXED and MOVING are the names of images in this QuPath project."
        ),
    ] = None,
    annotations: Annotated[
        Path | None, Option(metavar="FILE", help="Take the annotations of MOVING from this file.")
    ] = None,
    control_points: Annotated[
        str | None,
        Option(metavar="CLASS", help="Start from the points of this class, marked on both images."),
    ] = None,
    non_rigid: Annotated[
        bool, options.Flag("--non-rigid/--affine", help="Let the tissue stretch smoothly, or not.")
    ] = True,
    warp: Annotated[
        bool, options.Flag(help="Write MOVING in the frame of FIXED, which is the slow part.")
    ] = True,
    write_back: Annotated[
        bool,
        options.Flag(
            "--write-back", help="Add the annotations to FIXED in the closed project. Needs paquo."
        ),
    ] = False,
    pixel_size: Annotated[
        str | None, Option(metavar="UM", help="µm a pixel of FIXED, such as 0.25.")
    ] = None,
    moving_pixel_size: Annotated[
        str | None, Option(metavar="UM", help="µm a pixel of MOVING.")
    ] = None,
) -> None:
    """Align two sections or stains, and carry annotations from one to the other."""
    from qpmihc.alignment.job import one_image, register_images

    if write_back and not project:
        raise InputError(
            "--write-back adds the annotations to a QuPath project. Name it with --project."
        )
    images = (
        one_image(fixed, project, pixel_size),
        one_image(moving, project, moving_pixel_size, annotations),
    )
    carried, unmatched = register_images(
        *images, out, control_class=control_points, non_rigid=non_rigid, warp=warp
    )
    if write_back:
        from qpmihc.qupath_link.carry import write_carried

        write_carried(carried, images[0])
    elif len(carried):
        say(
            f"Drag that file onto {images[0].label} in QuPath, or give it to `qpmihc run` as --roi."
        )
    raise Exit(1 if len(unmatched) else 0)
