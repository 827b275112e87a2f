"""`qpmihc inspect`."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import echo

from qpmihc.cli import options

if TYPE_CHECKING:
    from qpmihc.inputs.inspection import Inspection

_STATUS_WORDS = {"ready": "ready", "skipped": "would be skipped", "failed": "would fail"}


def command(
    path: options.Input,
    as_json: Annotated[bool, options.Flag("--json", help="Print JSON, for scripts.")] = False,
    pixel_size: options.PixelSize = None,
    roi_class: options.RoiClass = None,
    exclude_class: options.ExcludeClass = None,
    roi: options.Roi = None,
    whole_image: options.WholeImage = False,
    tissue: options.Tissue = False,
    case_key: options.CaseKey = None,
) -> None:
    """Show the images, cases, regions and dots that were found, and what would stop a run. Changes nothing."""
    from qpmihc.inputs.images import open_inputs
    from qpmihc.inputs.inspection import inspect_image
    from qpmihc.inputs.settings import Settings
    from qpmihc.inputs.survey import check_classes

    settings = Settings.of_options(roi_class, exclude_class, whole_image, tissue, case_key=case_key)
    images = open_inputs(path, pixel_size, roi)
    check_classes(images, settings)
    found = [inspect_image(image, settings) for image in images]
    if as_json:
        echo(
            json.dumps(
                {"format_version": 1, "images": [asdict(image) for image in found]}, indent=2
            )
        )
        return
    for image in found:
        echo(_describe(image) + "\n")
    echo("\n".join(_totals(found, case_key)))


def _totals(found: list["Inspection"], case_key: str | None) -> Iterator[str]:
    if dots := sum((Counter(image.dots) for image in found), Counter[str]()):
        yield f"Dots: {', '.join(f'{name} ({count})' for name, count in sorted(dots.items()))}."
    statuses: Counter[str] = Counter(image.status for image in found)
    counts = ", ".join(
        f"{statuses[status]} {words}" for status, words in _STATUS_WORDS.items() if statuses[status]
    )
    yield f"Images: {counts}. Cases: {len({case for image in found for case in image.cases})}."
    if not case_key and (keys := sorted({key for image in found for key in image.metadata})):
        yield f"To pool the images of a case, give --case-key the key that names it. There are: {', '.join(keys)}."


def _describe(image: "Inspection") -> str:
    regions = [
        f"{name} ({total.count}, {total.area_mm2:.3g} mm²)" for name, total in image.regions.items()
    ]
    facts = {
        "Size": [f"{image.size[0]} × {image.size[1]} pixels"] if image.size else [],
        "Pixel size": [" × ".join(f"{um:.4g}" for um in image.pixel_size_um) + " µm"]
        if image.pixel_size_um
        else [],
        "Case": image.cases,
        "Metadata": [f"{key} = {value}" for key, value in image.metadata.items()],
        "Annotations": [f"{name} ({count})" for name, count in image.annotations.items()],
        "Dots": [f"{name} ({count})" for name, count in image.dots.items()],
        "Regions": ["all of the tissue"] if image.status == "ready" and not regions else regions,
    }
    lines = [(label, ", ".join(values)) for label, values in facts.items() if values]
    lines += [("Problem", problem) for problem in image.problems]
    title = f"{image.name}{f' (entry {image.entry})' if image.entry else ''}: {_STATUS_WORDS[image.status]}"
    return "\n".join([title, *(f"  {label:<12} {text}" for label, text in lines)])
