import gzip
import json
import zipfile

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from qpmihc import InputError, read_objects, write_objects
from qpmihc.core.objects import make_objects, reproducible_ids
from qpmihc.core.repair import repair, snap
from qpmihc.inputs import formats
from qpmihc.qupath.geojson_writer import write_parts
from tests.qupath.common import GOLDEN, in_each_qupath, run_script

AWKWARD = shapely.from_wkt(
    [
        "POLYGON ((0 0, 1 0, 1 1, 2 1, 2 2, 1 2, 1 1, 0 1, 0 0))",  # diagonal pixels
        "POLYGON ((0 0, 10 0, 10 5, 20 5.001, 10 5.002, 10 10, 0 10, 0 0))",  # a spur
        "POLYGON ((0 0, 10 0, 10 10, 0 10, 0 0), (0.001 2, 5 2, 5 5, 0.001 5, 0.001 2))",  # a hole at the shell
        "POLYGON ((0 0, 9 0, 9 0.004, 0 0.004, 0 0))",  # a sliver
        "POLYGON ((0 0, 10 10, 10 0, 0 10, 0 0))",  # a bow tie
        "MULTIPOLYGON (((0 0, 10 0, 10 10, 0 10, 0 0)), ((5 0, 15 0, 15 10, 5 10, 5 0)))",
        "GEOMETRYCOLLECTION (POLYGON ((0 0, 4 0, 4 4, 0 4, 0 0)), LINESTRING (5 5, 6 6))",
        "POINT EMPTY",
        "MULTILINESTRING ((0 0, 1 1), (2 2, 3 3))",
    ]
)
AWKWARD_AREAS = [2, 100, 85, 0, 50, 150, 16, 0, 0]


def full_objects():
    shapes = shapely.from_wkt(
        [
            "POLYGON ((0 0, 9 0, 9 9, 0 9, 0 0), (1 1, 2 1, 2 2, 1 1))",
            "POLYGON ((1.25 1, 5 1, 5 5, 1.25 1))",
            "MULTIPOINT (1 2, 3 4)",
            "POINT (7.5 8)",
            "LINESTRING (0 0, 4 4)",
            "MULTIPOLYGON (((0 0, 1 0, 1 1, 0 0)), ((5 5, 6 5, 6 6, 5 5)))",
        ]
    )
    ids = reproducible_ids(shapes, "test")
    columns = {
        "class": ["Tumor", "CD3: CD8", None, "Tumor", "Tumor", None],
        "object_type": ["annotation", "cell", "annotation", "detection", "annotation", "tma_core"],
        "name": ['a "µ"\\\n', None, "dots", None, None, "A-1"],
        "id": ids,
        "parent_id": [None, ids[0], None, ids[0], None, None],
        "z": [0, 2, 0, 0, 0, 0],
        "t": [0, 1, 0, 0, 3, 0],
        "color": ["#c80000", "#00c8ff", "#010203", "#c80000", "#00ff00", None],
        "nucleus": [None, shapely.box(3, 1.5, 4, 2), None, None, None, None],
        "metadata": [{"Note": "é"}, None, None, None, None, {"isMissing": "true"}],
        "source": "qpmihc test",
        "Area µm^2": [1.5, 0.1, np.nan, 1e-9, 2e20, -3.0],
        "tissue": gpd.GeoSeries([shapely.box(0, 0, 2, 2), None, None, None, None, None]),
    }
    objects = make_objects(shapes, columns)
    return objects.assign(remark=objects["name"])


@pytest.mark.parametrize("name", ["a.geojson", "a.geojson.gz", "a.zip", "a.parquet", "A.GeoJSON"])
def test_every_column_comes_back(tmp_path, name):
    write_objects(full_objects(), tmp_path / name)
    pd.testing.assert_frame_equal(read_objects(tmp_path / name), full_objects(), check_like=True)
    write_objects(make_objects(), tmp_path / name)
    assert read_objects(tmp_path / name).empty


