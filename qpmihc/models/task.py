"""What the rest of the code may know of a task. Each task's record lies in `qpmihc/tasks`.

`qpmihc --help` loads the records, so they import nothing but this module and the standard library.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from qpmihc.models.card import ModelCard

MATCH_RADIUS_UM = 3.75
RGB = 3
"""The channels of a brightfield image."""


@dataclass(frozen=True)
class Lazy:
    """A function, named as `package.module:function`, that is imported only when it is called."""

    path: str

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return resolve_name(self.path)(*arguments, **options)


@dataclass(frozen=True)
class TrainOption:
    """An option that only some tasks' trainings have: `name` in Python, and `--name` on the command line."""

    name: str
    kind: type
    """bool, str, int, float or Path."""
    default: Any
    help: str
    metavar: str = ""
    choices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Task:
    """A kind of model: what it reads, what it finds, and how it learns."""

    name: str
    finds: str
    """In a pathologist's words, for a list to choose from."""
    geometry: Literal["points", "outlines", "cells", "compartments"]
    """`cells` are outlines with a `nucleus` within them. `compartments` divide the tissue among them."""
    outputs: Callable[[int], int]
    """The main network's channels, for a number of classes."""
    margin: int
    """How far beyond a chunk an object that starts in it can reach, in the model's pixels."""
    find: Lazy
    """From a `ChunkView` and a method's name to the chunk's pieces."""
    train: Lazy
    """From a `Dataset`, a `TrainingJob` and the `train_options` by name to a `TrainingResult`."""
    train_help: str
    """What `qpmihc train --help` says of it."""
    train_options: tuple[TrainOption, ...] = ()
    can_learn_classes: bool = False
    """Whether the main network may have a further channel for each class."""
    input_channels: int = RGB
    learns_from: Literal["dots", "pairs", "strokes"] = "dots"
    tidy: Lazy | None = None
    """From the areas, joined across chunks and on the model's grid, and its pixel size, to their final shapes."""
    maps: Lazy | None = None
    """From a function that runs a named network, and a method, to `virtual-stain`'s channels, from 0 to 1."""
    other_methods: Callable[["ModelCard"], tuple[str, ...]] = lambda card: ()
    """What `--method` can choose besides the default."""
    scores_a_share: bool = False
    """Whether the result is one class's share of the cells, which then gets a hot spot and fragments."""
    measures_stains: bool = False
    """Whether it measures haematoxylin and DAB, and so needs the slide's `Staining`."""
    measurements: Lazy | None = None
    """The names of its cells' measurements, by which a misspelt gate is refused before the run and not after it."""
    caveat: str = ""
    """What the methods text must say of every model of this task."""
    match_radius_um: float = MATCH_RADIUS_UM
    """How near its dot a cell must be found."""
    cases_of_doubt: int = 0
    """With this many held-out cases, training moves a threshold halfway to their best."""


def task_named(name: str) -> Task:
    """Raises ValueError for a name that no task has."""
    from qpmihc.tasks import TASKS

    if name not in TASKS:
        raise ValueError(f"{name!r} is none of the tasks {', '.join(TASKS)}")
    return TASKS[name]
