"""What is taken for unreadable in real clean tissue, what is found of synthetic artefacts, and the cost."""

import time
from functools import partial

import numpy as np
import shapely

import qpmihc
from benchmarks.artefacts import INKS, band, blurred, folded, inked
from benchmarks.common import print_table, shared
from qpmihc.inference.engine import Detector
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.slide import Window
from qpmihc.slides.tissue import default_area, overview_of, tissue_mask
from qpmihc.slides.unreadable import PIXEL_UM, SQUARE, backdrop_of, find_unreadable, shrunk

CLEAN = {
    "CD138": ("cd138/{}/*.png", 0.25),
    "ER and PR": ("endonuke/{}/*.png", 0.5),
    "H&E nuclei, many dim and soft": ("nuclei/{}/*.jpg", 0.5),
    "H&E breast": ("brca-m2c/{}/*.jpg", 0.5),
    "H&E colon at 1.24 µm": ("glands/{}/*.jpg", 1.24),
    "H&E with immunofluorescence": ("he-to-mif/{}/brightfield/*.jpg", 0.25),
    "Six-plex": ("pdac-6plex/*.png", 0.274),
    "Ki-67": ("ki67/*.jpg", 0.5),
    "Ki-67 on two scanners": ("slides/OS-2-*", None),
    "H&E skin": ("slides/cmu-*", None),
    "H&E, frozen (scale assumed)": ("slides/tcga-*", 0.5),
}
UM = 0.5


def slides(pattern, pixel_size_um):
    return [
        qpmihc.open_slide(path, pixel_size_um) for path in sorted((shared() / "data").glob(pattern))
    ]


def pixels_of(slide):
    return slide.read(slide.grid(slide.downsample(UM)), UM).pixels


def kinds_and_tissue(slide):
    """For each square. The finder is at its keenest here: it expects eosin only where the image shows it."""
    patch = slide.read(slide.grid(slide.downsample(PIXEL_UM)).aligned(SQUARE), PIXEL_UM)
    backdrop = backdrop_of(overview_of(slide), max(slide.pixel_size_um), may_have_eosin=False)
    tissue = tissue_mask(patch, PIXEL_UM, np.array(backdrop.clear))
    return find_unreadable(patch, PIXEL_UM, backdrop), shrunk(tissue.astype(np.float32), SQUARE)


def clean_loss(pattern, pixel_size_um):
    found = [kinds_and_tissue(slide) for slide in slides(pattern, pixel_size_um)]
    lost = sum(tissue[kinds > 0].sum() for kinds, tissue in found)
    return f"{lost / sum(tissue.sum() for _, tissue in found):.2%} of {len(found)} images"


def clean_table():
    rows = [
        [
            name,
            clean_loss(pattern.format("train"), um),
            clean_loss(pattern.format("test"), um) if "{" in pattern else "",
        ]
        for name, (pattern, um) in CLEAN.items()
    ]
    print_table(
        "Clean tissue taken for unreadable",
        ["Set", "Images that set the limits", "Test folder"],
        rows,
    )


def mosaic(tiles, columns):
    return np.vstack([np.hstack(tiles[at : at + columns]) for at in range(0, len(tiles), columns)])


def artefact_table():
    tissues = {
        "CD138": mosaic(
            [pixels_of(slide) for slide in slides("cd138/train/*.png", 0.25)[::8][:12]], 4
        ),
        "Six-plex": pixels_of(*slides("pdac-6plex/case-b_10.png", 0.274)),
        "Ki-67": pixels_of(*slides("slides/OS-2-ndpi*", None)),
        "H&E": pixels_of(*slides("slides/cmu-*", None))[1700:2600, 700:1900],
    }
    artefacts = {
        f"{name} ink, opacity {opacity}": partial(inked, color=color, opacity=opacity)
        for name, color in INKS.items()
        for opacity in (0.35, 0.5, 0.8)
    }
    artefacts |= {
        f"Blur of {sigma} µm": partial(blurred, sigma_um=sigma) for sigma in (0.6, 1, 1.5, 3, 6, 12)
    }
    artefacts |= {
        f"Fold of {layers} layers": partial(folded, layers=layers) for layers in (2, 3, 5)
    }

    def found(artefact, pixels):
        where = band(pixels.shape, 150 / UM)
        kinds, _ = kinds_and_tissue(ArraySlide(artefact(pixels, where, UM), UM))
        rows, columns = np.nonzero(where)
        side = int(SQUARE * PIXEL_UM / UM)
        return f"{(kinds[rows // side, columns // side] > 0).mean():.0%}"

    rows = [
        [name, *(found(each, pixels) for pixels in tissues.values())]
        for name, each in artefacts.items()
    ]
    print_table("Found of a synthetic band 150 µm wide", ["Artefact", *tissues], rows)


