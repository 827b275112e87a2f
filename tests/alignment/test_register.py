import json
import pickle

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from qpmihc import InputError, load_registration, open_slide, read_objects, register, write_objects
from qpmihc.alignment import result
from qpmihc.alignment.agreement import confusion_rates, tissue_area
from qpmihc.alignment.control_points import paired
from qpmihc.alignment.job import one_image, register_images
from qpmihc.alignment.transform import Transform
from qpmihc.alignment.warp import Warped
from qpmihc.core.objects import make_objects
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.ometiff import write_ome_tiff
from qpmihc.slides.slide import Window
from tests.alignment.sections import brightfield, distorted, fluorescence, misses, nuclei
from tests.common import run_cli
from tests.slides.images import blob, centre_of, noise

SECTION = np.pad(nuclei(440, 340), 30)
FIXED = ArraySlide(brightfield(SECTION), 0.5, "fixed")
CORNERS = np.array([(150, 150), (400, 160), (390, 380), (160, 400), (280, 270)], float)


def moved(*arguments, **options):
    density, to_source = distorted(SECTION, *arguments, **options)
    return density.clip(0, 1), to_source


@pytest.mark.parametrize(
    "degrees, mirror, zoom", [(37, True, (0.5 / 0.325,) * 2), (200, False, (1, 0.7))]
)
def test_fluorescence_is_recovered_through_rotation_mirroring_and_scale(degrees, mirror, zoom):
    density, to_source = moved(degrees, mirror, zoom, wave=5)
    found = register(FIXED, fluorescence(density, tuple(0.5 / np.array(zoom))))
    assert found.transform.is_mirrored == mirror
    assert np.percentile(misses(found, to_source), 95) * 0.5 < 0.5
    assert 0 < found.local_error_um([(250, 200)])[0] < 1
    assert min(found.masks["sensitivity"], found.masks["ppv"]) > 0.9


def test_an_inverted_image_of_unknown_scale_is_recovered():
    density, to_source = moved(110, True, (0.6, 0.6))
    assert (
        np.median(misses(register(FIXED, ArraySlide(255 - brightfield(density))), to_source)) < 0.5
    )


def test_a_field_is_found_within_a_section():
    found = register(
        ArraySlide(brightfield(nuclei(900, 700))),
        fluorescence(np.rot90(nuclei(900, 700)[300:600, 500:800])),
    )
    assert found.transform_points([150, 100]) == pytest.approx((700, 450), abs=0.5)


def test_affine_only_leaves_the_bending_and_reports_it():
    density, to_source = moved(10, wave=5)
    found = register(FIXED, fluorescence(density, 0.5), non_rigid=False)
    assert not found.transform.displacement.any()
    assert 1.5 < np.median(misses(found, to_source)) < 6
    assert found.summary()["median_error_um"] > 0.6


@pytest.mark.parametrize(
    "other", [np.pad(nuclei(440, 340, seed=1), 30), np.zeros((9, 50), np.float32)]
)
def test_other_tissue_is_refused_even_with_the_same_outline(other):
    with pytest.raises(InputError, match=r"other does not align with fixed.*--control-points"):
        register(FIXED, ArraySlide(brightfield(other), 0.5, "other"))


def test_control_points_are_refined_where_the_images_agree_and_obeyed_where_not():
    density, to_source = moved(75, wave=3)
    clicked = to_source(CORNERS) + np.random.default_rng(0).uniform(-4, 4, CORNERS.shape)
    found = register(FIXED, fluorescence(density), points=(clicked, CORNERS))
    assert found.method == "control points, refined"
    assert np.median(misses(found, to_source)) < 0.5
    found = register(FIXED, fluorescence(nuclei(550, 550, seed=5)), points=(clicked, CORNERS))
    assert found.method == "control points"
    assert found.transform_points(CORNERS) == pytest.approx(clicked, abs=0.5)


