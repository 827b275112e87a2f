"""The Python that QuPath starts, and keeps while its window is open: `python -m qpmihc.qupath_link QUPATH_PID`."""

import os
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

from qpmihc.core.errors import InputError, explain_os_error
from qpmihc.core.progress import say
from qpmihc.qupath_link import actions, carry, learning, panel
from qpmihc.qupath_link.link import Batch, Link, Pipes
from qpmihc.qupath_link.outcome import Outcome, joined
from qpmihc.qupath_link.questions import Cancelled
from qpmihc.qupath_link.wording import in_qupaths_words

ACTIONS = {
    "run": actions.run_model,
    "measure": actions.measure_distances,
    "import": actions.import_results,
    "export": actions.export_tables,
    "train": learning.train_model,
    "learn": learning.learn_from_reviewed,
    "evaluate": learning.evaluate_model,
    "carry": carry.carry_annotations,
    "describe": panel.describe,
    "warm up": panel.warm_up,
    "app": panel.serve_snapshots,
}


def main() -> None:
    # Whatever a library prints must not be taken for a request.
    pipes = Pipes(os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8"), sys.stdin)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.stderr = pipes
    threading.Thread(target=_end_with, args=[int(sys.argv[1])], daemon=True).start()
    batch = Batch()
    while order := pipes.receive():
        link = Link(pipes, Path(order["scratch"]))
        if link.state.batch_index > 0:
            link.batch = batch
        elif link.state.batch_size > 1:  # the panel may ask for something else between two images
            batch = link.batch
        pipes.has_window = link.state.gui
        pipes.send("done", **_carry_out(order["action"], link))


def _carry_out(action: str, link: Link) -> dict[str, Any]:
    """In the window, "Run for project" tells of all its images at once, after the last."""
    is_broken = False
    try:
        outcome = ACTIONS[action](link)
    except Cancelled:
        return {"cancelled": True}
    except InputError as error:
        outcome = Outcome(failures=[str(error)])
    except OSError as error:
        outcome = Outcome(failures=[explain_os_error(error)])
    except Exception as error:
        say(traceback.format_exc())
        failure = f"qpmihc met an error of its own ({type(error).__name__}: {error}). QuPath's log has the details."
        outcome, is_broken = Outcome(failures=[failure]), True
    if link.state.gui:
        link.batch.outcomes.append(outcome)
        if not link.state.is_last:
            return {}
        outcome = joined(link.batch.outcomes)
    outcome = outcome.reworded(lambda text: in_qupaths_words(text, link.state.gui))
    return {"outcome": asdict(outcome) | {"text": outcome.text}, "isBroken": is_broken}


def _end_with(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        psutil.Process(pid).wait()
    os._exit(1)


if __name__ == "__main__":
    main()
