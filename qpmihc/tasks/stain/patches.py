"""Paired patches for a virtual stain: overlapping by half, and without the unimaged and the badly aligned."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import product

import cv2
import numpy as np
import shapely
from numpy.random import Generator
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Geometry, scale
from qpmihc.core.progress import progress, say
from qpmihc.inputs.stain_pairs import Pair
from qpmihc.slides.resample import box_reduce
from qpmihc.slides.slide import Slide, Window
from qpmihc.slides.tissue import default_area

SIDE = 256
_MOST_BYTES = 600_000_000
_HELD_OUT_SHARE, _JITTER = 0.2, 0.1
_SAMPLED_PATCHES, _SEARCH = 60, 24
_MOST_SHIFT_UM, _LEAST_CORRELATION, _LEAST_CONTRAST = 3.0, 0.15, 1.0


@dataclass(frozen=True)
class Patches:
    pixels: NDArray[np.uint8]
    """(patches, SIDE, SIDE, 3)"""
    values: NDArray
    """(patches, SIDE, SIDE, channels)"""
    origins: NDArray[np.intp]
    """(patches, 3): which pair, x and y."""

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, rows: NDArray | slice) -> "Patches":
        return Patches(*(getattr(self, each.name)[rows] for each in fields(self)))


def read_patches(pairs: Sequence[Pair], pixel_size_um: float, rng: Generator) -> Patches:
    """The wholly imaged patches on tissue, in random order. Where they would not fit in memory, a sample of them."""
    names = pairs[0].channel_names
    origins = np.array(
        [(index, *xy) for index, pair in enumerate(pairs) for xy in _corners(pair, pixel_size_um)],
        int,
    )
    most = _MOST_BYTES // (SIDE**2 * (3 + len(names) * pairs[0].fluorescence.dtype.itemsize))
    chosen, kept = np.sort(rng.permutation(len(origins))[:most]), []
    with progress("Reading patches", len(chosen), "patches") as advance:
        for index, x, y in origins[chosen].tolist():
            window = Window(x, y, SIDE, SIDE)
            pixels, imaged = pairs[index].brightfield.read(window, pixel_size_um)
            values, has_values = pairs[index].read_channels(window, pixel_size_um, names)
            if (imaged & has_values).all():
                kept.append((pixels, values, (index, x, y)))
            advance(1)
    if not kept:
        raise InputError(
            f"No square of {SIDE * pixel_size_um:g} µm is imaged in both images of any pair, such as {pairs[0].name}. "
            "Give larger images, and check --pixel-size."
        )
    say(
        f"Read {len(chosen)} of {len(origins)} patches; left out {len(chosen) - len(kept)} that are partly unimaged."
    )
    if unused := sorted({*range(len(pairs))} - {origin[0] for *_, origin in kept}):
        say(f"No patch comes from: {', '.join(pairs[index].name for index in unused)}")
    return Patches(
        *map(np.array, zip(*(kept[at] for at in rng.permutation(len(kept))), strict=True))
    )


def _corners(pair: Pair, pixel_size_um: float) -> list[tuple[int, int]]:
    starts = (
        sorted({*range(0, side - SIDE, SIDE // 2), side - SIDE})
        for side in pair.grid(pixel_size_um)[2:]
    )
    corners = np.array(list(product(*starts)))
    boxes = np.hstack([corners, corners + SIDE]) * np.tile(
        pair.brightfield.downsample(pixel_size_um), 2
    )
    shapely.prepare(tissue := default_area(pair.brightfield))
    return corners[
        shapely.intersects(tissue, shapely.box(*boxes.T)) & (corners >= 0).all(1)
    ].tolist()


def places(
    patches: Patches, pairs: Sequence[Pair], pixel_size_um: float
) -> list[tuple[Slide, Geometry]]:
    """Each patch's brightfield slide, and its square there in the slide's pixels."""
    found = []
    for index, x, y in patches.origins.tolist():
        slide = pairs[index].brightfield
        found.append(
            (slide, scale(shapely.box(x, y, x + SIDE, y + SIDE), slide.downsample(pixel_size_um)))
        )
    return found


def aligned(patches: Patches, pixel_size_um: float) -> tuple[Patches, int]:
    """The patches in which the two images lie on each other, and the channel that shows it: the nuclear one."""
    nuclear = _nuclear_channel(patches[:_SAMPLED_PATCHES])
    judged, bad = np.zeros((2, len(patches)), bool)
    for index, (pixels, values) in enumerate(zip(patches.pixels, patches.values, strict=True)):
        dark = _detail(255 - pixels[..., 0])
        correlation, shift = _best_shift(dark, _detail(values[..., nuclear]))
        is_in_line = correlation >= _LEAST_CORRELATION and shift * pixel_size_um <= _MOST_SHIFT_UM
        judged[index] = dark.std() >= _LEAST_CONTRAST  # glass has nothing to line up
        bad[index] = judged[index] and not is_in_line
    if bad.sum() >= 0.75 * judged.sum():
        raise InputError(
            f"The brightfield and the fluorescence do not line up in {bad.sum()} of {judged.sum()} patches of tissue. "
            "Align each pair with qpmihc register, and keep the nuclear channel, by which the alignment is judged."
        )
    say(f"Left out {bad.sum()} patches that are more than {_MOST_SHIFT_UM:g} µm out of line.")
    return patches[~bad], nuclear


def _nuclear_channel(patches: Patches) -> int:
    """The channel whose detail is most like that of the haematoxylin."""
    likeness = np.zeros(patches.values.shape[-1])
    for pixels, values in zip(patches.pixels, patches.values, strict=True):
        dark = _detail(255 - pixels[..., 0])
        likeness += [_best_shift(dark, _detail(plane))[0] for plane in np.moveaxis(values, -1, 0)]
    return int(likeness.argmax())


def _detail(plane: NDArray) -> NDArray[np.float32]:
    """What has the size of nuclei, at half the resolution."""
    small = cv2.resize(plane.astype(np.float32), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(small, (0, 0), 1) - cv2.GaussianBlur(small, (0, 0), 5)


def _best_shift(one: NDArray, other: NDArray) -> tuple[float, float]:
    """The highest correlation of two `_detail` images, and the length in full pixels of the shift that gives it."""
    reach = _SEARCH // 2
    _, best, _, (x, y) = cv2.minMaxLoc(
        cv2.matchTemplate(other, one[reach:-reach, reach:-reach], cv2.TM_CCOEFF_NORMED)
    )
    return best, 2 * float(np.hypot(x - reach, y - reach))


def split(patches: Patches, pairs: Sequence[Pair], rng: Generator) -> tuple[Patches, Patches]:
    """Patches to learn from and patches to judge by, which share no case or, with one case, no pixel."""
    cases = np.array([pair.case for pair in pairs])[patches.origins[:, 0]]
    if len(names := np.unique(cases)) > 1:
        held = np.isin(
            cases, rng.choice(names, max(1, round(len(names) * _HELD_OUT_SHARE)), replace=False)
        )
        say(f"Held out: {', '.join(np.unique(cases[held]))}.")
        return patches[~held], patches[held]
    along = patches.origins[:, 1 + np.ptp(patches.origins[:, 1:], axis=0).argmax()]
    border = np.quantile(along, 1 - _HELD_OUT_SHARE, method="higher")
    if len(np.unique(patches.origins[:, 0])) > 1 or along.min() > border - SIDE:
        raise InputError(
            "The pairs are all of one case, so nothing can be held out to judge the model by. Give pairs from two or "
            "more slides or fields, and a --case-key that tells them apart; or one large pair."
        )
    say("Held out: one end of the only pair. Scores on another slide will be lower.")
    return patches[along <= border - SIDE], patches[along >= border]


def batches(
    patches: Patches, side: int, count: int, step: int, rng: Generator
) -> Iterator[Sequence[NDArray]]:
    """Endless crops, turned, mirrored and recoloured: pixels and, `step` times coarser, values and where known.

    Some reach past their patch, where they are white, as a slide is past its edge.
    """
    while True:
        crops = [
            _crop(patches.pixels[at], patches.values[at], side, step, rng)
            for at in rng.integers(len(patches), size=count)
        ]
        yield [np.stack(part) for part in zip(*crops, strict=True)]


def _crop(pixels: NDArray, values: NDArray, side: int, step: int, rng: Generator) -> list[NDArray]:
    spare = side // 8
    x, y = rng.integers(-spare // step, (SIDE - side + spare) // step + 1, 2) * step
    window = Window(x, y, side, side)
    inside = window.intersection(Window(0, 0, SIDE, SIDE))
    source, target = inside.slices_in(Window(0, 0, SIDE, SIDE)), inside.slices_in(window)
    image = np.full((side, side, 3), 255, np.uint8)
    image[target] = _recolored(pixels[source], rng)
    channels = np.zeros((side, side, values.shape[2] + 1), np.uint8)
    channels[target] = np.dstack(
        [values[source], np.ones((inside.height, inside.width))]
    )  # the last says where known
    if step > 1:
        channels = box_reduce(channels, (step, step))
    turns, mirror = int(rng.integers(4)), rng.choice([1, -1])
    return [
        np.rot90(part, turns)[::mirror] for part in (image, channels[..., :-1], channels[..., -1:])
    ]


def _recolored(pixels: NDArray, rng: Generator) -> NDArray:
    """With another gamma and another light in each colour."""
    gamma = np.exp(rng.normal(0, _JITTER, 3) + rng.normal(0, _JITTER))
    light = np.exp(rng.normal(0, _JITTER / 4, 3))
    levels = 255 * light * np.linspace(0, 1, 256)[None, :, None] ** gamma
    return cv2.LUT(pixels, levels.clip(0, 255).astype(np.uint8))
