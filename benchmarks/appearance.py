"""How often the appearance check speaks, on held-out training slides, and what it costs."""

import time
from collections import Counter, defaultdict

import cv2
import numpy as np
import shapely
from qpmihc.sample_projects.tissue import draw_tissue

from benchmarks.common import print_table, shared
from qpmihc.models.appearance import check, describe
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.open import open_slide


def jpeg(pixels):
    return cv2.imdecode(cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 70])[1], 1)[..., ::-1]


def tinted(pixels, gains):
    return np.clip(pixels * np.array(gains), 0, 255).astype(np.uint8)


CHANGES = {
    "as it is": lambda pixels, um: (pixels, um),
    "JPEG quality 70": lambda pixels, um: (jpeg(pixels), um),
    "scale +15%": lambda pixels, um: (pixels, um * 1.15),
    "scale -15%": lambda pixels, um: (pixels, um * 0.85),
    "warm white balance": lambda pixels, um: (tinted(pixels, (1.06, 1, 0.9)), um),
    "cool white balance": lambda pixels, um: (tinted(pixels, (0.9, 1, 1.06)), um),
    "scale 2×": lambda pixels, um: (pixels, um * 2),
    "scale 0.5×": lambda pixels, um: (pixels, um / 2),
    "blur of 1 µm": lambda pixels, um: (cv2.GaussianBlur(pixels, (0, 0), 1 / um), um),
}


def load(pattern, pixel_size_um=None, step=1):
    slides = [open_slide(path, pixel_size_um) for path in sorted((shared() / "data").glob(pattern))[::step]]
    return [(slide.name, slide.read_scaled(slide.grid((1, 1))).pixels, slide.pixel_size_um[0]) for slide in slides]


def whole(pixels, um):
    slide = ArraySlide(np.ascontiguousarray(pixels), um)
    return slide, shapely.box(0, 0, *slide.size)


def appearance_of(images):
    return describe([whole(pixels, um) for _, pixels, um in images], 0.5)


def main():
    sets = {
        "CD138": load("cd138/train/*.png", 0.25),
        "six-plex": load("pdac-6plex/*.png", 0.274),
        "H&E": load("he-to-mif/train/brightfield/*.jpg", 0.25, 3) + load("slides/cmu-*.svs"),
        "ER/PR DAB": load("endonuke/train/*.png", 0.5, 3),
        "Ki-67 DAB, two scanners": load("slides/OS-2-*.ome.tif"),
        "synthetic six-plex": [("", draw_tissue(size=(768, 768), seed=seed).pixels, 0.5) for seed in range(3)],
    }
    slide_of = {
        "CD138": lambda name: name[:9],
        "six-plex": lambda name: name[:6],
        "H&E": lambda name: name[:1],
    }  # H&E: two sources
    tallies, seconds = defaultdict(Counter), defaultdict(list)

    def judge(row, appearance, pixels, um):
        image, started = whole(pixels, um), time.process_time()
        tallies[row].update(["images", *(flag.code for flag in check(appearance, *image))])
        seconds[row].append(time.process_time() - started)

    for model, group_of in slide_of.items():
        for group in sorted({group_of(name) for name, _, _ in sets[model]}):
            appearance = appearance_of([image for image in sets[model] if group_of(image[0]) != group])
            for name, pixels, um in sets[model]:
                for change, apply in CHANGES.items() if group_of(name) == group else ():
                    judge((model, f"held-out slide, {change}"), appearance, *apply(pixels, um))
        appearance = appearance_of(sets[model])
        for other in (name for name in sets if name != model):
            for _, pixels, um in sets[other]:
                judge((model, other), appearance, pixels, um)
    codes = ["images", "other_stain", "few_stains", "nuclear_stain", "other_scale", "blurred"]
    rows = [
        [*row, *(tally[code] for code in codes), f"{np.median(seconds[row]) * 1e3:.0f}"]
        for row, tally in tallies.items()
    ]
    print_table("Images flagged by the appearance check", ["Trained on", "Given", *codes, "CPU ms an image"], rows)


if __name__ == "__main__":
    main()
