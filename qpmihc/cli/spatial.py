"""`qpmihc spatial`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import qpmihc
from qpmihc.cli import options
from qpmihc.cli.run import summarise

Classes, Lengths, Tables, Extras = (
    "Classes",
    "Distances, bands and tests",
    "Cell tables",
    "Further files",
)
Names = list[str] | None


def _option(name: str, metavar: str, panel: str, text: str) -> object:
    return Option(name, metavar=metavar, help=text, rich_help_panel=panel)


def command(
    input: Annotated[
        Path,
        Argument(
            metavar="INPUT",
            help="A result folder, a QuPath project, GeoJSON, a cell table, or a folder.",
        ),
    ],
    out: options.Out,
    pixel_size_um: options.PixelSize = None,
    roi_classes: options.RoiClass = None,
    exclude_classes: options.ExcludeClass = None,
    roi: options.Roi = None,
    whole_image: options.WholeImage = False,
    tissue: options.Tissue = False,
    case_key: options.CaseKey = None,
    accept: options.Accept = None,
    compare: options.Compare = None,
    gates: options.Gates = None,
    hot_spot_cells: options.HotSpotCells = 500,
    target: Annotated[
        str | None, _option("--target", "CLASS", Classes, "The class that bands lie round.")
    ] = None,
    drawn_target: Annotated[
        str | None,
        _option("--drawn-target", "CLASS", Classes, "As --target, but always the annotations."),
    ] = None,
    classes: Annotated[
        Names, _option("--class", "CLASS", Classes, "Measure only this class. Repeatable.")
    ] = None,
    groups: Annotated[
        Names, _option("--group", "TEXT", Classes, '"T cell = CD3, CD4, CD8". Repeatable.')
    ] = None,
    include_derived: Annotated[
        bool, _option("--include-derived", "", Classes, "CD3 takes in CD3: CD8.")
    ] = False,
    area_classes: Annotated[
        Names, _option("--area-class", "CLASS", Classes, "Nests, not cells. Repeatable.")
    ] = None,
    centroids: Annotated[
        bool, _option("--centroids", "", Lengths, "Measure cells from their centroids.")
    ] = False,
    bands_um: Annotated[
        str,
        _option(
            "--bands",
            "UM",
            Lengths,
            "Band limits, below 0 inside: 0,10,50 or FROM:TO:STEP, or both.",
        ),
    ] = "-20:100:10",
    radii_um: Annotated[
        str, _option("--radius", "UM", Lengths, "Give the share of cells within these.")
    ] = "10,20,50",
    neighbours: Annotated[
        int, _option("--neighbours", "K", Lengths, "Each cell's distances to its K nearest.")
    ] = 1,
    count_within_um: Annotated[
        Names,
        _option(
            "--count-within", "UM", Lengths, "Each cell's neighbours within this; 0 is touching."
        ),
    ] = None,
    margin_um: Annotated[
        float | None,
        _option("--margin", "UM", Lengths, "An invasive margin this wide, centred on the edge."),
    ] = None,
    margin_around: Annotated[
        str | None,
        _option("--margin-around", "CLASS", Lengths, "The drawn tumour, if it is not the target."),
    ] = None,
    test_radius_um: Annotated[
        float, _option("--test-radius", "UM", Lengths, "What the test takes as near.")
    ] = 30,
    shifts: Annotated[
        int,
        _option("--shifts", "N", Lengths, "Random shifts in the test; 0 for no test, G, K or L."),
    ] = 199,
    seed: options.Seed = 0,
    class_columns: Annotated[
        Names,
        _option(
            "--class-column",
            "NAME",
            Tables,
            "The column or property of classes, or of a marker. Repeatable.",
        ),
    ] = None,
    region_column: Annotated[
        str | None,
        _option(
            "--region-column", "NAME", Tables, "Report by this column, such as Tissue Category."
        ),
    ] = None,
    band_polygons: Annotated[
        bool, _option("--band-polygons", "", Extras, "bands.geojson, for QuPath.")
    ] = False,
    anndata: Annotated[bool, _option("--anndata", "", Extras, "cells.h5ad, for squidpy.")] = False,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Measure distances, bands and clustering of cells that were found before, by qpmihc or another tool."""
    result = qpmihc.measure(**locals())
    summarise(result)
    raise Exit(result.record.exit_status)
