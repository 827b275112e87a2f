"""`model.json`: everything about a model but its weights."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from qpmihc.core.classes import ObjectClass
from qpmihc.core.scoring import Scoring
from qpmihc.models.appearance import Appearance
from qpmihc.models.task import Task, task_named

FORMAT_VERSION = 1
MAIN = "main"
"""The network that a model uses by default."""

DEFAULT_METHOD = "default"


class NetworkSpec(BaseModel):
    architecture: str
    options: dict[str, Any]
    """The arguments of the architecture's constructor."""


class Stains(BaseModel):
    """How each stain looks on the slide, as `#rrggbb`."""

    of_classes: list[str]
    counterstain: str
    glass: str


class Fluorophore(BaseModel):
    """A real channel that a stain model predicts, on a scale from 0 to 1."""

    name: str
    full_scale: float = Field(gt=0)
    """The intensity that is 1."""
    threshold: float
    """Above this, a pixel is stained."""
    regression: tuple[float, float, float, float]
    """The baseline to beat: weights of red, green and blue from 0 to 1, and a constant."""
    is_nuclear: bool = False
    is_reliable: bool = False


class Training(BaseModel):
    """What the model learned from. It holds no image names: they can identify patients, and models are shared."""

    images: int = 0
    cases: int = 0
    dots: dict[str, int] = {}
    strokes: list[str] = []
    """A key of each area annotation that taught it, so that a run does not take them for regions."""
    dots_are_guessed: bool = False
    """Whether the dots came from the stains' colours, and not from anyone's judgement."""
    steps: int = 0
    """The steps that led to these weights. They are fewer than planned if later ones did no good."""
    planned_steps: int = 0
    is_finished: bool = True
    """False if the training was stopped, or still runs."""
    seed: int = 0
    started_from: str | None = None
    pretrained_as: str | None = None
    """The general model whose weights it began with, which knew none of its classes."""


class ModelCard(BaseModel):
    format_version: int = FORMAT_VERSION
    name: str
    task: str
    description: str = ""
    classes: list[ObjectClass] = Field(min_length=1)
    target: str | None = None
    """The tumour class, to which distances are measured."""
    denominator: str = ""
    """Which cells were dotted, and so what a share is a share of."""
    pixel_size_um: float = Field(gt=0)
    color_policy: Literal["stored"] = "stored"
    """Pixels are used as stored in the file, in training and in use: no ICC profile is applied."""
    stains: Stains | None = None
    channels: list[Fluorophore] = []
    """Of a stain model: one for each class, whose name says that it is predicted."""
    networks: dict[str, NetworkSpec]
    thresholds: dict[str, Annotated[float, Field(gt=0, lt=1)]] = {}
    """The least confidence of an object of each class."""
    peak_distance_um: float = 3.0
    """Of two cell centres this near, only the stronger counts."""
    scoring: Scoring | None = None
    """How its cells are graded by their DAB."""
    training: Training = Training()
    appearance: Appearance | None = None
    validation: dict[str, float] = {}
    """Scores on images that were held out of training."""

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        """Users edit thresholds by hand, and a misspelt class would fall back to another value unnoticed."""
        if unknown := {*self.thresholds, self.target} - {*self.class_names, None}:
            raise ValueError(
                f"{unknown.pop()} is none of the classes {', '.join(self.class_names)}"
            )
        if MAIN not in self.networks:
            raise ValueError(f"there is no network named {MAIN}")
        usual = self.traits.outputs(len(self.classes))
        most = usual + len(self.classes) if self.traits.can_learn_classes else usual
        if self.networks[MAIN].options.get("outputs") not in (usual, most):
            raise ValueError(f"the network's outputs are not those of {len(self.classes)} classes")
        return self

    def is_predictable(self, code: int) -> bool:
        """Whether a stain model's class passed validation. A marker of cells needs the nuclei to have passed too."""
        nuclei_passed = all(channel.is_reliable for channel in self.channels if channel.is_nuclear)
        return self.channels[code].is_reliable and (
            nuclei_passed or self.classes[code].kind == "areas"
        )

    def after_steps(self, steps: int) -> Self:
        return self.model_copy(
            update={"training": self.training.model_copy(update={"steps": steps})}
        )

    @property
    def class_names(self) -> list[str]:
        return [each.name for each in self.classes]

    @property
    def has_class_maps(self) -> bool:
        """Whether a task that need not learn classes has done so."""
        return bool(self.networks[MAIN].options["outputs"] > self.traits.outputs(len(self.classes)))

    @property
    def traits(self) -> Task:
        return task_named(self.task)

    @property
    def divides_tissue(self) -> bool:
        return self.traits.geometry == "compartments"

    @property
    def methods(self) -> list[str]:
        return [DEFAULT_METHOD, *self.traits.other_methods(self)]
