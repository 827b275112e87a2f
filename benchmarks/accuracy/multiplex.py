"""`train multiplex` with default settings: python -m benchmarks.accuracy.multiplex [PART ...]

The pdac-6plex dots are model-labelled, and no person has checked them.
"""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import shapely
from qpmihc.sample_projects.tissue import SIX_STAINS, draw_tissue

from benchmarks.accuracy.common import run_parts, tallies, trained
from benchmarks.common import print_table, shared
from qpmihc.core.classes import ObjectClass, to_hex
from qpmihc.core.geometry import centroids, union_of
from qpmihc.core.objects import make_objects
from qpmihc.evaluation.matching import match_points
from qpmihc.evaluation.scorer import ImageCounts, Scorer
from qpmihc.inference.engine import detect
from qpmihc.inputs.labels import LabelledImage, read_labelled
from qpmihc.models.folder import Model, load_model
from qpmihc.slides.array import ArraySlide
from qpmihc.training.artefacts import add_artefact

FOLDS = 5
PIXEL_SIZE_UM = 0.274
SCORER = Scorer(SIX_STAINS, radius_um=5.0)
LYMPHOCYTES = ["CD3", "CD4", "CD8", "CD20"]
# As the multiplex paper's authors give them.
COLORS = {
    "K17": (151, 82, 62),
    "CD8": (118, 62, 151),
    "CD16": (30, 30, 30),
    "CD4": (62, 147, 151),
    "CD3": (165, 168, 45),
    "CD20": (174, 38, 75),
}
HEADER = [
    "",
    "Paper's mean F1",
    "One to one, lymphocytes",
    *(f"One to one, {name}" for name in [*LYMPHOCYTES, "CD16"]),
]


def real_fields() -> list[LabelledImage]:
    return read_labelled(shared() / "data" / "pdac-6plex", PIXEL_SIZE_UM)


def score_row(
    label: str, counted: Sequence[ImageCounts], lymphocytes: Sequence[str] = LYMPHOCYTES
) -> list:
    table = SCORER.by_class(counted).set_index("class")
    scored = [*lymphocytes, "CD16"]
    paper = (
        table["disc F1"].mean() if lymphocytes is LYMPHOCYTES else table["disc F1"][scored].mean()
    )
    return [
        label,
        paper,
        table["F1"][list(lymphocytes)].mean(),
        *(table["F1"][name] if name in scored else None for name in [*LYMPHOCYTES, "CD16"]),
    ]


def cross_validation() -> None:
    """Each field is scored by a model that never saw it, and counts are pooled over the folds."""
    images, counted, cover = real_fields(), defaultdict(list), []
    for fold in range(FOLDS):
        unseen = images[fold::FOLDS]
        model = trained(
            "multiplex",
            [image for index, image in enumerate(images) if index % FOLDS != fold],
            paper=True,
        )
        for method in model.card.methods:
            counted[method] += tallies(SCORER, model, unseen, method)
        cover += [
            nest_cover(model, image) for image in unseen if (image.dots["class"] == "K17").any()
        ]
    print_table(
        "Cross-validated by image (model-labelled dots)",
        HEADER,
        [score_row(*each) for each in counted.items()],
    )
    brown, brown_total, nuclei, nuclei_total, dots, dots_total = np.sum(cover, axis=0)
    rows = [
        ["K17-coloured pixels", brown / brown_total],
        ["Nuclear pixels amid K17", nuclei / nuclei_total],
        ["Dots at the centres of K17 cells", dots / dots_total],
    ]
    print_table("Share inside a nest, over the whole unseen fields", ["", "Share"], rows)


def nest_cover(model: Model, image: LabelledImage) -> list[int]:
    """Counted with rules that the model does not use, starting from the paper's nearest colour.

    Black CD16 has a brown fringe, so a K17-coloured pixel counts only where a third of the 15 µm round it is brown too.
    A nuclear pixel is darker than stroma and more blue than red, with the same surroundings. That takes in the
    nuclei of stromal cells that touch a nest, so the dots are the fairer test of whole cells.
    """
    pixels = image.slide.read_scaled(image.slide.grid()).pixels
    palette = np.array([*COLORS.values(), (62, 104, 151), (221, 220, 219)], np.float32)
    is_brown = (pixels @ palette.T - np.square(palette).sum(axis=1) / 2).argmax(axis=-1) == 0
    amid = cv2.blur(is_brown.astype(np.float32), (round(15 / PIXEL_SIZE_UM),) * 2) > 1 / 3
    red, _, blue = np.moveaxis(pixels.astype(int), -1, 0)
    objects = detect(image.slide, model)
    nests = union_of(objects.geometry[objects["class"] == "K17"].to_numpy())
    shapely.prepare(nests)
    counts = []
    for mask in (is_brown & amid, (blue > red) & (red < 205) & amid):
        y, x = np.nonzero(mask)
        counts += [shapely.contains_xy(nests, x + 0.5, y + 0.5).sum(), len(x)]
    dots = centroids(image.dots.geometry[image.dots["class"] == "K17"])
    return [*counts, shapely.contains_xy(nests, *dots.T).sum(), len(dots)]


