import pickle
import re
import weakref

import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile

from qpmihc import InputError, open_slide
from qpmihc.alignment.grid import Grid
from qpmihc.alignment.layout import field_files, stated_corners
from qpmihc.alignment.mosaic import Fields, Mosaic
from qpmihc.cli.stitch import command as stitch
from qpmihc.slides.slide import Channel
from tests.alignment.sections import nuclei
from tests.common import run_cli
from tests.slides.files import ome_image, write_ome

SIZE = np.array([160, 120])
WHOLE = np.dstack([nuclei(700, 450), nuclei(700, 450, seed=1)]) * 1000
STATED = Grid(4, 3, "rows", "top-left").places() * (SIZE * 0.8) + 20
TRUE = STATED + np.random.default_rng(0).integers(-5, 6, STATED.shape)


def write_field(path, corner, whole=WHOLE, stated=None, noise=0.0):
    """As inForm writes an unmixed field, at 0.5 µm a pixel."""
    shift = np.array([[1, 0, -corner[0]], [0, 1, -corner[1]]], float)
    pixels = cv2.warpAffine(whole, shift, SIZE, flags=cv2.INTER_CUBIC)
    pixels += np.random.default_rng(int(corner @ (1, 999))).normal(0, noise, pixels.shape)
    tags = (
        []
        if stated is None
        else [(286 + axis, 5, 1, (int(stated[axis] * 50), 10**6), False) for axis in (0, 1)]
    )
    with tifffile.TiffWriter(path) as tiff:
        for index, (name, colour) in enumerate(
            [("DAPI", "0,0,255"), ("CD8 (Opal 520)", "0,255,0")]
        ):
            xml = f"<Description><Name>{name}</Name><Color>{colour}</Color></Description>"
            options = {
                "resolution": (20000, 20000),
                "resolutionunit": "centimeter",
                "software": "PerkinElmer-QPI",
            }
            tiff.write(
                pixels[..., index], description=xml, metadata=None, extratags=tags, **options
            )


def write_fields(folder, corners=TRUE, **options):
    folder.mkdir()
    for index, corner in enumerate(corners):
        write_field(folder / f"field {index + 1}.tif", corner, **options)
    return folder


def found_corners(folder):
    return pd.read_csv(folder / "out.positions.csv").set_index("file")[["x_px", "y_px"]]


def errors(folder, truth):
    misses = found_corners(folder).to_numpy() - truth
    return np.hypot(*(misses - np.median(misses, axis=0)).T)


def phenochart(names):
    fields = "".join(
        f"<Fields-i><History><History-i><Type>Acquired</Type><Im3Path>D:\\Scan1\\MSI\\{name}.im3</Im3Path></History-i>"
        f"</History><Bounds><Origin><X>{x / 2}</X><Y>{y / 2}</Y></Origin></Bounds></Fields-i>"
        for name, (x, y) in zip(names, STATED, strict=True)
    )
    return (
        f"<AnnotationList><Annotations-i><Fields>{fields}</Fields></Annotations-i></AnnotationList>"
    )


