"""Messages and progress on stderr: a bar in a terminal, plain lines for logs and for QuPath."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

Advance = Callable[[float], None]

_SECONDS_BETWEEN_LINES = 2.0


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, total: float, unit: str) -> Iterator[Advance]:
    """Show how much of `total` is done and the time left. Yields the function that adds to the amount done."""
    show = _bar if sys.stderr.isatty() else _lines
    with show(label, total, unit) as advance:
        yield advance


@contextmanager
def _bar(label: str, total: float, unit: str) -> Iterator[Advance]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    amount = TextColumn("{task.completed:.5g} of {task.total:.5g} " + unit)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        amount,
        TimeRemainingColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=total)
        yield lambda step: bar.advance(task, step)


@contextmanager
def _lines(label: str, total: float, unit: str) -> Iterator[Advance]:
    started = shown = time.monotonic()
    done = 0.0

    def advance(step: float) -> None:
        nonlocal done, shown
        done += step
        if (now := time.monotonic()) - shown >= _SECONDS_BETWEEN_LINES and done > 0:
            shown = now
            left = timedelta(seconds=round((now - started) * max(total - done, 0) / done))
            say(f"{label}: {done / total:.0%}, {done:.5g} of {total:.5g} {unit}, {left} left")

    yield advance
