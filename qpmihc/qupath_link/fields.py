"""The choices that several scripts offer."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from qpmihc.core.errors import InputError
from qpmihc.inputs.cases import case_of
from qpmihc.inputs.images import ImageInput
from qpmihc.models.folder import CARD, bundled_models
from qpmihc.qupath_link.forms import Field
from qpmihc.qupath_link.link import Link
from qpmihc.results.record import RECORD

BANDS = Field("bands", "Distance bands", {"no": "In the tables only", "yes": "Also draw them as annotations"})
_CASES_SHOWN = 200
_NAME_PATTERNS = {"^([^_]+)_": "The name, up to its first _", r"^(\S+) ": "The name, up to its first space"}


def scope_field(link: Link, with_selection: bool = False) -> Field:
    state, choices = link.state, {}
    if with_selection and state.selected and state.batch_size == 1:
        choices["selected"] = "The selected annotations"
    if state.current is not None:
        choices["image"] = "This image" if state.batch_size == 1 else "Each image of the batch"
    if state.project and state.batch_size == 1:
        choices["project"] = "The whole project"
    return Field("scope", "On", choices)


def model_field(key: str, label: str, home: Path, first: dict[str, str]) -> Field:
    names = [model.name for model in bundled_models()] + sorted(c.parent.name for c in home.glob(f"models/*/{CARD}"))
    return Field(key, label, first | {name: name for name in names}, editable=True, is_folder=True, required=True)


def results_field(link: Link, home: Path) -> Field:
    records = sorted(home.glob(f"*/*/{RECORD}"), key=lambda path: -path.stat().st_mtime)
    choices = {str(path.parent): path.parent.relative_to(home).as_posix() for path in records}
    return Field("results", "Result folder", choices, editable=True, is_folder=True, required=len(choices) != 1)


def case_field(images: Sequence[ImageInput]) -> Field:
    keys = {key: f"Metadata: {key}" for image in images for key in image.metadata}
    choices = {"": "Each image is a case", **keys, **_NAME_PATTERNS}
    return Field("case-key", "Cases", choices, editable=True, preview=lambda key: preview_cases(images, key))


def preview_cases(images: Sequence[ImageInput], key: str) -> str:
    cases, missed = defaultdict(list), []
    for image in images:
        try:
            cases[case_of(image, key)].append(image.label)
        except InputError:
            missed.append(image.label)
    lines = [f"{len(cases)} cases from {len(images)} images."]
    lines += [f"No case, so these would fail: {', '.join(missed)}"] * bool(missed)
    return "\n".join(lines + [f"{case}: {', '.join(names)}" for case, names in list(cases.items())[:_CASES_SHOWN]])