@pytest.mark.parametrize("source", ["tags", "names", "positions.xml", "positions.csv"])
def test_every_source_of_positions_gives_back_the_whole_image_with_its_gap(tmp_path, source):
    (folder := tmp_path / "fields").mkdir()
    names = [
        f"S1_[{x:.0f},{y:.0f}]" if source == "names" else f"f{x:.0f}-{y:.0f}"
        for x, y in (STATED + SIZE / 2) / 2
    ]
    kept = np.arange(12) != 5
    for index in np.flatnonzero(kept):
        write_field(
            folder / f"{names[index]}_component_data.tif",
            TRUE[index],
            stated=STATED[index] if source == "tags" else None,
        )
    (folder / f"{names[0]}_composite_image.jpg").touch()
    rows = [
        f"{name.upper()};{x / 2:.1f};{y / 2:.1f}".replace(".0;", ",0;")
        for name, (x, y) in zip(names, STATED, strict=True)
    ]
    (tmp_path / "positions.csv").write_text(
        "\n".join(["Fields", "File;X µm;Y µm", "", *np.array(rows)[kept]]), "utf-8"
    )
    (tmp_path / "positions.xml").write_text(phenochart(names))
    stitch(folder, tmp_path / "out.ome.tif", tmp_path / source if "." in source else None)

    mosaic = open_slide(tmp_path / "out.ome.tif")
    assert mosaic.channels == (Channel("DAPI", "#0000ff"), Channel("CD8 (Opal 520)", "#00ff00"))
    assert mosaic.pixel_size_um == (0.5, 0.5)
    covered = np.zeros(WHOLE.shape[:2], bool)
    for x, y in TRUE[kept].astype(int):
        covered[y : y + SIZE[1], x : x + SIZE[0]] = True
    part = np.ix_(covered.any(axis=1), covered.any(axis=0))
    pixels, imaged = mosaic.read_scaled(mosaic.grid())
    np.testing.assert_array_equal(imaged, covered[part])
    np.testing.assert_allclose(pixels, (WHOLE * covered[..., None])[part], atol=0.01)


@pytest.mark.parametrize("order, start", [("rows", "top-left"), ("snake-columns", "bottom-right")])
def test_a_grids_order_is_found_and_fractions_of_a_pixel_are_measured(tmp_path, order, start):
    truth = Grid(4, 3, order, start).places() * SIZE * 0.82 + np.random.default_rng(1).uniform(
        16, 24, (12, 2)
    )
    stitch(
        write_fields(tmp_path / "fields", truth, noise=20), tmp_path / "out.ome.tif", grid="4 X 3"
    )
    assert errors(tmp_path, truth).max() < 0.3


def test_empty_fields_follow_their_neighbours(tmp_path):
    whole = WHOLE.copy()
    whole[:, 380:] = 0
    stitch(
        write_fields(tmp_path / "fields", whole=whole, noise=20),
        tmp_path / "out.ome.tif",
        grid="4x3",
        overlap=20,
    )
    misses = errors(tmp_path, TRUE).reshape(3, 4)
    assert misses[:, :3].max() < 0.3
    assert misses[:, 3].max() < 10
    assert pd.read_csv(tmp_path / "out.positions.csv")["matched_overlaps"][3::4].sum() == 0


@pytest.mark.parametrize(
    "options, complaint",
    [
        (
            {"grid": "4x3", "order": "snake-rows"},
            "overlaps fit --grid 4x3 --order rows --start top-left",
        ),
        ({"grid": "3x4"}, "overlaps fit --grid 4x3"),
        ({"grid": "2x6"}, "do not fit"),
        ({"grid": "4x4"}, "does not fit the 12 images"),
        ({}, "does not say where it lies"),
    ],
)
def test_a_wrong_layout_is_refused(tmp_path, options, complaint):
    with pytest.raises(InputError, match=complaint):
        stitch(write_fields(tmp_path / "fields"), tmp_path / "out.ome.tif", overlap=20, **options)
    assert not (tmp_path / "out.ome.tif").exists()


