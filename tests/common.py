"""Helpers that many tests share."""

import subprocess
import sys


def run_cli(*arguments, **options):
    """Run the real command in a process of its own."""
    command = [sys.executable, "-m", "qpmihc", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False, **options)
