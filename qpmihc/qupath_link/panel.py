"""What only the panel asks for: its choices, a Python that is ready, and the snapshot app."""

import numpy as np
import shapely

from qpmihc.qupath_link.actions import run_questions
from qpmihc.qupath_link.link import Link
from qpmihc.qupath_link.models import find_model, model_for, offered_models, results_of
from qpmihc.qupath_link.outcome import Outcome
from qpmihc.qupath_link.questions import last_answers
from qpmihc.results.folder import image_folder
from qpmihc.results.record import read_record


def describe(link: Link) -> Outcome:
    """The panel's questions for the open image, with the model that suits it and that model's last result."""
    questions, (image,) = run_questions(link), link.images(only_current=True)
    answers, models = last_answers(link, questions), offered_models(link.home)
    suited = model_for(image, link.state.image_type == "BRIGHTFIELD_H_E", link.home)
    was_run = link.home.joinpath("results").exists()
    answers["model"] = suited if suited in models else answers["model"] if was_run else ""
    outcome = Outcome()
    outcome.panel["questions"] = [one.described(answers[one.key]) for one in questions]
    outcome.panel["purposes"] = {
        name: model.card.description.partition(". ")[0] for name, model in models.items()
    }
    out = results_of(models[suited], link.home) if suited in models else None
    if out and (record := read_record(out)):
        for row in record.having("done"):
            if row.key == image.key:
                outcome.lines.append(f"As last run or exported with {suited}.")
                outcome.note_result(image_folder(out, row), is_current=True)
                outcome.note_tables(out, record, len(link.state.images))
    return outcome


def warm_up(link: Link) -> Outcome:
    """Load torch and the chosen model's networks while the user is still drawing."""
    from qpmihc.inference.engine import Detector
    from qpmihc.slides.array import ArraySlide

    model = find_model(link.state.args[0], link.home)
    blank = ArraySlide(np.full((64, 64, 3), 128, np.uint8), model.card.pixel_size_um)
    Detector(model).find(blank, shapely.box(0, 0, *blank.size))
    return Outcome()


def serve_snapshots(link: Link) -> Outcome:
    """Runs until QuPath ends, in a Python of its own. The panel opens the address that it says."""
    from qpmihc.web.server import serve

    models = offered_models(link.home).items() if link.state.images else ()
    folders = [
        link.home / "models" / name
        for name, model in models
        if model.card.traits.learns_from == "dots"
    ]
    own_models = [str(folder) for folder in folders if folder.is_dir()]
    serve("127.0.0.1", 0, own_models, "auto")
    return Outcome()
