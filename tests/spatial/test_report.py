import re
import shutil

import numpy as np
import pytest
from shapely import box

from benchmarks.patterns import cell_outlines, image_result, uniform
from qpmihc.core.flags import Flag
from qpmihc.results.export import export
from qpmihc.results.measure import measure
from qpmihc.results.pictures import read_pictures, write_pictures
from qpmihc.results.store import read_info, write_image, write_info
from qpmihc.slides.array import ArraySlide

HOSTILE = '<img src=x onerror="document.title=1">'


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out, rng, frame = tmp_path_factory.mktemp("report"), np.random.default_rng(0), box(0, 0, 600, 400)
    classes = {HOSTILE: cell_outlines(uniform(frame, 200, rng), rng), "K17": [box(60, 60, 540, 340)]}
    result, first = measure(image_result(classes, frame)), out / "images/0"
    write_pictures(first, result, ArraySlide(np.full((400, 600, 3), 200, np.uint8), 1.0))
    write_image(first, result)
    for number in range(1, 12):
        flags = [Flag(code="much_unreadable", message=HOSTILE)] if number == 7 else []
        info = read_info(first).model_copy(update={"name": f"{number}{HOSTILE}", "case": f"P{number}", "flags": flags})
        write_info(shutil.copytree(first, out / f"images/{number}"), info)
    export(out)
    return out


def test_the_report_needs_nothing_else_and_users_text_stays_text(out):
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "<img" not in page
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:href|src)="([^"]*)"', page))
    assert "with band limits at -20, -10, 0, 10" in page


def test_a_crops_outlines_lie_on_its_cells(tmp_path):
    result = measure(image_result({"CD8": [box(500, 300, 520, 310)]}, box(0, 0, 900, 900)))
    write_pictures(tmp_path, result, ArraySlide(np.zeros((900, 900, 3), np.uint8), 1.0))
    (crop,) = (picture for picture in read_pictures(tmp_path) if picture.kind == "crop")
    xy = np.array(re.findall(r"[\d.]+", crop.marks[0].path), float).reshape(-1, 2) + crop.box[:2]
    assert crop.size == crop.box[2:]
    assert [*xy.min(axis=0), *xy.max(axis=0)] == [500, 300, 520, 310]


def test_in_a_browser_cases_can_be_found_opened_and_printed(out):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as session:
        page, errors = session.chromium.launch(executable_path=chromium, args=["--disable-gpu"]).new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((out / "report.html").as_uri())
        assert page.locator("details[open]").count() == 0
        page.check("#doubtful")
        assert page.locator("details:visible h3").all_inner_texts() == ["P7"]
        page.click("table.cohort tr:visible a")
        page.wait_for_selector("details[open] .chart")
        page.uncheck("#doubtful")
        page.fill("#find", "p1")
        assert page.locator("details:visible").count() == 3
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert page.locator("details[open]").count() == 12
        assert not errors
