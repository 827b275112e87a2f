"""Scores against dots, outlines, other readers and real stains, and the work of `qpmihc evaluate`."""
