"""`evaluate`: choose the comparison that the arguments ask for, and make it."""

from collections.abc import Sequence
from pathlib import Path

from qpmihc.core.errors import InputError
from qpmihc.core.progress import say
from qpmihc.core.units import PixelSizeLike
from qpmihc.evaluation.channel_scores import score_single_stain, score_stain
from qpmihc.evaluation.compartments import score_compartments
from qpmihc.evaluation.models import score_model
from qpmihc.evaluation.readers import score_reader
from qpmihc.evaluation.reported import is_result, measured_shares, score_reported
from qpmihc.evaluation.result import Evaluation, earlier_files
from qpmihc.inference.engine import Detector
from qpmihc.inputs.dataset import Dataset
from qpmihc.inputs.labels import LabelledImage
from qpmihc.inputs.settings import as_names
from qpmihc.models.folder import Model, as_model
from qpmihc.models.validity import check_pair


def evaluate(
    data: str | Path | Sequence[LabelledImage],
    model: str | Path | Model | None = None,
    *,
    roi_model: str | Path | Model | None = None,
    against: str | Path | None = None,
    out: str | Path | None = None,
    pixel_size_um: PixelSizeLike | None = None,
    roi_classes: str | Sequence[str] | None = None,
    whole_image: bool = False,
    case_key: str | None = None,
    radius_um: float | None = None,
    positive_class: str | None = None,
    methods: str | Sequence[str] | None = None,
    single_stain: str | None = None,
    tile_size: int | None = None,
    device: str = "auto",
    seed: int = 0,
) -> Evaluation:
    """Score a model, a second reader or a run, as `qpmihc evaluate` does.

    Give either `model` or `against`.

    Parameters
    ----------
    data : str or Path
        A QuPath project with dots, or images with NAME.geojson beside each. For a stain model,
        registered pairs. For reported percentages, the folder that a run wrote.
    model : str, Path or Model, optional
        The model to score, or its name or folder.
    roi_model : str, Path or Model, optional
        A regions model to score in its place. `model` then only finds the cells, in whose
        numbers the compartments' error is shown. A regions model given as `model` uses the dots.
    against : str or Path, optional
        Another reader's dots or another program's detections: a project, a folder or a file.
        If `data` is a result folder, a table with the columns `case` and `reported`.
    out : str or Path, optional
        A folder for the tables and pictures. Without it, nothing is written.
    pixel_size_um : float or (float, float), optional
        The µm a pixel, for images that do not state it or state it wrongly.
    roi_classes : str or sequence of str, optional
        The classes of the areas in which every cell has a dot, if not `Region*`. For a result
        folder, the class of the regions whose share is compared.
    whole_image : bool, optional
        Whether every cell in each image has a dot.
    case_key : str, optional
        The QuPath metadata key, or a pattern on the image name, that gives each image's case.
        Intervals come from resampling cases, and are too narrow if one patient counts as several.
    radius_um : float, optional
        How near its dot a cell must be found, from 0.1 to 50: by default 3.75, or 5 for multiplex.
    positive_class : str, optional
        The class whose share of the cells is compared, if not `Positive`.
    methods : str or sequence of str, optional
        Which of a multiplex model's methods to score. By default, all.
    single_stain : str, optional
        The only stain that `data` has. Its map is then compared with colour deconvolution.
    tile_size : int, optional
        The side of the network's tiles in pixels. It never changes the result.
    device : str, optional
        "auto", "cpu", "cuda", "cuda:N" or "mps".
    seed : int, optional
        For the resampling that gives the intervals.

    Returns
    -------
    Evaluation
        With the DataFrame `scores`, all `tables` by name, and `notes`. Print it to read them.

    Raises
    ------
    InputError
        If the data or an option cannot be used, or `out` holds other files.
    """
    if (model is None) == (against is None):
        raise InputError(
            "Give either --model, to score a model, or --against, to compare with another reader. To compare with "
            "reported percentages, run the model first and give its result folder as DATA."
        )
    if roi_model and against:
        raise InputError(
            "--roi-model goes with the --model that finds the cells. Leave out --against."
        )
    if against and (methods or single_stain):
        raise InputError(
            "--method and --single-stain are for scoring a model. Give --model, or leave them out."
        )
    if radius_um is not None and not 0.1 <= radius_um <= 50:
        raise InputError(f"--radius is {radius_um:g}. Give from 0.1 to 50 µm.")
    if out:
        earlier_files(Path(out))  # so that a wrong folder is refused before the work
    dataset = Dataset(data, pixel_size_um, as_names(roi_classes), whole_image, case_key)

    if model is None:
        evaluation = _against(dataset, Path(str(against)), radius_um, positive_class, seed)
    else:
        loaded = as_model(model)
        chosen = dict.fromkeys(as_names(methods) or loaded.card.methods)
        detectors = [Detector(loaded, device, tile_size, method) for method in chosen]
        say(f"Running on {detectors[0].device_name}.")
        if roi_model or loaded.card.divides_tissue:
            evaluation = _of_compartments(dataset, detectors[0], roi_model, seed)
        elif single_stain:
            evaluation = score_single_stain(dataset.sections(), detectors[0], single_stain)
        elif loaded.card.traits.learns_from == "pairs":
            evaluation = score_stain(dataset.pairs(), detectors[0], seed)
        else:
            evaluation = score_model(dataset.labelled(), detectors, radius_um, positive_class, seed)
    if out:
        evaluation.save(out)
    return evaluation


def _of_compartments(
    dataset: Dataset, given: Detector, roi_model: str | Path | Model | None, seed: int
) -> Evaluation:
    if roi_model is None:
        return score_compartments(dataset.strokes(), given, seed=seed)
    divider = as_model(roi_model)
    check_pair(given.model.card, divider.card)
    return score_compartments(
        dataset.strokes(), Detector(divider, given.device, given.tile_size), given, seed
    )


def _against(
    dataset: Dataset, other: Path, radius_um: float | None, positive: str | None, seed: int
) -> Evaluation:
    if is_result(dataset.path) or other.suffix.lower() in (".csv", ".xlsx"):
        return score_reported(
            measured_shares(dataset.path, positive, dataset.roi_classes), other, seed
        )
    return score_reader(dataset.labelled(), other, dataset.roi_classes, radius_um, positive, seed)
