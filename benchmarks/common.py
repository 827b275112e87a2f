"""What every benchmark shares: the real data, timing with peak memory, and Markdown tables."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

_SAMPLE_SECONDS = 0.05


@dataclass
class Timing:
    wall_s: float = 0.0
    cpu_s: float = 0.0
    peak_mb: float = 0.0
    """Resident memory of the process and its children together."""
    value: Any = None
    """What the call returned, or the command's CompletedProcess."""


def shared() -> Path:
    """The folder of real data. Without it, the benchmark ends and says why."""
    folder = Path(os.environ.get("QPMIHC_SHARED", Path(__file__).resolve().parents[2] / "shared"))
    if not (folder / "data").is_dir():
        raise SystemExit(
            "Skipped: this benchmark needs the real data in ../shared (or in QPMIHC_SHARED)."
        )
    return folder


def cache() -> Path:
    """A folder outside the repository for large inputs that are slow to make."""
    folder = Path(
        os.environ.get("QPMIHC_BENCHMARK_CACHE", Path(tempfile.gettempdir()) / "qpmihc-benchmarks")
    )
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def time_call(
    function: Callable[..., Any], *arguments: Any, repeat: int = 1, **options: Any
) -> Timing:
    """The quickest of `repeat` calls. Its peak memory includes what this process already held."""
    timings = []
    for _ in range(repeat):
        with _measuring(psutil.Process()) as timing:
            timing.value = function(*arguments, **options)
        timings.append(timing)
    return min(timings, key=lambda timing: timing.wall_s)


def time_command(
    *command: Any, repeat: int = 1, cores: Sequence[int] | None = None, **options: Any
) -> Timing:
    """The quickest of `repeat` runs of a program, which must succeed. `cores` pins it, where the system can."""
    return min(
        (_time_once(list(map(str, command)), cores, options) for _ in range(repeat)),
        key=lambda t: t.wall_s,
    )


def time_qpmihc(*arguments: Any, **options: Any) -> Timing:
    return time_command(sys.executable, "-m", "qpmihc", *arguments, **options)


def _time_once(command: list[str], cores: Sequence[int] | None, options: dict[str, Any]) -> Timing:
    with psutil.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8", **options
    ) as process:
        if cores and hasattr(psutil.Process, "cpu_affinity"):
            process.cpu_affinity(list(cores))
        with _measuring(process) as timing:
            output, messages = process.communicate()
    if process.returncode:
        raise RuntimeError(
            f"{' '.join(command)} ended with status {process.returncode}:\n{messages}"
        )
    timing.value = subprocess.CompletedProcess(command, 0, output, messages)
    return timing


@contextmanager
def _measuring(process: psutil.Process) -> Iterator[Timing]:
    timing, finished = Timing(), threading.Event()

    def sample() -> None:
        with suppress(psutil.Error):
            held = sum(
                member.memory_info().rss for member in [process, *process.children(recursive=True)]
            )
            timing.peak_mb = max(timing.peak_mb, held / 1e6)

    def watch() -> None:
        while not finished.wait(_SAMPLE_SECONDS):
            sample()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    wall, cpu = time.perf_counter(), _cpu_seconds(process)
    try:
        yield timing
    finally:
        timing.wall_s, timing.cpu_s = time.perf_counter() - wall, _cpu_seconds(process) - cpu
        finished.set()
        watcher.join()
        sample()


def _cpu_seconds(process: psutil.Process) -> float:
    """Of the children that have ended, and of this process too if it is the one measured."""
    times = os.times()
    return (
        times.children_user
        + times.children_system
        + (time.process_time() if process.pid == os.getpid() else 0)
    )


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    print(f"\n### {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(_cell, row)) + " |", flush=True)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else "" if value is None else str(value)
