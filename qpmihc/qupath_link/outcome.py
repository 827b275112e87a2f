"""How a script ends: its objects go into QuPath, and the user is told what was done and what failed."""

from collections.abc import Collection, Sequence
from pathlib import Path

from qpmihc.core.errors import InputError
from qpmihc.core.progress import say
from qpmihc.inputs.images import ImageInput
from qpmihc.qupath_link.delivery import make_parcel
from qpmihc.qupath_link.link import Link, entry_of
from qpmihc.qupath_link.regions import check_regions
from qpmihc.results.folder import claim
from qpmihc.results.record import Record
from qpmihc.results.store import read_info


def deliver_run(
    link: Link, out: Path, record: Record, images: Sequence[ImageInput], bands: bool, selected: Collection[str] = ()
) -> None:
    rows = {row.key: row for row in record.images}
    lines: list[str] = []
    failures: list[str] = []
    with claim(out):
        for image in images:
            row, folder = rows[image.key], out / "images" / rows[image.key].folder
            if row.status != "done":
                (lines if row.status == "skipped" else failures).append(row.message)
                continue
            try:
                if record.model and entry_of(image).entry_id in link.state.open:
                    check_regions(folder, link.as_it_stands(image), record.settings, in_part=True)
                lines.append(deliver(link, folder, image, bands, selected))
            except InputError as error:
                failures.append(f"{image.label} was analysed, but its objects are not in QuPath. {error}")
    finish(link, lines + where_to_look(link, out, record), failures)


def deliver(link: Link, folder: Path, image: ImageInput, bands: bool, selected: Collection[str] = ()) -> str:
    say(f"Bringing the result of {image.label} into QuPath.")
    parcel = link.deliver(image, lambda current: make_parcel(folder, entry_of(current), bands, selected))
    doubts = [f"\n  Check it: {flag.message}" for flag in read_info(folder).flags]
    measured = max(map(len, parcel.measure))
    found = (parcel.add["object_type"] != "annotation").sum() if parcel.ledger is not None else measured
    return f"{image.label}: {found:,} objects." + "".join(doubts)


def where_to_look(link: Link, out: Path, record: Record) -> list[str]:
    held = f"The tables hold {len(record.having('done'))} of the {len(link.state.images)} images"
    return [f"{held}: {out / 'cases.csv'}", f"Report: {out / 'report.html'}"]


def finish(link: Link, lines: list[str], failures: list[str]) -> None:
    state, text = link.state, "\n".join(lines)
    say(text)
    if failures:
        raise InputError("\n".join([*failures, *lines[-2:]]))
    if state.batch_index == state.batch_size - 1:
        link.call("tell", text=text)
