"""What a model's training images looked like, and whether another image is like them."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from qpmihc.core.flags import Flag
from qpmihc.core.geometry import Geometry
from qpmihc.models.traits import DIRECTIONS, Traits, measure
from qpmihc.slides.slide import Slide

_FINEST_UM, _MOST_IMAGES = 0.5, 200
_PINK, _EOSIN = 4, 0.15
"""The one of `DIRECTIONS` in which scanners differ least, and the reach along it that parts H&E from DAB."""
_TWO_STAINS = 0.28
"""The breadth of hues that two stains reach on the most vivid scanner."""
_NUCLEAR, _ENOUGH_BROWN_UM2 = 0.17, 1000
"""The share of DAB in solid nuclei that CD138 slides reach only half of, and the least DAB to judge that by."""


class Look(BaseModel, frozen=True):
    """The range of the training images' traits. `traits.Traits` says what each one is."""

    palette: list[float]
    least_pink: float
    grounds: tuple[tuple[float, float], tuple[float, float]]
    """The lowest and highest corner."""
    breadths: tuple[float, float, float]
    """The least, the median and the most."""
    diameters_um: list[float] | None
    sharpness: float
    nuclear_share: float = 1.0
    """Of all their DAB together."""


class Appearance(BaseModel, frozen=True):
    pixel_size_um: float
    """At which the traits are measured."""
    look: Look | None = None
    """None where the training images held too little tissue to describe."""

    @property
    def may_be_pink(self) -> bool:
        """Whether eosin or a red chromogen may cover wide areas of the images that suit the model."""
        if self.look is None:
            return True
        is_panel = self.look.breadths[1] > _TWO_STAINS and self.look.grounds[1][1] < _EOSIN / 2
        return self.look.palette[_PINK] > _EOSIN and not is_panel


def describe(images: Sequence[tuple[Slide, Geometry]], pixel_size_um: float) -> Appearance:
    """Describe training images, each with its labelled area, for a model that reads them at this pixel size."""
    size = max(pixel_size_um, _FINEST_UM)
    chosen = images[:: -(-len(images) // _MOST_IMAGES) or 1]
    traits = [found for slide, area in chosen if slide.is_rgb and (found := measure(slide, area, size))]
    if not traits:
        return Appearance(pixel_size_um=size)
    bulk, palettes, grounds, breadths, diameters, sharpness, _, brown_um2 = (
        np.array(one, float) for one in zip(*traits, strict=True)
    )
    diameters = diameters[np.isfinite(diameters[:, 0])]
    brown, nuclear = brown_um2.sum(axis=0)
    look = Look(
        palette=palettes.max(0).round(3).tolist(),
        least_pink=bulk[:, _PINK].min().round(3),
        grounds=np.percentile(grounds, [0, 100], axis=0).round(3).tolist(),
        breadths=np.percentile(breadths, [0, 50, 100]).round(3).tolist(),
        diameters_um=np.median(diameters, axis=0).round(2).tolist() if len(diameters) else None,
        sharpness=np.median(sharpness).round(3),
        nuclear_share=round(nuclear / brown, 3) if brown >= _ENOUGH_BROWN_UM2 else 1.0,
    )
    return Appearance(pixel_size_um=size, look=look)


def check(appearance: Appearance | None, slide: Slide, area: Geometry) -> list[Flag]:
    """Flag an image whose tissue in `area` has another stain, another scale or a blur. Reads a bounded sample."""
    if not slide.is_rgb:
        return [_other_stain("It is not a brightfield RGB image")]
    if not (appearance and appearance.look) or (traits := measure(slide, area, appearance.pixel_size_um)) is None:
        return []
    stain = _stain(appearance.look, traits)
    # Sizes mean little in another stain, and a blur swells them.
    focus = _blur(appearance.look, traits) or (None if stain and stain.excludes else _scale(appearance.look, traits))
    return [flag for flag in (stain, focus) if flag] or _nuclear(appearance.look, traits)


def _stain(look: Look, traits: Traits) -> Flag | None:
    narrowest, typical, broadest = look.breadths
    two_stains = traits.breadth < _TWO_STAINS
    beyond = traits.bulk - look.palette
    # Scanners stretch the axis from brown to blue far more than the one from green to purple.
    off_ground = np.hypot(*(traits.ground - np.clip(traits.ground, *np.array(look.grounds))) * (0.2, 1))
    if np.abs(traits.bulk).max() < 0.01 and max(look.palette) > 0.05:
        return _other_stain("It has no colour")
    if two_stains and traits.bulk[_PINK] > _EOSIN > look.grounds[1][1] + 0.05:
        return _other_stain("It is much pinker than the model's training images, as H&E would be")
    if two_stains and look.least_pink > _EOSIN > traits.bulk[_PINK] + 0.02:
        return _other_stain("It lacks the pink of the model's training images")
    if broadest < _TWO_STAINS and traits.breadth > broadest + 0.12 and traits.breadth > _TWO_STAINS - 0.04:
        return _other_stain("It has more stains than the model's training images")
    if two_stains and (beyond / np.hypot(*(DIRECTIONS * (0.3, 0.15)).T)).max() > 1:
        return _other_stain("Much of it has a colour that the model's training images do not have")
    if two_stains and typical > _TWO_STAINS and off_ground > 0.02:
        return _other_stain("It has two stains where the model's training images have more, and another counterstain")
    if typical > _TWO_STAINS and traits.breadth < min(narrowest, _TWO_STAINS) * 0.85:
        message = "Only two stains show, where the model's training images have more. Check that this is its panel."
        return Flag(code="few_stains", message=message)
    return None


def _other_stain(seen: str) -> Flag:
    advice = "Use a model for this stain, or train one on images like this."
    return Flag(code="other_stain", message=f"This seems to be another stain. {seen}. {advice}")


def _nuclear(look: Look, traits: Traits) -> list[Flag]:
    """Only a doubt: small, overstained cells look like this too."""
    brown, nuclear = traits.brown_um2
    if look.nuclear_share > _NUCLEAR / 2 or brown < _ENOUGH_BROWN_UM2 or nuclear < _NUCLEAR * brown:
        return []
    message = (
        "The brown stain fills nuclei, as Ki-67 or ER would, and in the model's training images it does not. "
        "Check that this slide has the model's antibody."
    )
    return [Flag(code="nuclear_stain", message=message)]


def _blur(look: Look, traits: Traits) -> Flag | None:
    if traits.blurriest >= 0.68 * look.sharpness:
        return None
    message = (
        "The image, or a good part of it, is blurred, so cells may be missed. Refocus or rescan it. "
        "If it looks sharp, check its pixel size."
    )
    return Flag(code="blurred", message=message)


def _scale(look: Look, traits: Traits) -> Flag | None:
    """Tissues differ in the size of their nuclei and scanners in sharpness, but only a wrong scale moves both."""
    if look.diameters_um is None:
        return None
    softer = 8 * (look.sharpness - traits.sharpness)
    octaves = np.log2(traits.diameters_um / look.diameters_um)
    larger = octaves.max() if softer > 0 else octaves.min()
    size_change = larger * np.sign(softer)
    if not min(size_change, 0.75) + min(abs(softer), 0.75) > 1.2:
        return None
    message = (
        f"Nuclei look {2**larger:.1f} times as wide as in the model's training images. "
        "Check the pixel size and the objective: a 40× scan is about 0.25 µm a pixel, and a 20× scan about 0.5."
    )
    return Flag(code="other_scale", message=message)