@pytest.mark.parametrize(
    "on_moving, complaint",
    [
        (CORNERS[:3], "4 or more"),
        (CORNERS[[1, 0, 2, 3, 4]], "do not agree"),
        (CORNERS * (1, 0), "along a line"),
    ],
)
def test_bad_control_points_are_refused(on_moving, complaint):
    with pytest.raises(InputError, match=complaint):
        register(FIXED, FIXED, points=(CORNERS, on_moving))


def test_control_points_pair_by_name_or_by_order():
    def marks(shapes, names=None):
        return make_objects(shapes, {"class": "Landmark", "name": names})

    a, b = shapely.points(CORNERS[:2])
    pair = paired({"one": marks([a, b], ["A", "B"]), "two": marks([b, a], ["b", "a "])}, "landmark")
    np.testing.assert_array_equal(*pair)
    with pytest.raises(InputError, match="5 on one but 4 on two"):
        paired(
            {
                "one": marks([shapely.multipoints(CORNERS)]),
                "two": marks([shapely.multipoints(CORNERS[1:])]),
            },
            "Landmark",
        )
    with pytest.raises(InputError, match="no name tells apart"):
        paired({"one": marks([a, b]), "two": marks([a, b])}, "Landmark")


def test_mask_rates_by_hand():
    truth, predicted = np.array(
        [[1, 1, 1, 1, 0, 0, 0, 0, 0, 0], [1, 1, 1, 0, 1, 1, 0, 0, 0, 0]], bool
    )
    assert confusion_rates(truth, predicted) == {
        "sensitivity": 3 / 4,
        "specificity": 4 / 6,
        "ppv": 3 / 5,
        "npv": 4 / 5,
    }


@given(st.integers(0, 999), st.floats(0, 30))
def test_a_transform_never_folds_and_so_inverts(seed, size):
    random = np.random.default_rng(seed)
    transform = Transform(np.array([[0.3, 1.2, 5], [1.1, -0.2, 9]])).then_moved(
        random.normal(0, size, (6, 7, 2)), (50, 40)
    )
    points = random.uniform(-50, 400, (100, 2))
    assert transform.to_fixed(transform.to_moving(points)) == pytest.approx(points, abs=0.01)


@pytest.mark.parametrize("factor", [1, 2.5])
def test_a_warp_puts_a_blob_in_its_place_whatever_the_window(factor):
    transform = Transform(np.array([[0, 2.0, -100], [2.0, 0, 40]]), np.full((1, 1, 2), (3.0, -2.0)))
    warped = pickle.loads(
        pickle.dumps(
            Warped(ArraySlide(blob(700, 900, (400, 600), 12)), transform, (500, 450), None)
        )
    )
    scale, grid = (factor, factor), warped.grid((factor, factor))
    pixels, imaged = warped.read_scaled(grid, scale)
    assert centre_of(pixels) * factor == pytest.approx((277, 252), abs=0.1)
    assert imaged.sum() * factor**2 == pytest.approx(427 * 350, rel=0.01)
    warped.moving, window = ArraySlide(noise(900, 700)), Window(90, 70, 101, 53)
    whole = warped.read_scaled(grid, scale).pixels
    np.testing.assert_array_equal(
        warped.read_scaled(window, scale).pixels, whole[window.slices_in(grid)]
    )


def save_pair(folder, density, shapes, classes):
    Image.fromarray(FIXED.pixels).save(folder / "ihc.png")
    Image.fromarray(brightfield(density, (130, 50, 150))).save(folder / "he.png")
    write_objects(
        make_objects(shapes, {"class": classes, "object_type": "annotation"}), folder / "he.geojson"
    )
    return one_image(str(folder / "ihc.png"), None, "0.5"), one_image(
        str(folder / "he.png"), None, "0.5"
    )


