"""Slides read in helper processes, so that a library which crashes on a damaged file does not take the run with it.

These are not multiprocessing's workers, which would run the user's script again and cannot be started by Dask's.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import uuid
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, TypeVar

from qpmihc.core.errors import InputError
from qpmihc.slides.file import damaged
from qpmihc.slides.slide import Downsample, Patch, Slide, Window

Value = TypeVar("Value")

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_SHOWN = ("name", "size", "pixel_size_um", "channels", "dtype", "is_pyramid", "bounds")
_KEPT_OPEN = 4

_idle: defaultdict[int, list[subprocess.Popen]] = defaultdict(list)
"""By process, since a fork must not share its parent's. There are as many as threads that have called at once."""


class Crash(Exception):
    """The helper died."""


class IsolatedSlide(Slide):
    def __init__(self, opener: Callable[[], Slide]) -> None:
        self._pickled, shown = in_helper(_open, opener)
        vars(self).update(shown)

    def read_scaled(self, window: Window, downsample: Downsample = (1.0, 1.0)) -> Patch:
        try:
            return in_helper(_read, self._pickled, window, downsample)
        except Crash as crash:
            raise damaged(
                self.name, window.intersection(self.grid(downsample)), downsample, crash
            ) from None


def _open(opener: Callable[[], Slide]) -> tuple[bytes, dict[str, Any]]:
    """The random tag keeps a file that has been replaced from being read through its earlier handle."""
    slide = opener()
    return pickle.dumps((slide, uuid.uuid4())), {name: getattr(slide, name) for name in _SHOWN}


_unpickle = lru_cache(_KEPT_OPEN)(pickle.loads)


def _read(pickled: bytes, window: Window, downsample: Downsample) -> Patch:
    slide, _ = _unpickle(pickled)
    return slide.read_scaled(window, downsample)


def in_helper(function: Callable[..., Value], *arguments: Any) -> Value:
    """A call that kills a used helper is made again in a new one: another file may have done the harm."""
    task = partial(function, *arguments)
    try:
        used = _idle[os.getpid()].pop()
    except IndexError:
        pass
    else:
        with suppress(Crash):
            return _ask(used, task)
    command = [sys.executable, "-c", _START, *map(str, sys.path)]
    helper = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    return _ask(helper, task)


def _ask(helper: Any, task: Callable[[], Value]) -> Value:
    try:
        pickle.dump(task, helper.stdin)
        helper.stdin.flush()
        value, error = pickle.load(helper.stdout)
    except BaseException as broken:
        _stop(helper)
        if isinstance(broken, EOFError | OSError | pickle.UnpicklingError):
            raise Crash("the program that reads it crashed") from None
        raise
    _idle[os.getpid()].append(helper)
    if error:
        raise error
    return value


def _stop(helper: subprocess.Popen) -> None:
    helper.kill()
    with suppress(OSError):
        helper.communicate()


@atexit.register
def _stop_all() -> None:
    for helper in _idle.pop(os.getpid(), []):
        _stop(helper)


def serve() -> None:
    """Answer calls until the program that started this one ends. Ctrl+C is for that program to handle."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not mix with the replies
    with suppress(EOFError):
        while True:
            pickle.dump(_outcome(pickle.load(sys.stdin.buffer)), replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()


def _outcome(task: Callable[[], Any]) -> tuple[Any, Exception | None]:
    try:
        return task(), None
    except (InputError, ImportError, MemoryError) as error:
        return None, error
    except Exception as error:  # Unpickling a library's own error would load the library.
        return None, RuntimeError(str(error))
