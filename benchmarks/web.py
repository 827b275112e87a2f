"""The snapshot app: from upload to overlay, under load, the coverage of its interval, and repeated fields."""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import numpy as np
import psutil
from PIL import Image

from benchmarks.baselines import baselines
from benchmarks.common import cache, print_table, shared, time_call
from qpmihc.inputs.labels import read_labelled
from qpmihc.spatial.shares import MIN_FIELDS, between_field_interval, field_interval, verdict
from qpmihc.web.analysis import detect_in
from qpmihc.web.catalog import Catalog
from qpmihc.web.limits import Limits
from qpmihc.web.repeats import overlaps
from qpmihc.web.schema import Tally
from tests.web.servers import BROWSER, chromium
from tests.web.snapshots import encoded

PIXEL_SIZES_UM = {"cd138": 0.25, "pdac-6plex": 0.274}
USERS, UPLOADS, DRAWS = 20, 1000, 1000

# From the file picker's change to the second frame after the snapshot's numbers are in the page.
_STOPWATCH = """() => {
    window.elapsed = new Promise((done) => {
        let started;
        addEventListener("change", () => (started = performance.now()), { capture: true, once: true });
        const frame = () => new Promise(requestAnimationFrame);
        new MutationObserver(async () => {
            if (!started || !document.querySelector("#snapshot-result .counts")) return;
            await frame().then(frame);
            done((performance.now() - started) / 1000);
        }).observe(document.querySelector("#snapshot-result"), { childList: true });
    });
}"""


@contextmanager
def running_server() -> Iterator[tuple[str, psutil.Process]]:
    command = [sys.executable, "-m", "qpmihc", "serve", "--port", "0", "--device", "cpu"]
    with psutil.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as server:
        try:
            yield server.stderr.readline().split()[1], server
        finally:
            server.terminate()