def test_geopandas_reads_what_we_write_and_we_read_what_it_writes(tmp_path):
    write_objects(full_objects(), tmp_path / "a.parquet")
    theirs = gpd.read_parquet(tmp_path / "a.parquet")
    assert theirs.crs is None and theirs.geometry.equals(full_objects().geometry)
    plain = gpd.GeoDataFrame({"class": ["A"], "Size": [2.0]}, geometry=[shapely.Point(1, 2)])
    plain.to_parquet(tmp_path / "b.parquet")
    write_objects(plain, tmp_path / "b.geojson")
    for name in ("b.parquet", "b.geojson"):
        assert read_objects(tmp_path / name)[["class", "Size"]].to_numpy().tolist() == [["A", 2.0]]


def test_geoparquet_is_as_its_specification_asks(tmp_path):
    write_objects(make_objects([shapely.Point(1, 2, 3)]), tmp_path / "a.parquet")
    table = pq.read_table(tmp_path / "a.parquet")
    column = {"encoding": "WKB", "geometry_types": [], "crs": None}
    assert json.loads(table.schema.metadata[b"geo"])["columns"] == {
        "geometry": column,
        "nucleus": column,
    }
    assert table["geometry"].type == table["nucleus"].type == "binary"
    assert int.from_bytes(table["geometry"][0].as_py()[1:5], "little") == 1001


@pytest.mark.parametrize(
    "options", [{}, {"write_covering_bbox": True}, {"geometry_encoding": "geoarrow"}]
)
def test_other_tools_geoparquet_gives_its_primary_shapes_and_nothing_of_its_plumbing(
    tmp_path, options
):
    bow_tie = shapely.Polygon([(0, 0, 1), (4, 4, 1), (4, 0, 1), (0, 4, 1)])
    columns = {"Size": [2.0, 3.0], "metadata": [{"a": "1"}, {"b": "2"}], "outline": [bow_tie] * 2}
    theirs = gpd.GeoDataFrame(columns, index=[5, 1], geometry="outline")
    theirs.assign(geometry=theirs.centroid).to_parquet(tmp_path / "a.parquet", **options)
    read = read_objects(tmp_path / "a.parquet")
    assert (read.area.tolist(), read.has_z.any(), read["metadata"].tolist()) == (
        [8, 8],
        False,
        columns["metadata"],
    )
    assert read.iloc[:, len(make_objects().columns) :].to_dict("list") == {"Size": [2, 3]}


@pytest.mark.parametrize(
    "shape, z, cause",
    [
        (None, 0, "no geometry"),
        (shapely.Point(np.inf, 1), 0, "not a number"),
        (shapely.Point(1, 1), 0.5, "column z"),
    ],
)
def test_other_tools_geoparquet_is_refused_where_it_cannot_be_placed(tmp_path, shape, z, cause):
    gpd.GeoDataFrame({"z": [z]}, geometry=[shape]).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match=cause):
        read_objects(tmp_path / "a.parquet")


def awkward_objects():
    values = [np.nan, np.inf, -np.inf, *range(len(AWKWARD) - 3)]
    return make_objects(
        AWKWARD, {"class": "No colour", "Distance": values, "id": reproducible_ids(AWKWARD, "")}
    )


def test_geojson_is_strict_and_valid_after_rounding(tmp_path):
    write_objects(awkward_objects(), tmp_path / "a.geojson")
    features = json.loads((tmp_path / "a.geojson").read_bytes(), parse_constant=pytest.fail)[
        "features"
    ]
    shapes = [shapely.geometry.shape(feature["geometry"]) for feature in features]
    assert shapely.is_valid(shapes).all()
    assert shapely.area(shapes) == pytest.approx(AWKWARD_AREAS, abs=0.05)
    assert [feature["properties"]["measurements"] for feature in features[:4]] == [
        {},
        {},
        {},
        {"Distance": 0},
    ]
    assert all(len(feature["properties"]["classification"]["color"]) == 3 for feature in features)


