"""Which of a case's snapshots are pooled: not the unfit, not the unticked, and no cell twice."""

from collections.abc import Sequence
from dataclasses import dataclass

import shapely

from qpmihc.core.flags import ACCEPTABLE, Flag, parse_accepted, unsettled
from qpmihc.web.repeats import Overlap, overlaps
from qpmihc.web.schema import Member, Repeat, Tally

SAME_FIELD = "same_field"

_CLEARLY_SHARPER = 1.06
"""Two takes in the same focus differ by about 3%."""
_CLEARLY_MORE_READABLE = 0.1
_MOST_SHARED = 0.6
"""Of a field that shares more of its cells, too little is left to count as another field."""
_CELL_RADIUS_UM = 3.0


@dataclass
class Admission:
    """Whether a snapshot is pooled, and why not."""

    unsettled: list[Flag]
    """The flags that withhold its numbers and, if it is pooled, the case's."""
    accepted: list[str]
    """The codes of those that would, had the user not accepted them."""
    notes: list[str]
    is_pooled: bool = False
    repeat: Repeat | None = None


def admit(members: Sequence[Member]) -> list[Admission]:
    """One admission for each snapshot. Of two that show the same cells the clearly better counts, else the first."""
    admissions = [_judge_flags(member) for member in members]
    ticked = [index for index, member in enumerate(members) if member.included is not False]
    candidates = [
        index for index in ticked if not any(flag.excludes for flag in admissions[index].unsettled)
    ]
    shared = overlaps({index: members[index].tally for index in candidates})
    outdone = {own for own, other in shared if _is_better(members[other].tally, members[own].tally)}
    pooled: list[int] = []
    for index in sorted(candidates, key=lambda index: (index in outdone, index)):
        member, admission = members[index], admissions[index]
        copy = next(
            (
                other
                for other in pooled
                if members[other].tally.fingerprint == member.tally.fingerprint
            ),
            None,
        )
        twin = next((other for other in pooled if (index, other) in shared), None)
        if copy is not None:
            admission.notes.append(
                f"This is the same picture as {_name(members, copy)}, so it counts once."
            )
        elif twin is not None and not member.included:
            overlap = shared[index, twin]
            admission.repeat = Repeat(of=twin, outline=_shared_outline(member, overlap))
            admission.notes.append(_repeat_note(overlap, _name(members, twin)))
        else:
            if twin is not None:
                admission.accepted.append(SAME_FIELD)
                admission.notes.append(
                    f"Accepted by the user: cells that {_name(members, twin)} shows count twice."
                )
            admission.is_pooled = True
            pooled.append(index)
    return admissions


def _is_better(take: Tally, other: Tally) -> bool:
    """Whether one take of a field has clearly less that is unreadable than another or, failing that, is sharper."""
    gain = _unreadable_share(other) - _unreadable_share(take)
    if abs(gain) > _CLEARLY_MORE_READABLE:
        return gain > 0
    return take.sharpness > _CLEARLY_SHARPER * other.sharpness


def _unreadable_share(tally: Tally) -> float:
    return (
        tally.unreadable_mm2 / (tally.unreadable_mm2 + tally.tissue_mm2)
        if tally.unreadable_mm2
        else 0.0
    )


def _judge_flags(member: Member) -> Admission:
    flags = member.tally.flags
    accepted = ACCEPTABLE if member.included else parse_accepted(member.accept)
    admission = Admission(unsettled(flags, accepted, member.name), accepted=[], notes=[])
    for flag in flags:
        if flag in admission.unsettled:
            admission.notes.append(f"Numbers are withheld. {flag.message}")
        elif flag.withholds:
            admission.accepted.append(flag.code)
            admission.notes.append(f"Accepted by the user: {flag.message}")
        else:
            admission.notes.append(flag.message)
    return admission


def _name(members: Sequence[Member], index: int) -> str:
    return members[index].name or f"snapshot {index + 1}"


def _repeat_note(overlap: Overlap, other_name: str) -> str:
    if overlap.share > _MOST_SHARED:
        return f"This is the same field as {other_name}, and a field counts once."
    return f"About {overlap.share:.0%} of these cells are also in {other_name}, and a cell counts once."


def _shared_outline(member: Member, overlap: Overlap) -> list[tuple[float, float]] | None:
    """Round the shared cells, in the snapshot's pixels."""
    if overlap.share > _MOST_SHARED:
        return None
    outline = shapely.multipoints(overlap.centres).convex_hull.buffer(_CELL_RADIUS_UM, quad_segs=1)
    corners = shapely.get_coordinates(outline)[:-1] / member.tally.pixel_size_um
    return [(x, y) for x, y in corners.round(1).tolist()]
