"""How often each bundled model's numbers are withheld for an image's looks, on good images and on unsuitable ones.

The limits were set on the training folders. `--train` scores those; without it, only folders that set no limit.
"""

import sys
import time
from collections import Counter

import cv2
import numpy as np
import shapely

import qpmihc
from benchmarks.common import print_table
from benchmarks.unreadable import mosaic, slides
from qpmihc.inference.engine import Detector
from qpmihc.slides.array import ArraySlide

CODES = ["other_stain", "nuclear_stain", "other_scale", "blurred", "few_stains"]


def load(pattern, pixel_size_um=None, step=1):
    chosen = slides(pattern, pixel_size_um)[::step]
    return [(slide.read_scaled(slide.grid()).pixels, slide.pixel_size_um[0]) for slide in chosen]


def jpeg(pixels, um):
    return cv2.imdecode(
        cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 70])[1], 1
    )[..., ::-1], um


def tinted(*gains):
    return lambda pixels, um: (np.clip(pixels * np.float32(gains), 0, 255).astype(np.uint8), um)


def scaled(factor):
    return lambda pixels, um: (pixels, um * factor)


def softened(sigma_um):
    return lambda pixels, um: (cv2.GaussianBlur(pixels, (0, 0), sigma_um / um), um)


def without(is_stain):
    """Synthetic: the pixels of some stains take the image's median colour."""

    def erased(pixels, um):
        red, green, blue = cv2.split(cv2.GaussianBlur(pixels, (0, 0), 1).astype(np.float32))
        where = (
            cv2.dilate(is_stain(red, green, blue).astype(np.uint8), np.ones((7, 7), np.uint8)) > 0
        )
        return np.where(
            where[..., None], np.median(pixels[::4, ::4], axis=(0, 1)).astype(np.uint8), pixels
        ), um

    return erased


def is_immune_chromogen(red, green, blue):
    return (
        (green < np.minimum(red, blue) - 8)
        | (green > red + 35)
        | ((green > blue + 30) & (green > 0.85 * red))
    )


HARMLESS = {
    "JPEG quality 70": jpeg,
    "warm light": tinted(1.06, 1, 0.9),
    "cool light": tinted(0.9, 1, 1.06),
    "scale +15%": scaled(1.15),
    "scale -15%": scaled(0.85),
    "blur of 0.4 µm": softened(0.4),
}
HARMFUL = {
    "scale 2×": scaled(2),
    "scale 0.5×": scaled(0.5),
    "blur of 1 µm": softened(1),
    "blur of 3 µm": softened(3),
}


def changed(images, changes):
    return {name: [change(*image) for image in images] for name, change in changes.items()}


def trials(split, step):
    """For each model, named sets of images: the good ones first."""
    marrow = load(f"cd138/{split}/*.png", 0.25)
    er = load(f"endonuke/{split}/*.png", 0.5, step)
    he = load(f"brca-m2c/{split}/*.jpg", 0.5, step) + load(
        f"he-to-mif/{split}/brightfield/*.jpg", 0.25, 2 * step
    )
    nuclei = load(f"nuclei/{split}/*.jpg", 0.5, step**2)
    fields = [
        (mosaic([pixels for pixels, _ in marrow[at : at + 4]], 2), 0.25)
        for at in range(0, len(marrow) - 3, 4)
    ]
    negative = changed(
        marrow[::step], {"CD138, DAB erased": without(lambda red, green, blue: red > blue + 4)}
    )
    sets = {
        "cd138": {"CD138": marrow, "CD138, four tiles": fields, **negative}
        | changed(marrow[::step], HARMLESS | HARMFUL)
        | {"ER and PR": er, "H&E": he},
        "pdac-6plex": {"ER and PR": er, "H&E": he, "CD138": marrow[::step]},
        "nuclei": {"H&E": he + nuclei, "CD138": marrow[::step], "ER and PR": er},
        "dab-nuclear": {"ER and PR": er, **negative, "H&E": he + nuclei},
        "dab-membrane": {"CD138": marrow[::step], "ER and PR": er},
    }
    if split == "train":  # These sets have no test folder.
        panel = load("pdac-6plex/*.png", 0.274)
        ki67 = {"Ki-67": load("ki67/*.jpg", 0.5, 2), "Ki-67, two scanners": load("slides/OS-2-*")}
        cold = {"immune chromogens erased": without(is_immune_chromogen)}
        sets["pdac-6plex"] = (
            {"Six-plex": panel}
            | changed(panel, cold | HARMLESS | HARMFUL)
            | sets["pdac-6plex"]
            | ki67
        )
        sets["cd138"] |= ki67 | {"Six-plex": panel}
        sets["dab-nuclear"] = ki67 | sets["dab-nuclear"] | {"Six-plex": panel}
    return sets


def judge(detector, images):
    """How many images are withheld, how many get each flag, and the check's CPU milliseconds an image."""
    tally, seconds = Counter(), 0.0
    for pixels, um in images:
        slide = ArraySlide(np.ascontiguousarray(pixels), um)
        findings = detector.find(slide, shapely.box(0, 0, *slide.size))
        started = time.process_time()
        flags = detector.flags(slide, findings)
        seconds += time.process_time() - started
        tally.update([flag.code for flag in flags], withheld=any(flag.withholds for flag in flags))
    return [
        len(images),
        *(int(tally[name]) for name in ["withheld", *CODES]),
        round(1e3 * seconds / len(images)),
    ]


def main():
    split, step = ("train", 4) if "--train" in sys.argv else ("test", 1)
    for name, sets in trials(split, step).items():
        detector = Detector(qpmihc.load_model(name), "cpu")
        rows = ([given, *judge(detector, images)] for given, images in sets.items())
        print_table(
            f"{name}, on {split} folders",
            ["Given", "Images", "Withheld", *CODES, "CPU ms an image"],
            rows,
        )


if __name__ == "__main__":
    main()
