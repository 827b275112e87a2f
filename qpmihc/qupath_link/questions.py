"""A script's choices: asked in a dialog and remembered, or given as `key=value`, as by the panel or `--args`."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from qpmihc.core.errors import InputError
from qpmihc.core.files import write_text
from qpmihc.core.flags import ACCEPTABLE, EFFECTS
from qpmihc.inputs.cases import case_of
from qpmihc.inputs.images import ImageInput
from qpmihc.qupath_link.link import Link
from qpmihc.qupath_link.models import offered_models
from qpmihc.results.record import RECORD

_CASES_SHOWN = 200
_NAME_PATTERNS = {
    "^([^_]+)_": "The name, up to its first _",
    r"^(\S+) ": "The name, up to its first space",
}
_NEXT_FLAG = re.compile(rf"\s*[,;]\s*(?=(?:{'|'.join(EFFECTS)})\b)")


class Cancelled(Exception):
    """The user closed the dialog."""


@dataclass(frozen=True)
class Question:
    key: str
    label: str = ""
    """A question with none is left out of the dialog."""
    choices: dict[str, str] = field(default_factory=dict)
    """Each value, with the words that the dialog shows for it. The first is the default."""
    editable: bool = True
    is_folder: bool = False
    required: bool = False
    """Whether it must be given where there is no dialog."""
    remembered: bool = True
    repeatable: bool = False
    """Whether it may be given several times. The values are then joined by semicolons."""
    preview: Callable[[str], str] | None = None

    def described(self, value: str) -> dict:
        """As `groovy/shared/Window.groovy` reads it."""
        previews = (
            {own: self.preview(own) for own in [*self.choices, value]} if self.preview else None
        )
        about = {
            "key": self.key,
            "label": self.label,
            "choices": self.choices,
            "editable": self.editable,
        }
        return about | {"value": value, "isFolder": self.is_folder, "previews": previews}


def choose(
    link: Link, title: str, questions: Sequence[Question], once: bool = False
) -> dict[str, str]:
    """The answers by key. In "Run for project" the first image asks for all, unless the script runs only `once`."""
    state = link.state
    if state.args or not state.gui:
        answers = _defaults(questions) | from_arguments(state.args, questions)
    elif state.batch_index > 0 and not once:
        return link.batch.answers or last_answers(link, questions)
    else:
        answers = link.batch.answers = _ask(link, title, questions)
    if state.gui:
        kept = {one.key: answers[one.key] for one in questions if one.label and one.remembered}
        write_text(_memory(link), json.dumps(_recalled(link) | kept, indent=2))
    return answers


def _ask(link: Link, title: str, questions: Sequence[Question]) -> dict[str, str]:
    """A rule that was typed is shown once more, with its preview."""
    answers = last_answers(link, questions)
    while True:
        shown = [one.described(answers[one.key]) for one in questions if one.label]
        if (given := link.call("ask", title=title, questions=shown)) is None:
            raise Cancelled
        answers |= {key: (value or "").strip() for key, value in given.items()}
        if all(answers[one["key"]] in one["previews"] for one in shown if one["previews"]):
            return answers


def _defaults(questions: Sequence[Question]) -> dict[str, str]:
    return {one.key: next(iter(one.choices), "") for one in questions}


def last_answers(link: Link, questions: Sequence[Question]) -> dict[str, str]:
    """The defaults, or what any script was last told in this project: all share one rule for the cases."""
    kept = _recalled(link)
    known = (one for one in questions if one.label and one.remembered and one.key in kept)
    return _defaults(questions) | {
        one.key: kept[one.key] for one in known if one.editable or kept[one.key] in one.choices
    }


def _memory(link: Link) -> Path:
    return link.home / "choices" / "run.json"


def _recalled(link: Link) -> dict[str, str]:
    with suppress(OSError, ValueError, AttributeError):
        return {key: str(value) for key, value in json.loads(_memory(link).read_bytes()).items()}
    return {}


def from_arguments(arguments: Sequence[str], questions: Sequence[Question]) -> dict[str, str]:
    by_key = {one.key: one for one in questions}
    given: dict[str, str] = {}
    for argument in arguments:
        key, equals, value = (part.strip() for part in argument.partition("="))
        if not equals or key not in by_key:
            keys = ", ".join(by_key)
            raise InputError(
                f"--args '{argument}' is not understood. Give KEY=VALUE, with one of: {keys}."
            )
        if not (by_key[key].editable or value in by_key[key].choices):
            raise InputError(
                f"--args '{argument}': here {key} can be {', '.join(by_key[key].choices)}."
            )
        given[key] = f"{given[key]}; {value}" if key in given and by_key[key].repeatable else value
    for one in questions:
        if one.required and not given.get(one.key):
            raise InputError(
                f"Give --args {one.key}=..., such as {', '.join(one.choices) or 'a folder'}."
            )
    return given


BANDS = Question(
    "bands",
    "Distance bands",
    {"no": "In the tables only", "yes": "Also draw them as annotations"},
    editable=False,
)
ACCEPT = Question(
    "accept",
    "Accept flags",
    {"": "None: withhold doubtful numbers"} | {code: code for code in ACCEPTABLE},
    remembered=False,
    repeatable=True,
)


def accepted_flags(answer: str) -> tuple[str, ...]:
    """Each as `CODE` or `CODE=NAME`. A name may hold a comma."""
    return tuple(_NEXT_FLAG.split(answer)) if answer else ()


def scope_question(link: Link, with_selection: bool = False) -> Question:
    """A selection is the default whenever there is one."""
    state, choices = link.state, {}
    if with_selection and state.selected:
        choices["selected"] = "The selected annotations"
    if state.current is not None:
        choices["image"] = "This image" if state.batch_size == 1 else "Each image of the batch"
    if state.project and state.batch_size == 1:
        choices["project"] = "The whole project"
    if with_selection and "scope=again" in state.args:
        choices["again"] = "The regions of this image that were analysed last"
    if "selected" in choices and not (state.gui and state.batch_size == 1):
        choices["selected"] = choices.pop("selected")  # unless nobody is looking at it
    return Question(
        "scope",
        "On",
        choices,
        editable=False,
        remembered=not choices.keys() & {"selected", "again"},
    )


def model_question(link: Link, key: str = "model", label: str = "Model") -> Question:
    return Question(
        key,
        label,
        {name: name for name in offered_models(link.home)},
        is_folder=True,
        required=True,
    )


def compartments_question(link: Link) -> Question:
    """It is in the dialog once the project has a regions model."""
    models = {
        name: name for name, model in offered_models(link.home).items() if model.card.divides_tissue
    }
    return Question(
        "roi-model", "Compartments" if models else "", {"": "None"} | models, is_folder=True
    )


def results_question(link: Link) -> Question:
    """The latest result is the default."""
    records = sorted(link.home.glob(f"*/*/{RECORD}"), key=lambda path: -path.stat().st_mtime)
    choices = {str(path.parent): path.parent.relative_to(link.home).as_posix() for path in records}
    return Question(
        "results",
        "Result folder",
        choices,
        is_folder=True,
        required=len(choices) != 1,
        remembered=False,
    )


def case_question(images: Sequence[ImageInput]) -> Question:
    keys = {key: f"Metadata: {key}" for image in images for key in image.metadata}
    choices = {"": "Each image is a case", **keys, **_NAME_PATTERNS}
    return Question("case-key", "Cases", choices, preview=lambda key: preview_cases(images, key))


def preview_cases(images: Sequence[ImageInput], key: str) -> str:
    cases, missed = defaultdict(list), []
    for image in images:
        try:
            cases[case_of(image, key)].append(image.label)
        except InputError:
            missed.append(image.label)
    lines = [f"{len(cases)} cases from {len(images)} images."]
    if missed:
        lines.append(f"No case, so these would fail: {', '.join(missed)}")
    return "\n".join(
        lines
        + [f"{case}: {', '.join(names)}" for case, names in list(cases.items())[:_CASES_SHOWN]]
    )