def test_one_command_carries_annotations_and_writes_the_warp(tmp_path):
    density, to_source = moved(140, True, wave=5)
    region = shapely.box(170, 190, 380, 360).difference(shapely.box(250, 250, 280, 290))
    save_pair(tmp_path, density, [region, shapely.Point(300, 300)], ["Tumor", "Immune cells"])
    done = run_cli(
        "register", "ihc.png", "he.png", "--out", "out", "--pixel-size", "0.5", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert "sensitivity" in done.stderr
    carried = read_objects(tmp_path / "out" / "annotations.geojson")
    assert carried["class"].tolist() == ["Tumor", "Immune cells"]
    assert (
        shapely.hausdorff_distance(
            carried.geometry[0], shapely.transform(region.segmentize(2), to_source)
        )
        < 1
    )
    assert (carried["Registration error µm"] < 1).all()
    warped = open_slide(tmp_path / "out" / "registered.ome.tif")
    assert (warped.size, warped.pixel_size_um) == (FIXED.size, (0.5, 0.5))
    assert (
        np.corrcoef(warped.read_scaled(warped.grid()).pixels[..., 1].ravel(), SECTION.ravel())[0, 1]
        < -0.95
    )
    stored = load_registration(str(tmp_path / "out"))
    assert np.median(misses(stored, to_source)) < 0.5

    path = tmp_path / "out" / "registration.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"format_version": 2}))
    with pytest.raises(InputError, match="format version 2"):
        load_registration(tmp_path / "out")


def test_an_annotation_on_a_fragment_that_does_not_match_is_held_back(tmp_path):
    density = SECTION.copy()
    density[30:-30, 330:-30] = nuclei(140, 340, seed=3)
    shapes = [shapely.box(60, 60, 200, 300), shapely.box(380, 100, 450, 300)]
    images = save_pair(tmp_path, density, shapes, ["Tumor", "Stroma"])
    register_images(*images, tmp_path / "out", warp=False)
    assert read_objects(tmp_path / "out" / "annotations.geojson")["class"].tolist() == ["Tumor"]
    assert read_objects(tmp_path / "out" / "unmatched.geojson")["class"].tolist() == ["Stroma"]
    assert np.isinf(load_registration(tmp_path / "out").local_error_um([(420, 200)])).all()


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    images = save_pair(tmp_path, SECTION, [shapely.box(60, 60, 200, 300)], ["Tumor"])
    with pytest.raises(InputError, match="already holds something else"):
        register_images(*images, tmp_path)


@pytest.mark.parametrize("stain, most", [("CD31", 0.005), ("Ki67", 0.01)])
def test_real_serial_sections(shared, stain, most):
    folder = shared / "data" / "registration"
    fixed, moving = (
        np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1) for name in ("He", stain)
    )
    found = register(folder / "He.jpg", folder / f"{stain}.jpg")
    assert np.median(np.hypot(*(found.transform_points(moving) - fixed).T)) < most * np.hypot(
        892, 661
    )


def test_a_sliver_of_glass_gives_no_specificity():
    truth, predicted = np.arange(100) > 1, np.arange(100) < 90
    assert confusion_rates(truth, predicted) == {
        "sensitivity": 88 / 98,
        "specificity": None,
        "ppv": 88 / 90,
        "npv": None,
    }


def test_the_warp_of_a_slide_holds_its_tissue_and_skips_its_glass(tmp_path):
    density = np.zeros((2200, 2200), np.float32)
    density[100:440, 1300:1740] = nuclei(440, 340)
    fixed, moving = (
        ArraySlide(brightfield(density), 0.5),
        fluorescence(np.roll(density, 40, axis=1), (0.5, 0.5)),
    )
    images = (
        result.Image(each.name, each.size, (0.5, 0.5), each.is_rgb) for each in (fixed, moving)
    )
    shift = Transform(np.array([[1.0, 0, 40], [0, 1, 0]]))
    found = result.Registration(*images, shift, "automatic", np.zeros((1, 1)), (1, 1), {})
    write_ome_tiff(
        found.warp(moving), tmp_path / "a.ome.tif", area=tissue_area(fixed, moving, found)
    )
    written = open_slide(tmp_path / "a.ome.tif")
    pixels, imaged = written.read_scaled(written.grid())
    np.testing.assert_array_equal(pixels[:1024, 1024:2048], moving.pixels[:1024, 1064:2088])
    assert imaged.sum() == 1024**2
    coarse = written.read_scaled(written.grid((8, 8)), (8, 8))
    assert coarse.imaged.sum() == 128**2 and coarse.pixels[15:50, 165:215].min() > 0
