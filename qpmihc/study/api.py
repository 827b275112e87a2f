"""`qpmihc.run` and `qpmihc.measure`: all that the commands `run` and `spatial` do."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from qpmihc.core.errors import InputError
from qpmihc.core.gates import read_gates
from qpmihc.core.progress import say
from qpmihc.core.scoring import read_cutoffs
from qpmihc.core.units import PixelSizeLike, as_pixel_size
from qpmihc.inputs.cell_tables import TableOptions
from qpmihc.inputs.images import open_inputs
from qpmihc.inputs.object_sources import from_path
from qpmihc.inputs.settings import Names, Settings, as_names
from qpmihc.inputs.survey import check_classes
from qpmihc.models.folder import Model, as_model
from qpmihc.results import corrections
from qpmihc.results.folder import claim, image_folder, renew_tables
from qpmihc.results.record import RECORD
from qpmihc.results.result import Result
from qpmihc.spatial.settings import HOT_SPOT_CELLS, SpatialSettings
from qpmihc.study.choices import (
    Choices,
    Lengths,
    read_bands,
    read_count,
    read_groups,
    read_lengths,
    read_margin,
)
from qpmihc.study.detecting import ModelSource
from qpmihc.study.measuring import ObjectsSource, OthersObjects
from qpmihc.study.runner import run_study
from qpmihc.study.stored_objects import stored_source


def run(
    input: str | PathLike,
    model: str | Path | Model,
    out: str | PathLike,
    *,
    pixel_size_um: PixelSizeLike | None = None,
    roi_classes: Names = None,
    exclude_classes: Names = None,
    roi: str | PathLike | None = None,
    whole_image: bool = False,
    tissue: bool = False,
    case_key: str | None = None,
    entries: Names = None,
    accept: Names = None,
    compare: str | None = None,
    roi_model: str | Path | Model | None = None,
    margin_um: float | None = None,
    threshold: float | Sequence[float] | str | None = None,
    gates: Names = None,
    hot_spot_cells: int = HOT_SPOT_CELLS,
    keep_unreadable: bool = False,
    method: str | None = None,
    tile_size: int | None = None,
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
) -> Result:
    """Find and classify the cells in every region, measure them, and write the tables and the report.

    Only what `out` does not hold yet is done. An image that fails does not stop the others: see the result's `failed`.

    Parameters
    ----------
    input : path
        A QuPath project, an image, or a folder of images.
    model : str, path or Model
        A bundled model's name, a model folder, or a loaded model.
    out : path
        A new or empty folder, or an earlier result of the same input.
    pixel_size_um : float or (float, float), optional
        µm a pixel, for images that state none. If all state one, it corrects them.
    roi_classes : str or list of str, optional
        Only annotations of these classes are regions.
    exclude_classes : str or list of str, optional
        Annotations of these classes are subtracted, as `Ignore*` is.
    roi : path, optional
        A file that gives the regions of one image.
    whole_image, tissue : bool
        Take each image whole, or the tissue found in it, in place of drawn regions.
    case_key : str, optional
        The metadata key, or a pattern on the image's name, that gives the case. Without it each image is a case.
    entries : str or list of str, optional
        Only these images, by name or entry number. The others keep their results.
    accept : str or list of str, optional
        Flags that you have checked, whose numbers are then not withheld.
    compare : str, optional
        A metadata key whose groups of cases are compared.
    roi_model : str, path or Model, optional
        A regions model. The cells are then counted in each of its compartments too, and measured to its tumour.
    margin_um : float, optional
        The width of an invasive margin, centred on the edge of that tumour.
    threshold : float or list of float, optional
        The optical density of DAB from which a cell is positive, or the three from which it is 1+, 2+ and 3+.
    gates : str or list of str, optional
        Classes of cells in place of the model's, each as `"CD8 = Membrane: DAB OD mean > 0.2"`.
    hot_spot_cells : int
        How many cells the hot spot holds, for a model that grades DAB.
    keep_unreadable : bool
        Analyse what looks like ink, blur or a fold too.
    method : str, optional
        One of a multiplex model's other methods.
    tile_size : int, optional
        The network's tiles, in pixels. It changes the memory used, and never the objects.
    device : str
        `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
    workers : int, optional
        Worker processes to start on this machine.
    scheduler : str, optional
        The address of a Dask scheduler whose workers to use.

    Returns
    -------
    Result
        The tables as DataFrames, and how each image fared.
    """
    settings = Settings(
        roi_classes=as_names(roi_classes),
        exclude_classes=as_names(exclude_classes),
        whole_image=whole_image,
        tissue=tissue,
        case_key=case_key,
        accept=as_names(accept),
        compare=compare,
        cutoffs=read_cutoffs(threshold),
        gates=read_gates(gates),
        hot_spot_cells=_read_hot_spot_cells(hot_spot_cells),
        keep_unreadable=keep_unreadable,
        margin_um=read_margin(margin_um),
        method=method,
        tile_size=tile_size,
        device=device,
    )
    model, roi_model = as_model(model), as_model(roi_model) if roi_model else None
    images = open_inputs(Path(input), pixel_size_um, Path(roi) if roi else None, as_names(entries))
    check_classes(images, settings)
    is_whole_input = not entries and (images[0].project or Path(input).is_dir())
    source = ModelSource(images, model, settings, roi_model)
    return run_study(
        source, Path(out), partial=not is_whole_input, workers=workers, scheduler=scheduler
    )


def measure(
    input: str | PathLike,
    out: str | PathLike,
    *,
    pixel_size_um: PixelSizeLike | None = None,
    roi_classes: Names = None,
    exclude_classes: Names = None,
    roi: str | PathLike | None = None,
    whole_image: bool = False,
    tissue: bool = False,
    case_key: str | None = None,
    accept: Names = None,
    compare: str | None = None,
    gates: Names = None,
    hot_spot_cells: int = HOT_SPOT_CELLS,
    target: str | None = None,
    drawn_target: str | None = None,
    classes: Names = None,
    groups: Mapping[str, Sequence[str]] | Names = None,
    include_derived: bool = False,
    area_classes: Names = None,
    centroids: bool = False,
    bands_um: Lengths = "-20:100:10",
    radii_um: Lengths = (10, 20, 50),
    neighbours: int = 1,
    count_within_um: Lengths | None = None,
    margin_um: float | None = None,
    margin_around: str | None = None,
    test_radius_um: float = 30,
    shifts: int = 199,
    seed: int = 0,
    class_columns: Names = None,
    region_column: str | None = None,
    band_polygons: bool = False,
    anndata: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Result:
    """Measure the distances, bands and clustering of cells that were found before, by qpmihc or by another tool.

    Parameters
    ----------
    input : path
        A result folder, a QuPath project, GeoJSON, a cell table, or a folder of those.
    out : path
        A new or empty folder, or an earlier result of the same input. If it is `input`, the tables are only renewed,
        with any `accept` and `compare`.
    pixel_size_um, roi_classes, exclude_classes, roi, whole_image, tissue, case_key, accept, compare, hot_spot_cells
        As for `run`.
    gates : str or list of str, optional
        Classes of cells in place of those that they have, each as `"CD8 = CD8: Cell: Mean > 12"`.
    target : str, optional
        The class that bands lie round: of detections, or else of annotations.
    drawn_target : str, optional
        As `target`, but always the annotations.
    classes : str or list of str, optional
        Measure only these classes.
    groups : dict, optional
        Further classes, each with those that it is made of: `{"T cell": ["CD3", "CD4", "CD8"]}`.
    include_derived : bool
        Let `CD3` take in `CD3: CD8`.
    area_classes : str or list of str, optional
        Classes that are nests, not cells.
    centroids : bool
        Measure cells from their centroids, not their outlines.
    bands_um : list of float or str
        The bands' limits, negative inside the target. Text may hold runs as `FROM:TO:STEP`.
    radii_um : list of float
        The share of cells within each of these is given.
    neighbours : int
        Each cell gets its distances to this many nearest of each class.
    count_within_um : list of float, optional
        Each cell gets its number of neighbours within each of these. 0 is touching.
    margin_um : float, optional
        The width of an invasive margin, centred on the drawn tumour's edge.
    margin_around : str, optional
        The class of the drawn tumour, if that is not the target.
    test_radius_um : float
        What the test of association takes as near.
    shifts, seed : int
        How many random shifts that test makes, and their seed. With 0 there is no test, and no G, K or L.
    class_columns : str or list of str, optional
        A cell table's column of classes, or its columns of markers.
    region_column : str, optional
        A cell table's column to report by, such as `Tissue Category`.
    band_polygons, anndata : bool
        Also write each image's `bands.geojson`, or its `cells.h5ad`.
    workers, scheduler
        As for `run`.

    Returns
    -------
    Result
        The tables as DataFrames, and how each image fared.
    """
    if target and drawn_target:
        raise InputError("--target and --drawn-target each name the target. Give one of them.")
    settings = Settings(
        roi_classes=as_names(roi_classes),
        exclude_classes=as_names(exclude_classes),
        whole_image=whole_image,
        tissue=tissue,
        case_key=case_key,
        accept=as_names(accept),
        compare=compare,
        gates=read_gates(gates),
    )
    spatial = SpatialSettings(
        band_edges_um=read_bands(bands_um),
        radii_um=read_lengths(radii_um, "--radius", 0.1, 1000),
        centroids=centroids,
        groups=read_groups(groups),
        include_derived=include_derived or bool(settings.gates),
        all_pairs=True,
        neighbours=read_count(neighbours, "--neighbours", 1, 20),
        count_within_um=()
        if count_within_um is None
        else read_lengths(count_within_um, "--count-within", 0, 500),
        shifts=read_count(shifts, "--shifts", 0, 9999),
        test_radius_um=read_lengths(test_radius_um, "--test-radius", 5, 500)[0],
        seed=seed,
        hot_spot_cells=_read_hot_spot_cells(hot_spot_cells),
    )
    choices = Choices(
        regions=settings,
        spatial=spatial,
        target=target or drawn_target,
        drawn_target=bool(drawn_target),
        classes=as_names(classes),
        area_classes=as_names(area_classes),
        margin_um=read_margin(margin_um),
        margin_around=margin_around,
        band_polygons=band_polygons,
        anndata=anndata,
    )
    path, regions = Path(input), Path(roi) if roi else None
    if (path / RECORD).is_file():
        if pixel_size_um or class_columns or region_column:
            raise InputError(
                f"{path} is a result, so it takes no --pixel-size, --class-column or --region-column."
            )
        return _measure_result(path, Path(out), choices, regions, workers, scheduler)
    size = as_pixel_size(pixel_size_um) if pixel_size_um else None
    table_options = TableOptions(
        size,
        as_names(class_columns),
        region_column,
        case_key,
        measurements=anndata or bool(gates),
        needs_classes=not gates,
        needs_pixels=bool(roi),
    )
    found = [OthersObjects(each) for each in from_path(path, regions, table_options)]
    source = ObjectsSource(found, choices, origin=found[0].image.project or path)
    return run_study(source, Path(out), workers=workers, scheduler=scheduler)


def _read_hot_spot_cells(given: int) -> int:
    return read_count(given, "--hot-spot-cells", 20, 5000)


def _measure_result(
    result_dir: Path,
    out: Path,
    choices: Choices,
    roi: Path | None,
    workers: int | None,
    scheduler: str | None,
) -> Result:
    in_place = out.exists() and out.samefile(result_dir)
    accept, compare = choices.regions.accept, choices.regions.compare
    if in_place and (roi or choices != Choices(Settings(accept=accept, compare=compare))):
        raise InputError(
            f"{result_dir} keeps the measurements that it was made with. Give these options another --out."
        )
    with claim(result_dir) as record:
        assert record is not None
        for row in record.having("done") if record.model else ():
            corrections.collect(image_folder(result_dir, row))
        if not in_place:
            return run_study(
                stored_source(result_dir, record, choices, roi),
                out,
                workers=workers,
                scheduler=scheduler,
            )
        result = renew_tables(result_dir.absolute(), record, accept, compare)
    say("The tables are up to date. For all pairs of classes and the tests, give another --out.")
    return result
