"""Nothing of one patient reaches the next, in a real headless browser."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.web.pages import (
    SEND_FILE,
    analysed,
    click,
    download,
    fields,
    new_case,
    pick,
    stalled,
    table,
)
from tests.web.snapshots import encoded, marrow


def names(page):
    return page.locator("#snapshots .name")


def test_files_still_queued_stay_out_of_the_next_case(page):
    analysed(page)
    with stalled(page, "picture"):
        for files in (fields(1, 2), fields(3), {"broken.png": b"no image"}):
            pick(page, files)
        new_case(page)
        pick(page, fields(4))
    expect(page.locator("#snapshot-result .counts")).to_be_visible()
    assert table(page)["snapshot"].dropna().tolist() == ["4.png"]
    expect(page.locator("#notices")).to_be_empty()


def test_files_dropped_during_a_question_join_no_case(page):
    analysed(page)
    click(page, "New case")
    page.evaluate(SEND_FILE, ["drop", list(encoded(marrow(1), "JPEG"))])
    click(page, "Cancel")
    expect(page.locator("#notices")).to_contain_text("Nothing was added")
    assert table(page)["snapshot"].dropna().tolist() == ["field.png"]


@pytest.mark.parametrize(
    ("button", "path", "ending"), [("Page to print", "page", "html"), ("Table", "case", "csv")]
)
def test_a_slow_download_shows_that_it_works_and_stays_its_patients(page, button, path, ending):
    page.get_by_label("Case", exact=True).fill("Patient A")
    analysed(page)
    with page.expect_download() as started, stalled(page, path):
        click(page, button)
        expect(page.locator("#working")).to_have_text("Preparing 1 download…")
        new_case(page)
        page.get_by_label("Case", exact=True).fill("Patient B")
        page.get_by_role("combobox", name="Model").select_option("pdac-6plex")
    content = Path(started.value.path()).read_text(encoding="utf-8")
    assert started.value.suggested_filename == f"Patient A.{ending}"
    assert ("Patient A" in content, "field.png" in content, "Patient B" in content) == (
        True,
        True,
        False,
    )
    expect(page.locator("#working")).to_be_hidden()


def test_a_tab_that_has_lost_the_case_shows_no_patient_and_takes_no_file(page, address):
    page.get_by_label("Case", exact=True).fill("Patient A")
    analysed(page)
    with stalled(page, "picture"):
        pick(page, fields(1))
        expect(page.locator("#snapshots")).to_contain_text("Reading 1 file")
        second = page.context.new_page()
        second.goto(address)
        expect(page.get_by_role("dialog")).to_contain_text("Open in another tab")
    expect(second.locator("#notices")).to_contain_text("Add them again: 1.png")
    page.evaluate(SEND_FILE, ["drop", list(encoded(marrow(2), "JPEG"))])
    expect(page.locator("#notices")).to_contain_text("Nothing was added")
    expect(page.locator("#workspace")).to_be_hidden()
    expect(page.locator("#case-name")).to_have_value("")

    pick(second, fields(3))
    click(second, "Add to this case")
    expect(second.locator("#case-result")).not_to_contain_text("Not counted yet")
    click(page, "Use it here")
    expect(names(page)).to_have_text(["field.png", "3.png"])


def finish_by_download(page):
    download(page, "Table")


def finish_by_renaming(page):
    page.get_by_label("Case", exact=True).fill("Patient B")
    page.keyboard.press("Tab")


def finish_by_waiting(page):
    page.clock.set_system_time(page.evaluate("Date.now()") / 1000 + 3600)


@pytest.mark.parametrize("finish", [finish_by_download, finish_by_renaming, finish_by_waiting])
def test_files_for_a_case_that_seems_finished_are_asked_about(page, finish):
    page.get_by_label("Case", exact=True).fill("Patient A")
    analysed(page)
    finish(page)
    pick(page, fields(1))
    click(page, "Clear it and start anew")
    expect(names(page)).to_have_text(["1.png"])


def test_the_chosen_class_ends_with_the_case_and_each_class_has_its_own_cutoffs(page):
    analysed(page)
    share_of, cutoff = page.get_by_label("Share of"), page.get_by_label("First cutoff")
    share_of.select_option("Negative")
    expect(page.locator("#case-result .share")).to_contain_text("Negative")
    expect(page.locator("#case-result .verdicts")).to_have_count(0)
    cutoff.fill("80")
    cutoff.blur()
    page.reload()
    expect(page.locator("#case-result .verdicts li")).to_have_text(["No verdict on 80%"])

    new_case(page)
    pick(page, fields(1))
    expect(share_of).to_have_value("Positive")
    expect(cutoff).to_have_value("10")
    share_of.select_option("Negative")
    expect(cutoff).to_have_value("80")
