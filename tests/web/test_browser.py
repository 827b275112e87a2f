"""The page, in a real headless browser."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps
from playwright.sync_api import expect

from qpmihc.web.app import create_app
from tests.web.pages import (
    SEND_FILE,
    analysed,
    dots,
    download,
    expect_counts,
    pick,
    place,
    shown,
    use,
)
from tests.web.servers import serving
from tests.web.snapshots import encoded, marrow, multiplex, turned

YELLOW, SKY = (240, 228, 66), (86, 180, 233)


@pytest.fixture(scope="module")
def cells(found):
    return pd.DataFrame(found["snapshot"]["cells"])


def counts_of(cells):
    return (cells["classes"] == "Negative").sum(), (cells["classes"] == "Positive").sum()


def central(cells, name):
    """The cell of this class nearest the middle, clear of the buttons."""
    own = cells[cells["classes"] == name]
    return own.loc[np.hypot(own["x"] - 200, own["y"] - 150).idxmin(), ["x", "y"]].tolist()


def test_upload_see_the_cells_correct_one_and_download(page, cells):
    negative, positive = counts_of(cells)
    analysed(page, "<img src=x onerror=x> µ.png")
    expect_counts(page, negative, positive)
    expect(page.locator("#snapshots .name")).to_have_text("<img src=x onerror=x> µ.png")
    target = place(page, *central(cells, "Negative"))
    assert shown(page).getpixel(target) == SKY

    use(page, "Reclassify")
    page.mouse.click(*target)
    expect_counts(page, negative - 1, positive + 1)
    share = page.locator("#case-result .share strong").inner_text()
    assert float(share[:-1]) == pytest.approx(100 * (positive + 1) / len(cells), abs=0.051)
    assert shown(page).getpixel(target) == YELLOW
    page.locator("#legend").get_by_label("Positive").uncheck()
    assert shown(page).getpixel(target) not in (SKY, YELLOW)

    assert (
        pd.read_csv(io.BytesIO(download(page, "Table")[1]))["count_Positive"].tolist()
        == [positive + 1] * 2
    )
    assert pytest.approx(central(cells, "Negative"), abs=0.01) in dots(page, "Positive")
    printed = download(page, "Page to print")[1].decode()
    assert printed.count("data:image/jpeg") == 1
    assert f'<span class="share">{share}</span>' in printed
    assert download(page, "Original")[1] == encoded(marrow())
    picture = np.asarray(Image.open(io.BytesIO(download(page, "Picture")[1])).convert("RGB"))
    assert (picture == SKY).all(axis=2).sum() > 20 * negative


def test_each_tool_undo_and_a_reload(page, cells):
    negative, positive = counts_of(cells)
    analysed(page)
    use(page, "Delete")
    page.mouse.click(*place(page, *central(cells, "Positive")))
    expect_counts(page, negative, positive - 1)
    use(page, "Add")
    page.get_by_role("combobox", name="Class").select_option("Negative")
    page.mouse.dblclick(*place(page, *central(cells, "Positive")))
    expect_counts(page, negative + 1, positive - 1)
    page.get_by_label("Undo").click(click_count=2)
    expect_counts(page, negative, positive)

    use(page, "Region")
    for corner in [(1, 1), (190, 1), (190, 299), (1, 299), (1, 1)]:
        page.mouse.click(*place(page, *corner))
    inside = cells[cells["x"].between(1, 190) & cells["y"].between(1, 299)]
    expect_counts(page, *counts_of(inside))
    use(page, "Leave out")
    page.mouse.move(*place(page, 0.5, 0.5))
    page.mouse.down()
    for corner in [(300, 0.5), (300, 136), (0.5, 136)]:
        page.mouse.move(*place(page, *corner))
    page.mouse.up()
    expect_counts(page, *counts_of(inside[inside["y"] > 136]))

    page.reload()
    expect_counts(page, *counts_of(inside[inside["y"] > 136]))
    expect(page.locator("#notices")).to_contain_text("For another patient, choose New case")
    page.keyboard.press("Control+z")
    expect_counts(page, *counts_of(inside))

    page.get_by_role("combobox", name="Model").select_option("pdac-6plex")
    expect(page.locator("#snapshot-result")).to_contain_text("K17")
    page.get_by_role("button", name="New case").click()
    page.get_by_role("button", name="Clear and start").click()
    expect(page.locator("#welcome")).to_be_visible()
    page.reload()
    expect(page.locator("#welcome")).to_be_visible()


def test_the_keyboard_alone_corrects_a_cell_and_a_new_model_asks_before_discarding_it(page, cells):
    negative, positive = counts_of(cells)
    analysed(page)
    (x, y), (middle_x, middle_y) = place(page, *central(cells, "Negative")), place(page, 200, 150)
    page.keyboard.press("d")
    for offset, keys in ((x - middle_x, ("Left", "Right")), (y - middle_y, ("Up", "Down"))):
        for _ in range(round(abs(offset) / 2)):
            page.keyboard.press(f"Shift+Arrow{keys[int(offset > 0)]}")
    page.keyboard.press("Enter")
    expect_counts(page, negative - 1, positive)
    page.get_by_role("combobox", name="Model").select_option("pdac-6plex")
    expect(page.get_by_role("dialog")).to_contain_text("discards 1 correction")
    page.keyboard.press("Escape")
    expect(page.get_by_role("combobox", name="Model")).to_have_value("cd138")
    expect_counts(page, negative - 1, positive)


def test_a_measured_scale_is_remembered_for_its_camera_alone(page):
    pick(page, {"bar.png": encoded(marrow()), "notes.png": b"not an image"})
    expect(page.locator("#scale-dialog")).to_be_visible()
    for x in (100, 300):
        page.mouse.click(*place(page, x, 150, canvas="#scale-view"))
    page.get_by_label("Length of the bar").fill("100 µm")
    assert float(page.get_by_label("µm per pixel").input_value()) == pytest.approx(0.5, rel=0.005)
    page.keyboard.press("Enter")
    expect(page.locator("#notices")).to_contain_text("notes.png was not added")
    expect(page.locator("#snapshot-result .counts")).to_be_visible()

    page.reload()
    expect(page.locator("#workspace")).to_be_visible()
    for event, seed in (("paste", 1), ("drop", 2), ("drop", 1)):
        page.evaluate(SEND_FILE, [event, list(encoded(marrow(seed), "JPEG"))])
    expect(page.locator("#notices")).to_contain_text("It counts once")
    expect(page.locator("#snapshots .name")).to_have_text(["bar.png", "image.png", "image (2).png"])
    expect(page.locator("#case-result")).to_contain_text("3 fields")
    page.get_by_label("First cutoff").fill("7,5")
    page.keyboard.press("Tab")
    expect(page.locator("#case-result .verdicts li")).to_have_text(
        ["No verdict on 7.5%", "No verdict on 60%"]
    )

    pick(page, {"other camera.png": encoded(marrow(3, (200, 150)))})
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#case-result")).to_contain_text("Not counted yet: 1 snapshot")
    page.get_by_role("button", name="Table").click()
    expect(page.locator("#notices")).to_contain_text("Nothing was downloaded")


def test_every_exif_orientation_is_shown_as_pillow_turns_it(page):
    marked = np.zeros((2, 3, 3), np.uint8)
    marked[0, 0] = 255
    for orientation in range(1, 9):
        expected = np.asarray(
            ImageOps.exif_transpose(Image.open(io.BytesIO(turned(marked, orientation, "PNG"))))
        )
        script = """async (orientation) => {
            const { matrix, width, height } = (await import("./js/pictures.js")).upright({ size: [3, 2], orientation });
            const { x, y } = matrix.transformPoint({ x: 0.5, y: 0.5 });
            return [[height, width], [y - 0.5, x - 0.5]];
        }"""
        assert page.evaluate(script, orientation) == [
            [*expected.shape[:2]],
            np.argwhere(expected[..., 0])[0].tolist(),
        ]


def test_cells_lie_on_a_turned_snapshot_in_a_narrow_window(page, cells):
    page.set_viewport_size({"width": 390, "height": 800})
    analysed(page, data=turned(marrow(), 6, "PNG"))
    x, y = central(cells, "Positive")
    use(page, "Delete")
    for _ in range(2):
        page.get_by_label("Zoom in").click()
    page.get_by_role("button", name="Fit").click()
    page.mouse.click(*place(page, 300 - y, x, (300, 400)))
    expect_counts(page, counts_of(cells)[0], counts_of(cells)[1] - 1)
    assert pytest.approx([x, y], abs=0.01) not in dots(page, "Positive")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_multiplex_model_shows_outlines(page):
    page.get_by_role("combobox", name="Model").select_option("pdac-6plex")
    analysed(page, data=encoded(multiplex()))
    for name in ("CD3", "CD4", "CD8", "CD16", "CD20"):
        page.locator("#legend").get_by_label(name).uncheck()
    with_nests = np.asarray(shown(page))
    page.locator("#legend").get_by_label("K17").uncheck()
    assert (with_nests != np.asarray(shown(page))).any(axis=2).sum() > 2000


def test_a_token_is_asked_for_or_taken_from_the_link_and_the_api_page_works(page, catalog):
    with serving(create_app(catalog, "a-token-for-the-tests")) as address:
        page.goto(address)
        page.get_by_label("Access token").fill("a-token-for-the-tests")
        page.keyboard.press("Enter")
        expect(page.locator("#welcome")).to_be_visible()
        page.evaluate("localStorage.clear()")
        page.goto(f"{address}/docs/#token=a-token-for-the-tests")
        page.get_by_text("Try it").first.click()
        page.get_by_role("button", name="Send").click()
        expect(page.locator("pre").first).to_contain_text("pdac-6plex")
        assert "token" not in page.url
        page.goto("about:blank")
