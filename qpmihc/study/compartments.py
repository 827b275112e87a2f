"""What a regions model adds to a run: the classes of its compartments, their outlines, and the doubts about them."""

from collections.abc import Sequence

from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.core.flags import Flag
from qpmihc.core.objects import Objects
from qpmihc.inputs.settings import Settings
from qpmihc.models.folder import Model
from qpmihc.models.validity import check_pair
from qpmihc.qupath.redrawn import SUFFIX
from qpmihc.results.compartments import JOINED_WITHIN_UM, SMALLEST_TUMOUR_UM2
from qpmihc.results.store import Compartments, ImageInfo
from qpmihc.study.classifying import classes_under


def with_regions_model(settings: Settings, model: Model, roi_model: Model | None) -> Settings:
    """The settings as they are recorded. Refuses models that cannot work together."""
    if roi_model:
        check_pair(model.card, roi_model.card)
    if settings.margin_um and not (roi_model and roi_model.card.target):
        raise InputError(
            "--margin needs a --roi-model with a tumour class, which `train regions --target` names. For a margin "
            "round a drawn tumour, use `qpmihc spatial --margin` on the result."
        )
    if settings.gates and model.card.divides_tissue:
        raise InputError(
            f"--gate is for cells, and {model.name} finds none. Give it as --roi-model, with a cell model."
        )
    recorded = f"{roi_model.name} {roi_model.hash}" if roi_model else None
    strokes = tuple((roi_model or model).card.training.strokes)
    return settings.model_copy(update={"roi_model": recorded, "strokes": strokes})


def with_compartments(
    info: ImageInfo, model: Model, roi_model: Model | None, settings: Settings
) -> ImageInfo:
    """The description of an image, with the compartments of either model."""
    if model.card.divides_tissue:
        return info.model_copy(
            update={"compartments": Compartments(classes=model.card.class_names), "target": None}
        )
    if roi_model is None:
        return info
    card = roi_model.card
    classes = _named_apart(
        card.classes, [*info.classes, *classes_under(settings.gates, info.classes)]
    )
    names = [one.name for one in classes]
    tumour = names[card.class_names.index(card.target)] if card.target else None
    update = {
        "classes": [*info.classes, *classes],
        "target": tumour or info.target,
        "compartments": Compartments(classes=names, tumour=tumour, margin_um=settings.margin_um),
        "methods": f"{info.methods} {_methods(roi_model, names, tumour, settings.margin_um)}",
    }
    return info.model_copy(update=update)


def _named_apart(own: Sequence[ObjectClass], others: Sequence[ObjectClass]) -> list[ObjectClass]:
    """Where there are `Tumor` cells, the compartment is `Tumor area`."""
    taken = {one.name.partition(":")[0].casefold() for one in others}
    return [
        one.model_copy(update={"name": one.name + SUFFIX}) if one.name.casefold() in taken else one
        for one in own
    ]


def _methods(
    model: Model, names: Sequence[str], tumour: str | None, margin_um: float | None
) -> str:
    scores = ", ".join(f"{name} {score:.2f}" for name, score in model.card.validation.items())
    text = (
        f"The tissue was divided into {', '.join(names)} by the model {model.name} (hash {model.hash}) at "
        f"{model.card.pixel_size_um:g} µm a pixel; on held-out annotations it had {scores or 'no score'}."
    )
    if margin_um:
        text += (
            f" Nests of {tumour} within {JOINED_WITHIN_UM:g} µm of each other were joined, and pieces under "
            f"{SMALLEST_TUMOUR_UM2 / 1e6:g} mm² left out. The invasive margin was the band {margin_um:g} µm wide "
            "centred on their border with other tissue."
        )
    return text


def renamed(patches: Objects, roi_model: Model, about: Compartments) -> Objects:
    """The model's patches under the names that their classes have in this run."""
    names = dict(zip(roi_model.card.class_names, about.classes, strict=True))
    return patches.assign(**{"class": patches["class"].replace(names)})


def with_doubts(about: Compartments, roi_model: Model, flags: Sequence[Flag]) -> Compartments:
    """What is doubted of the regions model leaves the cells' own numbers as they are."""
    names = dict(zip(roi_model.card.class_names, about.classes, strict=True))
    doubts = [
        Flag(
            code="unchecked_compartments",
            message=flag.message
            if flag.classes
            else f"For the model {roi_model.name}: {flag.message}",
            classes=tuple(names[name] for name in flag.classes or names),
        )
        for flag in flags
        if flag.withholds
    ]
    return about.model_copy(update={"doubts": doubts})
