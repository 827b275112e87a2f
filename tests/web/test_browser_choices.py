"""What the user chose stays as chosen, in a real headless browser: scales, ticks and accepted flags."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw
from playwright.sync_api import expect

from qpmihc.core.flags import Flag
from tests.web.pages import (
    analysed,
    click,
    download,
    expect_counts,
    fields,
    give_scale,
    pick,
    place,
    shown,
    stalled,
    table,
    use,
)
from tests.web.snapshots import encoded, graded_nuclei, marrow


def remembered(page):
    return page.locator("#scale option")


def statuses(page):
    return page.locator("#snapshots .status")


def settled(page, count):
    """Wait until this many snapshots have their numbers."""
    expect(
        statuses(page).filter(has_not_text="…").filter(has_not_text="Needs a scale")
    ).to_have_count(count)
    expect(page.locator("#case-result")).to_have_attribute("aria-busy", "false")


def test_an_unticked_field_stays_out_under_another_scale_and_model(page):
    analysed(page)
    page.get_by_label("Count in the case").click()
    expect(statuses(page)).to_have_text("Left out")
    click(page, "Change")
    give_scale(page, "0.48")
    expect(page.locator("#snapshot-result")).to_contain_text("Scale 0.48")
    settled(page, 1)
    assert not table(page)["included"][0]
    page.get_by_role("combobox", name="Model").select_option("pdac-6plex")
    expect(page.locator("#snapshot-result")).to_contain_text("K17")
    expect(page.get_by_label("Count in the case")).not_to_be_checked()


def test_a_remembered_scale_is_unchanged_by_a_cropped_picture_and_a_refused_one_is_not_kept(page):
    pick(page, fields(0))
    page.get_by_label("Remember it as").fill("40×")
    for refused, words in (("250", "limit is 25 mm²"), ("2", "too coarse")):
        give_scale(page, refused)
        expect(page.locator("#scale-note")).to_contain_text(words)
    expect(remembered(page)).to_have_text(["Ask me"])
    give_scale(page, "500 nm")
    expect(remembered(page)).to_have_text(["Ask me", "40× (0.5 µm/px)"])

    pick(page, {"cropped.png": encoded(marrow(1)[:200, :200].copy())})
    page.locator("#known-0").click()
    expect(page.locator("#scale-note")).to_contain_text("not if it was resized")
    click(page, "Use this scale")
    settled(page, 2)
    pick(page, fields(2))
    settled(page, 3)
    assert table(page)["pixel_width_um"].dropna().tolist() == [0.5] * 3


def test_queued_files_keep_the_scale_that_was_chosen_when_they_were_dropped(page):
    analysed(page)
    click(page, "Change")
    give_scale(page, "0.45")
    expect(remembered(page)).to_have_count(3)
    with stalled(page, "picture"):
        pick(page, fields(1))
        page.get_by_label("Scale for new snapshots").select_option(index=1)
        pick(page, fields(2))
    settled(page, 3)
    assert table(page)["pixel_width_um"].dropna().tolist() == [0.45, 0.45, 0.5]


def test_putting_one_snapshot_right_gives_its_scale_to_no_later_one(page):
    pick(page, fields(0, 1))
    give_scale(page)
    settled(page, 2)
    click(page, "Change")
    page.get_by_label("Also for 1 other snapshot").uncheck()
    give_scale(page, "0.25")
    expect(remembered(page)).to_have_count(3)
    expect(page.get_by_label("Scale for new snapshots")).to_have_value("")


def test_a_bars_length_is_read_in_its_unit_or_not_at_all(page):
    pick(page, fields(0))
    expect(page.locator("#scale-dialog")).to_be_visible()
    for x in (100, 300):
        page.mouse.click(*place(page, x, 150, canvas="#scale-view"))
    bar, scale = page.get_by_label("Length of the bar"), page.get_by_label("µm per pixel")
    lengths_um = {
        "0.05 mm": 50,
        "0,05mm": 50,
        "1 000": 1000,
        "1.000 mm": 1000,
        "12,5 um": 12.5,
        "50000 nm": 50,
    }
    for typed, length_um in lengths_um.items():
        bar.fill(typed)
        assert float(scale.input_value()) == pytest.approx(length_um / 200, rel=0.005)
    for typed, words in {
        "1,000": "two ways",
        "1.000 µm": "two ways",
        "5 in": "as a number",
    }.items():
        bar.fill(typed)
        expect(page.locator("#measured")).to_contain_text(words)
        expect(scale).to_have_value("")


def test_undo_after_a_reload_takes_back_the_last_change_of_the_snapshot_that_was_open(page):
    pick(page, fields(0, 1))
    give_scale(page)
    settled(page, 2)
    use(page, "Leave out")
    for entry in page.locator("#snapshots button").all():
        entry.click()
        for corner in [(10, 10), (90, 10), (90, 90), (10, 10)]:
            page.mouse.click(*place(page, *corner))
        expect(page.locator("#snapshot-result")).to_contain_text("1 correction")
    settled(page, 2)
    page.reload()
    settled(page, 2)
    page.keyboard.press("Control+z")
    assert table(page)["corrections"].dropna().tolist() == [1, 0]


def test_an_error_goes_when_the_same_work_is_tried_again(page):
    pick(page, {"notes.png": b"no image", **fields(0)})
    click(page, "Cancel")
    click(page, "Table")
    expect(page.locator(".notice")).to_have_count(2)
    click(page, "Give the scale")
    give_scale(page)
    settled(page, 1)
    pick(page, fields(1))
    settled(page, 2)
    download(page, "Table")
    expect(page.locator(".notice")).to_have_count(0)


def test_a_withheld_number_shows_only_once_accepted_and_a_new_analysis_withholds_it_again(
    page, doubts
):
    doubts.append(Flag(code="other_scale", message="A doubt."))
    pick(page, fields(0))
    give_scale(page)
    expect(statuses(page)).to_have_text("Withheld")
    expect(page.locator(".share")).to_have_count(0)
    assert (
        table(page)[["positive_percent", "count_Positive", "per_mm2_Positive"]]
        .isna()
        .all(axis=None)
    )
    click(page, "I have checked it: accept")
    expect(page.locator(".share")).to_have_count(2)
    assert table(page)["accepted_flags"].tolist() == ["other_scale"] * 2
    click(page, "Change")
    give_scale(page, "0.51")
    expect(statuses(page)).to_have_text("Withheld")


def test_a_repeat_takes_its_twins_place_or_loses_the_shared_part(page):
    wide = Image.fromarray(marrow(size=(800, 320)))
    pick(page, {f"{x}.png": encoded(wide.crop((x, 0, x + 400, 300))) for x in (0, 4, 220)})
    give_scale(page)
    settled(page, 3)
    assert table(page)["included"][:3].tolist() == [True, False, False]
    page.locator("#snapshots button").nth(1).click()
    click(page, "Count this one instead")
    page.locator("#snapshots button").nth(2).click()
    click(page, "Leave out the shared part")
    assert table(page)["included"][:3].tolist() == [False, True, True]


def test_a_shortcut_after_using_a_menu_is_a_shortcut_and_no_new_choice(page):
    pick(page, fields(0, 1))
    give_scale(page)
    settled(page, 2)
    for label, key, value in (("Share of", "n", "Positive"), ("Model", "p", "cd138")):
        page.get_by_label(label).focus()
        page.keyboard.press(key)
        expect(page.locator("#snapshot-result h2 span")).to_have_text(
            "1.png" if key == "n" else "0.png"
        )
        expect(page.get_by_label(label)).to_have_value(value)


def test_a_name_pasted_from_a_spreadsheet_adds_no_picture_of_itself(page):
    paste = """(input) => {
        const copied = new DataTransfer();
        copied.setData("text/plain", "H-24-1234");
        copied.items.add(new File(["a picture"], "image.png"));
        input.dispatchEvent(new ClipboardEvent("paste", { bubbles: true, clipboardData: copied }));
        return document.getElementById("reading").textContent;
    }"""
    assert page.locator("#case-name").evaluate(paste) == ""
    assert page.locator("body").evaluate(paste) == "Reading 1 file…"


def test_a_stage_micrometer_gives_its_scale_and_no_tissue(page):
    micrometer = np.full((300, 400, 3), 225, np.uint8)
    micrometer[120:180, 20::20] = micrometer[120:180, 21::20] = 40
    pick(page, {"micrometer.png": encoded(micrometer), **fields(0)})
    expect(page.locator("#scale-dialog")).to_be_visible()
    for x in (100, 300):
        page.mouse.click(*place(page, x, 150, canvas="#scale-view"))
    page.get_by_label("Length of the bar").fill("0.1 mm")
    click(page, "Use this scale")
    settled(page, 2)
    rows = table(page)
    assert rows["included"].tolist() == [False, True, True]
    assert rows["tissue_mm2"][2] == rows["tissue_mm2"][1]


def test_a_file_that_states_another_scale_does_not_get_the_remembered_one(page):
    def stating(size_um, seed):
        file = io.BytesIO()
        tifffile.imwrite(
            file,
            marrow(seed),
            ome=True,
            metadata={"PhysicalSizeX": size_um, "PhysicalSizeY": size_um},
        )
        return file.getvalue()

    analysed(page)
    pick(page, {"same.tif": stating(0.503, 1), "other.tif": stating(0.33, 2)})
    expect(page.locator("#scale-subject")).to_have_text(
        "other.tif, 400 × 300 pixels. The file says 0.33 µm per pixel."
    )
    expect(statuses(page).filter(has_text="Needs a scale")).to_have_count(1)


def test_thresholds_belong_to_their_model_keep_corrections_and_give_the_servers_classes(
    page, client, catalog
):
    data = encoded(graded_nuclei())

    def served(threshold):
        query = {"model": "dab-nuclear", "pixel_size_um": 0.5, "threshold": threshold}
        return client.post("/api/detect", params=query, content=data).json()

    model, first = page.get_by_role("combobox", name="Model"), page.get_by_label("Threshold of 1+")
    model.select_option("dab-nuclear")
    analysed(page, data=data)
    expect(page.get_by_label("First cutoff")).to_have_value("")
    cells = served("0.2")["snapshot"]["cells"]
    darkest = np.argmax(cells["dab"])
    use(page, "Reclassify")
    page.mouse.click(*place(page, cells["x"][darkest], cells["y"][darkest]))
    first.fill("0,45")
    first.blur()
    expect(page.get_by_label("Threshold of 2+")).to_have_value("0.45")
    none, weak, moderate, strong = served("0.45")["tally"]["grades"]
    assert none > cells["classes"].count("Negative")
    page.reload()
    expect_counts(page, none + 1, weak + moderate + strong - 1)
    case = table(page).iloc[-1]
    assert case["h_score"] == pytest.approx(
        100 * (weak + 2 * moderate + 3 * (strong - 1)) / len(cells["x"])
    )
    assert case["threshold_1plus"] == 0.45
    expect(page.locator("#case-result")).to_contain_text("Graded by your thresholds of 0.45")
    assert "of 0.45, 0.45 and" in download(page, "Page to print")[1].decode()

    model.select_option("dab-membrane")
    click(page, "Discard and analyse")
    expect(first).to_have_value(str(catalog.info("dab-membrane").scoring.cutoffs[0]))
    expect(page.locator("#case-result")).to_contain_text("no HER2 score")


def test_ink_is_hatched_and_takes_no_cell(page):
    inked = Image.fromarray(marrow())
    ImageDraw.Draw(inked).rectangle((130, 0, 270, 300), (15, 90, 50))
    analysed(page, data=encoded(inked))
    expect(page.locator("#legend")).to_contain_text("Unreadable: ink")
    middle = np.asarray(shown(page).crop((*place(page, 170, 100), *place(page, 230, 200))))
    assert 0.02 < (middle[..., 0] > 150).mean() < 0.3
    use(page, "Add")
    page.mouse.click(*place(page, 200, 150))
    expect(page.locator("#hint")).to_contain_text("unreadable (ink)")
    case = table(page).iloc[-1]
    assert 0.07 * 0.15 <= case["unreadable_mm2"] < 0.12 * 0.15
