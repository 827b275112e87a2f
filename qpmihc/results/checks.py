"""What the measurements themselves give reason to doubt."""

from collections.abc import Iterator

import numpy as np

from qpmihc.core.flags import Flag
from qpmihc.core.regions import UNCLASSIFIED
from qpmihc.results.arrangement import Arrangement
from qpmihc.results.tallies import Tally, pool
from qpmihc.spatial.censoring import is_censored

POSITIVE = "Positive"
FEWEST_CELLS = 100

_MOST_CENSORED = 0.5
_SCARCE_TARGET = 0.005
_FRAGMENT_GAP, _FRAGMENT_ODDS, _FRAGMENT_EFFECT = 0.05, 2.0, 0.005
"""A fragment stands out if its share is this far from the rest's, by this odds ratio, and moves the whole this much."""


def doubts(arranged: Arrangement, pools: list[Tally]) -> list[Flag]:
    whole = pool({key: values for key, values in tally.items() if _is_needed(key, arranged)} for tally in pools)
    return [
        *_unknown_classes(arranged),
        *_thin_evidence(arranged, whole),
        *_scarce_target(arranged, whole),
        *(flag for tally in pools for flag in _unlike_fragments(arranged, tally)),
    ]


def featured_class(names: list[str]) -> str:
    """The class whose share a `cells` model is for."""
    return next((name for name in names if POSITIVE.casefold() in name.casefold()), names[0])


def _is_needed(key: tuple[str, ...], arranged: Arrangement) -> bool:
    return key[0] in ("area", "covered", "blocks", "border") or (key[0] == "distance" and key[2] == arranged.target)


def _unknown_classes(arranged: Arrangement) -> Iterator[Flag]:
    if len(others := arranged.result.objects["class"][~(arranged.is_cell | arranged.is_area)].fillna(UNCLASSIFIED)):
        counts = others[~others.str.endswith("*")].value_counts()
        if len(counts) and not arranged.result.info.is_imported:
            listed = ", ".join(f"{count} {name}" for name, count in counts.items())
            yield Flag(
                code="other_classes", message=f"Objects of a class that the model lacks are not counted: {listed}."
            )


def _thin_evidence(arranged: Arrangement, whole: Tally) -> Iterator[Flag]:
    if (cells := int(whole.get(("blocks",), np.zeros(0)).sum())) < FEWEST_CELLS:
        yield Flag(code="few_cells", message=f"The regions hold only {cells} cells, so shares and medians are rough.")
    if arranged.target and not arranged.has[arranged.target].any():
        yield Flag(code="no_target", message=f"There is no {arranged.target}, so no cell has a distance to it.")
    elif keys := [key for key in whole if key[0] == "distance" and key[1] in arranged.cell_names]:
        censored = np.concatenate([is_censored(whole[key], whole["border", key[1]]) for key in keys])
        if censored.sum() > _MOST_CENSORED * len(censored):
            yield Flag(
                code="mostly_censored",
                message=f"{censored.mean():.0%} of the cells are nearer to the image's edge or to unanalysed tissue "
                f"than to {arranged.target}, so their distances may be too long. Analyse a larger region.",
            )


def _scarce_target(arranged: Arrangement, whole: Tally) -> Iterator[Flag]:
    """In a tumour that lacks the marker, a few brown specks would give every cell a distance."""
    covered_um2 = whole.get(("covered", arranged.target or ""), [0.0])[0]
    if covered_um2 and (share := covered_um2 / max(whole["area",][1], covered_um2)) < _SCARCE_TARGET:
        yield Flag(
            code="scarce_target",
            message=f"{arranged.target} covers only {share:.2%} of the tissue, so the distances to it rest on a few small "
            "objects. Check that they are real, and delete those that are not.",
        )


def _unlike_fragments(arranged: Arrangement, tally: Tally) -> Iterator[Flag]:
    """An on-slide control is a piece of tissue of its own, with a share of its own."""
    if ("fragments",) not in tally or not arranged.cell_names:
        return
    name = featured_class(arranged.cell_names)
    hits, (_, x_um, y_um, cells) = tally["fragments", name], tally["fragments",].reshape(-1, 4).T
    with np.errstate(divide="ignore", invalid="ignore"):
        own, rest, whole = hits / cells, (hits.sum() - hits) / (cells.sum() - cells), hits.sum() / cells.sum()
        odds = np.abs(np.log(own / (1 - own) * (1 - rest) / rest))
    stands_out = (np.abs(own - rest) >= _FRAGMENT_GAP) & (odds >= np.log(_FRAGMENT_ODDS))
    matters = (np.minimum(cells, cells.sum() - cells) >= FEWEST_CELLS) & (np.abs(whole - rest) >= _FRAGMENT_EFFECT)
    if (stands_out & matters).any():
        at = int(np.argmax(np.where(stands_out & matters, np.abs(own - rest) + 1e-6 * own, -1)))
        yield Flag(
            code="possible_control",
            message=f"Fragment {at + 1}, at x = {x_um[at]:,.0f} µm, y = {y_um[at]:,.0f} µm, is {own[at]:.1%} {name} "
            f"and the rest of the tissue {rest[at]:.1%}; the tables pool them, to {whole:.1%}. If either is a control, "
            "draw an Ignore* annotation round it and run again. fragments.csv gives each fragment's share.",
        )
