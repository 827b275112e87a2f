"""Registered pairs of a brightfield image and its fluorescence, to train and to score a virtual stain on."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.progress import say
from qpmihc.core.units import PixelSizeLike, as_pixel_size
from qpmihc.inputs.cases import case_of
from qpmihc.inputs.images import ImageInput, open_inputs
from qpmihc.inputs.registered import registered_images, registration_folders
from qpmihc.slides.slide import Slide, Window

_FOLDERS = ("brightfield", "fluorescence")
_STAIN_WORDS = (
    *_FOLDERS,
    "he",
    "h&e",
    "hne",
    "ihc",
    "bf",
    "if",
    "mif",
    "mxif",
    "fl",
    "fluo",
    "registered",
    "aligned",
)

Partners = tuple[ImageInput, ImageInput]
"""A brightfield image, and its fluorescence."""


@dataclass(frozen=True)
class Pair:
    name: str
    case: str
    brightfield: Slide
    fluorescence: Slide
    """The same rectangle of the section, at any resolution."""

    @property
    def channel_names(self) -> list[str]:
        return [channel.name for channel in self.fluorescence.channels]

    def grid(self, pixel_size_um: float) -> Window:
        return self.brightfield.grid(self.brightfield.downsample(pixel_size_um))

    def read_channels(
        self, window: Window, pixel_size_um: float, names: Sequence[str]
    ) -> tuple[NDArray, NDArray]:
        """The named channels on the brightfield's grid, and where they were imaged."""
        own = [name.casefold() for name in self.channel_names]
        if missing := [name for name in names if name.casefold() not in own]:
            raise InputError(
                f"{self.fluorescence.name} has no channel named {', '.join(missing)}; it has "
                f"{', '.join(self.channel_names)}. Give every fluorescence image the same channel names."
            )
        x, y = np.divide(
            self.fluorescence.size, self.brightfield.size
        ) * self.brightfield.downsample(pixel_size_um)
        patch = self.fluorescence.read_scaled(window, (x, y))
        values = patch.pixels[..., [own.index(name.casefold()) for name in names]]
        return values, patch.imaged & np.isfinite(values).all(2)


def read_pairs(
    path: Path | str, pixel_size_um: PixelSizeLike | None = None, case_key: str | None = None
) -> list[Pair]:
    """The pairs in `brightfield/` and `fluorescence/`, in what `register` wrote, or in one folder or QuPath project."""
    partners = _find_partners(Path(path), case_key)
    bright = [image for image, _ in partners]
    cases = [case_of(image, case_key) for image in bright] if case_key else _cases_by_name(bright)
    pairs = [_pair(*both, case, pixel_size_um) for both, case in zip(partners, cases, strict=True)]
    first = pairs[0].fluorescence
    if odd := next(
        (pair.fluorescence for pair in pairs if pair.fluorescence.dtype != first.dtype), None
    ):
        raise InputError(
            f"{first.name} is {first.dtype} and {odd.name} is {odd.dtype}, so their intensities are on different "
            "scales. Export every fluorescence image in the same way."
        )
    return pairs


def _find_partners(path: Path, case_key: str | None) -> list[Partners]:
    folders = (
        {child.name.lower(): child for child in path.iterdir() if child.is_dir()}
        if path.is_dir()
        else {}
    )
    if all(name in folders for name in _FOLDERS):
        bright, dark = (open_inputs(folders[name]) for name in _FOLDERS)
    elif registrations := registration_folders(path):
        say(
            f"Using the {len(registrations)} pair(s) that qpmihc register aligned, and no other images."
        )
        return [_registered_partners(folder) for folder in registrations]
    else:
        bright, dark = _by_kind(open_inputs(path))
    if not (bright and dark):
        raise InputError(
            f"{path} does not hold both brightfield and fluorescence images. Give the folder that qpmihc register "
            "wrote, or put the images in folders named brightfield and fluorescence."
        )
    return _match(bright, dark, case_key)


def _by_kind(images: Sequence[ImageInput]) -> tuple[list[ImageInput], list[ImageInput]]:
    """The brightfield images, and the others."""
    bright, dark = list[ImageInput](), list[ImageInput]()
    for image in images:
        (bright if image.slide().is_rgb else dark).append(image)
    return bright, dark


