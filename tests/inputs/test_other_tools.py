"""Synthetic files in the shape of other tools' exports. Most hold 36 Tumor and 12 Immune cells."""

import gzip
import json
import tracemalloc
import zipfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

from qpmihc import InputError, read_objects
from qpmihc.inputs.cell_tables import TableOptions
from qpmihc.inputs.detections import refuse_two_sets
from qpmihc.inputs.object_sources import from_path

FILES = Path(__file__).parent / "files"
BOTH = {"Tumor": 36, "Immune": 12}
CLASSES = ["Tumor"] * 36 + ["Immune"] * 12


def scattered(seed=0, count=48):
    """Cells that keep their distance, as real ones do, in a random order."""
    rng = np.random.default_rng(seed)
    grid = np.indices((count // 6, 6)).reshape(2, -1).T * 40.0 + 40
    return rng.permutation(grid + rng.uniform(-8, 8, grid.shape)).round(1)


def outlines(radius=8):
    return shapely.buffer(shapely.points(scattered()), radius, quad_segs=2)


def counted(path, **options):
    """Each image's number of cells by class."""
    counts = {}
    for source in from_path(path, None, TableOptions((0.5, 0.5), **options)):
        classes = source.contents().classes
        cells = source.objects()[0]
        refuse_two_sets(cells, classes, (0.5, 0.5), source.image.name)
        assert all(one.kind == "cells" for one in classes)
        assert cells["id"].is_unique
        counts[source.image.name] = cells["class"].fillna("none").value_counts().to_dict()
    return counts


def features(shapes, properties, ids=None):
    return [
        {
            "type": "Feature",
            "id": own_id,
            "geometry": shapely.geometry.mapping(shape),
            "properties": own,
        }
        for shape, own, own_id in zip(shapes, properties, ids or [None] * len(shapes), strict=True)
    ]


@pytest.fixture
def geojson(saved):
    return lambda found: saved(json.dumps(found), name="cells.geojson")


@pytest.fixture
def table(saved):
    return lambda columns, name="cells.csv": saved(
        pd.DataFrame(columns).to_csv(index=False), name=name
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cellvit-multipolygon", {"cells": BOTH}),
        ("classification-as-text", {"cells": BOTH}),
        ("geojson-label-property", {"cells": BOTH}),
        ("halo-empty-image-location", {"cells": {"CK": 36, "CD8": 12}}),
        ("halo-nuclear-dye", {"s.tif": {"CK (Opal 690)": 36, "CD8 (Opal 520)": 12}}),
        ("hovernext-tile", {"cells": BOTH}),
        ("hovernext-tsv-per-class/in", {"in": BOTH}),
        ("inform-folder-no-pictures/in", {"f1.im3": BOTH}),
        ("instanseg-nuclei-and-cells", {"cells": {"Cells": 48}}),
        ("parquet-class-column", {"cells": BOTH}),
        ("table-imageid-merged", {"s1": {"Tumor": 48}, "s2": {"Immune": 48}}),
        ("table-mojibake", {"s.svs": BOTH}),
        ("table-xy-names", {"cells": BOTH}),
        (
            "tma-qupath-0.1-table",
            {"cells A-1": {"Tumor": 24}, "cells A-2": {"Tumor": 12, "Immune": 12}},
        ),
    ],
)
def test_each_tools_export_gives_its_cells(name, expected):
    assert counted(FILES / name) == expected


@pytest.mark.parametrize(
    ("x", "in_um"),
    [
        *[(f"Centroid.{{}}.{um}", True) for um in ("µm", "Âµm", "Â.m", ".m", ".U.00B5.m")],
        *[
            (name, True)
            for name in ("CENTROID {} (μM)", "centroid_{}_um", "{} [microns]", "Centroid {} ¬µm")
        ],
        *[
            (name, False)
            for name in ("Cell.{}.Position", "Location_Center_{}", "{}_pos", "centroid {} (px)")
        ],
    ],
)
def test_positions_are_known_with_their_unit_under_any_spelling(table, x, in_um):
    path = table(
        {"ï..Image": "a", "X": [1], x.format("X"): [10], x.format("Y"): [20], "cell.type": "T"}
    )
    (source,) = from_path(path, None, TableOptions((0.5, 0.5)))
    assert source.image.name == "a"
    assert source.objects()[0].geometry[0].coords[0] == ((20, 40) if in_um else (10, 20))


def test_unknown_positions_are_refused_with_both_units(table):
    with pytest.raises(InputError, match="x and y if they are in pixels, or x µm"):
        counted(table({"east": [1], "south": [2], "class": "T"}))


@pytest.mark.parametrize(
    "dye", ["DAPI", "Nuclei.DAPI", "Hoechst_33342", "Dye.1..DAPI.", "Nuclear.Stain", "DNA1"]
)
def test_a_nuclear_dye_is_no_marker_but_a_nuclear_marker_is(table, dye):
    markers = {f"{name}.Positive.Classification": [1, 0] for name in (dye, "Ki67.Nuclear")}
    path = table(
        {
            "x": [0, 50],
            "y": 0,
            **markers,
            "CD8..Opal.520..Positive.Classification": ["FALSE", "TRUE"],
        }
    )
    assert counted(path) == {"cells": {"Ki67 Nuclear": 1, "CD8 Opal 520": 1}}


@pytest.mark.parametrize(
    "column", ["Patient", "Core_ID", "Slide.ID", "sample_id", "Parent", "Block"]
)
def test_cores_and_patients_of_one_image_stay_apart(table, column):
    path = table(
        {"Image": "tma", "x": [0, 50, 100], "y": 0, "class": "T", column: ["A-1", "A-2", "A-2"]}
    )
    assert counted(path, case_key="block") == {"tma A-1": {"T": 1}, "tma A-2": {"T": 2}}


def test_a_parent_or_a_cells_number_that_looks_like_a_core_splits_nothing(table):
    x, y = scattered().T
    path = table(
        {
            "x": x,
            "y": y,
            "class": CLASSES,
            "Parent": np.where(x < 200, "PD-1", "Rest"),
            "Spot ID": range(48),
        }
    )
    assert counted(path) == {"cells": BOTH}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_an_unknown_column_of_overlaid_images_is_named(table, seed, is_shuffled):
    """Shuffled rows are told by cells that collide, and rows in order even where cells keep no distance."""
    rng = np.random.default_rng(seed)
    xy = (
        np.vstack([scattered(seed), scattered(seed + 9)])
        if is_shuffled
        else rng.uniform(0, 400, (96, 2))
    )
    cells = pd.DataFrame(
        {"x": xy[:, 0], "y": xy[:, 1], "class": CLASSES * 2, "run": np.repeat([7, 8], 48)}
    )
    with pytest.raises(InputError, match="column 'run' splits the cells"):
        counted(table(cells.sample(frac=1, random_state=seed) if is_shuffled else cells))


@pytest.mark.parametrize("seed", range(5))
def test_properties_of_cells_and_adjacent_fields_are_no_overlaid_images(table, seed):
    x, y = scattered(seed, 240).T
    classes = np.repeat(["A", "B", "C"], 80)
    cells = pd.DataFrame(
        {"x": x, "y": y, "class": classes, "lineage": classes == "C", "field": x // 400}
    )
    cells["cluster"] = np.random.default_rng(seed).integers(0, 4, 240)
    for rows in (cells, cells.sort_values("field")):
        assert counted(table(rows)) == {"cells": {"A": 80, "B": 80, "C": 80}}


@pytest.mark.parametrize(("column", "shift"), [("image_id", 1000), ("run", 0)])
def test_outlines_of_several_images_in_one_file_are_refused(tmp_path, column, shift):
    points = shapely.points(np.vstack([scattered(), scattered(1) + shift]))
    frame = gpd.GeoDataFrame({"class": "T", column: np.repeat(["a", "b"], 48)}, geometry=points)
    frame.to_parquet(tmp_path / "cells.parquet")
    with pytest.raises(InputError, match=f"property '{column}' splits"):
        counted(tmp_path)


def test_one_region_is_not_given_to_each_core(table):
    with pytest.raises(InputError, match="all the area of --roi"):
        counted(
            table({"x": [0, 50], "y": 0, "class": "T", "TMA core": ["A-1", "A-2"]}),
            needs_pixels=True,
        )


def test_a_class_typed_in_another_case_is_the_same_class(table):
    assert counted(table({"x": [0, 50, 99], "y": 0, "class": ["TUMOR", "Tumor", "Tumor"]})) == {
        "cells": {"Tumor": 3}
    }


def test_tables_of_one_class_each_are_joined_by_image_and_an_empty_one_is_no_error(
    table, saved, tmp_path
):
    for image, name in [("a", "T cell"), ("a", "Tumor"), ("b", "Tumor"), ("b", "B")]:
        table(
            {"x": [len(name) * 50], "y": 0, "class": name}, f"{image}_{name.replace(' ', '-')}.csv"
        )
    saved("x,y,class\n", name="b_T-cell.csv")
    saved("Image,Cells\na,2\n", name="Summary Results.csv")
    assert counted(tmp_path) == {"a": {"T cell": 1, "Tumor": 1}, "b": {"B": 1, "Tumor": 1}}


def test_a_table_with_no_classes_keeps_its_numbers_for_gating(table):
    path = table({"x": [0], "y": 0, "CD8: Mean": 2.5})
    (source,) = from_path(path, None, TableOptions((1, 1), measurements=True, needs_classes=False))
    assert source.objects()[0]["CD8: Mean"].tolist() == [2.5]


@pytest.mark.parametrize(
    "written",
    [
        lambda name: {"classification": json.dumps({"name": name})},
        lambda name: {"classification": [name], "objectType": "Detection"},
        lambda name: {"classification": str({"names": [name]}), "measurements": "{'Area': 3}"},
        lambda name: {"class": name},
        lambda name: {"cellType": name, "label": 17, "type": "Polygon"},
    ],
)
def test_a_class_is_found_however_it_is_stored_and_cells_need_no_type(geojson, written):
    region = features([shapely.box(0, 0, 400, 300)], [{"classification": "Tumor"}])
    path = geojson(features(outlines(), map(written, CLASSES)) + region)
    assert counted(path) == {"cells": BOTH}
    assert len(from_path(path, None, TableOptions((0.5, 0.5)))[0].contents().drawn) == 1


def test_class_column_names_a_property_or_each_marker(geojson):
    about = [
        {"objectType": "detection", "kind": name, "CK": name == "Tumor", "CD8": 0}
        for name in CLASSES
    ]
    path = geojson(features(outlines(), about))
    assert counted(path, class_columns=["Kind"]) == {"cells": BOTH}
    assert counted(path, class_columns=["CK", "CD8"]) == {"cells": {"CK": 36, "Negative": 12}}
    with pytest.raises(InputError, match=r"no column 'sort'\. Found: CD8, CK, kind"):
        counted(path, class_columns=["sort"])


def test_qupaths_names_survive_geopandas(tmp_path):
    frame = gpd.GeoDataFrame(
        {
            "classification": [{"name": "Tumor"}, {"name": "CD8"}],
            "objectType": ["annotation", "cell"],
        },
        geometry=[shapely.box(0, 0, 99, 99), shapely.box(1, 1, 9, 9)],
    )
    frame.to_parquet(tmp_path / "cells.parquet")
    assert counted(tmp_path) == {"cells": {"CD8": 1}}


@pytest.mark.parametrize("kind", ["grid", "scattered on a grid", "superpixels"])
def test_true_tiles_stay_areas_however_small(geojson, kind):
    corners = np.indices((8, 6)).reshape(2, -1) * (16 if kind == "grid" else 48)
    tiles = shapely.box(*corners, *corners + 16)
    if kind == "superpixels":
        cut = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(scattered())))
        tiles = shapely.intersection(cut, shapely.box(20, 20, 340, 260))
    path = geojson(features(tiles, [{"objectType": "tile", "classification": "Tumor"}] * 48))
    (source,) = from_path(path, None, TableOptions((0.5, 0.5)))
    assert [one.kind for one in source.contents().classes] == ["areas"]