@in_each_qupath
def test_qupath_imports_our_geojson_with_classes_colours_and_measurements(qupath, tmp_path):
    objects = pd.concat([full_objects(), awkward_objects()], ignore_index=True)
    write_objects(objects, tmp_path / "a.geojson")
    (tmp_path / "s.groovy").write_text(
        "qupath.lib.io.PathIO.readObjects(new File(args[0][5..-1])).each { println('SEEN' + new com.google.gson.Gson()"
        ".toJson([it.getID(), it.getPathClass()?.toString(), it.getColor() ?: it.getPathClass()?.getColor(),"
        " it.getROI().getArea(), it.getMeasurements(), it.getROI().getZ(), it.getClass().simpleName])) }"
    )
    printed = run_script(qupath, tmp_path / "s.groovy", file=tmp_path / "a.geojson")
    seen = [json.loads(line[4:]) for line in printed.splitlines() if line.startswith("SEEN")]
    ids, classes, colors, areas, measurements, planes, types = zip(*seen, strict=True)
    assert list(ids) == objects["id"].tolist()
    assert (
        list(classes)
        == objects["class"].astype(object).where(objects["class"].notna(), None).tolist()
    )
    assert [f"#{color & 0xFFFFFF:06x}" for color in colors[:5]] == objects["color"][:5].tolist()
    assert areas[6:] == pytest.approx(AWKWARD_AREAS, abs=0.05)
    assert (measurements[0], planes[1], types[1]) == ({"Area µm^2": 1.5}, 2, "PathCellObject")


def test_parts_are_numbered_and_stale_ones_go(tmp_path):
    assert len(write_parts(full_objects(), tmp_path / "d.geojson", 2)) == 3
    paths = write_parts(full_objects(), tmp_path / "d.geojson", 4)
    assert sorted(tmp_path.iterdir()) == paths and [len(read_objects(path)) for path in paths] == [
        4,
        2,
    ]
    assert (
        write_parts(full_objects(), tmp_path / "d.geojson")
        == list(tmp_path.iterdir())
        == [tmp_path / "d.geojson"]
    )


@pytest.mark.parametrize("shape", [None, shapely.Point(np.inf, 1)])
def test_a_failed_write_leaves_the_old_file(tmp_path, shape):
    write_objects(full_objects(), tmp_path / "a.geojson")
    with pytest.raises(InputError, match="QuPath would refuse"):
        write_objects(make_objects([shape]), tmp_path / "a.geojson")
    assert [len(read_objects(path)) for path in tmp_path.iterdir()] == [6]


def test_other_tools_geojson(tmp_path):
    ring = [[0, 0, 9], [4, 0, 9], [4, 4, 9]]
    features = [
        {
            "type": "Feature",
            "id": 7,
            "geometry": {"type": "Polygon", "coordinates": [ring]},
            "properties": None,
        },
        {"type": "Point", "coordinates": [1, 2]},
        {
            "geometry": {"type": "Point", "coordinates": [1, 2]},
            "properties": {"classification": "A:B", "measurements": {"z": 3, "Empty": None}},
        },
    ]
    (tmp_path / "a.json").write_text(json.dumps(features), "utf-8-sig")
    objects = read_objects(tmp_path / "a.json")
    assert objects.area.tolist() == [8, 0, 0] and set(objects["object_type"]) == {"annotation"}
    assert objects.loc[2, ["class", "z", "z (measurement)"]].tolist() == ["A: B", 0, 3]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "{}",
        "null",
        '{"features": [{"geometry": null}]}',
        '[{"type": "Point", "coordinates": [NaN, 1]}]',
        '[{"type": "Polygon", "coordinates": [[1, 2]]}]',
        '{"type": "Polygon", "coordinates": [[[NaN, 0], [4, 0], [4, 4], [0, 0]]]}',
        '{"type": "MultiPolygon", "coordinates": [[[[0, 0], [4, 0], [4, 4], [0, 0]]], [[[9, 9]]]]}',
        '{"geometry": {"type": "Point", "coordinates": [1, 1]}, "properties": {"measurements": {"m": "high"}}}',
        pytest.param("[" * 100_000, id="nested"),
        pytest.param(
            (GOLDEN / "qupath-0.7.0/exports/entry1-array.geojson").read_text("utf-8")[:-1], id="cut"
        ),
    ],
)
def test_bad_geojson_is_refused_by_name(tmp_path, text):
    (tmp_path / "bad.geojson").write_text(text, "utf-8")
    with pytest.raises(InputError, match=r"bad\.geojson cannot be read as GeoJSON"):
        read_objects(tmp_path / "bad.geojson")


