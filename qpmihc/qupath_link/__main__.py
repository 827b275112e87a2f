"""What the Groovy scripts start: `python -m qpmihc.qupath_link ACTION SCRATCH_FOLDER`."""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from qpmihc.core.errors import InputError
from qpmihc.qupath_link.actions import ACTIONS
from qpmihc.qupath_link.forms import Cancelled
from qpmihc.qupath_link.link import Link

_CANCELLED = 3


def main() -> int:
    action, scratch = sys.argv[1:]
    # Whatever a library prints must not be taken for a request.
    requests = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    link = Link(requests, sys.stdin, Path(scratch))
    threading.Thread(target=_end_with, args=[link.state.pid], daemon=True).start()
    try:
        ACTIONS[action](link)
    except Cancelled:
        return _CANCELLED
    except (InputError, OSError) as error:
        link.call("fail", text=str(error))
        return 2
    return 0


def _end_with(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        psutil.Process(pid).wait()
    os._exit(1)


if __name__ == "__main__":
    sys.exit(main())
