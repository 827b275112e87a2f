"""Using the page as a person would."""

import io
import json
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from PIL import Image
from playwright.sync_api import expect

from tests.web.snapshots import encoded, marrow

SEND_FILE = """([type, bytes]) => {
    const files = new DataTransfer();
    files.items.add(new File([new Uint8Array(bytes)], "image.png"));
    const Kind = type === "paste" ? ClipboardEvent : DragEvent;
    document.body.dispatchEvent(new Kind(type, { bubbles: true, clipboardData: files, dataTransfer: files }));
}"""


def pick(page, files):
    page.set_input_files(
        "#files", [{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()]
    )


def give_scale(page, text="0,5"):
    page.get_by_label("µm per pixel").fill(text)
    page.keyboard.press("Enter")


def analysed(page, name="field.png", data=None):
    pick(page, {name: data or encoded(marrow())})
    give_scale(page)
    expect(page.locator("#case-result")).to_contain_text("1 field")


def expect_counts(page, negative, positive):
    expect(page.locator("#snapshot-result .counts td:nth-child(2)").nth(0)).to_have_text(
        str(negative)
    )
    expect(page.locator("#snapshot-result .counts td:nth-child(2)").nth(1)).to_have_text(
        str(positive)
    )


def place(page, x, y, size=(400, 300), canvas="#view"):
    """Where a pixel of the upright, fitted picture lies in the window."""
    box = page.locator(canvas).bounding_box()
    zoom = min(box["width"] / size[0], box["height"] / size[1])
    return box["x"] + box["width"] / 2 + (x - size[0] / 2) * zoom, box["y"] + box["height"] / 2 + (
        y - size[1] / 2
    ) * zoom


def shown(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return Image.open(io.BytesIO(page.screenshot())).convert("RGB")


def download(page, label):
    with page.expect_download() as started:
        page.get_by_role("button", name=label, exact=True).click()
    return started.value.suggested_filename, Path(started.value.path()).read_bytes()


def dots(page, class_name):
    name, content = download(page, "Dots")
    assert name.endswith(".geojson")
    sets = {
        each["properties"]["classification"]["name"]: each["geometry"]
        for each in json.loads(content)["features"]
    }
    return sets[class_name]["coordinates"]


def use(page, tool):
    page.locator("#tools").get_by_role("button", name=tool).click()


def table(page):
    return pd.read_csv(io.BytesIO(download(page, "Table")[1]))


def fields(*seeds):
    return {f"{seed}.png": encoded(marrow(seed)) for seed in seeds}


def click(page, label):
    page.get_by_role("button", name=label, exact=True).click()


def new_case(page):
    click(page, "New case")
    click(page, "Clear and start")


@contextmanager
def stalled(page, path):
    """Requests to this path of the API wait until the block ends, as on a slow network."""
    waiting, is_over = [], False
    page.route(
        f"**/api/{path}*", lambda route: route.continue_() if is_over else waiting.append(route)
    )
    yield waiting
    is_over = True
    for route in waiting:
        route.continue_()
