"""`qpmihc spatial`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from qpmihc.cli import options
from qpmihc.cli.run import summarise
from qpmihc.core.errors import InputError

Classes, Lengths, Tables, Extras = "Classes", "Distances, bands and tests", "Cell tables", "Further files"
Names = list[str] | None


def _option(name: str, metavar: str, panel: str, text: str, **limits: float) -> object:
    return Option(name, metavar=metavar, help=text, rich_help_panel=panel, **limits)  # type: ignore[call-overload]


def command(
    path: Annotated[
        Path, Argument(metavar="INPUT", help="A result folder, a QuPath project, GeoJSON, a cell table, or a folder.")
    ],
    out: options.Out,
    pixel_size: options.PixelSize = None,
    roi_class: options.RoiClass = None,
    exclude_class: options.ExcludeClass = None,
    roi: options.Roi = None,
    whole_image: options.WholeImage = False,
    tissue: options.Tissue = False,
    case_key: options.CaseKey = None,
    target: Annotated[str | None, _option("--target", "CLASS", Classes, "The class that bands lie round.")] = None,
    drawn_target: Annotated[
        str | None, _option("--drawn-target", "CLASS", Classes, "As --target, but always the annotations.")
    ] = None,
    only: Annotated[Names, _option("--class", "CLASS", Classes, "Measure only this class. Repeatable.")] = None,
    group: Annotated[Names, _option("--group", "TEXT", Classes, '"T cell = CD3, CD4, CD8". Repeatable.')] = None,
    include_derived: Annotated[bool, _option("--include-derived", "", Classes, "CD3 takes in CD3: CD8.")] = False,
    area_class: Annotated[Names, _option("--area-class", "CLASS", Classes, "Nests, not cells. Repeatable.")] = None,
    centroids: Annotated[bool, _option("--centroids", "", Lengths, "Measure cells from their centroids.")] = False,
    bands: Annotated[
        str, _option("--bands", "UM", Lengths, "Band limits, below 0 inside: 0,10,50 or FROM:TO:STEP, or both.")
    ] = "-20:100:10",
    radius: Annotated[str, _option("--radius", "UM", Lengths, "Give the share of cells within these.")] = "10,20,50",
    neighbours: Annotated[
        int, _option("--neighbours", "K", Lengths, "Each cell's distances to its K nearest.", min=1, max=20)
    ] = 1,
    count_within: Annotated[
        Names, _option("--count-within", "UM", Lengths, "Each cell's neighbours within this; 0 is touching.")
    ] = None,
    margin: Annotated[
        float | None, _option("--margin", "UM", Lengths, "An invasive margin this wide, centred on the edge.")
    ] = None,
    margin_around: Annotated[
        str | None, _option("--margin-around", "CLASS", Lengths, "The drawn tumour, if it is not the target.")
    ] = None,
    test_radius: Annotated[float, _option("--test-radius", "UM", Lengths, "What the test takes as near.")] = 30,
    shifts: Annotated[
        int, _option("--shifts", "N", Lengths, "Random shifts in the test; 0 for no test, G, K or L.", min=0, max=9999)
    ] = 199,
    seed: options.Seed = 0,
    class_column: Annotated[
        Names, _option("--class-column", "NAME", Tables, "The column of classes, or of a marker. Repeatable.")
    ] = None,
    region_column: Annotated[
        str | None, _option("--region-column", "NAME", Tables, "Report by this column, such as Tissue Category.")
    ] = None,
    band_polygons: Annotated[bool, _option("--band-polygons", "", Extras, "bands.geojson, for QuPath.")] = False,
    anndata: Annotated[bool, _option("--anndata", "", Extras, "cells.h5ad, for squidpy.")] = False,
) -> None:
    """Measure distances, bands and clustering of cells that were found before, by qpmihc or another tool."""
    from qpmihc.core.units import as_pixel_size
    from qpmihc.inputs.cell_tables import TableOptions
    from qpmihc.inputs.object_sources import from_path
    from qpmihc.inputs.settings import Settings
    from qpmihc.results.record import RECORD
    from qpmihc.spatial.settings import SpatialSettings
    from qpmihc.study.choices import Choices, read_bands, read_groups, read_lengths
    from qpmihc.study.measuring import analyse
    from qpmihc.study.stored_objects import analyse_result

    if target and drawn_target:
        raise InputError("--target and --drawn-target each name the target. Give one of them.")
    regions = Settings.of_options(roi_class, exclude_class, whole_image, tissue, case_key=case_key)
    spatial = SpatialSettings(
        band_edges_um=read_bands(bands),
        radii_um=read_lengths([radius], "--radius", 0.1, 1000),
        centroids=centroids,
        groups=read_groups(group or ()),
        include_derived=include_derived,
        all_pairs=True,
        neighbours=neighbours,
        count_within_um=read_lengths(count_within, "--count-within", 0, 500) if count_within else (),
        shifts=shifts,
        test_radius_um=read_lengths([str(test_radius)], "--test-radius", 5, 500)[0],
        seed=seed,
    )
    choices = Choices(
        regions=regions,
        spatial=spatial,
        target=target or drawn_target,
        drawn_target=bool(drawn_target),
        classes=tuple(only or ()),
        area_classes=tuple(area_class or ()),
        margin_um=None if margin is None else read_lengths([str(margin)], "--margin", 1, 10_000)[0],
        margin_around=margin_around,
        band_polygons=band_polygons,
        anndata=anndata,
    )
    if (path / RECORD).is_file():
        if pixel_size or class_column or region_column:
            raise InputError(f"{path} is a result, so it takes no --pixel-size, --class-column or --region-column.")
        record = analyse_result(path, out, choices, roi)
    else:
        size = as_pixel_size(pixel_size) if pixel_size else None
        tables = TableOptions(size, class_column or (), region_column, case_key, anndata, bool(roi))
        sources = from_path(path, roi, tables)
        record = analyse(sources, out, choices, origin=sources[0].image.project or path)
    summarise(record, out)
    raise Exit(record.exit_status)
