import cv2
import numpy as np
import pytest
import shapely

import qpmihc
from benchmarks.appearance import load, softened
from benchmarks.artefacts import INKS, band, inked
from qpmihc.inference.engine import Detector
from qpmihc.models.appearance import Appearance, check, describe
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.open import open_slide

HAEMATOXYLIN, DAB, EOSIN = (0.65, 0.6, 0.3), (0.35, 0.55, 0.75), (0.1, 0.95, 0.3)
PURPLE, YELLOW, TEAL = (0.4, 1.0, 0.2), (0.1, 0.1, 1.0), (1.0, 0.2, 0.2)


def section(seed, chromogens=(DAB,), ground=HAEMATOXYLIN, side=900):
    """Synthetic nuclei of about 6 µm at 0.25 µm a pixel, a fifth of them with a chromogen."""
    rng = np.random.default_rng(seed)
    density = np.full(
        (side, side, 3), np.multiply(ground, 0.7 if ground == EOSIN else 0.25), np.float32
    )
    density[:, :60] = 0
    for x, y in np.mgrid[90:side:45, 20:side:45].reshape(2, -1).T:
        stain = (
            chromogens[rng.integers(len(chromogens))]
            if chromogens and rng.random() < 0.2
            else HAEMATOXYLIN
        )
        centre = (rng.integers(-8, 9, 2) + np.array([x, y])).tolist()
        cv2.circle(
            density,
            centre,
            int(rng.integers(10, 14)),
            np.multiply(stain, rng.uniform(0.9, 1.3)).tolist(),
            -1,
        )
    return (243 * np.exp(-cv2.GaussianBlur(density, (0, 0), 1))).astype(np.uint8)


def whole(pixels, pixel_size_um=0.25):
    slide = ArraySlide(pixels, pixel_size_um)
    return slide, shapely.box(0, 0, *slide.size)


def trained_on(**stains):
    stored = describe([whole(section(seed, **stains)) for seed in range(3)], 0.5).model_dump_json()
    return Appearance.model_validate_json(stored)


def codes(appearance, *image):
    return {flag.code: bool(flag.withholds) for flag in check(appearance, *whole(*image))}


@pytest.fixture(scope="module")
def dab():
    return trained_on()


def test_harmless_changes_raise_nothing(dab):
    pixels = section(9)
    jpeg = cv2.imdecode(
        cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 70])[1], cv2.IMREAD_COLOR
    )
    warm, dirty = (pixels * (1.04, 1, 0.88)).astype(np.uint8), section(9, side=1800)
    dirty[:500, :500] = 20, 160, 60
    for image in [
        (pixels,),
        (jpeg,),
        (warm,),
        (dirty,),
        (pixels, 0.2875),
        (pixels, 0.2125),
        (section(9, ()),),
    ]:
        assert codes(dab, *image) == {}


def test_another_stain_is_excluded(dab):
    he, panel = section(9, (), EOSIN), section(9, (PURPLE, YELLOW, TEAL))
    for pixels in (he, panel, section(9)[..., [1, 1, 1]], section(9)[..., :1]):
        assert codes(dab, pixels) == {"other_stain": True}
    assert codes(trained_on(chromogens=(), ground=EOSIN), section(9)) == {"other_stain": True}
    assert codes(trained_on(chromogens=(PURPLE, YELLOW, TEAL)), he) == {"other_stain": True}


def test_a_field_without_the_panels_chromogens_is_marked_but_still_counts():
    assert codes(trained_on(chromogens=(PURPLE, YELLOW, TEAL)), section(9, ())) == {
        "few_stains": False
    }
    flags = check(
        trained_on(chromogens=(PURPLE, YELLOW, TEAL)),
        *whole(section(9, ()), 0.4),
        None,
        lambda *_: 1.0,
    )
    assert not any(flag.withholds for flag in flags)


def test_dab_in_nuclei_is_marked_for_a_model_of_dab_in_membranes(dab):
    def membranes(seed):
        pixels = section(seed, ())
        for x, y in np.mgrid[110:900:90, 40:900:90].reshape(2, -1).T.tolist():
            cv2.circle(pixels, (x, y), 16, (110, 70, 45), 8)
        return cv2.GaussianBlur(pixels, (0, 0), 0.5)

    cd138 = describe([whole(membranes(seed)) for seed in range(3)], 0.5)
    assert codes(cd138, section(9, side=1800)) == {"nuclear_stain": True}
    for dab_in, expected in {"membranes": {"nuclear_stain": True}, "nuclei": {}, None: {}}.items():
        assert (
            codes(Appearance(pixel_size_um=0.5, dab_in=dab_in), section(9, side=1800)) == expected
        )
    assert codes(cd138, section(9, side=300)) == {}  # a few solid cells prove nothing
    assert codes(cd138, membranes(9)) == codes(dab, section(9, side=1800)) == {}


def test_a_wrong_scale_and_a_blur_are_marked(dab):
    for size in 0.5, 0.125:
        (flag,) = check(dab, *whole(section(9), size), second_opinion=lambda windows, factor: 0.05)
        assert flag.code == "other_scale" and flag.withholds
    assert codes(dab, cv2.GaussianBlur(section(9), (0, 0), 6)) == {"blurred": True}