def field(model: str, size: tuple[int, int]) -> Image.Image:
    """Real images of the model's stain, laid side by side."""
    paths = sorted(
        (shared() / "data" / {"cd138": "cd138/train"}.get(model, model)).glob("*.[pj][np]g")
    )
    image, (width, height) = Image.new("RGB", size), Image.open(paths[0]).size
    corners = [(x, y) for y in range(0, size[1], height) for x in range(0, size[0], width)]
    for corner, path in zip(corners, paths[len(paths) // 3 :], strict=False):
        image.paste(Image.open(path), corner)
    return image


def cpu_seconds() -> float:
    """Of the server and the browser together."""
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def seconds_to_overlay(browser, address: str, model: str, data: bytes) -> list[float]:
    """Wall and processor time: the medians of five uploads, once the browser has been told the scale."""
    file = cache() / "snapshot"
    file.write_bytes(data)
    with browser.new_page(viewport={"width": 1440, "height": 900}) as page:
        page.goto(address)
        page.get_by_role("combobox", name="Model").select_option(model)
        page.set_input_files("#files", file)
        page.get_by_label("µm per pixel").fill(str(PIXEL_SIZES_UM[model]))
        page.keyboard.press("Enter")
        page.wait_for_selector("#snapshot-result .counts")
        seconds = []
        for _ in range(5):
            page.click("#remove")
            page.evaluate(_STOPWATCH)
            before = cpu_seconds()
            page.set_input_files("#files", file)
            seconds.append((page.evaluate("window.elapsed"), cpu_seconds() - before))
    return np.median(seconds, axis=0).tolist()


def speed(address: str) -> None:
    if BROWSER is None:
        return print(
            "The time to the overlay is left out: it needs Chromium or Chrome on the PATH."
        )
    peers, rows = {model: baselines(model)[0] for model in PIXEL_SIZES_UM}, []
    cases = [
        ("cd138", (1280, 960), "JPEG"),
        ("cd138", (2592, 1944), "JPEG"),
        ("cd138", (2592, 1944), "PNG"),
    ]
    cases += [("cd138", (4000, 3000), "JPEG"), ("pdac-6plex", (2592, 1944), "JPEG")]
    with chromium() as browser:
        for model, size, file_format in cases:
            data, size_um = (
                encoded(field(model, size), file_format, quality=92),
                PIXEL_SIZES_UM[model],
            )
            query = {"model": model, "pixel_size_um": size_um}
            with httpx2.Client(
                base_url=address, params=query, timeout=60, trust_env=False
            ) as client:
                api = time_call(
                    lambda data: client.post("api/detect", content=data).raise_for_status(),
                    data,
                    repeat=3,
                )
            ours, cpu = seconds_to_overlay(browser, address, model, data)
            theirs = peers[model].wall_s_per_mm2 * size[0] * size[1] * size_um**2 / 1e6
            label = f"{size[0] * size[1] / 1e6:.1f} MP {file_format}"
            rows.append(
                [
                    model,
                    label,
                    api.wall_s,
                    ours,
                    cpu,
                    f"{theirs:.1f}, {peers[model].name}",
                    theirs / ours,
                ]
            )
    header = [
        "Model",
        "Snapshot",
        "API, s",
        "Upload to overlay, s",
        "Its CPU s",
        "Network alone, scaled to it, s",
        "Ratio",
    ]
    print_table(
        "One snapshot, with the server and a headless browser on the same cores", header, rows
    )


def load(address: str, server: psutil.Process) -> None:
    """Each user sends a snapshot of their own size, and one upload in ten is cut short."""
    whole = field("cd138", (2304, 576))
    files = [
        encoded(whole.crop((90 * n, 0, 90 * n + 320 + 8 * n, 320)), "JPEG") for n in range(USERS)
    ]
    query = {"model": "cd138", "pixel_size_um": 0.25}
    with httpx2.Client(base_url=address, params=query, timeout=120, trust_env=False) as client:
        alone = [
            client.post("api/detect", content=data).raise_for_status().json() for data in files
        ]

        def is_right(number: int) -> bool:
            if number // USERS % 10 == number % 10:
                return (
                    client.post("api/detect", content=files[number % USERS][:2000]).status_code
                    == 422
                )
            return (
                client.post("api/detect", content=files[number % USERS]).json()
                == alone[number % USERS]
            )

        rows, batch = [], UPLOADS // 5
        with ThreadPoolExecutor(USERS) as users:
            for start in range(0, UPLOADS, batch):
                timing = time_call(sum, users.map(is_right, range(start, start + batch)))
                rows.append(
                    [
                        start + batch,
                        batch - timing.value,
                        batch / timing.wall_s,
                        server.memory_info().rss / 1e6,
                    ]
                )
    print_table(
        f"{USERS} users at once",
        ["Uploads", "Wrong answers", "Uploads a second", "Server memory, MB"],
        rows,
    )


def coverage() -> None:
    """Fields are drawn with replacement from each slide's dotted tiles, whose pooled share is taken as the truth."""
    slides = defaultdict(list)
    for image in read_labelled(shared() / "data/cd138/train", 0.25):
        slides[image.name.split("_")[0]].append(
            ((image.dots["class"] == "Positive").sum(), len(image.dots))
        )
    random, rows = np.random.default_rng(0), []
    for count in (3, MIN_FIELDS, 8, 12):
        between, binomial, wrong = [], [], []
        for tiles in map(np.array, slides.values()):
            truth, cases = np.divide(*tiles.sum(axis=0)), random.choice(tiles, (DRAWS, count))
            ours = [between_field_interval(*case.T) for case in cases]
            between.append(np.mean([low <= truth <= high for low, high in ours]))
            binomial += [
                low <= truth <= high
                for low, high in (field_interval(*case.sum(axis=0)) for case in cases)
            ]
            wrong += [
                verdict(*interval, 0.1) == ("below" if truth >= 0.1 else "above")
                for interval in ours
            ]
        shares = np.mean(between), min(between), np.mean(binomial), np.mean(wrong)
        rows.append([count, *(f"{share:.1%}" for share in shares)])
    header = [
        "Fields",
        "Between fields",
        "On the worst slide",
        "Binomial",
        "Wholly on the wrong side of 10%",
    ]
    print_table(
        f"Coverage of the 95% interval, on the pathologist's dots of {len(slides)} slides",
        header,
        rows,
    )


def repeats() -> None:
    """Real fields are cut twice, with a known part in common. Distinct real tiles must never be taken for repeats."""
    catalog, size_um = Catalog(device="cpu"), (PIXEL_SIZES_UM["cd138"],) * 2

    def tally(image: Image.Image) -> Tally:
        return detect_in(
            encoded(image, "JPEG", quality=90), catalog, "cd138", size_um, Limits()
        ).tally

    tiles = [
        Image.open(path).convert("RGB")
        for path in sorted((shared() / "data/cd138/train").glob("*.png"))
    ]
    side, found = tiles[0].width, defaultdict(list)
    width, height = 3 * side, 2 * side - 20
    for start in range(0, len(tiles) - 11, 12):
        strip = Image.new("RGB", (2 * width, 2 * side))
        for place, tile in enumerate(tiles[start : start + 12]):
            strip.paste(tile, (place % 6 * side, place // 6 * side))
        first = tally(strip.crop((0, 0, width, height)))
        for share in (0.99, 0.5, 0.25, 0.1, 0):
            left = round((1 - share) * width)
            second = tally(strip.crop((left, 13, left + width, 13 + height)))
            found[share].append(bool(overlaps({0: first, 1: second})))
    rows = [[f"{share:.0%}", len(outcomes), sum(outcomes)] for share, outcomes in found.items()]
    false_pairs = len(overlaps(dict(enumerate(map(tally, tiles))))) // 2
    rows.append(["Distinct tiles", len(tiles) * (len(tiles) - 1) // 2, false_pairs])
    print_table(
        "Fields of 0.43 × 0.28 mm that overlap",
        ["Area in common", "Pairs", "Taken for repeats"],
        rows,
    )


def main() -> None:
    coverage()
    repeats()
    with running_server() as (address, _):
        speed(address)
    with running_server() as (address, server):
        load(address, server)


if __name__ == "__main__":
    main()
