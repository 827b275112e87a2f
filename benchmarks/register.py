"""Registration: error and time on real pairs, beside scikit-image's SIFT, RANSAC and optical flow."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage import feature, io, measure, registration, transform

from benchmarks.common import print_table, shared, time_call, time_qpmihc
from qpmihc import InputError, open_slide, register
from qpmihc.alignment.result import load_registration
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.ometiff import write_ome_tiff
from tests.alignment.sections import brightfield, distorted, fluorescence, misses, nuclei


def ours(fixed: Path, moving: Path) -> Callable[[NDArray], NDArray]:
    return register(fixed, moving).transform_points


def peer(fixed: Path, moving: Path) -> Callable[[NDArray], NDArray]:
    """On half-size copies. It tries no mirroring."""
    a, b = (transform.rescale(1 - io.imread(path, as_gray=True), 0.5) for path in (fixed, moving))
    a, b = a / np.percentile(a, 99), b / np.percentile(b, 99)
    found = [feature.SIFT(upsampling=1), feature.SIFT(upsampling=1)]
    for sift, image in zip(found, (a, b), strict=True):
        sift.detect_and_extract(image)
    pairs = feature.match_descriptors(found[0].descriptors, found[1].descriptors)
    points = tuple(sift.positions[index, ::-1] for sift, index in zip(found, pairs.T, strict=True))
    model, _ = measure.ransac(points, transform.SimilarityTransform, 2, 6, max_trials=2000, rng=0)
    flow = registration.optical_flow_ilk(
        transform.warp(b, model, output_shape=a.shape), a, radius=20
    )

    def to_fixed(xy: NDArray) -> NDArray:
        rigid = model.inverse(xy / 2)
        return 2 * (
            rigid
            + np.column_stack(
                [ndimage.map_coordinates(one, rigid.T[::-1], order=1) for one in flow[::-1]]
            )
        )

    return to_fixed


def serial_sections(folder: Path) -> None:
    rows = []
    for tool, align in ("qpmihc", ours), ("scikit-image", peer):
        errors, seconds = [], []
        for fixed, moving in combinations(sorted(folder.glob("*.jpg")), 2):
            timing = time_call(align, fixed, moving)
            truth, marks = (
                np.loadtxt(one.with_suffix(".csv"), delimiter=",", skiprows=1)
                for one in (fixed, moving)
            )
            errors.append(
                np.median(np.hypot(*(timing.value(marks) - truth).T))
                / np.hypot(*open_slide(fixed).size)
            )
            seconds.append(timing.cpu_s)
        rows.append([tool, np.median(errors), max(errors), np.median(seconds), max(seconds)])
    header = ["Tool", "Median error, of the diagonal", "Worst pair", "core-s a pair", "Slowest"]
    print_table("10 pairs of serial sections", header, rows)


def fluorescence_pairs(folder: Path) -> None:
    """The error includes what misalignment the published pairs already had."""
    random, paths = np.random.default_rng(0), sorted((folder / "brightfield").iterdir())
    errors, accepted = [], 0
    for index, path in enumerate(paths):
        stain = open_slide(folder / "fluorescence" / f"{path.stem}.ome.tif")
        turn = (
            random.uniform(0, 360),
            random.random() < 0.5,
            0.25 / 0.325 * random.uniform(0.97, 1.03, 2),
        )
        pixels, to_source = distorted(
            stain.read_scaled(stain.grid()).pixels, *turn, wave=8, seed=index
        )
        moving = ArraySlide(pixels, 0.325, channels=stain.channels)
        errors.append(np.inf)
        with suppress(InputError):
            errors[-1] = (
                np.median(misses(register(open_slide(path, 0.25), moving), to_source)) * 0.25
            )
        if index % 6 == 0:
            with suppress(InputError):
                register(open_slide(paths[index - len(paths) // 2], 0.25), moving)
                accepted += 1
    row = [
        len(errors),
        int(np.isinf(errors).sum()),
        np.median(errors),
        max(errors),
        f"{accepted} of {len(paths[::6])}",
    ]
    header = ["Pairs", "Refused", "Median error, µm", "Worst pair", "Wrong pairs accepted"]
    print_table("H&E to fluorescence, randomly turned, mirrored, scaled and bent", header, [row])


def whole_slide() -> None:
    density = np.pad(nuclei(3400, 2400), 300)
    turned, to_source = distorted(density, 100, True, (0.8, 0.8), wave=20)
    with tempfile.TemporaryDirectory() as scratch:
        fixed, moving, out = (
            Path(scratch) / name for name in ("fixed.ome.tif", "moving.ome.tif", "out")
        )
        write_ome_tiff(ArraySlide(brightfield(density), 2.0), fixed)
        write_ome_tiff(fluorescence(turned.clip(0, 1), 2.5), moving)
        timing = time_qpmihc("register", fixed, moving, "--out", out)
        row = [
            np.median(misses(load_registration(out), to_source)) * 2,
            timing.wall_s,
            timing.cpu_s,
            timing.peak_mb,
        ]
    title = "`qpmihc register` on a synthetic 8 × 6 mm pair at 2 µm/px, with the warp written"
    print_table(title, ["Median error, µm", "s", "core-s", "Peak MB"], [row])


def main() -> None:
    cv2.setNumThreads(1)
    serial_sections(shared() / "data" / "registration")
    fluorescence_pairs(shared() / "data" / "he-to-mif" / "test")
    whole_slide()


if __name__ == "__main__":
    main()