def across_cases() -> None:
    cases = {
        case: [image for image in real_fields() if image.name.startswith(f"case-{case}")]
        for case in "ab"
    }
    rows = [
        score_row(
            f"Case {seen} to case {other}",
            tallies(SCORER, trained("multiplex", cases[seen]), cases[other]),
            ["CD3", "CD4", "CD8"],
        )
        for seen, other in ("ab", "ba")
    ]
    print_table(
        "Trained on one case, scored on the other: CD3, CD4, CD8 and CD16 (model-labelled dots)",
        HEADER,
        rows,
    )


def colors_alone() -> None:
    rows = [
        f"{name},{to_hex(rgb)},{'tumour' if name == 'K17' else 'cells'}"
        for name, rgb in COLORS.items()
    ]
    images, counted = real_fields(), []
    for fold in range(2):
        with tempfile.TemporaryDirectory() as folder:
            panel = Path(folder, "panel.csv")
            panel.write_text("\n".join(["class,color,kind", *rows]), encoding="utf-8")
            for image in images[1 - fold :: 2]:
                shutil.copy(shared() / "data" / "pdac-6plex" / image.name, folder)
            model = trained(
                "multiplex", folder, pixel_size_um=PIXEL_SIZE_UM, no_dots=True, panel=panel
            )
        counted += tallies(SCORER, model, images[fold::2])
    print_table(
        "From the paper's colours and no dots, on unseen fields (model-labelled dots)",
        HEADER,
        [score_row("No dots", counted)],
    )


def eight_stains() -> None:
    stains = [
        *SIX_STAINS,
        ObjectClass(name="Green", color="#3c9646"),
        ObjectClass(name="Orange", color="#e6782d"),
    ]

    def drawn(seed: int) -> LabelledImage:
        pixels, outlines, dots = draw_tissue(stains, (768, 768), seed=seed)
        slide = ArraySlide(pixels, 0.5)
        return LabelledImage(
            str(seed), str(seed), slide, shapely.box(0, 0, *slide.size), dots, outlines
        )

    taught = [
        LabelledImage(each.name, each.case, each.slide, each.area, each.dots, make_objects())
        for each in map(drawn, range(8))
    ]
    scorer = Scorer(stains, radius_um=5.0)
    table = scorer.by_class(
        tallies(scorer, trained("multiplex", taught), [drawn(seed) for seed in range(100, 112)])
    )
    rows = [
        [
            row["class"],
            row["Dice"],
            *(
                (row["dots"], row["found"], f"{row['found'] / row['dots'] - 1:+.1%}")
                if row["class"] != "K17"
                else [None] * 3
            ),
        ]
        for _, row in table.iterrows()
    ]
    print_table(
        "Synthetic eight-stain images, trained from dots alone",
        ["Class", "Dice", "Cells", "Found", "Error"],
        rows,
    )


def artefacts() -> None:
    """The bundled model on the real fields, with synthetic artefacts drawn by the generator that it trained against."""
    model, rng, added = load_model("pdac-6plex"), np.random.default_rng(0), defaultdict(list)
    for image in real_fields():
        clean = image.slide.read(image.slide.grid(image.slide.downsample(0.5)), 0.5).pixels
        dirty, cover = clean.copy(), np.zeros(clean.shape[:2])
        for y, x in product(range(0, len(clean) - 128, 128), range(0, clean.shape[1] - 128, 128)):
            square = np.s_[y : y + 128, x : x + 128]
            dirty[square], cover[square] = add_artefact(clean[square], 0.5, rng)
        for method in ("default", "nearest-color"):
            before, after = (
                detect(ArraySlide(pixels, 0.5), model, method=method) for pixels in (clean, dirty)
            )
            before, after = (
                centroids(each.geometry[each["class"] == "CD16"]) for each in (before, after)
            )
            new = np.delete(after, match_points(before, after, 10)[1], axis=0).astype(int)
            added[method].append(
                (
                    (cover[new[:, 1], new[:, 0]] > 0.3).sum(),
                    len(clean) // 128 * (clean.shape[1] // 128),
                )
            )
    rows = [[method, *np.sum(counts, axis=0).tolist()] for method, counts in added.items()]
    print_table(
        "False CD16 cells on synthetic artefacts", ["Method", "False cells", "Artefacts"], rows
    )


if __name__ == "__main__":
    run_parts(cross_validation, across_cases, colors_alone, eight_stains, artefacts)
