"""Doubts about an image or a case, and the numbers that each one keeps out of `cases.csv` until it is accepted."""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple, get_args

from pydantic import BaseModel, field_validator

from qpmihc.core.errors import InputError

Family = Literal["counts", "densities", "shares", "distances", "fragments"]
"""Counts include a class's area; densities whatever is over an area of tissue; shares their intervals, hot spots
and scores; distances their bands, curves and tests. Fragments are the shares of single pieces of tissue."""

EVERYTHING: tuple[Family, ...] = get_args(Family)


class Effect(NamedTuple):
    """What a flag does to its case."""

    withholds: tuple[Family, ...] = ()
    """Nothing, if the doubt cannot make a number wrong."""
    leaves_out: bool = False
    """The image leaves its case's pool, and the other images give the numbers. This is only for a fault that has
    nothing to do with what the tissue holds: to drop the fields that look empty, say, would bias the rest."""
    can_accept: bool = True


_HARMLESS = Effect()
_LEAVES_OUT = Effect(EVERYTHING, leaves_out=True)

EFFECTS = {
    # What the image looks like
    "other_stain": _LEAVES_OUT,
    "other_scale": _LEAVES_OUT,
    "blurred": _LEAVES_OUT,
    "poor_light": _LEAVES_OUT,
    "few_stains": _HARMLESS,
    "nuclear_stain": Effect(EVERYTHING),
    "no_tissue": _HARMLESS,
    "brown_background": _HARMLESS,
    "much_unreadable": _HARMLESS,
    # The model, and the classes
    "unchecked_model": Effect(EVERYTHING),
    "unchecked_compartments": Effect(EVERYTHING),
    "unlike_training": Effect(EVERYTHING),
    "unmeasured_class": Effect(EVERYTHING, can_accept=False),
    "absent_class": _HARMLESS,
    "other_classes": _HARMLESS,
    "misnamed_class": Effect(EVERYTHING),
    "few_ungated": _HARMLESS,
    "many_ungated": Effect(EVERYTHING),
    # Whose tissue it is
    "possible_control": Effect(("counts", "densities", "shares", "distances")),
    "unlike_fragments": _HARMLESS,
    "possible_tma": Effect(EVERYTHING),
    "failed_image": Effect(EVERYTHING),
    # The regions
    "estimated_area": _HARMLESS,
    "unknown_area": Effect(("densities",)),
    "drawn_area": _HARMLESS,
    "empty_region": Effect(("densities",)),
    "partial_margin": Effect(EVERYTHING),
    "no_margin": _HARMLESS,
    # What was found
    "few_cells": _HARMLESS,
    "no_target": _HARMLESS,
    "mostly_censored": _HARMLESS,
    "scarce_target": Effect(("distances",)),
}

ACCEPTABLE = tuple(
    code for code, effect in EFFECTS.items() if effect.withholds and effect.can_accept
)


class Flag(BaseModel, frozen=True):
    code: str
    """One of `EFFECTS`."""
    message: str
    """What was seen and what to do, in a pathologist's words."""
    classes: tuple[str, ...] = ()
    """If there are any, only the numbers about these classes of objects are in doubt."""
    region_classes: tuple[str, ...] = ()
    """If there are any, only the numbers of these classes of region are. With both, the numbers of either are."""
    cases: tuple[str, ...] = ()
    """If there are any, only these of a TMA's cases are."""
    places_um: tuple[tuple[float, float], ...] = ()
    """Where on the image to look, as x and y. The report has a crop of each place."""

    @field_validator("code")
    @classmethod
    def _is_known(cls, code: str) -> str:
        if code not in EFFECTS:
            raise ValueError(f"{code!r} is not a flag")
        return code

    @property
    def withholds(self) -> tuple[Family, ...]:
        return EFFECTS[self.code].withholds

    @property
    def excludes(self) -> bool:
        """Whether the image stays out of its case's pool, unless the flag is accepted."""
        return EFFECTS[self.code].leaves_out

    def is_accepted(self, accepted: Collection[str], *names: str) -> bool:
        """Whether `accepted` has this flag's code, alone or as `CODE=NAME` with the name of its image or case."""
        ways = [self.code, *(f"{self.code}={name}" for name in names)]
        return self.code in ACCEPTABLE and any(way in accepted for way in ways)


def parse_accepted(given: Iterable[str]) -> tuple[str, ...]:
    """What was given to `--accept`, each as `CODE` or `CODE=NAME`, sorted. A code that no flag has is an error."""
    accepted = set()
    for text in given:
        code, equals, name = (part.strip() for part in text.partition("="))
        code = code.lower().replace("-", "_")
        if code not in EFFECTS:
            raise InputError(
                f"--accept {text}: there is no such flag. These can be accepted: {', '.join(ACCEPTABLE)}."
            )
        if not EFFECTS[code].can_accept:
            raise InputError(
                f"--accept {text}: what this flag names was not measured, so it has no number to accept."
            )
        if equals and not name:
            raise InputError(
                f"--accept {text}: give an image's or a case's name after the =, or leave the = out."
            )
        accepted.add(code + equals + name)
    return tuple(sorted(accepted))


def unsettled(flags: Iterable[Flag], accepted: Collection[str], *names: str) -> list[Flag]:
    """The flags that withhold something and are not accepted, for an image or a case of these names."""
    return [flag for flag in flags if flag.withholds and not flag.is_accepted(accepted, *names)]


def is_withheld(
    flags: Iterable[Flag],
    family: Family,
    classes: Collection[str] = (),
    region_class: str | None = None,
) -> bool:
    """Whether any of these unsettled flags withholds a number of this family, about these classes of objects."""
    return any(
        family in flag.withholds
        and (
            not (flag.classes or flag.region_classes)
            or any(name in flag.classes for name in classes)
            or region_class in flag.region_classes
        )
        for flag in flags
    )
