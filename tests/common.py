"""Helpers that many tests share."""

import subprocess
import sys

from qpmihc.evaluation.matching import class_counts, precision_recall_f1


def run_cli(*arguments, **options):
    """Run the real command in a process of its own."""
    command = [sys.executable, "-m", "qpmihc", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False, **options)


def f1_scores(matrix):
    """F1 a class, from a confusion matrix."""
    return precision_recall_f1(class_counts(matrix))[..., 2]
