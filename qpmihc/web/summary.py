"""A case's numbers: for each snapshot, and pooled."""

from collections.abc import Sequence

import numpy as np

from qpmihc.core.errors import InputError
from qpmihc.spatial.shares import MIN_FIELDS, between_field_interval, verdict
from qpmihc.web.counting import require_classes
from qpmihc.web.identity import are_alike
from qpmihc.web.schema import Case, Member, ModelInfo, Numbers, Position, Summary, Tally

_WORDS = {
    "below": "Below {}%",
    "above": "At or above {}%",
    "undecided": "Could be either side of {}%",
    "too_few_fields": "No verdict on {}%",
}


def summarise(case: Case, model: ModelInfo) -> Summary:
    positive = case.positive or model.positive
    cutoffs = sorted(set(model.cutoffs_percent if case.cutoffs_percent is None else case.cutoffs_percent))
    _require_one_model([member.tally for member in case.snapshots], model, positive)
    tallies: list[Tally] = []
    rows = []
    for member in case.snapshots:
        row = _numbers(member.name, [member.tally], model, positive, cutoffs, is_pooled=False)
        row.included, doubts = _admission(member, tallies)
        row.notes += doubts
        rows.append(row)
        tallies += [member.tally] if row.included else []
    whole = _numbers(case.name, tallies, model, positive, cutoffs, is_pooled=True)
    whole.notes += _case_notes(whole, tallies, left_out=len(rows) - len(tallies))
    model_hash = case.snapshots[0].tally.model_hash
    return Summary(model=model.name, model_hash=model_hash, positive=positive, case=whole, snapshots=rows)


def _admission(member: Member, pooled: Sequence[Tally]) -> tuple[bool, list[str]]:
    """Whether a snapshot joins those already pooled, and the doubts about it. Only a copy cannot be insisted on."""
    tally = member.tally
    doubts = [flag.message for flag in tally.flags]
    if any(tally.fingerprint == other.fingerprint for other in pooled):
        return False, [*doubts, "This is the same picture as an earlier snapshot, so it counts once."]
    if is_repeat := any(are_alike(tally.likeness, other.likeness) for other in pooled):
        doubts.append("This seems to be the same field as an earlier snapshot. A field should count once.")
    # A scanner's file states its scale. Here it is chosen from a list, and the last objective's is easily left on.
    is_fit = not is_repeat and not any(flag.excludes or flag.code == "other_scale" for flag in tally.flags)
    return is_fit if member.included is None else member.included, doubts


def _require_one_model(tallies: Sequence[Tally], model: ModelInfo, positive: str | None) -> None:
    require_classes({positive} if positive else set(), model.named("cells"), model)
    for tally in tallies:
        if tally.model_hash != tallies[0].model_hash:
            raise InputError("These snapshots were analysed by different models. Analyse the older ones again.")
        fits = set(tally.blocks) == set(model.named("cells")) and set(tally.areas_mm2) == set(model.named("areas"))
        if not fits or len(set(map(len, tally.blocks.values()))) > 1:
            raise InputError(f"A tally does not fit the classes of {model.name}. Send it as the server gave it.")


def _numbers(
    name: str, tallies: Sequence[Tally], model: ModelInfo, positive: str | None, cutoffs: list[float], is_pooled: bool
) -> Numbers:
    by_field = {key: [sum(tally.blocks[key]) for tally in tallies] for key in model.named("cells")}
    counts = {key: sum(each) for key, each in by_field.items()}
    areas = {key: sum(tally.areas_mm2[key] for tally in tallies) for key in model.named("areas")}
    tissue = sum(tally.tissue_mm2 for tally in tallies)
    fields = sum(map(any, zip(*by_field.values(), strict=True)))
    percent, interval, positions = None, None, []
    if positive and fields:
        parts = by_field if is_pooled else tallies[0].blocks
        low, high = between_field_interval(parts[positive], np.sum(list(parts.values()), axis=0))
        percent = 100 * counts[positive] / sum(counts.values())
        interval = None if np.isnan(low) else (100 * low, 100 * high)
        positions = [_position(low, high, cutoff, fields if is_pooled else None) for cutoff in cutoffs]
    return Numbers(
        name=name,
        included=True,
        fields=fields,
        counts=counts,
        cells=sum(counts.values()),
        tissue_mm2=tissue,
        per_mm2={key: count / tissue if tissue else None for key, count in counts.items()},
        percent_of_tissue={key: 100 * area / tissue if tissue else None for key, area in areas.items()},
        positive_percent=percent,
        interval_percent=interval,
        positions=positions,
        notes=["No cells were counted."] if tallies and not fields else [],
    )


def _position(low: float, high: float, cutoff_percent: float, fields: int | None) -> Position:
    side = verdict(low, high, cutoff_percent / 100, fields)
    return Position(cutoff_percent=cutoff_percent, verdict=side, text=_WORDS[side].format(f"{cutoff_percent:g}"))


def _case_notes(whole: Numbers, tallies: Sequence[Tally], left_out: int) -> list[str]:
    notes = []
    if any(each.verdict == "too_few_fields" for each in whole.positions):
        notes.append(f"A verdict needs {MIN_FIELDS} fields with cells. Add {MIN_FIELDS - whole.fields} more.")
    if left_out:
        notes.append(f"Snapshots left out of the case: {left_out}.")
    if flagged := sum(bool(tally.flags) for tally in tallies):
        notes.append(f"Flagged snapshots that are counted in the case: {flagged}.")
    return notes
