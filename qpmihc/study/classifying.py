"""The user's own classes: other cutoffs of DAB, and gates. Both follow from measurements, so no network runs again."""

from collections.abc import Sequence
from dataclasses import replace

from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.core.flags import Flag
from qpmihc.core.gates import Gate, column_named, gate_classes, gated, measurements_of
from qpmihc.core.scoring import GRADE, Scoring
from qpmihc.inputs.detections import of_kind
from qpmihc.inputs.settings import Settings
from qpmihc.models.card import ModelCard
from qpmihc.results.store import ImageResult

_MOST_UNGATED = 0.01
"""As a share of the cells. More could move a count."""


def check_choices(card: ModelCard, settings: Settings) -> None:
    """Refuse cutoffs and gates that this model's cells cannot have, before any image is analysed."""
    if settings.cutoffs and not card.scoring:
        raise InputError(
            f"--threshold sets the cutoffs of DAB, and the model {card.name} grades none. Use dab-nuclear or "
            "dab-membrane, or define classes with --gate."
        )
    if settings.gates and card.traits.measurements:
        known = [*card.traits.measurements(), *([GRADE] if card.scoring else [])]
        for name in measurements_of(settings.gates):
            column_named(name, known, f"the model {card.name}")
    classes_under(settings.gates, card.classes)


def chosen_scoring(card: ModelCard, settings: Settings) -> Scoring | None:
    return card.scoring and card.scoring.with_cutoffs(settings.cutoffs)


def classes_under(gates: Sequence[Gate], classes: Sequence[ObjectClass]) -> list[ObjectClass]:
    """Gates, if there are any, take the place of the classes of cells. Those of areas stay."""
    if not gates:
        return list(classes)
    of_cells, of_areas = gate_classes(gates), [one for one in classes if one.kind == "areas"]
    if taken := {one.name for one in of_areas} & {gate.name for gate in gates}:
        raise InputError(
            f"--gate {taken.pop()} has the name of a class of areas. Give the gate another name."
        )
    return of_cells + of_areas


def with_gates(
    result: ImageResult, gates: Sequence[Gate], classes: Sequence[ObjectClass]
) -> ImageResult:
    """The result with its cells in the gates' classes. `classes` tell which objects are areas, and so stay."""
    if not gates:
        return result
    info, objects = result.info, result.objects.copy()
    is_cell = ~of_kind(objects, classes, "areas")
    cells = gated(objects[is_cell], gates, info.name)
    objects.loc[is_cell, ["class", "color"]] = cells[["class", "color"]]
    methods = f"Cells were classed by these gates: {'; '.join(map(str, gates))}."
    update = {
        "classes": classes_under(gates, classes),
        "gates": tuple(gates),
        "target": info.target
        if any(one.name == info.target and one.kind == "areas" for one in classes)
        else None,
        "methods": " ".join(filter(None, [info.methods, methods])),
        "flags": info.flags + _about_ungated(int(cells["class"].isna().sum()), len(cells)),
    }
    return replace(result, objects=objects, info=info.model_copy(update=update))


def _about_ungated(count: int, cells: int) -> list[Flag]:
    code = "many_ungated" if count > _MOST_UNGATED * cells else "few_ungated"
    message = (
        f"{count:,} of {cells:,} cells lack a measurement that a gate needs, so they have no class and are in no "
        "count. Gate by a measurement that every cell has."
    )
    return [Flag(code=code, message=message)] if count else []
