"""Tissue that cannot be read: under ink, out of focus, or folded."""

KINDS = ("ink", "blur", "fold")
