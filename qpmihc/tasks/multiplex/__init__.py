"""The `multiplex` task: outlines of single cells and of nests, with the amount of each stain in them."""

from qpmihc.models.card import NEAREST_COLOR, PAPER_METHODS, ModelCard
from qpmihc.models.task import Lazy, Task


def _other_methods(card: ModelCard) -> tuple[str, ...]:
    return (*PAPER_METHODS, NEAREST_COLOR) if "colorae" in card.networks else (NEAREST_COLOR,)


TASK = Task(
    name="multiplex",
    finds="Outlines, for several chromogens",
    geometry="outlines",
    # Centres; background and classes; then the classes' stains, the counterstain and the background.
    outputs=lambda classes: 1 + (1 + classes) + (classes + 2),
    margin=64,
    find=Lazy("qpmihc.tasks.multiplex.find:find"),
    train=Lazy("qpmihc.tasks.multiplex.train:train_multiplex"),
    maps=Lazy("qpmihc.tasks.multiplex.find:concentration_maps"),
    other_methods=_other_methods,
    match_radius_um=5.0,
)
