"""A case's numbers: for each snapshot, and pooled."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.flags import ACCEPTABLE, Family, Flag, is_withheld
from qpmihc.core.scoring import POSITIVE, h_score
from qpmihc.spatial.shares import MIN_FIELDS, Share, pooled_share, verdict
from qpmihc.web.admission import admit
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
        row.included, row.repeat, row.accepted = (
            admission.is_pooled,
            admission.repeat,
            admission.accepted,
        )
        row.notes += admission.notes
        _withhold(row, admission.unsettled, positive)
        rows.append(row)

    pooled = [
        tally for tally, admission in zip(tallies, admissions, strict=True) if admission.is_pooled
    ]
    whole = _numbers(case.name, pooled, model, positive)
    sizeable_fields = sum(_block_totals(tally).sum() >= _FEWEST_CELLS for tally in pooled)
    whole.positions = _positions(whole, cutoffs, sizeable_fields)
    whole.accepted = sorted(
        {code for each in admissions if each.is_pooled for code in each.accepted}
    )
    # With nothing left to pool, the case's row says why it is empty.
    in_doubt = [
        flag for each in admissions if each.is_pooled or not pooled for flag in each.unsettled
    ]
    _withhold(whole, in_doubt, positive)
    whole.notes += _case_notes(whole, rows, sizeable_fields)
    return Summary(
        model=model.name,
        model_hash=tallies[0].model_hash,
        positive=positive,
        thresholds=tallies[0].thresholds,
        case=whole,
        snapshots=rows,
    )


def _require_one_model(tallies: Sequence[Tally], model: ModelInfo, positive: str | None) -> None:
    require_classes({positive} if positive else set(), model.named("cells"), model)
    for tally in tallies:
        if tally.model_hash != tallies[0].model_hash:
            raise InputError(
                "These snapshots were analysed by different models. Analyse the older ones again."
            )
        if tally.thresholds != tallies[0].thresholds:
            raise InputError(
                "These snapshots were graded by different thresholds. Give them all the same."
            )
        fits = set(tally.blocks) == set(model.named("cells")) and set(tally.areas_mm2) == set(
            model.named("areas")
        )
        lacks_grades = model.scoring and not tally.grades
        if not fits or lacks_grades or len(set(map(len, tally.blocks.values()))) > 1:
            raise InputError(
                f"A tally does not fit the classes of {model.name}. Send it as the server gave it."
            )


def _block_totals(tally: Tally) -> NDArray[np.int64]:
    return np.sum(list(tally.blocks.values()), axis=0, dtype=np.int64)


def _share(tallies: Sequence[Tally], positive: str) -> Share:
    positives = [count for tally in tallies for count in tally.blocks[positive]]
    totals = [count for tally in tallies for count in _block_totals(tally)]
    snapshots = [number for number, tally in enumerate(tallies) for _ in tally.blocks[positive]]
    return pooled_share(positives, totals, snapshots)


def _numbers(
    name: str, tallies: Sequence[Tally], model: ModelInfo, positive: str | None
) -> Numbers:
    counts = {key: sum(sum(tally.blocks[key]) for tally in tallies) for key in model.named("cells")}
    areas_mm2 = {
        key: sum(tally.areas_mm2[key] for tally in tallies) for key in model.named("areas")
    }
    tissue_mm2 = sum(tally.tissue_mm2 for tally in tallies)
    fields = sum(bool(_block_totals(tally).any()) for tally in tallies)
    percent, interval = None, None
    if positive and fields:
        share = _share(tallies, positive)
        percent = 100 * share.value
        interval = None if np.isnan(share.low) else (100 * share.low, 100 * share.high)
    by_grade, score = None, None
    if model.scoring and fields:
        shares = np.sum([tally.grades or () for tally in tallies], axis=0) / sum(counts.values())
        by_grade, score = tuple(100 * shares[1:]), h_score(shares)
    return Numbers(
        name=name,
        included=True,
        fields=fields,
        counts={key: count if tallies else None for key, count in counts.items()},
        cells=sum(counts.values()) if tallies else None,
        tissue_mm2=tissue_mm2,
        unreadable_mm2=sum(tally.unreadable_mm2 for tally in tallies),
        per_mm2={key: count / tissue_mm2 if tissue_mm2 else None for key, count in counts.items()},
        percent_of_tissue={
            key: 100 * area / tissue_mm2 if tissue_mm2 else None for key, area in areas_mm2.items()
        },
        positive_percent=percent,
        interval_percent=interval,
        positions=[],
        percent_by_grade=by_grade,
        h_score=score,
        notes=["No cells were counted."] if tallies and not fields else [],
    )


def _positions(
    numbers: Numbers, cutoffs_percent: list[float], fields: int | None = None
) -> list[Position]:
    """Where the interval lies against each cutoff. Give `fields` for a case."""
    if numbers.positive_percent is None:
        return []
    low, high = numbers.interval_percent or (np.nan, np.nan)
    sides = {cutoff: verdict(low, high, cutoff, fields) for cutoff in cutoffs_percent}
    return [
        Position(cutoff_percent=cutoff, verdict=side, text=_WORDS[side].format(f"{cutoff:g}"))
        for cutoff, side in sides.items()
    ]


def _withhold(numbers: Numbers, flags: Sequence[Flag], positive: str | None) -> None:
    """Empty what these unsettled flags would empty in `cases.csv`."""
    by_class: list[tuple[Family, dict]] = [
        ("counts", numbers.counts),
        ("densities", numbers.per_mm2),
        ("densities", numbers.percent_of_tissue),
    ]
    for family, values in by_class:
        values.update({name: None for name in values if is_withheld(flags, family, [name])})
    if is_withheld(flags, "counts"):
        numbers.cells = None
    if is_withheld(flags, "densities"):
        numbers.tissue_mm2 = numbers.unreadable_mm2 = None
    if positive and is_withheld(flags, "shares", [positive]):
        numbers.positive_percent, numbers.interval_percent, numbers.positions = None, None, []
    if is_withheld(flags, "shares", [POSITIVE]):
        numbers.percent_by_grade = numbers.h_score = None
    numbers.withheld_by = sorted({flag.code for flag in flags})
    numbers.acceptable = [code for code in numbers.withheld_by if code in ACCEPTABLE]


def _case_notes(whole: Numbers, rows: Sequence[Numbers], sizeable_fields: int) -> list[str]:
    notes = []
    if any(each.verdict == "too_few_fields" for each in whole.positions):
        missing = MIN_FIELDS - sizeable_fields
        notes.append(
            f"A verdict needs {MIN_FIELDS} fields of {_FEWEST_CELLS} cells or more. Add {missing} more."
        )
    if left_out := sum(not row.included for row in rows):
        notes.append(f"Snapshots left out of the case: {left_out}.")
    if whole.withheld_by:
        names = (
            ", ".join(row.name for row in rows if row.withheld_by and row.included)
            or "each snapshot"
        )
        notes.append(f"Numbers are withheld. See the flags of {names}.")
    if whole.accepted:
        notes.append(f"Flags that the user accepted: {', '.join(whole.accepted)}.")
    return notes
