"""Regions from ImageScope, ASAP, HALO and NDP.view, in synthetic files."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image

from qpmihc import InputError, read_objects, write_objects
from qpmihc.core.objects import make_objects
from qpmihc.inputs.images import open_inputs
from tests.slides.files import chart, write_scn

SQUARE = [(0, 0), (100, 0), (100, 100), (0, 100)]


def region(xy, kind=0, extra="", vertex="Vertex"):
    vertices = "".join(f'<{vertex} X="{x}" Y="{y}"/>' for x, y in xy)
    return f'<Region Type="{kind}" {extra}><Vertices>{vertices}</Vertices></Region>'


def layers(**regions):
    written = (
        f'<Annotation Name="{name}" LineColor="255"><Regions>{"".join(own)}</Regions></Annotation>'
        for name, own in regions.items()
    )
    return f"<Annotations>{''.join(written)}</Annotations>"


def asap(xy, kind="Polygon", group="Tumor"):
    corners = [f'<Coordinate Order="{order}" X="{x}" Y="{y}"/>' for order, (x, y) in enumerate(xy)]
    return (
        f'<ASAP_Annotations><Annotations><Annotation Type="{kind}" PartOfGroup="{group}"><Coordinates>'
        f"{''.join(corners[::2] + corners[1::2])}</Coordinates></Annotation></Annotations></ASAP_Annotations>"
    )


@pytest.mark.parametrize(
    ("kinds", "vertex", "name"),
    [
        ((0, 1, 2, 4), "Vertex", "a.xml"),
        (("Polygon", "Rectangle", "Ellipse", "Ruler"), "V", "a.annotations"),
    ],
)
def test_outlines_boxes_ellipses_and_rulers(saved, kinds, vertex, name):
    corners = [(10, 20), (110, 60)]
    drawn = [
        region(xy, kind, vertex=vertex)
        for xy, kind in zip([SQUARE, *[corners] * 3], kinds, strict=True)
    ]
    objects = read_objects(saved(layers(Tumor=drawn), name=name))
    np.testing.assert_allclose(objects.area, [10_000, 4000, np.pi * 1000, 0], rtol=1e-3)
    np.testing.assert_allclose(objects.geometry[2].bounds, (10, 20, 110, 60))
    assert objects[["class", "object_type", "color"]].iloc[0].tolist() == [
        "Tumor",
        "annotation",
        "#ff0000",
    ]


def test_a_negative_region_cuts_its_own_layer_and_spares_an_island(saved):
    hole = region([(20, 20), (80, 80)], 1, 'NegativeROA="1"')
    tumour = [region(SQUARE), hole, region([(40, 40), (50, 50)], 1)]
    results = [region(SQUARE, extra='InputRegionId="1"')]
    text = layers(Tumor=tumour, Stroma=[region(SQUARE)], Fold=[hole], Results=results)
    objects = read_objects(saved(text, name="a.xml"))
    assert objects.area.groupby(objects["class"]).sum().to_dict() == {
        "Tumor": 6500,
        "Stroma": 10_000,
        "Ignore*": 3600,
    }


def test_an_outline_drawn_in_several_strokes_is_one_region(saved):
    angles = np.radians(np.arange(360))
    circle = np.column_stack([np.cos(angles), np.sin(angles)]) * 1000 + 2000
    strokes = [circle[:120], circle[240:][::-1], circle[120:240], circle / 10]
    objects = read_objects(saved(layers(Tumor=map(region, strokes)), name="a.xml"))
    np.testing.assert_allclose(sorted(objects.area), [np.pi * 1e4, np.pi * 1e6], rtol=1e-3)


def test_asap_orders_its_corners_and_may_write_decimal_commas(saved):
    objects = read_objects(
        saved(asap([(f"{x},5", y) for x, y in SQUARE], group="None"), name="a.xml")
    )
    assert objects.geometry[0].equals(shapely.box(0.5, 0, 100.5, 100))
    assert objects["class"].isna().all()
    assert (
        read_objects(saved(asap(SQUARE, "PointSet"), name="a.xml")).geometry[0].geom_type
        == "MultiPoint"
    )


def test_on_a_cropped_scan_asaps_regions_are_moved_and_imagescopes_are_refused(saved, tmp_path):
    write_scn(tmp_path / "a.scn", chart(), (30, 90), (900, 900))
    assert read_objects(saved(asap(SQUARE), name="a.xml")).geometry[0].bounds == (-30, -90, 70, 10)
    with pytest.raises(InputError, match=r"cannot be placed on a\.scn"):
        read_objects(saved(layers(Tumor=[region(SQUARE)]), name="a.xml"))


def test_ndpa_is_placed_by_the_offsets_that_openslide_reads_from_a_real_scan(
    shared, saved, tmp_path
):
    import openslide

    scan = shutil.copyfile(shared / "data/slides/test3-DAPI-2-(387).ndpi", tmp_path / "a.ndpi")
    with openslide.OpenSlide(scan) as slide:
        x, y = (int(slide.properties[f"hamamatsu.{axis}OffsetFromSlideCentre"]) for axis in "XY")
        centre, pixel_nm = (
            np.divide(slide.dimensions, 2),
            1000 * float(slide.properties["openslide.mpp-x"]),
        )
    points = "".join(
        f"<point><x>{x + 1000 * a}</x><y>{y + 1000 * b}</y></point>" for a, b in SQUARE
    )
    drawn = (
        f'<annotation type="circle"><x>{x}</x><y>{y}</y><radius>50000</radius></annotation>',
        f'<annotation type="freehand"><closed>1</closed><pointlist>{points}</pointlist></annotation>',
        "",
    )
    views = "".join(
        f"<ndpviewstate><title>Tumor</title><x>0</x><y>0</y>{one}</ndpviewstate>" for one in drawn
    )
    path = saved(f"<annotations>{views}</annotations>", name="a.ndpi.ndpa")
    circle, square = open_inputs(scan)[0].annotations().geometry
    np.testing.assert_allclose(
        circle.bounds, [*centre - 50_000 / pixel_nm, *centre + 50_000 / pixel_nm], atol=0.1
    )
    np.testing.assert_allclose(square.bounds, [*centre, *centre + 100_000 / pixel_nm], atol=0.1)
    with pytest.raises(InputError, match=r"only be placed on its \.ndpi"):
        read_objects(path.rename(tmp_path / "b.ndpa"))


def test_one_region_saved_by_two_viewers_is_there_once():
    (image,) = open_inputs(Path(__file__).parent / "files/xml-annotations-beside-image")
    (drawn,) = image.annotations().to_dict("records")
    assert (drawn["class"], drawn["geometry"].bounds) == ("Tumor", (10, 10, 100, 90))


def test_a_cameras_xml_is_passed_over_and_regions_from_qupath_come_first(saved, tmp_path):
    Image.fromarray(chart()).save(tmp_path / "a.png")
    saved("<Camera><Exposure>3</Exposure></Camera>", name="a.png.xml")
    assert open_inputs(tmp_path)[0].object_files == ()
    saved(asap(SQUARE), name="a.xml")
    redrawn = make_objects([shapely.box(0, 0, 9, 9)], {"object_type": "annotation"})
    write_objects(redrawn, tmp_path / "a.geojson")
    assert open_inputs(tmp_path)[0].annotations().area.tolist() == [81]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (asap(SQUARE)[:-9], "unclosed token"),
        (asap([("nan", 1)]), "not a number"),
        (layers(Tumor=[region(SQUARE, "Star")]), "unknown type 'Star'"),
        ("<Camera/>", "starts with <Camera>"),
    ],
)
def test_a_bad_file_is_refused_by_name(saved, text, message):
    with pytest.raises(InputError, match=rf"a\.xml cannot be read as annotations: .*{message}"):
        read_objects(saved(text, name="a.xml"))
