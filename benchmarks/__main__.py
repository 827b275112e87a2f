"""Run every benchmark, or those named, each in a process of its own: `python -m benchmarks [NAME ...]`."""

import argparse
import platform
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import psutil

from qpmihc.core.machine import usable_cores


def available() -> list[str]:
    """The modules here that have a `main()`."""
    files = sorted(Path(__file__).parent.glob("[!_]*.py"))
    return [file.stem for file in files if "\ndef main(" in file.read_text(encoding="utf-8")]


def run_all(names: list[str]) -> list[str]:
    """Print each benchmark's tables as Markdown. Returns the names of those that failed."""
    machine = f"{usable_cores()} cores, {psutil.virtual_memory().total / 1e9:.0f} GB, {platform.platform(terse=True)}"
    print(
        f"# Benchmarks\n\nqpmihc {version('qpmihc')}, torch {version('torch')}; {machine}.",
        flush=True,
    )
    failed = []
    for name in names:
        print(f"\n## {name}", flush=True)
        started = time.perf_counter()
        status = subprocess.run(
            [sys.executable, "-m", f"benchmarks.{name}"], cwd=Path(__file__).parents[1]
        ).returncode
        print(
            f"\n`python -m benchmarks.{name}` took {time.perf_counter() - started:.0f} s.",
            flush=True,
        )
        failed += [name] * bool(status)
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(available()))
    chosen = parser.parse_args().names or available()
    if unknown := set(chosen) - set(available()):
        parser.error(
            f"no benchmark is called {', '.join(sorted(unknown))}; there are {', '.join(available())}"
        )
    if unfinished := run_all(chosen):
        sys.exit(f"Did not finish: {', '.join(unfinished)}")