def test_a_nucleus_joins_its_cell_and_one_without_a_cell_still_counts(geojson):
    nuclei = features(outlines(3), [{"objectType": "detection", "classification": "nucleus"}] * 48)
    cells = features(
        outlines()[:40], [{"objectType": "detection", "classification": "Whole cell"}] * 40
    )
    assert counted(path := geojson(nuclei + cells)) == {"cells": {"Whole cell": 48}}
    assert (
        from_path(path, None, TableOptions((0.5, 0.5)))[0].objects()[0]["nucleus"].notna().sum()
        == 40
    )


def test_two_outlines_of_each_cell_under_unknown_names_are_refused(geojson):
    inner = features(outlines(3), [{"objectType": "detection", "classification": "Kern"}] * 48)
    outer = features(outlines(), [{"objectType": "detection", "classification": "Zelle"}] * 48)
    with pytest.raises(InputError, match=r"100% of the cells.*(Kern and Zelle|Zelle and Kern)"):
        counted(geojson(inner + outer))


def test_objects_imported_twice_count_once_and_cells_that_share_an_id_count_each(geojson):
    about = [{"objectType": "detection", "classification": name} for name in CLASSES]
    ids = [f"id {number}" for number in range(48)]
    first, rounded = (
        features(outlines(), about, ids),
        features(shapely.set_precision(outlines(), 0.01), about, ids),
    )
    for found in (
        first + rounded,
        first + features(outlines(), about),
        features(outlines(), about, ["0"] * 48),
    ):
        assert counted(geojson(found)) == {"cells": BOTH}
    with pytest.raises(InputError, match="24 cells are there twice with different classes"):
        counted(geojson(first + features(outlines(), about[::-1], ids)))


@pytest.mark.parametrize("name", ["a.geojson.gz", "a.zip"])
def test_a_small_file_that_unpacks_to_a_huge_one_is_refused_without_holding_it(tmp_path, name):
    path, padding = tmp_path / name, b" " * 2**20
    if name == "a.zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a.geojson", padding * 70)
    else:
        path.write_bytes(gzip.compress(padding) * 100)
    tracemalloc.start()
    with pytest.raises(InputError, match="holds over 64 MB"):
        read_objects(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23