@pytest.mark.parametrize(
    "table, complaint",
    [
        ("file,x,y\nfield 1,0,0\nfield 2,9,0", "so that its unit is known"),
        ("file,x_px,y_px\nfield 1,0,0", "no position for field 2.tif"),
        ("file,x_px,y_px\nfield 1,0,0\nfield 2,0,0", "same place"),
        ("file,x_px,y_px\nfield 1,0,0\nfield 2,1e9,0", "more than any slide"),
        ("file,x_px,y_px\nfield 1,0,0\nfield 2,99,0\nfield 3,0,99", "line 4.*not among the fields"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, table, complaint):
    (tmp_path / "a.csv").write_text(table)
    with pytest.raises(InputError, match=complaint):
        stitch(
            write_fields(tmp_path / "fields", TRUE[:2]),
            tmp_path / "out.ome.tif",
            tmp_path / "a.csv",
        )


def test_unlike_fields_and_other_slides_are_refused_and_no_input_is_overwritten(tmp_path):
    folder = write_fields(tmp_path / "fields", TRUE[:2])
    tifffile.imwrite(folder / "x.ome.tif", np.zeros((8, 8), np.uint8))
    with pytest.raises(InputError, match=r"x\.ome\.tif .* is unlike field 1"):
        stitch(folder, tmp_path / "out.ome.tif", grid="3x1")
    with pytest.raises(InputError, match="not written by qpmihc"):
        stitch(folder, folder / "x.ome.tif", grid="2x1")
    for name in ("A_[1,2]", "B_[90,2]"):
        write_field(folder / f"{name}_component_data.tif", TRUE[0])
    with pytest.raises(InputError, match=r"several slides \(A_, B_\)"):
        stitch(folder, tmp_path / "out.ome.tif")


def test_a_mosaic_is_a_slide_that_pickles_without_its_pixels(tmp_path):
    mosaic = Mosaic(Fields(field_files(write_fields(tmp_path / "fields"))), TRUE)
    pixels = mosaic.read(mosaic.grid((2, 2)), 1.0).pixels
    data = pickle.dumps(mosaic)
    assert len(data) < 10_000
    np.testing.assert_array_equal(pickle.loads(data).read(mosaic.grid((2, 2)), 1.0).pixels, pixels)


def test_a_fields_pixels_are_freed_without_waiting_for_the_garbage_collector(tmp_path):
    field = open_slide(write_fields(tmp_path / "fields", TRUE[:1]) / "field 1.tif")
    field.read_scaled(field.grid())
    plane = weakref.ref(field.handle[0].planes[0])
    del field
    assert plane() is None


def test_the_command_can_be_run_again_into_the_fields_folder(tmp_path):
    folder = write_fields(tmp_path / "fields")
    stitch(folder, folder / "out.ome.tif", grid="4x3")
    done = run_cli(
        "stitch",
        folder,
        "--out",
        folder / "out.ome.tif",
        "--positions",
        folder / "out.positions.csv",
    )
    assert done.returncode == 0, done.stderr
    assert "12 of 12 fields" in done.stderr


@pytest.mark.parametrize("overlap", [10, 20])
def test_real_sparse_fields_agree_with_mist(shared, tmp_path, overlap):
    folder = shared / "data" / "stitching"
    stitch(folder, tmp_path / "out.ome.tif", grid="5x5", overlap=overlap)
    lines = sorted(
        re.findall(
            r"file: (\S+);.*position: \((\d+), (\d+)",
            (folder / "global-positions-1.txt").read_text(),
        )
    )
    misses = errors(tmp_path, np.array([line[1:] for line in lines], float))
    assert np.median(misses) < 0.2
    assert misses.max() < 4


def test_a_field_is_found_in_the_table_however_its_accents_are_stored(tmp_path):
    write_field(path := tmp_path / "re\u0301nal.tif", TRUE[0])
    (tmp_path / "places.csv").write_text("file,x_px,y_px\nr\u00e9nal.tif,3,4\n", encoding="utf-8")
    assert stated_corners(Fields([path]), tmp_path / "places.csv").tolist() == [[3, 4]]


def test_a_field_of_several_files_counts_once(tmp_path):
    first, _ = (
        write_ome(tmp_path / name, 1, ome_image(0, 0.5, "a.tif", "b.tif"))
        for name in ("a.tif", "b.tif")
    )
    assert field_files(tmp_path) == [first]


def test_a_grid_with_no_sideways_drift_is_stitched(tmp_path):
    stitch(
        write_fields(tmp_path / "fields", STATED, noise=20),
        tmp_path / "out.ome.tif",
        grid="4x3",
        overlap=20,
    )
    assert errors(tmp_path, STATED).max() < 0.3
