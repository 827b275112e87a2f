"""What a model's training images looked like, and whether another image is like them.

Most of these flags withhold numbers, so each limit lies where the numbers have really moved, and where good images
do not reach. An image with no positive cells is never doubted for that.
"""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from qpmihc.core.flags import Flag
from qpmihc.core.geometry import Geometry
from qpmihc.models.sample import DIRECTIONS, Dab, Sample, take_sample
from qpmihc.slides.slide import Slide, Window
from qpmihc.slides.staining import estimate_background

SecondOpinion = Callable[[list[Window], float], float]
"""From a sample's windows and a factor on their pixel size, to how much surer the model then is of its cells."""

_FINEST_UM, _MOST_IMAGES = 0.5, 200
_PINK, _EOSIN = 4, 0.15
"""The one of `DIRECTIONS` in which scanners differ least, and the reach along it that parts H&E from DAB."""
_TWO_STAINS = 0.28
"""The breadth of hues that two stains reach on the most vivid scanner."""
_NUCLEAR, _ENOUGH_DAB_UM2 = 0.1, 1000
"""The share of DAB in solid nuclei that marks a nuclear stain, and the least DAB by which to describe training."""
_BLURRED = 0.68
"""Of the training images' sharpness. It is a Gaussian blur of about 0.75 µm, past which cells are lost fast."""
_USUAL_SHARPNESS = 0.6
_DIM, _TINTED = 180, 0.8
"""A background's brightest channel, and the weaker of its red and blue over that. Below them, 5% of cells are lost."""

BLURRED = Flag(
    code="blurred",
    message="Most of the image is blurred, so cells are missed. Refocus or rescan it. "
    "If it looks sharp, check its pixel size.",
)
_POOR_LIGHT = Flag(
    code="poor_light",
    message="The background is dim or tinted, so cells are missed. Set the camera's exposure and white balance on "
    "bare glass and take the picture again, or train a model on pictures like this.",
)


class Look(BaseModel, frozen=True):
    """The range of the training images' samples. `sample.Sample` says what each value is."""

    palette: list[float]
    least_pink: float
    grounds: tuple[tuple[float, float], tuple[float, float]]
    """The lowest and highest corner."""
    breadths: tuple[float, float, float]
    """The least, the median and the most."""
    diameters_um: list[float] | None
    sharpness: float
    nuclear_share: float = 1.0
    """Of all their DAB together. It is 1 where there was too little to tell."""
    in_poor_light: bool = False
    """Whether a good part of them was taken under a dim or tinted lamp."""

    @property
    def is_panel(self) -> bool:
        """Whether most of the images had more than two stains."""
        return self.breadths[1] > _TWO_STAINS


class Appearance(BaseModel, frozen=True):
    pixel_size_um: float
    """At which samples are taken."""
    look: Look | None = None
    """None for a model of any tissue and scanner, or where the training images held too little tissue to describe."""
    dab_in: Literal["nuclei", "membranes"] | None = None
    """For a model of any tissue and scanner that scores DAB: where that must lie."""

    @property
    def may_be_pink(self) -> bool:
        """Whether eosin or a red chromogen may cover wide areas of the images that suit the model."""
        if self.look is None:
            return self.dab_in is None
        has_pink_ground = self.look.grounds[1][1] > _EOSIN / 2
        return self.look.palette[_PINK] > _EOSIN and (has_pink_ground or not self.look.is_panel)


