"""A case's numbers: for each snapshot, and pooled."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.spatial.shares import MIN_FIELDS, Share, pooled_share, verdict
from qpmihc.web.admission import Admission, admit
from qpmihc.web.counting import require_classes
from qpmihc.web.schema import Case, ModelInfo, Numbers, Position, Summary, Tally

_FEWEST_CELLS = 20
"""A field with fewer says next to nothing about the share, and does not count towards a verdict."""
_WORDS = {
    "below": "Below {}%",
    "above": "At or above {}%",
    "undecided": "Could be either side of {}%",
    "too_few_fields": "No verdict on {}%",
}


def summarise(case: Case, model: ModelInfo) -> Summary:
    """Each snapshot's numbers, and those of the pooled cells and areas of the snapshots that count."""
    positive = case.positive or model.positive
    own_cutoffs = model.cutoffs_percent if positive == model.positive else []
    cutoffs = sorted(set(own_cutoffs if case.cutoffs_percent is None else case.cutoffs_percent))
    tallies = [member.tally for member in case.snapshots]
    _require_one_model(tallies, model, positive)
    admissions = admit(case.snapshots)

    rows = []
    for member, admission in zip(case.snapshots, admissions, strict=True):
        row = _numbers(member.name, [member.tally], model, positive)
        row.positions = _positions(row, cutoffs)
        rows.append(_as_admitted(row, admission))

    pooled = [tally for tally, admission in zip(tallies, admissions, strict=True) if admission.is_pooled]
    whole = _numbers(case.name, pooled, model, positive)
    sizeable_fields = sum(_block_totals(tally).sum() >= _FEWEST_CELLS for tally in pooled)
    whole.positions = _positions(whole, cutoffs, sizeable_fields)
    whole.accepted = sorted({code for each in admissions if each.is_pooled for code in each.accepted})
    whole.notes += _case_notes(whole, rows, sizeable_fields)
    if not pooled:
        whole = _without_values(whole)
        whole.withheld_by = sorted({code for each in admissions for code in each.unsettled})
    return Summary(model=model.name, model_hash=tallies[0].model_hash, positive=positive, case=whole, snapshots=rows)


def _require_one_model(tallies: Sequence[Tally], model: ModelInfo, positive: str | None) -> None:
    require_classes({positive} if positive else set(), model.named("cells"), model)
    for tally in tallies:
        if tally.model_hash != tallies[0].model_hash:
            raise InputError("These snapshots were analysed by different models. Analyse the older ones again.")
        fits = set(tally.blocks) == set(model.named("cells")) and set(tally.areas_mm2) == set(model.named("areas"))
        if not fits or len(set(map(len, tally.blocks.values()))) > 1:
            raise InputError(f"A tally does not fit the classes of {model.name}. Send it as the server gave it.")


def _block_totals(tally: Tally) -> NDArray[np.int64]:
    return np.sum(list(tally.blocks.values()), axis=0, dtype=np.int64)


def _share(tallies: Sequence[Tally], positive: str) -> Share:
    positives = [count for tally in tallies for count in tally.blocks[positive]]
    totals = [count for tally in tallies for count in _block_totals(tally)]
    snapshots = [number for number, tally in enumerate(tallies) for _ in tally.blocks[positive]]
    return pooled_share(positives, totals, snapshots)


def _numbers(name: str, tallies: Sequence[Tally], model: ModelInfo, positive: str | None) -> Numbers:
    counts = {key: sum(sum(tally.blocks[key]) for tally in tallies) for key in model.named("cells")}
    areas_mm2 = {key: sum(tally.areas_mm2[key] for tally in tallies) for key in model.named("areas")}
    tissue_mm2 = sum(tally.tissue_mm2 for tally in tallies)
    fields = sum(_block_totals(tally).any() for tally in tallies)
    percent, interval = None, None
    if positive and fields:
        share = _share(tallies, positive)
        percent = 100 * share.value
        interval = None if np.isnan(share.low) else (100 * share.low, 100 * share.high)
    return Numbers(
        name=name,
        included=True,
        fields=fields,
        counts=dict(counts),
        cells=sum(counts.values()),
        tissue_mm2=tissue_mm2,
        per_mm2={key: count / tissue_mm2 if tissue_mm2 else None for key, count in counts.items()},
        percent_of_tissue={key: 100 * area / tissue_mm2 if tissue_mm2 else None for key, area in areas_mm2.items()},
        positive_percent=percent,
        interval_percent=interval,
        positions=[],
        notes=["No cells were counted."] if tallies and not fields else [],
    )


def _positions(numbers: Numbers, cutoffs_percent: list[float], fields: int | None = None) -> list[Position]:
    """Where the interval lies against each cutoff. Give `fields` for a case."""
    if numbers.positive_percent is None:
        return []
    low, high = numbers.interval_percent or (np.nan, np.nan)
    sides = {cutoff: verdict(low, high, cutoff, fields) for cutoff in cutoffs_percent}
    return [
        Position(cutoff_percent=cutoff, verdict=side, text=_WORDS[side].format(f"{cutoff:g}"))
        for cutoff, side in sides.items()
    ]


def _as_admitted(row: Numbers, admission: Admission) -> Numbers:
    row = _without_values(row) if admission.unsettled else row
    row.included, row.repeat = admission.is_pooled, admission.repeat
    row.withheld_by, row.accepted = admission.unsettled, admission.accepted
    row.notes += admission.notes
    return row


def _without_values(numbers: Numbers) -> Numbers:
    emptied = dict.fromkeys(["cells", "tissue_mm2", "positive_percent", "interval_percent"])
    by_class = {key: dict.fromkeys(getattr(numbers, key)) for key in ("counts", "per_mm2", "percent_of_tissue")}
    return numbers.model_copy(update={**emptied, **by_class, "positions": []})


def _case_notes(whole: Numbers, rows: Sequence[Numbers], sizeable_fields: int) -> list[str]:
    notes = []
    if any(each.verdict == "too_few_fields" for each in whole.positions):
        missing = MIN_FIELDS - sizeable_fields
        notes.append(f"A verdict needs {MIN_FIELDS} fields of {_FEWEST_CELLS} cells or more. Add {missing} more.")
    if left_out := sum(not row.included for row in rows):
        notes.append(f"Snapshots left out of the case: {left_out}.")
    if whole.accepted:
        notes.append(f"Flags that the user accepted: {', '.join(whole.accepted)}.")
    return notes