def _registered_partners(folder: Path) -> Partners:
    bright, dark = _by_kind(registered_images(folder))
    if not (bright and dark):
        raise InputError(
            f"{folder} does not align a brightfield image with a fluorescence one. Move it elsewhere."
        )
    return bright[0], dark[0]


def _match(
    bright: list[ImageInput], dark: list[ImageInput], case_key: str | None
) -> list[Partners]:
    """Partners share a name, or else a case, a name but for words such as HE and mIF, or a size that no other has."""
    keys: dict[str, Callable[[ImageInput], Hashable]] = {"name": _stem}
    if case_key:
        keys["case"] = lambda image: case_of(image, case_key)
    keys |= {
        "name, less the word for its stain": _bare_stem,
        "size": lambda image: image.slide().size,
    }
    unmatched = []
    for basis, key in keys.items():
        groups: dict[Hashable, tuple[list[ImageInput], list[ImageInput]]] = defaultdict(
            lambda: ([], [])
        )
        for side, images in enumerate((bright, dark)):
            for image in images:
                groups[key(image)][side].append(image)
        odd = [
            image.name for a, b in groups.values() if (len(a), len(b)) != (1, 1) for image in a + b
        ]
        if not odd:
            say(f"Each image has its partner by its {basis}.")
            return [(a[0], b[0]) for a, b in groups.values()]
        unmatched.append(odd)
    fewest = min(unmatched, key=len)
    raise InputError(
        f"{len(fewest)} images have no partner, or more than one: {', '.join(fewest[:6])}. Give the brightfield and "
        "the fluorescence image of each pair one name before the suffix, and move the other images away."
    )


def _stem(image: ImageInput) -> str:
    return re.sub(r"(\.ome)?\.[a-z]\w{1,5}$", "", image.name.casefold())


def _bare_stem(image: ImageInput) -> tuple[str, ...]:
    return tuple(
        word for word in re.split(r"[-_.,()\s]+", _stem(image)) if word and word not in _STAIN_WORDS
    )


def _cases_by_name(images: list[ImageInput]) -> list[str]:
    """Tiles cut from one field often overlap, so images that differ only in their last numbers stay together."""
    stems = [_stem(image) for image in images]
    for repeat in ("+", ""):
        fields = [re.sub(rf"([-_ ]+[xyrc]?\d+){repeat}$|[-_ ]*\[.*\]$", "", stem) for stem in stems]
        if 1 < len(set(fields)) < len(stems):
            say(
                f"By their names, the {len(stems)} pairs come from {len(set(fields))} cases. If not, give --case-key."
            )
            return fields
    say("Each pair counts as its own case. If some overlap or share a slide, give --case-key.")
    return stems


def _pair(
    bright: ImageInput, dark: ImageInput, case: str, pixel_size_um: PixelSizeLike | None
) -> Pair:
    fluorescence, brightfield = dark.slide(), bright.slide()
    if not brightfield.is_rgb:
        raise InputError(
            f"{bright.name} is not a colour brightfield image. Check that the folders are not swapped."
        )
    if len({channel.name.casefold() for channel in fluorescence.channels}) < len(
        fluorescence.channels
    ):
        raise InputError(f"{dark.name} has two channels of one name. Give each channel its own.")
    ratio = np.divide(fluorescence.size, brightfield.size)
    if pixel_size_um is not None:
        brightfield = replace(bright, pixel_size_um=as_pixel_size(pixel_size_um)).slide()
    elif brightfield.pixel_size_um is None and (ratio == 1).all():
        brightfield = replace(bright, pixel_size_um=fluorescence.pixel_size_um).slide()
    own = brightfield.require_pixel_size()
    if (ratio != 1).any() and not np.allclose(
        ratio * fluorescence.require_pixel_size(), own, rtol=0.01
    ):
        raise InputError(
            f"{bright.name} and {dark.name} do not cover the same rectangle. Align them first, with qpmihc register, "
            "and use the warped image that it writes."
        )
    return Pair(bright.name, case, brightfield, fluorescence)
