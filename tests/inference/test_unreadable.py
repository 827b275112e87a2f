"""Every artefact here is synthetic."""

import numpy as np
import pytest
import shapely
from qpmihc.sample_projects.tissue import draw_tissue

import qpmihc
from benchmarks.artefacts import INKS, band, blurred, folded, inked
from benchmarks.unreadable import mosaic, pixels_of, slides
from qpmihc.core.geometry import centroids
from qpmihc.inference.chunks import CHUNK
from qpmihc.inference.engine import Detector
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.slide import Patch
from qpmihc.slides.tissue import default_area
from qpmihc.slides.unreadable import BLUR, FOLD, INK, REACH, SQUARE, backdrop_of, find_unreadable
from tests.inference.fakes import cells_model, slide_of

SIDE = 480
STROKE = band((SIDE, SIDE), 150, angle=np.pi / 2)
"""Upright, over columns 165 to 315 at 1 µm a pixel: squares 21 to 38."""


@pytest.fixture(scope="module")
def section():
    return draw_tissue(size=(SIDE, SIDE), pixel_size_um=1.0, seed=1, margin_um=40).pixels


def kinds_of(pixels, backdrop=None, **stains):
    patch = Patch(np.ascontiguousarray(pixels), np.ones(pixels.shape[:2], bool))
    return find_unreadable(
        patch, 1.0, backdrop or backdrop_of(patch, 0.25, **{"may_have_eosin": False} | stains)
    )


def sheet(color, nuclei):
    """Solid stain beside glass, with a nucleus every 12 µm."""
    pixels = np.full((SIDE, SIDE, 3), 243.0)
    rows, columns = np.indices((SIDE, SIDE)) % 12
    cells = np.where((np.hypot(rows - 6, columns - 6) < 3.5)[..., None], nuclei, color)
    pixels[:, 100:] = cells[:, 100:]
    return pixels.astype(np.uint8)


@pytest.mark.parametrize("dye", [False, True])
@pytest.mark.parametrize("color", sorted(set(INKS) - {"brown"}))
def test_ink_is_found_over_tissue_and_glass_and_nowhere_else(section, color, dye):
    kinds = kinds_of(inked(section, STROKE, 1.0, INKS[color], opacity=0.7, dye=dye))
    assert (kinds[:, 21:39] == INK).all()
    assert (
        not kinds[:, :14].any() and not kinds[:, 46:].any()
    )  # a stroke's soft edge may count as blur


@pytest.mark.parametrize("sigma_um", [1.5, 4])
def test_blur_is_found(section, sigma_um):
    kinds = kinds_of(blurred(section, STROKE, 1.0, sigma_um))
    assert (kinds[8:-8, 22:38] == BLUR).mean() > 0.9
    assert not kinds[:, :14].any() and not kinds[:, 46:].any()


def test_a_fold_in_dense_tissue_is_found():
    pixels = sheet((205, 140, 190), nuclei=(120, 70, 160))
    assert not kinds_of(pixels).any()
    kinds = kinds_of(folded(pixels, STROKE, 1.0, layers=4))
    assert kinds[:, 22:38].all() and not kinds[:, 44:].any()
    assert set(np.unique(kinds)) <= {0, FOLD, INK}


def test_clean_tissue_dark_dab_and_a_cameras_dark_corners_are_readable(section):
    rows, columns = np.indices((SIDE, SIDE)) / SIDE - 0.5
    shaded = (section * (1 - 0.9 * (rows**2 + columns**2))[..., None]).astype(np.uint8)
    for pixels in section, shaded, sheet((55, 32, 22), nuclei=(110, 95, 105)):
        findings = Detector(cells_model(), "cpu").find(
            slide_of(pixels, 1.0), shapely.box(0, 0, SIDE, SIDE)
        )
        assert findings.unreadable == {}


def test_black_corners_do_not_hide_ink(section):
    pixels = inked(section, STROKE, 1.0)
    pixels[np.hypot(*np.indices((SIDE, SIDE)) - SIDE / 2) > 0.58 * SIDE] = 0
    assert (kinds_of(pixels)[:, 21:39] == INK).all()


def test_a_chromogen_that_the_model_knows_in_sheets_is_no_ink():
    teal = sheet((40, 150, 160), nuclei=(25, 95, 130))
    assert kinds_of(teal).any() and not kinds_of(teal, sheet_colors=[(45, 150, 165)]).any()


