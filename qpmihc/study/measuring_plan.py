"""What the user's names mean in this cohort: its classes, groups and target. A name that means nothing is an error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.core.flags import Flag
from qpmihc.core.gates import Gate
from qpmihc.core.objects import concat_objects, make_objects
from qpmihc.core.regions import has_class
from qpmihc.inputs.detections import refuse_two_sets, united
from qpmihc.inputs.object_sources import Contents
from qpmihc.results.store import ImageResult
from qpmihc.spatial.classes import reported_classes
from qpmihc.spatial.settings import SpatialSettings
from qpmihc.study.choices import Choices, spelled
from qpmihc.study.classifying import classes_under, with_gates
from qpmihc.study.margin import with_margin
from qpmihc.study.placing import Placed

_MOST_CLASSES = 40
_DRAWN_COLOR = "#c80000"


@dataclass(frozen=True)
class Plan:
    found: list[ObjectClass]
    """Every class of the cohort's objects."""
    classes: list[ObjectClass]
    """Those that are measured."""
    settings: SpatialSettings
    target: str | None
    drawn_class: str | None
    """The class of the annotations that are the target, if annotations are."""
    margin: tuple[str, float] | None
    gates: tuple[Gate, ...]

    def applied(self, placed: Placed, own: Sequence[ObjectClass]) -> ImageResult:
        """An image's result with the cohort's classes and target. `own` are the classes that the image has."""
        result = with_gates(placed.result, self.gates, self.found)
        objects, flags, own = (
            result.objects,
            list(result.info.flags),
            classes_under(self.gates, own),
        )
        if self.drawn_class:
            drawn = placed.drawn[has_class(placed.drawn, [self.drawn_class])]
            about = {
                "class": self.target,
                "object_type": "annotation",
                **{key: drawn[key] for key in ("id", "z", "t")},
            }
            earlier = (objects["object_type"] == "annotation") & (objects["class"] == self.target)
            objects = concat_objects(
                [
                    objects[~earlier] if earlier.any() else objects,
                    make_objects(drawn.geometry, about),
                ]
            )
        absent = {one.name for one in self.classes} - {one.name for one in own} - {self.target}
        if (
            absent
            and result.info.is_imported
            and not any(flag.code == "absent_class" for flag in flags)
        ):
            message = f"It has no {', '.join(sorted(absent))}, unlike other images. That counts as zero: if it was not"
            flags.append(
                Flag(
                    code="absent_class",
                    message=f"{message} stained for them, analyse it on its own.",
                )
            )
        update = {"classes": self.classes, "target": self.target, "flags": flags}
        if len(self.classes) < len(self.found):
            update["denominator"] = (
                f"the cells of {', '.join(one.name for one in self.classes if one.kind == 'cells')}"
            )
        result = replace(result, objects=objects, info=result.info.model_copy(update=update))
        if result.info.is_imported:
            refuse_two_sets(objects, self.classes, result.info.pixel_size_um, result.info.name)
        if self.margin:
            outlines = placed.drawn[has_class(placed.drawn, [self.margin[0]])].geometry.to_numpy()
            result = with_margin(result, outlines, *self.margin)
        return result


def make_plan(contents: Sequence[Contents], choices: Choices) -> Plan:
    found = united([one.classes for one in contents])
    names = [one.name for one in found]
    areas = {spelled(name, names, "--area-class") for name in choices.area_classes}
    found = [
        one.model_copy(update={"kind": "areas"}) if one.name in areas else one for one in found
    ]
    found = classes_under(choices.regions.gates, found)
    drawn = {name for one in contents for name in one.drawn["class"]}
    drawn |= {name.partition(":")[0] for name in drawn}
    _refuse_unknown_regions(drawn, choices)
    settings = _with_groups(found, choices.spatial)
    members = {one.name: parts for one, parts in reported_classes(found, settings).items()}
    target, drawn_class = _target(contents, found, list(members), drawn, choices)
    wanted = [spelled(name, members, "--class") for name in choices.classes]
    wanted += (
        [*settings.groups, *([target] if target and not drawn_class else [])] if wanted else []
    )
    classes = [
        one for one in found if not wanted or any(one.name in members[name] for name in wanted)
    ]
    if drawn_class and target:
        classes = [one for one in classes if one.name != target]
        classes.append(ObjectClass(name=target, kind="areas", color=_DRAWN_COLOR))
    if (count := len(reported_classes(classes, settings))) > _MOST_CLASSES:
        raise InputError(
            f"There are {count} classes ({', '.join(names[:5])} and so on), and {_MOST_CLASSES} is the limit. Choose "
            "some with --class, or the columns that give the class with --class-column."
        )
    return Plan(
        found,
        classes,
        settings,
        target,
        drawn_class,
        _margin(choices, drawn),
        choices.regions.gates,
    )


def _refuse_unknown_regions(drawn: set[str], choices: Choices) -> None:
    for option, names in (
        ("--roi-class", choices.regions.roi_classes),
        ("--exclude-class", choices.regions.exclude_classes),
    ):
        for name in names:
            spelled(name, drawn, option)


def _with_groups(classes: list[ObjectClass], settings: SpatialSettings) -> SpatialSettings:
    known = [
        one.name for one in reported_classes(classes, settings.model_copy(update={"groups": {}}))
    ]
    if taken := set(known) & set(settings.groups):
        raise InputError(
            f"--group {taken.pop()!r} has the name of a class. Give the group another name."
        )
    groups = {
        name: tuple(spelled(one, known, "--group") for one in some)
        for name, some in settings.groups.items()
    }
    return settings.model_copy(update={"groups": groups})


def _target(
    contents: Sequence[Contents],
    found: list[ObjectClass],
    detected: list[str],
    drawn: set[str],
    choices: Choices,
) -> tuple[str | None, str | None]:
    """The target's name, and the class of its annotations if it is drawn. Detections come before annotations."""
    if choices.target is None:
        areas = [one.name for one in found if one.kind == "areas"]
        stored = (
            contents[0].target if contents[0].target in detected else None
        )  # gates may have replaced it
        return stored or (areas[0] if len(areas) == 1 else None), None
    option = "--drawn-target" if choices.drawn_target else "--target"
    name = spelled(choices.target, drawn if choices.drawn_target else {*detected, *drawn}, option)
    if name not in detected:
        return name, name
    return (f"{name} annotation", name) if choices.drawn_target else (name, None)


def _margin(choices: Choices, drawn: set[str]) -> tuple[str, float] | None:
    if choices.margin_um is None:
        if choices.margin_around:
            raise InputError("--margin-around needs --margin, the margin's width in µm.")
        return None
    if not (around := choices.margin_around or choices.target):
        raise InputError(
            "--margin needs the class of the drawn tumour. Give it with --margin-around."
        )
    return spelled(around, drawn, "--margin needs annotations, and"), choices.margin_um
