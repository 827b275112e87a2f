"""`qpmihc virtual-stain`."""

from typing import Annotated

from typer import Option

from qpmihc.cli import options
from qpmihc.core.errors import InputError
from qpmihc.core.progress import say

Entry = Annotated[
    str | None,
    Option("--entry", metavar="NAME_OR_NUMBER", help="Which image of a project or folder."),
]


def command(
    path: options.Input,
    model: options.ModelName,
    out: options.OutImage,
    pixel_size: options.PixelSize = None,
    roi_class: options.RoiClass = None,
    exclude_class: options.ExcludeClass = None,
    roi: options.Roi = None,
    whole_image: options.WholeImage = False,
    tissue: options.Tissue = False,
    entry: Entry = None,
    tile_size: options.TileSize = None,
    device: options.Device = "auto",
) -> None:
    """Write a stain model's predicted fluorescence, or a multiplex model's map of each stain, as an OME-TIFF."""
    from qpmihc.inference.engine import Detector
    from qpmihc.inference.virtual_stain import VirtualStain
    from qpmihc.inputs.images import open_inputs
    from qpmihc.inputs.settings import Settings
    from qpmihc.inputs.survey import check_classes, survey
    from qpmihc.models.folder import load_model
    from qpmihc.slides.ometiff import check_ome_tiff_name, write_ome_tiff

    check_ome_tiff_name(out)
    if out.exists():
        raise InputError(f"{out} exists already. Give --out a new name, or delete the file first.")
    loaded, images = load_model(model), open_inputs(path, pixel_size, roi, [entry] if entry else [])
    if len(images) > 1:
        raise InputError(
            f'{path} holds {len(images)} images. Choose one with --entry, such as --entry "{images[0].name}".'
        )
    settings = Settings.of_options(roi_class, exclude_class, whole_image, tissue)
    check_classes(images, settings)
    found, detector = survey(images[0], settings), Detector(loaded, device, tile_size)
    stain = VirtualStain(found.slide, detector, found.area)
    doubts = [flag.message for flag in detector.flags_in(found.slide, found.area)]
    say("\n".join([f"Running on {detector.device_name}.", *doubts]))
    origin = f"Predicted from brightfield by the qpmihc model {loaded.name} ({loaded.hash}). No channel was imaged."
    write_ome_tiff(stain, out, " ".join([origin, *doubts]), stain.area)
    say(f"Wrote {out.absolute()} with {', '.join(channel.name for channel in stain.channels)}.")
