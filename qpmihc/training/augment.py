"""Endless random crops of the examples, as another day's stain and another scanner might show them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from qpmihc.training.artefacts import add_artefact
from qpmihc.training.targets import UNKNOWN, Example

# Optical densities of haematoxylin and DAB (Ruifrok and Johnston, 2001), and the direction that is neither.
_STAINS = np.array([[0.650, 0.704, 0.286], [0.268, 0.570, 0.776], [0.711, -0.423, 0.562]])
_UNMIX = np.linalg.inv(_STAINS)
_LEVELS = np.arange(256, dtype=np.float32)[:, None, None]


class Batch(NamedTuple):
    pixels: NDArray
    heat: NDArray
    heat_known: NDArray
    labels: NDArray


@dataclass(frozen=True)
class Crops:
    size: int = 96
    count: int = 24
    output_stride: int = 2
    zoom: float = 0.2
    """The largest change of scale, as a logarithm."""
    hue: float = 0.5
    """How far colours may shift against each other. A panel of many stains bears less than DAB alone."""
    artefacts: float = 0.05
    """The share of crops with dust, pen, a fold or the like."""
    background: int = UNKNOWN
    """The label of an artefact."""

    def batches(self, examples: Sequence[Example], rng: Generator) -> Iterator[Batch]:
        """Half are centred near a dot, rare classes more often, and half anywhere in the labelled areas."""
        owners, places, chances = _anchors(examples)
        maps = [
            np.dstack([example.labels, example.heat_known.view(np.uint8)]) for example in examples
        ]
        while True:
            chosen = rng.choice(len(owners), self.count, p=chances)
            drawn = [
                _crop(examples[owners[at]], maps[owners[at]], places[at], self, rng)
                for at in chosen
            ]
            yield Batch(*map(np.stack, zip(*drawn, strict=True)))


class View(NamedTuple):
    """A turned and stretched square of an image."""

    centre: NDArray
    turn: NDArray
    """(2, 2), from a step in the crop to a step in the image."""
    size: int

    def warp(
        self, array: NDArray, step: int, interpolation: int, outside: tuple | None = None
    ) -> NDArray:
        """The crop of an array, at every `step`th pixel. Beyond the array lies `outside`, or else its edge."""
        side = self.size // step
        # OpenCV has pixel centres at whole numbers.
        first = self.centre - 0.5 - self.turn @ np.full(2, step * (side - 1) / 2)
        return cv2.warpAffine(
            array,
            np.column_stack([self.turn * step, first]),
            (side, side),
            flags=interpolation | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_CONSTANT if outside else cv2.BORDER_REPLICATE,
            borderValue=outside or (0,),
        )

    def placed(self, xy: NDArray) -> NDArray:
        """Where points of the image lie in the crop."""
        return (xy - self.centre) @ np.linalg.inv(self.turn).T + self.size / 2


def random_turn(zoom: float, rng: Generator) -> NDArray:
    """Any rotation and mirroring, with a change of scale of up to `zoom`, as a logarithm, and a slight stretch."""
    angle = rng.uniform(0, 2 * np.pi)
    stretch = np.exp(rng.uniform(-zoom, zoom) + rng.uniform(-0.08, 0.08, 2)) * (
        rng.choice([-1, 1]),
        1,
    )
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * stretch


def _anchors(examples: Sequence[Example]) -> tuple[NDArray, NDArray, NDArray]:
    """Places to centre a crop on: whose example each is, where, and its chance."""
    dots = [example.cutout.xy[example.cutout.codes >= 0] for example in examples]
    codes = np.concatenate(
        [example.cutout.codes[example.cutout.codes >= 0] for example in examples]
    )
    spread = [np.argwhere(example.cutout.labelled[::8, ::8])[:, ::-1] * 8 for example in examples]
    rarity, anywhere = np.bincount(codes)[codes] ** -0.5, np.ones(sum(map(len, spread)))
    owners = np.concatenate(
        [np.full(len(xy), index) for group in (dots, spread) for index, xy in enumerate(group)]
    )
    chances = np.concatenate([rarity / rarity.sum(), anywhere / anywhere.sum()])
    return owners, np.concatenate([*dots, *spread]), chances / chances.sum()


def _crop(example: Example, maps: NDArray, place: NDArray, crops: Crops, rng: Generator) -> Batch:
    turn = random_turn(crops.zoom, rng)
    warp = View(place + rng.uniform(-0.25, 0.25, 2) * crops.size, turn, crops.size).warp
    step, cutout = crops.output_stride, example.cutout
    pixels = warp(cutout.pixels, 1, cv2.INTER_LINEAR, (255, 255, 255))
    heat = warp(example.heat, step, cv2.INTER_LINEAR, (0,))
    labels, known = cv2.split(warp(maps, step, cv2.INTER_NEAREST, (UNKNOWN, 0)))
    if rng.random() < crops.artefacts:
        pixels, fine_cover = add_artefact(pixels, cutout.pixel_size_um, rng)
        cover = cv2.resize(fine_cover, heat.shape, interpolation=cv2.INTER_AREA)
        # A cell under an artefact may still show, so it is held against the network neither way.
        on_cell = (heat > 0.02) | ((labels != crops.background) & (labels != UNKNOWN))
        hidden, bare = (
            (cover > 0.1) & on_cell & (cover < 0.97),
            (cover > 0.5) & ~on_cell | (cover >= 0.97),
        )
        heat[bare], known[bare], labels[bare] = 0, 1, crops.background
        known[hidden], labels[hidden] = 0, UNKNOWN
    return Batch(
        rescanned(recoloured(pixels, cutout.glass, crops.hue, rng), rng), heat, known, labels
    )


def recoloured(pixels: NDArray, glass: NDArray, hue: float, rng: Generator) -> NDArray:
    """Change each stain's strength and colour in optical density, then the contrast and the light."""
    density = cv2.LUT(pixels, -np.log((_LEVELS + 1) / (glass + 1)).astype(np.float32))
    strength = np.exp(rng.uniform(-0.25, 0.25) + hue * rng.uniform(-0.3, 0.3, 3))
    mix = (_UNMIX * strength) @ (_STAINS + hue * rng.normal(0, 0.05, (3, 3)))
    saturation = np.exp(hue * rng.uniform(-0.25, 0.25))
    mix = mix @ (saturation * np.eye(3) + (1 - saturation) / 3)
    light = np.minimum(rng.uniform(205, 262) * np.exp(rng.normal(0, 0.03, 3)), 262).astype(
        np.float32
    )
    changed = cv2.exp(cv2.transform(density, np.column_stack([-mix.T, np.log(light)])))
    return cv2.convertScaleAbs(changed)


def rescanned(
    pixels: NDArray, rng: Generator, sharpening: tuple[float, float] = (-0.9, 1.6)
) -> NDArray:
    """Blur or sharpen, and sometimes add noise or compress. Rotating has softened the crop already."""
    blurred = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.6, 1.1))
    amount = rng.uniform(*sharpening)
    pixels = cv2.addWeighted(pixels, 1 + amount, blurred, -amount, 0)
    if rng.random() < 0.2:
        level = rng.integers(2, 9)
        pixels = cv2.add(
            pixels, rng.integers(-level, level + 1, pixels.shape, np.int16), dtype=cv2.CV_8U
        )
    if rng.random() < 0.2:
        compressed = cv2.imencode(
            ".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(65, 98))]
        )[1]
        pixels = np.asarray(cv2.imdecode(compressed, cv2.IMREAD_COLOR))[..., ::-1]
    return pixels
