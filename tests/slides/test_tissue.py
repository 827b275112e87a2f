import cv2
import numpy as np
import pytest
import shapely

from qpmihc import open_slide, read_objects
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.slide import Channel, Patch, Window
from qpmihc.slides.tissue import detect_tissue, glass_color, tissue_mask
from tests.slides.images import noise

GLASS = (221, 220, 219)


def glass(height, width):
    return (
        np.clip(GLASS + np.random.default_rng(0).normal(0, 0.5, (height, width, 3)), 0, 255)
        .round()
        .astype(np.uint8)
    )


def textured(height, width, colour, contrast):
    return (np.array(colour) * (1 - contrast * noise(height, width, 1, float) / 255)).astype(
        np.uint8
    )


def mask_of(pixels, imaged=None):
    slide = ArraySlide(pixels, 2.0, imaged=imaged)
    return tissue_mask(slide.read_scaled(slide.grid()), 2.0, glass_color(slide))


def test_pale_stroma_is_kept_without_its_lumen_or_what_was_not_imaged():
    pixels, expected = glass(200, 300), np.zeros((200, 300), bool)
    expected[40:160, 50:] = True
    expected[80:110, 100:140] = False
    pixels[expected] = textured(200, 300, GLASS, 0.04)[expected]
    imaged = np.indices(expected.shape)[1] < 250
    mask = mask_of(pixels, imaged)
    assert (mask != expected & imaged).sum() < 0.02 * expected.sum()
    assert not mask[~imaged].any()
    assert not mask[85:105, 105:135].any()


def test_dark_corners_and_an_eyepiece_border_are_not_tissue():
    radius = np.hypot(*(np.indices((300, 400)) - [[[150]], [[200]]]))
    light = (1 - 0.3 * (radius / 180) ** 2) * np.clip((180 - radius) / 15, 0.02, 1)
    assert mask_of((glass(300, 400) * light[..., None]).astype(np.uint8)).mean() < 0.005


@pytest.mark.parametrize(
    "colour, contrast", [((230, 160, 200), 0), ((120, 120, 180), 0.3), ((28, 14, 10), 0)]
)
def test_a_field_with_no_glass_is_all_tissue(colour, contrast):
    assert mask_of(textured(60, 60, colour, contrast)).all()


def test_glass_is_found_beside_a_scanners_white_filling():
    pixels = glass(100, 100)
    pixels[:60] = 255
    assert glass_color(ArraySlide(pixels)) == pytest.approx(GLASS, abs=1)


@pytest.mark.parametrize("colour", [(151, 82, 62), (215, 205, 235)])
def test_overexposed_glass_is_not_tissue(colour):
    pixels = np.full((100, 100, 3), 255, np.uint8)
    pixels[:, :40] = colour
    assert mask_of(pixels).mean(axis=0).tolist() == [1] * 40 + [0] * 60


def test_a_pixel_depends_only_on_those_within_24_um():
    pixels = glass(120, 120)
    pixels[noise(120, 120)[..., 0] < 3] = 150
    outer, inner = Window(0, 0, 120, 120), Window(40, 40, 40, 40)
    masks = []
    for window in outer, inner.grown(12):
        part = pixels[window.slices_in(outer)]
        masks.append(
            tissue_mask(Patch(part, np.ones(part.shape[:2], bool)), 2.0, np.array(GLASS))[
                inner.slices_in(window)
            ]
        )
    np.testing.assert_array_equal(*masks)
    assert 0 < masks[0].mean() < 1


@pytest.mark.parametrize("ink", [(40, 140, 100), (40, 70, 170), (25, 25, 30), (210, 40, 50)])
def test_a_slide_keeps_blue_marrow_and_a_small_clot_but_not_pen_dust_or_coverslip(ink):
    pixels = glass(900, 1200)
    cv2.line(pixels, (700, 0), (900, 900), ink, 200)
    pixels = cv2.GaussianBlur(pixels, (0, 0), 5)
    pixels[:, 1150:1156] = 120
    pixels[800:806, 100:106] = (100, 60, 40)
    pixels[100:500, 100:500] = textured(400, 400, (90, 120, 200), 0.4)
    pixels[700:730, 300:330] = textured(30, 30, (215, 200, 190), 0.1)
    tissue = detect_tissue(ArraySlide(pixels, 2.0))
    expected = shapely.box(100, 100, 500, 500) | shapely.box(300, 700, 330, 730)
    assert len(tissue.geoms) == 2
    assert (tissue ^ expected).area < 0.01 * expected.area


def test_glass_under_a_halogen_lamp_is_no_tissue():
    pixels = glass(200, 200)
    pixels[:, :100] = textured(200, 100, (190, 190, 205), 0.3)
    lit = (pixels * (1, 0.88, 0.62)).astype(np.uint8)
    assert mask_of(lit).mean() == pytest.approx(0.5, abs=0.02)


def test_an_empty_slide_has_no_tissue():
    assert detect_tissue(ArraySlide(glass(100, 100), 0.5)).is_empty
    assert detect_tissue(
        ArraySlide(glass(100, 100), 0.5, imaged=np.zeros((100, 100), bool))
    ).is_empty


def test_fluorescent_tissue_is_where_there_is_signal():
    pixels = np.full((200, 200), 100, np.uint16)
    pixels[50:150, 50:150] = 3000
    tissue = detect_tissue(ArraySlide(pixels, 2.0, channels=[Channel("DAPI")]))
    assert tissue.bounds == pytest.approx((50, 50, 150, 150), abs=2)


@pytest.mark.parametrize(
    "name, pixel_size_um", [("pdac-6plex/case-a_04", 0.274), ("cd138/train/CD138-001_0", 0.25)]
)
def test_real_cells_lie_in_tissue_and_real_lumens_do_not(shared, name, pixel_size_um):
    slide = open_slide(shared / "data" / f"{name}.png", pixel_size_um)
    mask = tissue_mask(slide.read(slide.grid(slide.downsample(2)), 2), 2, glass_color(slide))
    shapes = read_objects(shared / "data" / f"{name}.geojson").geometry
    x, y = (shapely.get_coordinates(shapes[shapes.area == 0]) * pixel_size_um / 2).astype(int).T
    assert mask[y, x].mean() > 0.99
    assert 0.7 < mask.mean() < 0.9