def test_a_square_depends_only_on_those_within_reach(section):
    pixels = blurred(
        inked(section, band(section.shape, 90), 1.0), band(section.shape, 120, -0.6), 1.0
    )
    backdrop = backdrop_of(Patch(pixels, np.ones((SIDE, SIDE), bool)), 0.25)
    whole = kinds_of(pixels, backdrop)
    assert {INK, BLUR} <= set(np.unique(whole))
    for y, x in np.random.default_rng(0).integers(REACH, len(whole) - REACH - 3, (40, 2)):
        rows, columns = (slice((at - REACH) * SQUARE, (at + 3 + REACH) * SQUARE) for at in (y, x))
        part = kinds_of(pixels[rows, columns], backdrop)
        np.testing.assert_array_equal(part[REACH:-REACH, REACH:-REACH], whole[y : y + 3, x : x + 3])


@pytest.fixture(scope="module")
def marked():
    pixels = draw_tissue(size=(896, 512), seed=2, margin_um=30).pixels
    return pixels, inked(pixels, band(pixels.shape, 300), 0.5)


def test_ink_holds_no_cells_nests_or_tissue_and_the_rest_is_unchanged(marked):
    model, region = qpmihc.load_model("pdac-6plex"), shapely.box(10, 10, 880, 500)
    clean, dirty = (Detector(model, "cpu").find(slide_of(pixels), region) for pixels in marked)
    assert clean.unreadable == {} and dirty.unreadable["ink"].contains(shapely.Point(448, 256))
    ink = shapely.union_all(list(dirty.unreadable.values()))
    assert region.covers(ink) and 1 < ink.area / (300 / np.sin(1.1) * 490) < 1.5
    assert ink.intersection(dirty.tissue).area < 1e-6
    assert not shapely.contains_xy(
        ink, *centroids(dirty.objects.query("`class` != 'K17'").geometry).T
    ).any()
    assert dirty.objects.query("`class` == 'K17'").intersection(ink).area.sum() < 1e-6
    outside = clean.objects[~clean.objects.centroid.within(ink)]
    assert (
        len(dirty.objects) == pytest.approx(len(outside), abs=3)
        and len(outside) < len(clean.objects) - 10
    )
    assert len(qpmihc.detect(ArraySlide(marked[1], 0.5), model, region)) == len(dirty.objects)
    assert (
        Detector(model, "cpu", keep_unreadable=True).find(slide_of(marked[1]), region).unreadable
        == {}
    )


def test_no_seam_tile_size_or_region_changes_the_ink(marked):
    def ink(left, box=(0, 0, 896, 512), **settings):
        pixels = np.pad(marked[1], ((0, 0), (left, 2560 - 896 - left), (0, 0)), constant_values=220)
        region = shapely.transform(shapely.box(*box), lambda xy: xy + np.array([left, 0]))
        found = (
            Detector(cells_model(), "cpu", **settings)
            .find(slide_of(pixels), region)
            .unreadable["ink"]
        )
        return shapely.transform(found, lambda xy: xy - (left, 0))

    whole, corner = ink(256), (500, 300, 640, 400)
    assert len(whole.geoms) == 1
    # An outline follows the corners of squares on a seam, and their sides' middles elsewhere.
    assert (ink(CHUNK - 448, tile_size=128) ^ whole).area < 0.001 * whole.area
    assert (ink(256, corner) ^ (whole & shapely.box(*corner))).area < 1


def test_detected_tissue_takes_in_the_pen_across_it_but_not_a_pen_far_off(section):
    pixels = np.pad(section, ((0, 0), (0, 1200), (0, 0)), mode="edge")
    columns = np.indices(pixels.shape[:2])[1]
    pixels[(np.abs(columns - 240) < 75) | (np.abs(columns - 1400) < 75)] = INKS["black"]
    area = default_area(slide_of(pixels, 1.0))
    assert area.contains(shapely.box(150, 150, 330, 330)) and area.bounds[2] < 500


def test_the_share_of_real_marrow_survives_a_black_stroke(shared):
    tiles = [pixels_of(slide) for slide in slides("cd138/train/CD138-00[56]_[0-5].png", 0.25)]
    pixels = np.pad(mosaic(tiles, 4), ((320, 320), (0, 0), (0, 0)), constant_values=243)
    stroked = inked(pixels, band(pixels.shape, 300, angle=1.3), 0.5)
    model, region = qpmihc.load_model("cd138"), shapely.box(0, 0, *pixels.shape[1::-1])
    clean, dirty = (
        Detector(model, "cpu").find(slide_of(each), region) for each in (pixels, stroked)
    )
    outside = clean.objects[
        ~clean.objects.within(shapely.union_all(list(dirty.unreadable.values())))
    ]
    assert clean.unreadable == {}
    for name in "Positive", "Negative":
        assert (dirty.objects["class"] == name).sum() == pytest.approx(
            (outside["class"] == name).sum(), rel=0.02, abs=1
        )