def marrow_strip():
    """The CD138 training tiles with the fewest plasma cells, as many as make 5% by their dots, as a strip on glass."""
    paths = sorted((shared() / "data").glob("cd138/train/*.png"))
    classes = [
        qpmihc.read_objects(path.with_suffix(".geojson")).explode()["class"] for path in paths
    ]
    positive, negative = (
        np.array([(each == name).sum() for each in classes]) for name in ("Positive", "Negative")
    )
    order = np.argsort(positive / (positive + negative), kind="stable")
    shares = positive[order].cumsum() / (positive + negative)[order].cumsum()
    count = 4 * (1 + np.abs(shares[3::4] - 0.05).argmin())
    chosen = np.random.default_rng(0).permutation(order[:count])
    strip = mosaic(
        [pixels_of(qpmihc.open_slide(paths[index], 0.25)) for index in chosen], count // 4
    )
    return np.pad(strip, ((1200, 1200), (600, 600), (0, 0)), constant_values=243), shares[count - 1]


def as_slide(pixels):
    slide = ArraySlide(pixels, UM)
    slide.is_pyramid = True
    return slide


def strip_table():
    pixels, truth = marrow_strip()
    where, model = band(pixels.shape, 150 / UM, angle=0.5), qpmihc.load_model("cd138")
    changes = {f"{name} ink, opacity 0.8": partial(inked, color=INKS[name]) for name in INKS}
    changes |= {
        "black ink, opacity 0.6": partial(inked, opacity=0.6),
        "Blur of 2 µm": blurred,
        "Fold": folded,
    }
    rows = []
    for name, change in {"None": lambda pixels, *_: pixels, **changes}.items():
        slide, row = as_slide(change(pixels, where, UM)), [name]
        drawn = shapely.box(0, 0, *slide.size)
        for area, keep in (drawn, True), (drawn, False), (default_area(slide), False):
            findings = Detector(model, "cpu", keep_unreadable=keep).find(slide, area)
            is_positive = findings.objects["class"] == "Positive"
            lost_mm2 = sum(shape.area for shape in findings.unreadable.values()) * UM**2 / 1e6
            row.append(
                f"{is_positive.mean():.1%} of {len(is_positive)}; {lost_mm2:.2f} mm² unreadable"
            )
        rows.append(row)
    header = ["Synthetic band", "Drawn region, all kept", "Drawn region", "Detected tissue"]
    print_table(f"Plasma cells in a strip of marrow with {truth:.1%} by its dots", header, rows)


def cost_table():
    pixels = np.tile(marrow_strip()[0][1200:-1200, 600:-600], (6, 1, 1))
    slide, rows = as_slide(pixels), []
    middle = shapely.box(*Window(2048, 2048, 4096, 6144))
    for keep in (True, False):
        detector, seconds = Detector(qpmihc.load_model("cd138"), "cpu", keep_unreadable=keep), []
        for _ in range(5):
            started = time.process_time()
            detector.find(slide, middle)
            seconds.append(time.process_time() - started)
        rows.append(["No" if keep else "Yes", min(seconds) / (middle.area * UM**2 / 1e6)])
    print_table(
        "Cost under cd138, on pixels in memory",
        ["Unreadable tissue sought", "CPU seconds a mm²"],
        rows,
    )


def main():
    clean_table()
    artefact_table()
    strip_table()
    cost_table()


if __name__ == "__main__":
    main()