def test_packed_text_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_BYTES", 1000)
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(b"[" + b" " * 2000 + b"]"))
    with pytest.raises(InputError, match="holds over"):
        read_objects(tmp_path / "a.geojson.gz")
    zipfile.ZipFile(tmp_path / "a.zip", "w").close()
    with pytest.raises(InputError, match=r"holds no \.geojson"):
        read_objects(tmp_path / "a.zip")


def test_points_round_trip_and_as_a_spreadsheet_saves_them(tmp_path):
    dots = make_objects(
        shapely.points([[12.5, 1], [3, 4], [5, 6]]),
        {"class": ["A: B", None, "A: B"], "z": [1, 0, 1]},
    )
    write_objects(dots, tmp_path / "a.tsv")
    (tmp_path / "b.csv").write_text(
        "My dots\n\nX;Y;Class;Z\n12,5;1;A:B;1\n;;;\n3;4;;0\n5;6;A: B;1\n", "utf-8"
    )
    for name in ("a.tsv", "b.csv"):
        read = read_objects(tmp_path / name)
        assert read.geometry.to_wkt().tolist() == [
            "MULTIPOINT ((12.5 1), (5 6))",
            "MULTIPOINT ((3 4))",
        ]
        assert read["class"].fillna("").tolist() == ["A: B", ""] and read["z"].tolist() == [1, 0]
    (tmp_path / "c.tsv").write_text("x\ty\n1\t2\nabc\t3\n")
    with pytest.raises(InputError, match="line 3"):
        read_objects(tmp_path / "c.tsv")


def test_a_point_among_decimal_commas_is_not_taken_for_a_decimal_point(tmp_path):
    (tmp_path / "a.csv").write_text("x;y\n1.250,5;3\n2;1.100\n", "utf-8")
    with pytest.raises(
        InputError, match=r"line 3: y '1\.100' could have a decimal mark or a thousands separator"
    ):
        read_objects(tmp_path / "a.csv")
    (tmp_path / "a.csv").write_text("x;y\n1 000 250.5;3\n2;1.100\n", "utf-8")
    assert shapely.get_coordinates(read_objects(tmp_path / "a.csv").geometry).tolist() == [
        [1000250.5, 3],
        [2, 1.1],
    ]


def test_accents_as_a_mac_stores_them_are_the_same_text(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,name\n1,2,Ju\u0308rg\n3,4,J\u00fcrg\n", "utf-8")
    assert read_objects(tmp_path / "a.csv")["name"].tolist() == ["J\u00fcrg"]


def test_a_scribble_is_refused_before_it_is_untangled(tmp_path):
    ring = np.random.default_rng(0).random((20_000, 2)).tolist()
    (tmp_path / "a.json").write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
    with pytest.raises(InputError, match="crosses itself more than"):
        read_objects(tmp_path / "a.json")


def winding_area(ring, side=200):
    """An independent count of the pixels that a ring winds around, by summing angles."""
    grid = (np.arange(side) + 0.37) * 20 / side
    around = (ring[:, 0] + 1j * ring[:, 1])[:, None] - (grid[:, None] + 1j * (grid + 0.013)).ravel()
    turns = np.angle(np.roll(around, -1, axis=0) / around).sum(axis=0)
    return (np.abs(turns) > np.pi).mean() * 400


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), min_size=3, max_size=9))
def test_a_tangled_ring_is_filled_by_its_winding(vertices):
    shape = repair([shapely.Polygon(vertices)])[0]
    assert shape.is_valid and snap([shape])[0].is_valid
    assert shape.area == pytest.approx(
        winding_area(np.array(vertices, float)), abs=0.2 + shape.length * 0.03
    )


def test_a_closed_ring_of_three_points_has_no_area_and_costs_no_other_object(tmp_path):
    rings = [[0, 0], [4, 0], [0, 0]], [[0, 0], [4, 0], [4, 4], [0, 0]]
    (tmp_path / "a.json").write_text(
        json.dumps([{"type": "Polygon", "coordinates": [ring]} for ring in rings]), "utf-8"
    )
    assert read_objects(tmp_path / "a.json").area.tolist() == [0, 8]
