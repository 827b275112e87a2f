"""Annotations from a neighbouring section, brought into an image of a project."""

import uuid

from qpmihc.alignment.job import OVERLAY_NAME, held_back, register_images
from qpmihc.core.errors import InputError
from qpmihc.core.objects import Objects
from qpmihc.core.progress import say
from qpmihc.inputs.images import ImageInput
from qpmihc.qupath.cache import file_state
from qpmihc.qupath.project import open_project
from qpmihc.qupath_link.delivery import read_data
from qpmihc.qupath_link.link import Link
from qpmihc.qupath_link.outcome import Outcome
from qpmihc.qupath_link.parcel import Parcel
from qpmihc.qupath_link.questions import Question, choose
from qpmihc.qupath_link.write_back import Writer


def carry_annotations(link: Link) -> Outcome:
    """The script: from another image of the project to the open one."""
    (target,) = link.images(only_current=True)
    others = {image.key: image for image in link.images() if image.key != target.key}
    if target.project is None or not others:
        raise InputError(
            "Put both images in one QuPath project, open the one that needs the annotations, and try again."
        )
    if link.state.batch_size > 1:
        raise InputError(
            "Each image has its own neighbour, so run this script on one image at a time."
        )
    labels = {key: image.label for key, image in others.items()}
    questions = [
        Question("from", "Take them from", labels, editable=not link.state.gui, required=True),
        Question(
            "control-points",
            "Control points",
            {"": "None: align automatically", "Landmark": "Landmark"},
        ),
    ]
    folder, chosen = link.home / "registration", choose(link, "Carry annotations", questions)
    sources = [image for image in others.values() if chosen["from"] in (image.key, image.name)]
    if len(sources) != 1:
        raise InputError(
            f"{len(sources)} other images are named {chosen['from']}. Give one image's name or entry number."
        )
    out = folder / f"{sources[0].key}-to-{target.key}"
    images = link.as_it_stands(target), link.as_it_stands(sources[0])
    carried, unmatched = register_images(*images, out, chosen["control-points"] or None, warp=False)
    parcel = link.deliver(target, lambda current: _parcel(carried, current))
    assert parcel is not None
    doubts = [held_back(unmatched, out)] if len(unmatched) else []
    return Outcome(
        [
            _outcome(carried, parcel, target),
            *doubts,
            f"Check them by eye, and look at {out / OVERLAY_NAME}.",
        ]
    )


def write_carried(carried: Objects, target: ImageInput) -> None:
    """The command: into a closed project."""
    assert target.entry is not None
    state = file_state(target.entry.data_path)
    parcel = _parcel(carried, target)
    if len(parcel.add):
        Writer(open_project(str(target.project))).write(target.entry, parcel, state)
    say(_outcome(carried, parcel, target))


def _parcel(carried: Objects, target: ImageInput) -> Parcel:
    """What was carried before is known by its id and left alone, since the user may have edited it."""
    assert target.entry is not None
    present = read_data(target.entry).objects
    # Not ids of ours: these must count as drawn regions.
    seeds = carried["id"].fillna(carried.geometry.to_wkt())
    ids = [str(uuid.uuid5(uuid.NAMESPACE_OID, f"{seed} carried")) for seed in seeds]
    add = carried.assign(id=ids, parent_id=None).astype(
        {"id": seeds.dtype, "parent_id": seeds.dtype}
    )
    return Parcel(len(present), add=add[~add["id"].isin(present["id"])])


def _outcome(carried: Objects, parcel: Parcel, target: ImageInput) -> str:
    kept = len(carried) - len(parcel.add)
    earlier = (
        f" {kept} carried earlier are left as they are: delete them to carry them again."
        if kept
        else ""
    )
    return f"Added {len(parcel.add)} annotation(s) to {target.label}.{earlier}"