def test_a_doubted_scale_is_put_to_the_model(dab):
    asked = []

    def says(gain):
        return lambda windows, factor: asked.append(factor) or gain

    assert not check(dab, *whole(section(9)), second_opinion=says(1.0)) and not asked
    assert not check(dab, *whole(section(9), 0.5), second_opinion=says(-0.05))
    assert check(dab, *whole(section(9), 0.125), second_opinion=says(0.05))[0].code == "other_scale"
    assert asked == [0.5, 2]


def test_a_general_model_minds_blur_and_one_of_dab_minds_eosin_too():
    anything, of_dab = Appearance(pixel_size_um=0.5), Appearance(pixel_size_um=0.5, dab_in="nuclei")
    he = section(9, (), EOSIN)
    assert (
        codes(anything, he) == codes(of_dab, section(9), 0.5) == codes(of_dab, section(9, ())) == {}
    )
    assert codes(of_dab, he) == {"other_stain": True}
    assert codes(anything, cv2.GaussianBlur(he, (0, 0), 6)) == {"blurred": True}


def test_what_is_hidden_is_not_judged(dab):
    pixels = section(9, side=576)
    pixels[:, 300:] = section(9, (PURPLE, YELLOW, TEAL), EOSIN, side=576)[:, 300:]
    assert codes(dab, pixels) == {"other_stain": True}
    assert check(dab, *whole(pixels), hidden=shapely.box(290, 0, 576, 576)) == []


def run_codes(model, pixels, pixel_size_um):
    detector, (slide, area) = (
        Detector(qpmihc.load_model(model), "cpu"),
        whole(pixels, pixel_size_um),
    )
    return [flag.code for flag in detector.flags(slide, detector.find(slide, area))]


def test_real_marrow_is_withheld_for_blur_and_scale_but_not_for_a_stroke(shared):
    ((pixels, um),) = load("cd138/train/CD138-006_2.png", 0.25)
    assert run_codes("cd138", pixels, um) == []
    assert (
        run_codes("cd138", pixels, 2 * um) == run_codes("cd138", pixels, um / 2) == ["other_scale"]
    )
    for sigma_um in 1, 3:
        assert run_codes("cd138", *softened(sigma_um)(pixels, um)) == ["blurred"]
    wide = np.tile(pixels, (1, 2, 1))
    assert run_codes("cd138", inked(wide, band(wide.shape, 400), um, INKS["green"]), um) == [
        "much_unreadable"
    ]


def test_the_panel_model_passes_its_own_field_and_no_nuclear_stain(shared):
    assert run_codes("pdac-6plex", *load("pdac-6plex/case-a_02.png", 0.274)[0]) == []
    assert run_codes("pdac-6plex", *load("slides/OS-2-vsi*")[0]) == ["nuclear_stain"]


def test_glass_and_tiny_images_are_not_judged(dab):
    assert (
        codes(dab, np.full((600, 600, 3), 240, np.uint8))
        == codes(dab, section(9, (), EOSIN)[:9, 100:109])
        == {}
    )
    assert describe([whole(np.full((600, 600, 3), 240, np.uint8))], 0.5).look is None


def test_a_slide_is_sampled_in_a_few_fields_even_on_scattered_fragments(dab):
    class Endless(ArraySlide):
        pixels_read = 0

        def read(self, window, pixel_size_um):
            self.pixels_read += window.width * window.height
            return ArraySlide(self.pixels, 0.25).read(window._replace(x=0, y=0), pixel_size_um)

    for area in (
        shapely.box(0, 0, 2e5, 1e5),
        shapely.box(0, 0, 400, 400) | shapely.box(15e4, 9e4, 15.04e4, 9.04e4),
    ):
        slide = Endless(section(9, (), EOSIN), 0.25)
        slide.size = 200_000, 100_000
        assert [flag.code for flag in check(dab, slide, area)] == ["other_stain"]
        assert slide.pixels_read < 600_000


def test_real_stains_are_told_apart_on_held_out_slides(shared):
    def images(pattern, pixel_size_um=0.25):
        slides = [
            open_slide(path, pixel_size_um) for path in sorted((shared / "data").glob(pattern))
        ]
        return [(slide, shapely.box(0, 0, *slide.size)) for slide in slides]

    def excluded(pattern, *size):
        return [
            any(flag.excludes for flag in check(marrow, *image)) for image in images(pattern, *size)
        ]

    marrow = describe(images("cd138/train/CD138-00[134]*_[1-4].png"), 0.5)
    assert not any(excluded("cd138/train/CD138-00[56]_?.png") + excluded("slides/OS-2-*", None))
    for pattern, size, nuclear in (
        ("cd138/train/CD138-00[56]_?.png", 0.25, False),
        ("slides/OS-2-*", None, True),
    ):
        assert {bool(check(marrow, *image)) for image in images(pattern, size)} == {nuclear}
    assert all(
        excluded("he-to-mif/train/brightfield/*_07.jpg") + excluded("pdac-6plex/case-a*.png", 0.274)
    )
