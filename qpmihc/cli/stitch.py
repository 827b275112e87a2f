"""`qpmihc stitch`."""

import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from qpmihc.cli import options
from qpmihc.core.errors import InputError
from qpmihc.core.progress import say


def command(
    folder: Annotated[
        Path, Argument(metavar="FIELDS", help="A folder with the fields of one slide.")
    ],
    out: options.OutImage,
    positions: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Phenochart's annotation XML, or a table of file, x_um and y_um."
        ),
    ] = None,
    grid: Annotated[
        str | None, Option(metavar="COLUMNSxROWS", help="The fields lie on this grid.")
    ] = None,
    overlap: Annotated[
        float,
        Option(
            metavar="PERCENT", min=0, max=75, help="Roughly how far a grid's fields overlap, in %."
        ),
    ] = 10,
    order: Annotated[
        Literal["rows", "columns", "snake-rows", "snake-columns"] | None,
        Option(help="How a grid's fields are numbered. By default, found from the overlaps."),
    ] = None,
    start: Annotated[
        Literal["top-left", "top-right", "bottom-left", "bottom-right"] | None,
        Option(help="Where a grid's first field lies. By default, found from the overlaps."),
    ] = None,
    refine: Annotated[bool, options.Flag(help="Correct the positions from the overlaps.")] = True,
    pixel_size: options.PixelSize = None,
) -> None:
    """Join fields of view into one pyramidal OME-TIFF."""
    from qpmihc.alignment import layout, stitch
    from qpmihc.alignment.grid import from_grid
    from qpmihc.alignment.mosaic import Fields, Mosaic
    from qpmihc.slides.ometiff import check_ome_tiff_name, write_ome_tiff

    if grid and positions:
        raise InputError("--grid and --positions both say where the fields lie. Give one of them.")
    check_ome_tiff_name(out)
    fields = Fields(layout.field_files(folder, leave_out=out), pixel_size)
    stated = (
        from_grid(fields, grid, overlap, order, start)
        if grid
        else layout.stated_corners(fields, positions)
    )
    layout.check_layout(fields, stated)
    found = stitch.refine(fields, stated) if refine else stitch.as_stated(stated)
    mosaic = Mosaic(fields, found.corners, out.name)
    write_ome_tiff(mosaic, out, f"Stitched by qpmihc from {len(stated)} fields.")
    table = out.with_name(re.sub(r"(?i)\.ome\.tiff?$", ".positions.csv", out.name))
    layout.write_positions(mosaic, found.matched, table)
    say(
        f"Wrote {out} ({mosaic.size[0]:,} × {mosaic.size[1]:,} pixels) and {table.name}. Overlaps confirm the places "
        f"of {(found.matched > 0).sum()} of {len(stated)} fields; any others follow their stated positions."
    )
    if mosaic.pixel_size_um is None:
        say(
            "The fields state no pixel size, so the mosaic has none. Give --pixel-size to store one."
        )
