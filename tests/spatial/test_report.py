import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from shapely import box

from benchmarks.patterns import cell_outlines, image_result, uniform
from qpmihc.core.flags import Flag
from qpmihc.core.objects import make_objects
from qpmihc.results.export import export
from qpmihc.results.measure import measure
from qpmihc.results.pictures import read_pictures, write_pictures
from qpmihc.results.store import read_info, with_tissue, write_image, write_info
from qpmihc.slides.array import ArraySlide
from qpmihc.spatial.settings import SpatialSettings
from tests.spatial.common import FRAME, exported

HOSTILE = '<img src=x onerror="document.title=1">'


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out, rng, frame = (
        tmp_path_factory.mktemp("report"),
        np.random.default_rng(0),
        box(0, 0, 600, 400),
    )
    classes = {
        HOSTILE: cell_outlines(uniform(frame, 200, rng), rng),
        "K17": [box(60, 60, 540, 340)],
    }
    result, first = measure(image_result(classes, frame)), out / "images/0"
    write_pictures(first, result, ArraySlide(np.full((400, 600, 3), 200, np.uint8), 1.0))
    write_image(first, result)
    for number in range(1, 12):
        flags = [Flag(code="much_unreadable", message=HOSTILE)] if number == 7 else []
        info = read_info(first).model_copy(
            update={"name": f"{number}{HOSTILE}", "case": f"P{number}", "flags": flags}
        )
        write_info(shutil.copytree(first, out / f"images/{number}"), info)
    export(out)
    return out


def test_the_report_needs_nothing_else_and_users_text_stays_text(out):
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "<img" not in page
    assert all(
        link.startswith(("#", "data:")) for link in re.findall(r'(?:href|src)="([^"]*)"', page)
    )
    assert "with band limits at -20, -10, 0, 10" in page


def test_a_crops_outlines_lie_on_its_cells(tmp_path):
    result = measure(image_result({"CD8": [box(500, 300, 520, 310)]}, box(0, 0, 900, 900)))
    write_pictures(tmp_path, result, ArraySlide(np.zeros((900, 900, 3), np.uint8), 1.0))
    (crop,) = (picture for picture in read_pictures(tmp_path) if picture.kind == "crop")
    xy = np.array(re.findall(r"[\d.]+", crop.marks[0].path), float).reshape(-1, 2) + crop.box[:2]
    assert crop.size == crop.box[2:]
    assert [*xy.min(axis=0), *xy.max(axis=0)] == [500, 300, 520, 310]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as session:
        yield session.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


def test_in_a_browser_cases_can_be_found_opened_and_printed(out, browser):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto((out / "report.html").as_uri())
    assert page.locator("details[open]").count() == 0
    page.check("#doubtful")
    assert page.locator("details:visible h3").all_inner_texts() == ["P7"]
    page.click("table.cohort tr:visible a")
    page.wait_for_selector("details[open] .chart")
    page.uncheck("#doubtful")
    page.fill("#find", "11<IMG")
    assert page.locator("details:visible h3").all_inner_texts() == ["P11"]
    page.fill("#find", "p1")
    assert page.locator("details:visible").count() == 3
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("details[open]").count() == 12
    assert not errors


def test_eighteen_classes_with_long_names_fit_across_a_printed_page(tmp_path, browser):
    classes = {f"CD8+PD1+Ki67+FoxP3-{at}": [(at, y) for y in range(120)] for at in range(18)}
    exported(tmp_path, image_result(classes, FRAME), settings=SpatialSettings(all_pairs=True))
    page = browser.new_page(viewport={"width": 700, "height": 1000})
    page.goto((tmp_path / "report.html").as_uri())
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 700
    assert page.locator("table.cohort td", has_text="120").count() == 18
    assert page.locator(".sheet > thead").inner_text().strip() == "Case case"


def test_a_flags_place_is_on_a_crop_until_the_doubt_is_gone(tmp_path):
    classes = {"CD8": [(100, 100)], "K17": [box(700, 600, 708, 608)]}
    result = measure(image_result(classes, box(0, 0, 900, 900)))
    write_pictures(tmp_path, result, ArraySlide(np.zeros((900, 900, 3), np.uint8), 1.0))
    (crop,) = (picture for picture in read_pictures(tmp_path) if picture.flag == "scarce_target")
    assert crop.placed(np.array([704, 604])).tolist() == [144, 144]
    assert list(crop.legend) == ["K17", "To check"]
    write_pictures(
        tmp_path,
        measure(image_result(classes | {"K17": []}, box(0, 0, 900, 900))),
        read_pictures(tmp_path),
    )
    assert {picture.flag for picture in read_pictures(tmp_path)} == {""}


def page_of(out, *results, **options):
    return (exported(out, *results, **options) / "report.html").read_text(encoding="utf-8")


def test_every_flagged_image_is_pictured_and_a_flag_of_every_case_marks_none(tmp_path):
    blurred = [Flag(code="blurred", message="Soft.")]
    results = [
        image_result({"CD8": [(1, 1)]}, FRAME, name=f"soft {at}", flags=blurred) for at in range(7)
    ]
    results += [
        image_result({"CD8": [(1, 1)]}, FRAME, name=name, case=name) for name in ("case", "other")
    ]
    page = page_of(tmp_path, *results)
    assert len(re.findall(r"<h4>soft \d \(left out\)", page)) == 7
    assert "2 of the 2 cases are flagged few_cells" in page
    assert re.findall(r'<details[^>]*data-names="(\w+)[^"]*" data-doubt', page) == ["case"]


def test_fragments_are_listed_for_a_case_under_each_region_class_and_points_are_called_centroids(
    tmp_path,
):
    classes = {"Positive": [(100, 100), (600, 100)], "Negative": [(200, 200), (700, 200)]}
    halves = make_objects(
        [box(0, 0, 400, 400), box(500, 0, 900, 400)], {"class": ["A", "B"], "id": ["a", "b"]}
    )
    results = [
        replace(
            image_result(classes, FRAME, name=name, task="cells"),
            regions=with_tissue(halves, FRAME),
        )
        for name in ("one", "two")
    ]
    page = page_of(tmp_path, *results, settings=SpatialSettings(all_pairs=True))
    assert re.findall(r"Fragments of (\w)|<tr><th>(one|two)</th><th>1<", page) == [
        *[("A", ""), ("", "one"), ("", "two")],
        *[("B", ""), ("", "one"), ("", "two")],
    ]
    assert "nearest object, from the cells&#39; centroids" in page
    assert "outline to outline" not in page


def test_every_class_and_group_has_its_own_colour_in_a_legend_and_an_empty_chart_says_why(tmp_path):
    classes = {f"T{at}": [(900, 10 * at)] for at in range(18)} | {"K17": [box(0, 0, 200, 200)]}
    page = page_of(
        tmp_path,
        image_result(classes, FRAME),
        settings=SpatialSettings(groups={"Both": ("T0", "T1")}),
    )
    legend = re.search(r'<p class="legend">(.*?)</p>', page)[1]
    assert len(set(re.findall("#[0-9a-f]{6}", legend))) == legend.count("<span>") == 19
    assert "Nothing to draw. No cell lies between -20 and 100 µm from K17." in page