def describe(images: Sequence[tuple[Slide, Geometry]], pixel_size_um: float) -> Appearance:
    """Describe training images, each with its labelled area, for a model that reads them at this pixel size."""
    size = max(pixel_size_um, _FINEST_UM)
    chosen = images[:: -(-len(images) // _MOST_IMAGES) or 1]
    samples = [
        sample
        for slide, area in chosen
        if slide.is_rgb and (sample := take_sample(slide, area, size))
    ]
    if not samples:
        return Appearance(pixel_size_um=size)
    diameters = [
        sample.diameters_um for sample in samples if np.isfinite(sample.diameters_um).all()
    ]
    dab = Dab(*np.sum([sample.dab for sample in samples], axis=0))
    look = Look(
        palette=np.max([sample.palette for sample in samples], axis=0)
        .astype(float)
        .round(3)
        .tolist(),
        least_pink=round(min(float(sample.bulk[_PINK]) for sample in samples), 3),
        grounds=np.percentile([sample.ground for sample in samples], [0, 100], axis=0)
        .astype(float)
        .round(3)
        .tolist(),
        breadths=np.percentile([sample.breadth for sample in samples], [0, 50, 100])
        .round(3)
        .tolist(),
        diameters_um=np.median(diameters, axis=0).round(2).tolist() if diameters else None,
        sharpness=np.median([sample.sharpness for sample in samples]).round(3),
        nuclear_share=round(dab.in_nuclei_um2 / dab.area_um2, 3)
        if dab.area_um2 >= _ENOUGH_DAB_UM2
        else 1.0,
        in_poor_light=bool(np.mean([_is_poor(sample.light) for sample in samples]) > 0.1),
    )
    return Appearance(pixel_size_um=size, look=look)


def check(
    appearance: Appearance | None,
    slide: Slide,
    area: Geometry,
    hidden: Geometry | None = None,
    second_opinion: SecondOpinion | None = None,
) -> list[Flag]:
    """Flag an image whose tissue in `area` has another stain, another scale or a blur.

    Only a bounded sample is read, and nothing that is `hidden`. A `second_opinion` is asked only if the scale looks
    wrong; without one, it must look very wrong.
    """
    if not slide.is_rgb:
        return [_other_stain("It is not a brightfield RGB image")]
    if (
        appearance is None
        or (sample := take_sample(slide, area, appearance.pixel_size_um, hidden)) is None
    ):
        return []
    look = appearance.look
    unlike = (
        _unlike_look(look, sample) if look else _unlike_dab(sample) if appearance.dab_in else None
    )
    flags = [_other_stain(unlike)] if unlike else []
    if sample.sharpness < _BLURRED * (look.sharpness if look else _USUAL_SHARPNESS):
        flags.append(BLURRED)
    # A sample can be stained all over, so the whole image has the last word.
    if (
        look
        and not look.in_poor_light
        and _is_poor(sample.light)
        and _is_poor(estimate_background(slide))
    ):
        flags.append(_POOR_LIGHT)
    if flags:  # Shapes and sizes mean little in another stain, or through a blur.
        return flags
    if _wants_no_nuclear_dab(appearance, sample) and _is_nuclear(sample.dab):
        message = (
            "The brown stain fills nuclei, as Ki-67 or ER would, and this model is not for such a stain. "
            "Check that this slide has the model's antibody."
        )
        return [Flag(code="nuclear_stain", message=message)]
    if look is None:
        return []
    # Without its stained cells, a panel's model has nothing by which to judge the scale.
    return _few_stains(look, sample) or _scale(look, sample, second_opinion)


def _unlike_look(look: Look, sample: Sample) -> str | None:
    """How the sample's colours show another stain than the training images', if they do."""
    _, _, broadest = look.breadths
    if np.abs(sample.bulk).max() < 0.01 and max(look.palette) > 0.05:
        return "It has no colour"
    if broadest < _TWO_STAINS and sample.breadth > max(broadest + 0.12, _TWO_STAINS - 0.04):
        return "It has more stains than the model's training images"
    if sample.breadth >= _TWO_STAINS:
        return None

    pink, grounds = sample.bulk[_PINK], np.array(look.grounds)
    if pink > _EOSIN > grounds[:, 1].max() + 0.05:
        return "It is much pinker than the model's training images, as H&E would be"
    if look.least_pink > _EOSIN > pink + 0.02:
        return "It lacks the pink of the model's training images"
    # Scanners stretch the axis from brown to blue far more than the one from green to purple.
    tolerance = np.hypot(*(DIRECTIONS * (0.3, 0.15)).T)
    if (sample.bulk - look.palette > tolerance).any():
        return "Much of it has a colour that the model's training images do not have"
    off_ground = np.hypot(*(sample.ground - np.clip(sample.ground, *grounds)) * (0.2, 1))
    if look.is_panel and off_ground > 0.02:
        return "It has two stains where the model's training images have more, and another counterstain"
    return None


def _unlike_dab(sample: Sample) -> str | None:
    """How the sample's colours are not DAB and haematoxylin on any scanner, if they are not."""
    if np.abs(sample.bulk).max() < 0.01:
        return "It has no colour"
    if sample.bulk[_PINK] > _EOSIN:
        return "It is pink, as H&E or a red chromogen would be, and this model scores only DAB"
    if sample.breadth > _TWO_STAINS + 0.1:
        return "It has more stains than DAB and haematoxylin"
    return None


def _is_poor(light: Sequence[float] | NDArray) -> bool:
    """Green is left out, since tissue with eosin all over lacks it under any lamp."""
    red, green, blue = light
    brightest = max(red, green, blue)
    return bool(brightest < _DIM or min(red, blue) < _TINTED * brightest)


def _other_stain(seen: str) -> Flag:
    advice = "Use a model for this stain, or train one on images like this. From a camera, check the exposure too."
    return Flag(code="other_stain", message=f"This seems to be another stain. {seen}. {advice}")


def _few_stains(look: Look, sample: Sample) -> list[Flag]:
    """It withholds nothing, since a tumour with no immune cells looks the same."""
    if not (look.is_panel and sample.breadth < 0.85 * min(*look.breadths, _TWO_STAINS)):
        return []
    message = "Only two stains show, where the model's training images have more. Check that this is its panel."
    return [Flag(code="few_stains", message=message)]


def _wants_no_nuclear_dab(appearance: Appearance, sample: Sample) -> bool:
    look = appearance.look
    if look is None:
        return appearance.dab_in == "membranes"
    if look.is_panel:  # Its small, dark cells can pass for nuclei, but not in the absence of all its other colours.
        return sample.breadth < _TWO_STAINS and not _NUCLEAR <= look.nuclear_share < 1
    return look.nuclear_share < _NUCLEAR


def _is_nuclear(dab: Dab) -> bool:
    """A few cells of any stain are solid, where they are overstained or cut through their edge."""
    is_plenty = dab.nuclei >= 12 and dab.in_nuclei_um2 >= 250
    return is_plenty and dab.in_nuclei_um2 >= max(_NUCLEAR * dab.area_um2, 2.5 * dab.enclosed_um2)


def _scale(look: Look, sample: Sample, second_opinion: SecondOpinion | None) -> list[Flag]:
    """Tissues differ in the size of their nuclei and scanners in sharpness, but only a wrong scale moves both."""
    if look.diameters_um is None or np.isnan(sample.diameters_um).any():
        return []
    # Both in octaves of scale, and neither enough by itself.
    softer = 8 * (look.sharpness - sample.sharpness)
    larger = np.log2(sample.diameters_um / look.diameters_um)
    direction = 1 if softer > 0 else -1
    evidence = min((direction * larger).max(), 0.75) + min(abs(softer), 0.75)
    if evidence < 0.45:
        return []
    if second_opinion:
        is_wrong = second_opinion(sample.windows, 2.0**-direction) + 0.06 * evidence > 0.1
    else:
        is_wrong = evidence > 1.45
    if not is_wrong:
        return []
    message = (
        f"Cells look much {'larger' if direction > 0 else 'smaller'} than in the model's training images. "
        "Check the pixel size and the objective: a 40× scan is about 0.25 µm a pixel, and a 20× scan about 0.5."
    )
    return [Flag(code="other_scale", message=message)]
